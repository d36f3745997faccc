"""A source that changes, and what each reader may find in it, worked out without Ragline's code."""

import re
import shutil
from collections import defaultdict
from dataclasses import dataclass, replace

from pipeline.index.generations import require_live
from pipeline.search.candidates import Finder
from pipeline.store import scroll
from schemas.access import Reader
from tests.kit import Home, prose

ACLS = (None, ("ann",), ("bob",), ("ann", "bob"))
READERS = ("ann", "bob", "eve")
RECIPES = (("one/model", 300), ("other/model", 300), ("one/model", 32))
ANCHOR = "anchor.md"  # Never changes, so the index is never empty.


@dataclass(frozen=True)
class File:
    text: int
    edition: int  # Makes the bytes unique where the text is not.
    front: tuple | None = None
    sidecar: tuple | None = None
    corrupt: bool = False

    def content(self):
        if self.corrupt:
            return b"\0\0\0\0\xff\x81\x01" * 50 + b"%d" % self.edition
        acl = f"acl: [{', '.join(self.front)}]\n" if self.front else ""
        parts = (f"## Part {n}\n\n{prose(it, 1)}\n\nEvery {it}." for n, it in enumerate(marks(self.text)))
        return f"---\nedition: {self.edition}\n{acl}---\n# Title\n\n" + "\n\n".join(parts)


def marks(text):
    return [f"mark{text}x{part}" for part in range(2 + text % 3)]


class World(Home):
    def __init__(self, root, model, ledger):
        self.ledger, self.rule, self.recipe = ledger, None, RECIPES[0]
        self.files, self.editions, self.purged = {}, 0, set()
        self.seen = {}  # The text that each (reader, path) found when we last looked.
        super().__init__(root, model)
        self.edit(ANCHOR, 999)

    def configure(self):
        super().configure(
            self._settings(self.recipe) + f'[ledger]\nurl = "{self.ledger}"' * bool(self.ledger)
        )

    def _settings(self, recipe):
        rule = f'[[sources.docs.rules]]\nglob = "hr/**"\nacl = {list(self.rule)}\n' if self.rule else ""
        return f'{rule}[embedding]\nmodel = "{recipe[0]}"\n[chunking]\nchild_tokens = {recipe[1]}\n'

    def edit(self, path, text=None, **changes):
        self.editions += 1
        old = self.files.get(path, File(0, 0))
        changes = {"text": old.text if text is None else text, "corrupt": False} | changes
        self.files[path] = replace(old, edition=self.editions, **changes)
        self.write(path, self.files[path].content())

    def set_sidecar(self, path, acl):
        self.files[path] = replace(self.files[path], sidecar=acl)
        (self.docs / f"{path}.meta.json").unlink(missing_ok=True)
        if acl:
            self.write(f"{path}.meta.json", {"acl": acl})

    def set_rule(self, acl):
        self.rule = acl
        self.configure()

    def set_recipe(self, recipe):
        self.recipe = recipe
        self.configure()

    def delete(self, path):
        self.set_sidecar(path, None)
        (self.docs / path).unlink()
        return self.files.pop(path)

    def rename(self, path, to):
        self.files[to] = file = self.delete(path)
        self.write(to, file.content())
        self.set_sidecar(to, file.sidecar)

    def after_rules(self):
        """What is found once the config's rule is recorded, with no file read."""
        return {key: text for key, text in self.seen.items() if self._rule_admits(*key)}

    def after_sync(self):
        found = {}
        for path, file in self.files.items():
            own = file.sidecar or (not file.corrupt and file.front) or READERS
            for reader in own if file.edition not in self.purged else ():
                text = self.seen.get((reader, path)) if file.corrupt else file.text
                if self._rule_admits(reader, path) and text is not None:
                    found[reader, path] = text
        return found

    def _rule_admits(self, reader, path):
        return not (self.rule and path.startswith("hr/")) or reader in self.rule

    def expect(self, *states):
        """Each reader finds of each document what one of these states says, whole and once."""
        found = {}
        with self.open() as base:
            for reader in READERS:
                # The chunks that hits are made of, before equal texts become one.
                finder = Finder(base, require_live(base), Reader(principals=(reader,)), {})
                texts = defaultdict(str)
                for chunk in finder.find([[1.0] * finder.generation.recipe.embedding.dimension], 5000)[0]:
                    texts[chunk.payload["path"]] += f" {chunk.payload['text']}"
                found |= {(reader, path): whole_version(path, text) for path, text in texts.items()}
            live = require_live(base)
            points = list(scroll(base.store(live)))
        for key in set(found).union(*states):
            allowed = {state.get(key) for state in states}
            assert found.get(key) in allowed, f"{key} finds {found.get(key)}, and may find {allowed}"
        assert len({(path, text) for (_, path), text in found.items()}) == len({path for _, path in found})
        self.seen, self.live = found, (live.recipe.embedding.model, live.recipe.chunking.child_tokens)
        assert {point.payload["embedding_version"] for point in points} == {live.recipe.embedding.id}
        self.texts = {point.payload["text"] for point in points}

    def assert_equals_a_fresh_build(self):
        """With the live generation's recipe, and without what was purged."""
        fresh = Home(self.root / "fresh", self.model, self.docs)
        purged = [f"/{path}" for path, file in self.files.items() if file.edition in self.purged]
        fresh.configure(f"exclude = {purged}\n{self._settings(self.live)}")
        fresh.run("sync")
        ours, theirs = self.content(), fresh.content()
        assert ours == theirs, differences(ours, theirs)
        shutil.rmtree(fresh.root)


def differences(ours, theirs):
    found = {"extra": ours.keys() - theirs.keys(), "missing": theirs.keys() - ours.keys()}
    for id in ours.keys() & theirs.keys():
        a, b = ({"dense": it[id][0], "bm25": it[id][1], **it[id][2]} for it in (ours, theirs))
        if a != b:
            found[id] = {
                key: f"{a.get(key)!s:.80} is not {b[key]!s:.80}" for key in b if a.get(key) != b[key]
            }
    return found


def whole_version(path, text):
    found = sorted(re.findall(r"mark\d+x\d", text))
    assert found, f"{path} is there in part"
    version = int(found[0][4:-2])
    assert found == marks(version), f"{path} is not one whole version: {found}"
    return version
