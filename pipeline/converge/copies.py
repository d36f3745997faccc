"""Holds a new text that its source already has under other access: a renamed, moved or copied file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ragline.pipeline.converge.lookalikes import SourceTexts
from ragline.pipeline.enrich.shingles import (
    NO_SHINGLES,
    Hashes,
    contained,
    share_in,
    shingles,
    sketch,
    unique,
)
from ragline.pipeline.ledger.cache import plain_parse
from ragline.pipeline.ledger.texts import Text
from ragline.pipeline.plan import holds
from ragline.pipeline.plan.dead_rules import DeadRule
from ragline.pipeline.plan.read import Reading
from ragline.pipeline.plan.work import Ingest
from ragline.pipeline.run import Run
from ragline.schemas.access import OPEN, Hold, Labels
from ragline.schemas.config import SourceSettings
from ragline.schemas.document import Document
from ragline.schemas.ledger import Action, DocumentRow
from ragline.schemas.urls import source_type

_SHORT = 50  # Fewer shingles than this may be a letterhead or a table's header, which many files have.
_SENTENCE = 10  # Shingles.
_MOST_OF_A_FORM = 0.75  # Two forms from one template share some of what was filled in, too.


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
        text = _NewText(shingles(document.markdown), reading, work.source.settings, self._sources[name])
        hold = text.hold(work.file.dead_rules)
        return replace(row, sketch=sketch(text.hashes), hold=hold, labels=holds.applied(hold, reading.wanted))


@dataclass
class _NewText:
    hashes: Hashes
    reading: Reading
    rules: SourceSettings
    source: SourceTexts

    def hold(self, dead_rules: Sequence[DeadRule]) -> Hold | None:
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
        if row.hold and not self._is_still(plain_parse(row.parse_key), row.hold.moved):
            return holds.confined(row.hold, self.reading.wanted)
        return row.hold

    def _is_restored(self) -> bool:
        """Whether the document has a text again that it had, with this access and no hold, at this path."""
        return any(
            text.id == self.reading.row.id
            and not text.hold
            and self.reading.wanted.is_within(text.labels)
            and np.array_equal(self.hashes, self.source.shingles(text.parse_key))
            for text in self.source.similar(self.hashes)
        )

    def _is_still(self, parse_key: str, moved: bool) -> bool:
        """Whether this is still that text. A moved document may be edited, but a copy must be exact."""
        old = self.source.shingles(parse_key)
        return share_in(self.hashes, old) > 0.5 if moved else np.array_equal(self.hashes, old)

    def _reveals(self, labels: Labels, other: Text) -> bool:
        """Whether this holds most of the other text, and most of the part that is open nowhere else."""
        theirs = self.source.shingles(other.parse_key)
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
        keys = {plain_parse(row.parse_key)} if row.labels else set()
        for text in self._similar:
            was_only_empty = text.id == row.id and row.state == "skipped"
            counts = was_only_empty or not closed or self.source.could_be_read_beside(text, closed)
            if counts and not self._needed(labels, text):
                keys.add(text.parse_key)
        return unique(np.concatenate([NO_SHINGLES, *map(self.source.shingles, keys)]))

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

    def _for_dead_rules(self, dead_rules: Sequence[DeadRule]) -> Hold | None:
        """Holds a new file under each dead rule, since it may be one of the files that the rule has lost."""
        labels, hold = self.reading.wanted, None
        if dead_rules and contained(self.hashes, self._open_text(labels, None)).all():
            return None
        for rule, example in dead_rules:
            old = Labels(tenant=rule.tenant or labels.tenant, acl=OPEN if rule.acl is None else rule.acl)
            if found := holds.needed(self.reading.row.path, labels, True, example, old, self.rules):
                cause = {
                    "reason": f"it is new, and the rule for {rule.glob} has lost its files",
                    "rule": rule.glob,
                }
                hold = holds.merge(hold, holds.confined(found, labels)).model_copy(update=cause)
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
        others = self.source.had_sidecar(row.sidecar) if row.sidecar else []
        return not any(
            text.own_list == row.own_list and text.own_list and text.own_list.in_sidecar for text in others
        )
