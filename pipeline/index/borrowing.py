"""A file that is renamed away from its sidecar keeps it, until the sidecar follows or is removed."""

import time
from collections.abc import Collection, Mapping
from itertools import pairwise
from pathlib import PurePosixPath

from sqlalchemy import Connection

from pipeline.index.prepare import File, parse_all
from pipeline.index.read import Parsing, Reading, suffix_of
from pipeline.index.scope import may_exist
from pipeline.index.sidecars import own_sidecars
from pipeline.ledger import cache, documents
from pipeline.ledger.documents import Known
from pipeline.sources import Listing
from schemas.document import Document
from schemas.ledger import Row, Source
from schemas.urls import source_type

_RENAME_SECONDS = 600


class Sidecars:
    """Which sidecar applies to each file of a listing: its own, or one that it borrows."""

    def __init__(self, source: Source, listing: Listing, known: Mapping[str, Known]) -> None:
        self._source, self._listing, self._own = source, listing, own_sidecars(listing)
        self.of = {
            path: row.sidecar
            for path, row in known.items()
            if row.sidecar and path in listing.files and may_exist(listing, row.sidecar)
        } | self._own
        self.orphans = [] if listing.partial else sorted(listing.sidecars.keys() - self._own.values())
        # These have a sidecar and are no longer at their path as they were: equal bytes give them away.
        self._moved: list[Row] = []
        self._sizes: set[int] = set()
        # These went just now, so an equal name or a like text is enough.
        self._just_gone: list[tuple[Row, Document]] = []

    def load_lenders(self, db: Connection, unread: Collection[str]) -> None:
        """Finds the documents that the orphans belonged to."""
        rows = [
            it for it in documents.with_sidecars(db, self._source.name, self.orphans) if it.path not in unread
        ]
        # The two halves of a rename may come as two events.
        recent = [row for row in rows if row.labels or row.updated_at > time.time() - _RENAME_SECONDS]
        gone = [row for row in recent if not may_exist(self._listing, row.path)]
        texts = cache.load_blobs(db, Document, [row.parse_key for row in gone])
        self._just_gone = [(row, texts[row.parse_key]) for row in gone if row.parse_key in texts]
        self._moved = [row for row in rows if row.path not in self._listing.files]
        self._sizes = {row.size for row in self._moved}

    def note_overwritten(self, row: Row) -> None:
        """What was in this file may have moved to another."""
        if row.labels and row.sidecar in self._listing.sidecars:
            self._moved.append(row)
            self._sizes.add(row.size)

    def resume(self, row: Row) -> None:
        """A run that was stopped may have lent a sidecar to a file that it did not get to index."""
        if row.sidecar and row.sidecar in self._listing.sidecars:
            self.of.setdefault(row.path, row.sidecar)

    def may_lend(self, size: int) -> bool:
        """Whether a new file of this size must be read to know its sidecar."""
        return bool(self._just_gone) or size in self._sizes

    def lend(self, reading: Reading, parsing: Parsing) -> bool:
        """Gives a file with new bytes the sidecar of the document that it used to be, if it was one."""
        path = reading.row.path
        fixed = source_type(self._source.settings.url) in ("push", "sql")  # Theirs cannot be left behind.
        if reading.data is None or path in self.of or fixed:
            return False
        file = File(reading.data, suffix_of(path), reading.parser)
        if sidecar := self._left_behind(path, reading.content_hash, file, parsing):
            self.of[path] = sidecar
        return bool(sidecar)

    def borrowed(self) -> dict[str, str]:
        return {path: sidecar for path, sidecar in self.of.items() if path not in self._own}

    def _left_behind(self, path: str, content_hash: str, file: File, parsing: Parsing) -> str | None:
        for row in self._moved:
            if row.content_hash == content_hash:
                return row.sidecar
        for row, _ in self._just_gone:
            if PurePosixPath(row.path).name == PurePosixPath(path).name:
                return row.sidecar
        # A failure is reported when `converge` parses the file.
        if self._just_gone and isinstance(document := parse_all([file], parsing.settings)[0], Document):
            pairs = _word_pairs(document)
            for row, old in self._just_gone:
                if 2 * len(pairs & (before := _word_pairs(old))) >= len(before) > 0:
                    return row.sidecar
        return None


def _word_pairs(document: Document) -> set[tuple[str, str]]:
    return set(pairwise(document.markdown.split()))
