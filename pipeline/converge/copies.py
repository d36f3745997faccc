"""Holds a new text that its source already has under other access: a renamed, moved or copied file."""

import re
import threading
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from posixpath import basename

import numpy as np

from ragline.pipeline.enrich import shingles
from ragline.pipeline.enrich.shingles import NO_SHINGLES, Hashes, SketchIndex, contained, share_in, sketch
from ragline.pipeline.ledger import cache, runs, texts
from ragline.pipeline.ledger.texts import Sketched, Text
from ragline.pipeline.plan import holds
from ragline.pipeline.plan.read import Reading
from ragline.pipeline.plan.work import Ingest
from ragline.pipeline.run import Run
from ragline.schemas.access import OPEN, Hold, Labels, OwnList
from ragline.schemas.config import SourceSettings
from ragline.schemas.document import Document
from ragline.schemas.ledger import Action, DocumentRow, Source, document_id
from ragline.schemas.urls import source_type

_MOVE_SECONDS = 600  # The two halves of a move may come as two events.
_MOST = 40  # A new text is compared in full with at most this many stored texts.
_MOST_ALIKE = 5  # At most this many of those have the same access.
_MOST_RARE = 5  # This many more are chosen for the rare words that they share with it.
_CACHED = 20_000  # Texts whose shingles a run keeps.
# What Dropbox, Nextcloud and Syncthing add to the name of a conflicted copy.
_CONFLICT = re.compile(r"(?i) ?\([^()/]*(conflict|xung đột)[^()/]*\)|[._-](sync-)?conflict-\d[\w-]*")
_SHORT = 50  # Fewer shingles than this may be a letterhead or a table's header, which many files have.
_SENTENCE = 10  # Shingles.
_MOST_OF_A_FORM = 0.75  # The share of a form's filled-in text that another must have to count as its copy.


class SourceTexts:
    """The texts that a source had before a run. Threads may share it."""

    def __init__(self, run: Run, source: Source, actions: Mapping[str, Action]) -> None:
        self._run, self._name, self._connector = run, source.name, run.kb.connector(source)
        self._ledger, self._actions = run.kb.ledger, actions
        self.checked: set[str] = set()  # The ids of the documents that have a new text in this run.
        self._mutex = threading.Lock()
        self._index: tuple[list[Sketched], SketchIndex] | None = None
        query = self._ledger.query
        self.has_other_access = lru_cache(None)(lambda key: query(texts.has_other_access, source.name, key))
        self.shingles_of = lru_cache(_CACHED)(self._load_shingles)  # By parse key.

    def similar(self, new: Hashes) -> list[Text]:
        """The texts that the new one most likely contains, with only a few for each kind of access."""
        with self._mutex:
            sketched, index = self._index = self._index or self._load_index()
        found = [sketched[place] for place in index.candidates(new)]
        chosen, by_access = list[Sketched](), Counter[str]()
        for text in found:
            by_access[text.access] += 1
            if by_access[text.access] <= _MOST_ALIKE and len(chosen) < _MOST:
                chosen.append(text)
        if len(chosen) < len(found) and found[0].sketch != sketch(new):
            chosen = self._by_rare_words(new, found, chosen) + chosen
        keys = [(text.id, text.parse_key) for text in chosen]
        return self._ledger.query(texts.load, keys) if keys else []

    def by_name(self, path: str) -> list[Text]:
        """The original of a conflicted copy, and a file that moved here and left its sidecar behind.

        These count even if they have been rewritten.
        """
        found = [
            text
            for text in self._lately_gone.get(basename(path), ())
            if text.path != path and text.sidecar and self._connector.has(text.sidecar)
        ]
        original = document_id(self._name, _CONFLICT.sub("", path))
        if _CONFLICT.search(basename(path)) and self._actions.get(original) != "added":
            found += self._ledger.query(texts.current, original)
        return found

    def had_list(self, sidecar: str, own: OwnList | None) -> bool:
        """Whether some text already had this access list from the sidecar at this path."""
        found = self._ledger.query(texts.with_sidecar, self._name, sidecar) if own and own.in_sidecar else []
        return any(text.own_list == own and self._actions.get(text.id) != "added" for text in found)

    def was_moved(self, text: Text) -> bool:
        """Whether the text's document has just left its path."""
        return text.gone and text.ended_at > self._run.started - _MOVE_SECONDS

    def could_be_read_beside(self, text: Text, closed: Text) -> bool:
        """Whether `text` stayed searchable for as long as `closed` did, or left only because it was moved."""
        if text.ended_at >= min(closed.ended_at, self._run.started):
            return True
        if not self.was_moved(text) or text.ended_at < self._last_sync_ended:
            return False
        return text.ended_at > self._ledger.query(texts.last_change, closed.id)

    def _by_rare_words(self, new: Hashes, found: list[Sketched], sample: list[Sketched]) -> list[Sketched]:
        """The texts that share the most rare shingles. Forms from one template differ only in those."""
        holders = sum(contained(new, self.shingles_of(text.parse_key)).astype(int) for text in sample)
        rare = new[2 * np.asarray(holders) <= len(sample)]
        shared = [np.count_nonzero(contained(rare, self.shingles_of(text.parse_key))) for text in found]
        return [found[place] for place in np.argsort(shared)[::-1][:_MOST_RARE]]

    @cached_property
    def _lately_gone(self) -> dict[str, list[Text]]:
        by_name: dict[str, list[Text]] = {}
        for text in self._ledger.query(texts.ended_since, self._name, time.time() - _MOVE_SECONDS):
            if text.gone:
                by_name.setdefault(basename(text.path), []).append(text)
        return by_name

    @cached_property
    def _last_sync_ended(self) -> float:
        last = self._ledger.query(runs.last, *runs.LISTING)
        return last.started_at.timestamp() + last.seconds if last else 0

    def _load_index(self) -> tuple[list[Sketched], SketchIndex]:
        """Leaves out the texts that this run wrote, so that the order of its batches cannot matter."""
        found = self._ledger.query(texts.sketches, self._name)
        written = {id for id in tuple(self.checked) if self._actions.get(id) in ("added", "updated")}
        found = [text for text in found if not (text.current and text.id in written)]
        return found, SketchIndex([text.sketch for text in found])

    def _load_shingles(self, parse_key: str) -> Hashes:
        document = self._ledger.query(cache.load_blobs, Document, [parse_key]).get(parse_key)
        return shingles.shingles(document.markdown) if document else NO_SHINGLES


class CopyCheck:
    """Checks each new text of a run. Threads may share it."""

    def __init__(self, run: Run, actions: Mapping[str, Action]) -> None:
        """`actions` grows as the run commits documents."""
        self._run, self._actions = run, actions
        self._sources: dict[str, SourceTexts] = {}

    def checked(self, work: Ingest, reading: Reading, row: DocumentRow, document: Document) -> DocumentRow:
        """The row of a new text, with its sketch, and held if the text must not reach the file's readers."""
        if (name := work.source.name) not in self._sources:
            self._sources.setdefault(name, SourceTexts(self._run, work.source, self._actions))
        (source := self._sources[name]).checked.add(row.id)
        text = _NewText(shingles.shingles(document.markdown), reading, work.source.settings, source)
        hold = text.hold(work.file.dead_rules)
        return replace(row, sketch=sketch(text.hashes), hold=hold, labels=holds.applied(hold, reading.wanted))


@dataclass
class _NewText:
    hashes: Hashes
    reading: Reading
    rules: SourceSettings
    source: SourceTexts

    def hold(self, dead_rules: Sequence[holds.DeadRule]) -> Hold | None:
        row, hold = self.reading.row, self._hold_so_far()
        if not dead_rules and not self.source.has_other_access(self.reading.wanted.access):
            return hold
        by_name = [] if row.labels else self.source.by_name(row.path)
        # The file that it was moved from goes first, so that it keeps the access which it had there.
        for other in sorted([*by_name, *self._similar], key=lambda text: not self.source.was_moved(text)):
            labels = holds.applied(hold, self.reading.wanted)
            if (found := self._needed(labels, other)) and (other in by_name or self._reveals(labels, other)):
                found = found.model_copy(update={"moved": self.source.was_moved(other)})
                keeps_its_readers = not row.labels and self._is_still(other.parse_key, found.moved)
                hold = holds.merge(hold, found if keeps_its_readers else holds.confined(found, labels))
        return hold if hold or row.labels else self._for_dead_rules(dead_rules)

    def _hold_so_far(self) -> Hold | None:
        """What remains of the row's hold for this new text.

        A hold may admit readers whom the file's path does not. They may read the held text, but no other.
        """
        row = self.reading.row
        if row.hold and row.hold.origins and self._is_restored():
            return None
        if row.hold and not self._is_still(cache.plain_parse(row.parse_key), row.hold.moved):
            return holds.confined(row.hold, self.reading.wanted)
        return row.hold

    def _is_restored(self) -> bool:
        """Whether the document has a text again that it had, with this access and no hold, at this path."""
        return any(
            text.id == self.reading.row.id
            and not text.hold
            and self.reading.wanted.is_within(text.labels)
            and np.array_equal(self.hashes, self.source.shingles_of(text.parse_key))
            for text in self.source.similar(self.hashes)
        )

    def _is_still(self, parse_key: str, moved: bool) -> bool:
        """Whether this is still that text. A moved document may be edited, but a copy must be exact."""
        old = self.source.shingles_of(parse_key)
        return share_in(self.hashes, old) > 0.5 if moved else np.array_equal(self.hashes, old)

    def _reveals(self, labels: Labels, other: Text) -> bool:
        """Whether this holds most of the other text, and most of the part that is open nowhere else."""
        theirs = self.source.shingles_of(other.parse_key)
        share = share_in(theirs, self.hashes)
        if share <= 0.5 or (len(theirs) < _SHORT and not self._has_short_text(other, len(theirs), share)):
            return False
        secret = theirs[~contained(theirs, self._open_text(labels, other))]
        return share_in(secret, self.hashes) > (0.5 if 2 * len(secret) > len(theirs) else _MOST_OF_A_FORM)

    def _has_short_text(self, other: Text, size: int, share: float) -> bool:
        """A short text may be here by chance. It counts if its file has just gone, or little is added."""
        nearly_whole = share == 1 or (share >= _MOST_OF_A_FORM and size > _SENTENCE)
        return self.source.was_moved(other) or (nearly_whole and len(self.hashes) <= size + max(size, _SHORT))

    def _open_text(self, labels: Labels, closed: Text | None) -> Hashes:
        """The shingles of the document's last version, and of every text that it could be an open copy of."""
        row = self.reading.row
        keys = {cache.plain_parse(row.parse_key)} if row.labels else set()
        for text in self._similar:
            was_only_empty = text.id == row.id and row.state == "skipped"
            counts = was_only_empty or not closed or self.source.could_be_read_beside(text, closed)
            if counts and not self._needed(labels, text):
                keys.add(text.parse_key)
        return shingles.unique(np.concatenate([NO_SHINGLES, *map(self.source.shingles_of, keys)]))

    def _needed(self, labels: Labels, other: Text) -> Hold | None:
        """The hold that a copy of the other text would need here."""
        path, own, old = self.reading.row.path, self.reading.row.own_list, other.labels
        if other.path == path and not other.hold:  # Only the config can have changed these.
            old = old.model_copy(update={"tenant": labels.tenant, "acl": labels.acl})
        if labels.is_within(old):
            return None
        # A copy brings along the front matter that the original's sidecar overruled. That is no edit.
        overruled = other.hold or (other.own_list and other.own_list.in_sidecar)
        edited = own is not None and (own.in_sidecar or not overruled) and self._list_is_new
        return holds.needed(path, labels, edited, other.path, old, self.rules)

    def _for_dead_rules(self, dead_rules: Sequence[holds.DeadRule]) -> Hold | None:
        """Holds a new file under each dead rule, since it may be one of the files that the rule has lost."""
        labels, hold = self.reading.wanted, None
        if dead_rules and contained(self.hashes, self._open_text(labels, None)).all():
            return None
        for rule, example in dead_rules:
            old = Labels(tenant=rule.tenant or labels.tenant, acl=OPEN if rule.acl is None else rule.acl)
            if found := holds.needed(self.reading.row.path, labels, True, example, old, self.rules):
                reason = f"it is new, and the rule for {rule.glob} has lost its files"
                hold = holds.merge(hold, holds.confined(found, labels))
                hold = hold.model_copy(update={"reason": reason, "rule": rule.glob})
        return hold

    @cached_property
    def _similar(self) -> list[Text]:
        """The source's texts that resemble this one, less a searchable document's own earlier versions."""
        row = self.reading.row
        return [text for text in self.source.similar(self.hashes) if text.id != row.id or not row.labels]

    @cached_property
    def _list_is_new(self) -> bool:
        """Whether its own list was written for this text, and is not a sidecar left from another file."""
        row, edited = self.reading.row, self.reading.list_edited
        if row.labels or source_type(self.rules.url) in ("push", "sql"):
            return edited or not row.labels
        return not (row.sidecar and self.source.had_list(row.sidecar, row.own_list))
