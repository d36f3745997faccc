"""Takes one batch of work through the stages, and turns their results into rows and content to write."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache as memoise
from typing import NamedTuple

from ragline.pipeline import plugins
from ragline.pipeline.converge.stages import CHUNK, PARSE, STAGES, BatchCache, Trip, run_stage
from ragline.pipeline.ledger import cache, placements, records
from ragline.pipeline.parse.ocr import tesseract
from ragline.pipeline.plan.read import FileReader, Reading, check_metadata, is_barred, read_file, unsupported
from ragline.pipeline.plan.work import Ingest, Work
from ragline.pipeline.recipe import installed_parser, parser_of
from ragline.pipeline.run import Results, Run
from ragline.schemas.document import ChunkedDocument, Document
from ragline.schemas.errors import DocumentError, RaglineError, Skipped, UnsupportedType
from ragline.schemas.ledger import DocumentRow, Generation, Source, placement_digest
from ragline.schemas.reports import Remark
from ragline.schemas.settings import BUILT_IN_PARSERS

_FAILURE = "state", "stage", "reason", "retryable", "attempt", "acknowledged"  # Fields of a DocumentRow.


class Content(NamedTuple):
    """What a document's points are made from."""

    parse_key: str
    chunks_key: str
    chunked: ChunkedDocument
    digest: str  # As in Placement.
    text_hashes: list[str]  # What each child's vector is stored under.


@dataclass
class Batch:
    """All is by document id, but for `blobs` and `vectors`, which go by their keys in the ledger's cache."""

    works: dict[str, Work]
    contents: dict[str, Content] = field(default_factory=dict)  # For those whose points are to be written.
    blobs: dict[str, bytes] = field(default_factory=dict)  # The stages' new results.
    vectors: dict[str, bytes] = field(default_factory=dict)
    last_good: dict[str, DocumentRow] = field(default_factory=dict)  # Each row before its new text came in.
    left_out: dict[str, DocumentError] = field(default_factory=dict)
    postponed: set[str] = field(default_factory=set)  # They need the model, which was not to be used.

    def set_row(self, row: DocumentRow) -> None:
        self.works[row.id] = replace(self.works[row.id], after=row)

    def fail(self, id: str, error: DocumentError) -> None:
        """A new text fails its document. A text that is committed already is left out of this generation."""
        self.contents.pop(id, None)
        if (row := self.last_good.get(id)) and (labels := self.works[id].after.labels):
            self.set_row(row.failed(error, row.labels or labels))
        else:
            self.left_out[id] = error


class Preparer:
    """Prepares the batches of one call of `converge`. Threads may share it."""

    def __init__(self, run: Run, generation: Generation, results: Results) -> None:
        from ragline.pipeline.converge.copies import (
            CopyCheck,  # It loads numpy, which an idle sync does not need.
        )

        self._run, self._kb, self._generation, self._results = run, run.kb, generation, results
        self._copies = CopyCheck(run, results.actions)
        self._languages = tesseract.languages(run.kb.config.parsing)
        self._plugin = memoise(lambda name, kind: plugins.find(name, run.kb.config.folder, kind))
        self._installed = memoise(lambda parser: installed_parser(run.kb.config, parser))

    def prepare(self, works: Sequence[Work]) -> Batch:
        batch, stored = Batch({work.before.id: work for work in works}), BatchCache(self._run)
        self._ingest(batch, stored)
        self._apply_changed_steps(batch, stored)
        self._place(batch, stored)
        batch.blobs = stored.new
        return batch

    def _ingest(self, batch: Batch, stored: BatchCache) -> None:
        """Reads the files with new bytes, takes them through every stage, and decides their rows."""
        if not (works := [work for work in batch.works.values() if isinstance(work, Ingest)]):
            return
        unread = [work for work in works if not work.reading]
        names = [f"{work.source.name}/{work.before.path}" for work in unread]
        readings = self._run.executor.run("read", names, self._read, unread) if unread else {}
        new = []
        for work in works:
            batch.set_row((reading := work.reading or readings[work.before.id]).row)
            if reading.is_new:
                row = replace(reading.row, content_hash=reading.content_hash, size=reading.size)
                trip = self._trip(replace(row, parser=reading.parser, labels=reading.labels), work.source)
                trip.data = reading.load() if reading.load else None
                new.append((work, reading, trip))
        trips = [trip for *_, trip in new]
        self._parse(trips, stored)
        for stage in STAGES[1:]:
            run_stage(stage, trips, stored)
        for work, reading, trip in new:
            before = replace(reading.row, attempt=reading.attempt)
            batch.set_row(row := _row_after(before, trip, stored))
            if not trip.error:
                plain = stored.values[cache.plain_parse(trip.parse_key)]
                batch.set_row(row := self._copies.checked(work, reading, row, plain))
                batch.last_good[row.id], batch.contents[row.id] = before, _content(trip, stored)

    def _apply_changed_steps(self, batch: Batch, stored: BatchCache) -> None:
        """Runs the steps again on the stored parse of each row that other steps or other metadata made."""
        trips = [
            self._trip(work.after, work.source)
            for id, work in batch.works.items()
            if work.source and work.after.labels and id not in batch.contents
        ]
        trips = [trip for trip in trips if not _made_its_row(trip)]
        plain = [[cache.plain_parse(trip.row.parse_key)] for trip in trips]
        for trip, key in zip(trips, stored.find(Document, plain), strict=True):
            trip.key = trip.parse_key = key or ""
        self._parse(trips, stored)
        for stage in STAGES[1:-1]:
            run_stage(stage, trips, stored)
        for trip in trips:
            old, row = trip.row, _row_after(trip.row, trip, stored)
            if old.state == "failed" and row.labels:  # The failure of its file is still the one to show.
                row = replace(row, **{name: getattr(old, name) for name in _FAILURE})
            elif trip.error:  # The next sync reads the file again, in case the steps change back.
                acknowledged = batch.works[row.id].before.acknowledged
                row = replace(
                    row, listing_key=None, attempt=f"{row.content_hash[:12]}|", acknowledged=acknowledged
                )
            batch.set_row(row)

    def _place(self, batch: Batch, stored: BatchCache) -> None:
        """Finds the content of the other rows whose points the generation lacks or has outdated."""
        rows = [
            work.after for id, work in batch.works.items() if work.after.labels and id not in batch.contents
        ]
        with self._kb.ledger.begin() as db:
            placed = placements.by_document(db, self._generation.id, [row.id for row in rows])
        rows = [
            row for row in rows if placed[row.id].points_key != row.points_key or not placed[row.id].finished
        ]
        stored.find(Document, [[row.parse_key] for row in rows])
        trips = self._with_own_parser(rows, stored)
        # A generation that can have no parse of its own takes the one that the row was committed with.
        others = []
        for row in rows:
            if (own := trips.get(row.id)) and not own.error:
                continue
            others.append(
                trip := Trip(row, self._generation.recipe, key=row.parse_key, parse_key=row.parse_key)
            )
            trips[row.id], cause = trip, str(own.error) if own else "its steps have changed since"
            if row.parse_key not in stored.values:
                trip.error = DocumentError("parse", f"its stored parse is damaged, and {cause}")
            elif own and own.parse_key != row.parse_key:
                self._results.carried_over[row.id] = Remark(source=row.source, path=row.path, reason=cause)
        run_stage(CHUNK, others, stored)
        for id, trip in trips.items():
            if isinstance(trip.error, DocumentError):
                batch.fail(id, trip.error)
            else:
                batch.contents[id] = _content(trip, stored)

    def _with_own_parser(self, rows: Sequence[DocumentRow], stored: BatchCache) -> dict[str, Trip]:
        """Takes rows through the stages with the generation's parser, where that or its parse is at hand.

        It leaves out a row that other steps made than this process has, so that nothing undoes those.
        """
        with self._kb.ledger.begin() as db:
            sources = records.sources(db) if rows else {}
        trips: list[Trip] = []
        for row in rows:
            with suppress(RaglineError, KeyError):  # A step is missing here, or the source was just purged.
                trips += filter(_made_its_row, [self._trip(row, sources[row.source])])
        wanted = [replace(trip, parser_version=parser_of(trip.recipe, trip.row.parser)) for trip in trips]
        candidates = [PARSE.keys(trip, trip.row) + PARSE.keys(trip) for trip in wanted]
        chosen = []
        for trip, own, key in zip(trips, wanted, stored.find(Document, candidates), strict=True):
            trip.key = trip.parse_key = key or ""
            if key or own.parser_version == trip.parser_version or trip.row.parse_key not in stored.values:
                chosen.append(trip)
        self._parse(chosen, stored)
        for stage in STAGES[1:]:
            run_stage(stage, chosen, stored)
        return {trip.row.id: trip for trip in chosen}

    def _trip(self, row: DocumentRow, source: Source) -> Trip:
        steps = tuple(self._plugin(name, "step") for name in source.settings.steps)
        return Trip(
            row, self._generation.recipe, steps, row.parser, self._installed(row.parser), self._languages
        )

    def _read(self, works: Sequence[Ingest]) -> dict[str, Reading]:
        sources = {work.source.name: work.source for work in works}
        readers = {name: FileReader(self._kb, source) for name, source in sources.items()}
        return {work.before.id: readers[work.source.name].read(work.before, work.file) for work in works}

    def _parse(self, trips: Sequence[Trip], stored: BatchCache) -> None:
        """Runs the parse stage. A file whose bytes are not at hand is read only if the cache has no parse."""
        trips = [trip for trip in trips if not trip.key]
        absent = [trip for trip in trips if trip.data is None]
        hits = stored.find(Document, [PARSE.keys(trip) for trip in absent])
        if unread := [trip for trip, hit in zip(absent, hits, strict=True) if not hit]:
            self._run.executor.run("read", [trip.name for trip in unread], self._read_again, unread)
        for trip in trips:
            if trip.data is not None and trip.row.parser not in BUILT_IN_PARSERS:
                try:
                    parser = self._plugin(trip.row.parser, "parser")
                    trip.parser = parser._replace(before_steps=bool(trip.steps))
                except RaglineError as error:
                    trip.error = DocumentError("parse", str(error))
        run_stage(PARSE, trips, stored)
        for trip in trips:
            trip.data = None

    def _read_again(self, trips: Sequence[Trip]) -> None:
        """Gives each trip the bytes that its row names, or an error if the source no longer has those."""
        with self._kb.ledger.begin() as db:
            sources = records.sources(db)
            purged = {name: records.purged(db, name) for name in sources}
        for trip in trips:
            row, parsing = trip.row, self._kb.config.parsing
            try:
                if row.source not in sources or is_barred(purged[row.source], row.content_hash, row.path):
                    raise DocumentError("read", "it has been purged", retryable=True)
                data = read_file(
                    self._kb.connector(sources[row.source]), row.path, row.size, parsing, row.parser
                )
                if data is None or hashlib.sha256(data).hexdigest() != row.content_hash:
                    raise DocumentError("read", "it has changed since it was last read", retryable=True)
                trip.data = data
            except DocumentError as error:
                trip.error = error


def _made_its_row(trip: Trip) -> bool:
    """Whether the row's text was made by the stages as they are now, from its plain parse."""
    key = cache.plain_parse(trip.row.parse_key)
    for stage in STAGES[1:-1]:
        key = stage.keys(replace(trip, key=key))[0] if stage.version(trip) else key
    return key == trip.row.parse_key


def _row_after(before: DocumentRow, trip: Trip, stored: BatchCache) -> DocumentRow:
    """The row that a trip ends in. If it failed, `before` keeps its last good version."""
    labels = trip.row.labels
    assert labels
    if not trip.error:
        try:
            check_metadata(stored.values[trip.parse_key].metadata)
        except DocumentError as error:
            trip.error = error
    if isinstance(trip.error, UnsupportedType):
        return unsupported(before, labels)
    if isinstance(trip.error, Skipped):
        return before.skipped(str(trip.error))
    if trip.error:
        if trip.error.stage == "access":
            labels = labels.model_copy(update={"document_acl": ()})
        return before.failed(trip.error, labels)
    document = stored.values[trip.parse_key]
    return replace(
        before.indexed(labels, cache.text_hash(f"{document.title}\n{document.markdown}")),
        size=trip.row.size,
        content_hash=trip.row.content_hash,
        parse_key=trip.parse_key,
        parser=trip.row.parser,
        ocr=stored.values[cache.plain_parse(trip.parse_key)].ocr,
        warnings="; ".join(document.warnings) or None,
    )


def _content(trip: Trip, stored: BatchCache) -> Content:
    chunked: ChunkedDocument = stored.values[trip.key]
    digest = placement_digest(trip.row, cache.text_hash(chunked.chunks.model_dump_json()))
    hashes = [cache.text_hash(child.embedded_text) for child in chunked.chunks.children]
    return Content(trip.parse_key, trip.key, chunked, digest, hashes)
