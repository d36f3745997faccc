"""A source that changes, and what each reader may find in it, worked out without Ragline's code."""

import re
import shutil
from collections import defaultdict
from dataclasses import dataclass, replace

from ragline.pipeline.converge.generations import require_live
from ragline.pipeline.ledger import documents
from ragline.pipeline.search.candidates import Finder
from ragline.schemas.access import Reader
from tests.kit import Home, differences, prose
from tests.store.points import scroll

ACLS = (None, ("ann",), ("bob",), ("ann", "bob"))
READERS = ("ann", "bob", "eve")
RECIPES = (("one/model", 300), ("other/model", 300), ("one/model", 32))
ANCHOR = "anchor.md"  # Never changes, so the index is never empty.
PUSHED = ("p.md", "q.md")  # The paths of the push source. All others are files.
REFUSED = "unembeddable"  # A test may have the embedder refuse every text with this word.


@dataclass(frozen=True)
class File:
    text: int
    edition: int  # Makes the bytes unique where the text is not.
    front: tuple | None = None
    sidecar: tuple | None = None  # Of a push, its acl.
    damage: str | None = None  # "garbage", "zeros" or "refused".

    @property
    def own_readers(self):
        return self.sidecar or (self.damage in (None, "refused") and self.front) or READERS

    def content(self):
        if self.damage == "garbage":
            return b"\0\0\0\0\xff\x81\x01" * 50 + b"%d" % self.edition
        acl = f"acl: [{', '.join(self.front)}]\n" if self.front else ""
        parts = [f"## Part {n}\n\n{prose(it, 1)}\n\nEvery {it}." for n, it in enumerate(marks(self.text))]
        parts += [f"## Last\n\nThis is {REFUSED}."] * (self.damage == "refused")
        content = f"---\nedition: {self.edition}\n{acl}---\n# Title\n\n" + "\n\n".join(parts)
        return bytes(len(content)) if self.damage == "zeros" else content.encode()


def marks(text):
    return [f"mark{text}x{part}" for part in range(2 + text % 3)]


class Consent:
    """The oracle for "no reader gained access unless someone said so"."""

    def __init__(self):
        self.holders = defaultdict(set)  # By text: each path that had it, with the readers on its two lists.
        self.by_rule, self.by_list = defaultdict(set), defaultdict(set)  # By path: whom someone has let in.
        self.rule_now = set()  # Whom an edit of the rule for hr/ has let in.
        self.accidents = set()  # The paths that may be held. Any other hold is a false alarm.

    def check(self, reader, path, text, rule_is_set):
        def passes(origin, on_rule, on_list):
            under_the_rule = [it.startswith("hr/") for it in (path, origin)]
            by_rule = {
                *on_rule,
                *self.by_rule[path],
                *self.by_rule[origin],
                *(self.rule_now if any(under_the_rule) else ()),
            }
            by_list = {*on_list, *self.by_list[path], *self.by_list[origin]}
            return reader in by_list and (
                reader in by_rule or (rule_is_set and under_the_rule == [True, False])
            )

        holders = self.holders.get(text)
        assert not holders or any(passes(*it) for it in holders), f"{reader} gained {path}, from {holders}"

    def release(self, paths):
        for path in paths:
            self.by_rule[path] |= {*READERS}
            self.by_list[path] |= {*READERS}

    def settle(self, rows):
        """A sync has obeyed all that was said about files that did not fail. Former texts are forgotten."""
        for row in rows:
            if row.state == "indexed":
                self.by_rule.pop(row.path, None)
                self.by_list.pop(row.path, None)
            elif row.path.startswith("hr/"):
                self.by_rule[row.path] |= self.rule_now
        self.holders.clear()
        self.rule_now.clear()


class World(Home):
    def __init__(self, root, model, ledger, qdrant=None):
        self.ledger, self.rule, self.recipe = ledger, None, RECIPES[0]
        self.files, self.editions, self.purged = {}, 0, set()
        self.seen, self.held = {}, set()  # When we last looked: the text that each (reader, path) found.
        self.lost_sidecars = set()  # Since the last whole sync. These files keep their old list.
        self.consent, self._written = Consent(), set()
        self.steps, self._step_version = False, 0
        super().__init__(root, model, qdrant=qdrant)
        self.edit_step()
        self.edit(ANCHOR, 999)

    def configure(self):
        ledger = f'[ledger]\nurl = "{self.ledger}"\n' if self.ledger else ""
        super().configure(f'{self._settings(self.recipe)}{ledger}[sources.inbox]\nurl = "push:"')

    def _settings(self, recipe):
        rule = f'[[sources.docs.rules]]\nglob = "hr/**"\nacl = {list(self.rule)}\n' if self.rule else ""
        rule += '[enrich]\nsteps = ["ours:tag"]\n' * self.steps
        return f'{rule}[embedding]\nmodel = "{recipe[0]}"\n[chunking]\nchild_tokens = {recipe[1]}\n'

    def edit(self, path, text=None, **changes):
        self.editions += 1
        old = self.files.get(path, File(0, 0))
        changes = {"text": old.text if text is None else text, "damage": None} | changes
        self.files[path] = new = replace(old, edition=self.editions, **changes)
        if new.front != old.front or (old.damage and new.front):
            self.consent.by_list[path] |= {*(new.front or READERS)}
        if new.text in self._written or path not in {it for _, it in self.seen}:
            self.consent.accidents.add(path)
        self._written.add(new.text)
        if path not in PUSHED:
            self.write(path, new.content())

    def set_sidecar(self, path, acl):
        """With no list, the sidecar vanishes, which says nothing."""
        if acl:
            self.consent.by_list[path] |= {*acl}
        elif self.files[path].sidecar:
            self.lost_sidecars.add(path)
            self.consent.accidents.add(path)
        self.files[path] = replace(self.files[path], sidecar=acl)
        (self.docs / f"{path}.meta.json").unlink(missing_ok=True)
        if acl and path not in PUSHED:
            self.write(f"{path}.meta.json", {"acl": acl})

    def set_rule(self, acl):
        if acl != self.rule:
            self.consent.rule_now |= {*(acl or READERS)}
        self.rule = acl
        self.configure()

    def edit_step(self):
        self._step_version += 1
        tag = f"{{'metadata': document.metadata | {{'step': {self._step_version}}}}}"
        (self.root / "ours.py").write_text(
            f"def tag(document):\n    return document.model_copy(update={tag})"
        )

    def set_recipe(self, recipe):
        self.recipe = recipe
        self.configure()

    def delete(self, path):
        file = self.files[path]
        self.set_sidecar(path, None)
        (self.docs / path).unlink(missing_ok=True)
        del self.files[path]
        return file

    def copy(self, path, to, with_sidecar=True, file=None):
        """The list that travels with the file is all that this says."""
        file = file or self.files[path]
        if to in self.files and self.files[to].front != file.front:
            self.consent.by_list[to] |= (
                {*(file.front or READERS)} if self.files[to].text == file.text else set()
            )
        self.files[to] = file
        self.write(to, file.content())
        self.set_sidecar(to, file.sidecar if with_sidecar else None)
        self.consent.by_list[to] |= {*(file.sidecar or file.front or ()), *self.consent.by_list[path]}
        self.consent.accidents.add(to)

    def rename(self, path, to, with_sidecar=True):
        self.copy(path, to, with_sidecar, self.delete(path))

    def after_rules(self):
        """What is found once the config's rule is recorded, with no file read."""
        return {key: text for key, text in self.seen.items() if self._rule_admits(*key)}

    def after_sync(self, paths=None):
        """What is found once these paths, or all, are read again, if none is held."""
        found = {key: text for key, text in self.seen.items() if paths is not None and key[1] not in paths}
        for path, file in self.files.items():
            if file.edition not in self.purged and (paths is None or path in paths):
                for reader in file.own_readers:
                    text = self.seen.get((reader, path)) if file.damage else file.text
                    if self._rule_admits(reader, path) and text is not None:
                        found[reader, path] = text
        return found

    def _rule_admits(self, reader, path):
        return not (self.rule and path.startswith("hr/")) or reader in self.rule

    def expect(self, *states, synced=False):
        """Each reader finds of each document what one of these states says, whole and once.

        A held document has other readers than a fresh build would give it, so consent alone decides on those.
        """
        with self.open() as kb:
            found = {(reader, path): text for reader in READERS for path, text in _texts(kb, reader).items()}
            live = require_live(kb)
            points = list(scroll(kb.store(live)))
            with kb.ledger.begin() as db:
                rows = [it for name in ("docs", "inbox") for it in documents.rows_of(db, name) if it.labels]
        held = {row.path for row in rows if row.hold}
        assert held <= self.consent.accidents, f"{held - self.consent.accidents} are held for no reason"
        for key in set(found).union(*states):
            allowed = {state.get(key) for state in states}
            if key[1] in held:
                versions = (
                    text for state in (*states, self.seen) for at, text in state.items() if at[1] == key[1]
                )
                allowed |= {None, *versions, self.files.get(key[1], File(-1, 0)).text}
            assert found.get(key) in allowed, f"{key} finds {found.get(key)}, and may find {allowed}"
        assert len({(path, text) for (_, path), text in found.items()}) == len({path for _, path in found})
        assert {point.payload["embedding_version"] for point in points} == {live.recipe.embedding.id}
        for (reader, path), text in found.items():
            self.consent.check(reader, path, text, bool(self.rule))
        if synced:
            self.consent.settle(rows)
            self.lost_sidecars.clear()
        self._note_holders(rows, points)
        self.seen, self.held = found, held
        self.live = (live.recipe.embedding.model, live.recipe.chunking.child_tokens)
        self.texts = {point.payload["text"] for point in points}

    def _note_holders(self, rows, points):
        by_hash = {
            point.payload["content_hash"]: int(mark[1])
            for point in points
            if (mark := re.search(r"mark(\d+)x", point.payload["text"]))
        }
        for row in rows:
            if row.content_hash in by_hash:
                # A new file that waits for a dead rule has no old access of its own to keep.
                by_rule = ("*",) if row.hold and row.hold.rule else row.labels.acl
                lists = (READERS if it == ("*",) else it for it in (by_rule, row.labels.document_acl))
                self.consent.holders[by_hash[row.content_hash]].add((row.path, *lists))

    def assert_equals_a_fresh_build(self):
        """Of the folder, with the live generation's recipe, and without what was purged."""
        fresh = Home(self.root / "fresh", self.model, self.docs)
        shutil.copy(self.root / "ours.py", fresh.root)
        purged = [f"/{path}" for path, file in self.files.items() if file.edition in self.purged]
        fresh.configure(f"exclude = {purged}\n{self._settings(self.live)}")
        fresh.run("sync", "--allow-wider-access")  # The rule may match nothing.
        ours = {id: it for id, it in self.content().items() if it[2]["source"] == "docs"}
        assert not (found := differences(ours, fresh.content())), found
        shutil.rmtree(fresh.root)


def _texts(kb, reader):
    """By path, the text that this reader finds. It asks for chunks, before equal ones become one hit."""
    kb.check_owner_for_search(live := require_live(kb))
    texts = defaultdict(str)
    finder = Finder(kb, live, Reader(principals=(reader,)), {})
    for chunk in finder.find([[1.0] * live.recipe.embedding.dimension], 5000)[0]:
        texts[chunk.payload["path"]] += f" {chunk.payload['text']}"
    return {path: whole_version(path, text) for path, text in texts.items()}


def whole_version(path, text):
    found = sorted(re.findall(r"mark\d+x\d", text))
    assert found, f"{path} is there in part"
    version = int(found[0][4:-2])
    assert found == marks(version), f"{path} is not one whole version: {found}"
    return version
