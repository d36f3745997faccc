"""Takes one batch of work through the stages, and turns their results into rows and content to write."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache as memoise
from typing import NamedTuple

from ragline.pipeline import plugins
from ragline.pipeline.converge.stages import CHUNK, PARSE, STAGES, STEPS, BatchCache, Stage, Trip, run_stage
from ragline.pipeline.ledger import cache, placements, records
from ragline.pipeline.parse.ocr import tesseract
from ragline.pipeline.plan.read import (
    FileReader,
    Reading,
    check_metadata,
    is_barred,
    parse_key,
    read_file,
    unsupported,
)
from ragline.pipeline.plan.work import Ingest, Work
from ragline.pipeline.recipe import installed_parser, parser_of
from ragline.pipeline.run import Results, Run
from ragline.schemas.document import ChunkedDocument, Document
from ragline.schemas.errors import DocumentError, RaglineError, Skipped, TransientError, UnsupportedType
from ragline.schemas.ledger import DocumentRow, Generation, Source, placement_digest, steps_key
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
    blobs: dict[str, bytes]  # The stages' new results.
    contents: dict[str, Content] = field(default_factory=dict)  # For those whose points are to be written.
    vectors: dict[str, bytes] = field(default_factory=dict)
    last_good: dict[str, DocumentRow] = field(default_factory=dict)  # Each row before its new text came in.
    left_out: dict[str, DocumentError] = field(default_factory=dict)
    postponed: set[str] = field(default_factory=set)  # They need the model, which was not to be used.

    def set_row(self, row: DocumentRow) -> None:
        self.works[row.id] = replace(self.works[row.id], after=row)

    def without_content(self) -> list[Work]:
        """The works of searchable documents for which no content has been made yet."""
        return [work for id, work in self.works.items() if work.after.labels and id not in self.contents]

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
        from ragline.pipeline.converge.copies import CopyCheck  # Imported late, since it loads numpy.

        self._run, self._kb, self._generation, self._results = run, run.kb, generation, results
        self._copies = CopyCheck(run, results.actions)
        self._languages = tesseract.languages(run.kb.config.parsing)
        self._steps: dict[str, tuple[plugins.Plugin, ...]] = {}  # By source.
        self._plugin = memoise(lambda name, kind: plugins.find(name, run.kb.config.folder, kind))
        self._installed = memoise(lambda parser: installed_parser(run.kb.config, parser))

    def prepare(self, works: Sequence[Work]) -> Batch:
        stored = BatchCache(self._run)
        batch = Batch({work.before.id: work for work in works}, stored.new)
        self._ingest(batch, stored)
        self._apply_changed_steps(batch, stored)
        self._place(batch, stored)
        return batch

    def _ingest(self, batch: Batch, stored: BatchCache) -> None:
        """Reads the files with new bytes, takes them through every stage, and decides their rows."""
        if not (works := [work for work in batch.works.values() if isinstance(work, Ingest)]):
            return
        unread = [work for work in works if not work.reading]
        names = [work.before.name for work in unread]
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
        # A renamed file keeps its stored parse, even if a newer parser has been installed.
        _find_generations_parse(trips, stored, committed=False)
        self._run_stages(STAGES, trips, stored)
        for work, reading, trip in new:
            before = replace(reading.row, attempt=reading.attempt)
            batch.set_row(row := _row_after(before, trip, stored))
            if not trip.error:
                plain = stored.values[cache.plain_parse(trip.parse_key)]
                batch.set_row(row := self._copies.checked(work, reading, row, plain))
                batch.last_good[row.id], batch.contents[row.id] = before, _content(trip)

    def _apply_changed_steps(self, batch: Batch, stored: BatchCache) -> None:
        """Runs the steps again on the stored parse of each row that other steps or other metadata made."""
        trips = [self._trip(work.after, work.source) for work in batch.without_content() if work.source]
        trips = [trip for trip in trips if not _has_current_steps(trip)]
        stored.advance(trips, Document, [[cache.plain_parse(trip.row.parse_key)] for trip in trips])
        self._run_stages(STAGES[:-1], trips, stored)
        for trip in trips:
            old, row = trip.row, _row_after(trip.row, trip, stored)
            if old.state == "failed" and row.labels:  # The failure of its file is still the one to show.
                row = replace(row, **{name: getattr(old, name) for name in _FAILURE})
            elif trip.error:  # The next sync reads the file again, in case the steps change back.
                attempt, acknowledged = f"{row.content_hash[:12]}|", batch.works[row.id].before.acknowledged
                row = replace(row, listing_key=None, attempt=attempt, acknowledged=acknowledged)
            batch.set_row(row)

    def _place(self, batch: Batch, stored: BatchCache) -> None:
        """Finds the content of the other rows whose points the generation lacks or has outdated."""
        if not (rows := {work.after.id: work.after for work in batch.without_content()}):
            return
        with self._kb.ledger.begin() as db:
            placed, sources = placements.by_document(db, self._generation.id, [*rows]), records.sources(db)
        current = {id for id in rows if placed[id].finished and placed[id].points_key == rows[id].points_key}
        behind = [row for id, row in rows.items() if id not in current]
        # If the generation's own parser is gone or fails, the row's stored parse is used in its place.
        committed = [Trip(row, self._generation.recipe, self._kb.config.parsing) for row in behind]
        stored.advance(committed, Document, [[trip.row.parse_key] for trip in committed])
        own = self._with_own_parser(behind, sources, stored)
        others = [trip for trip in committed if trip.row.id not in own or own[trip.row.id].error]
        for trip in others:
            row, failed = trip.row, own.get(trip.row.id)
            cause = str(failed.error) if failed else "its steps have changed since"
            if not trip.key:
                trip.error = DocumentError("parse", f"its stored parse is damaged, and {cause}")
            elif failed and failed.parse_key and isinstance(failed.error, Skipped):
                trip.error = DocumentError("enrich", f"a step skips what the new parser makes of it: {cause}")
            elif failed and failed.parse_key != row.parse_key:
                self._results.carried_over[row.id] = Remark(source=row.source, path=row.path, reason=cause)
        run_stage(CHUNK, others, stored)
        for id, trip in (own | {trip.row.id: trip for trip in others}).items():
            if isinstance(trip.error, DocumentError):
                batch.fail(id, trip.error)
            else:
                batch.contents[id] = _content(trip)

    def _with_own_parser(
        self, rows: Sequence[DocumentRow], sources: dict[str, Source], stored: BatchCache
    ) -> dict[str, Trip]:
        """Takes rows through the stages with the generation's parser, where that or its parse is at hand.

        It leaves a row out if this process has other steps than made its text, so that nothing undoes those.
        """
        trips: list[Trip] = []
        for row in rows:
            with suppress(RaglineError, KeyError):  # A step is missing here, or the source was just purged.
                trips += filter(_has_current_steps, [self._trip(row, sources[row.source])])
        _find_generations_parse(trips, stored, committed=True)
        chosen = {}
        for trip in trips:
            at_hand = trip.key or parser_of(trip.recipe, trip.row.parser) == trip.parser_version
            if at_hand or trip.row.parse_key not in stored.values:
                chosen[trip.row.id] = trip
        self._run_stages(STAGES, list(chosen.values()), stored)
        return chosen

    def _trip(self, row: DocumentRow, source: Source) -> Trip:
        if source.name not in self._steps:
            self._steps[source.name] = self._find_steps(source)
        parser = row.parser, self._installed(row.parser), self._languages
        return Trip(row, self._generation.recipe, self._kb.config.parsing, self._steps[source.name], *parser)

    def _find_steps(self, source: Source) -> tuple[plugins.Plugin, ...]:
        """Refuses steps that newer ones have replaced, since they would bring removed text back."""
        steps = tuple(self._plugin(name, "step") for name in source.settings.steps)
        version = steps_key([(step.name, step.version) for step in steps])
        is_recorded = version == source.settings.steps_version
        if not is_recorded and self._kb.ledger.query(records.had_steps, source.name, version):
            raise TransientError(
                f"{source.name}: a sync has replaced this version of the enrichment steps with a newer one.\n"
                "If you went back to it on purpose: ragline sync. Otherwise, update the plugins here."
            )
        return steps

    def _read(self, works: Sequence[Ingest]) -> dict[str, Reading]:
        sources = {work.source.name: work.source for work in works}
        readers = {name: FileReader(self._kb, source) for name, source in sources.items()}
        return {work.before.id: readers[work.source.name].read(work.before, work.file) for work in works}

    def _run_stages(self, stages: Sequence[Stage], trips: Sequence[Trip], stored: BatchCache) -> None:
        """A file whose bytes are not at hand is read only if the cache has no parse of it."""
        absent = [trip for trip in trips if not trip.key and trip.data is None]
        if unread := stored.advance(absent, Document, [PARSE.keys(trip) for trip in absent]):
            self._run.executor.run("read", [trip.row.name for trip in unread], self._read_again, unread)
        for trip in trips:
            if trip.data is not None and trip.row.parser not in BUILT_IN_PARSERS:
                try:
                    trip.parser = self._plugin(trip.row.parser, "parser")
                except RaglineError as error:
                    trip.error = DocumentError("parse", str(error))
        for stage in stages:
            run_stage(stage, trips, stored)
        for trip in trips:
            if trip.steps and isinstance(trip.error, DocumentError):
                trip.error = trip.error.without_quote()

    def _read_again(self, trips: Sequence[Trip]) -> None:
        """Gives each trip the bytes that its row names, or an error if the source no longer has those."""
        with self._kb.ledger.begin() as db:
            sources = records.sources(db)
            purged = {name: records.purged(db, name) for name in sources}
        for trip in trips:
            row, source = trip.row, sources.get(trip.row.source)
            try:
                if not source or is_barred(purged[row.source], row.content_hash, row.path):
                    raise DocumentError("read", "it has been purged", retryable=True)
                data = read_file(self._kb.connector(source), row.path, row.size, trip.settings, row.parser)
                if data is None or hashlib.sha256(data).hexdigest() != row.content_hash:
                    raise DocumentError("read", "it has changed since it was last read", retryable=True)
                trip.data = data
            except DocumentError as error:
                trip.error = error


def _find_generations_parse(trips: Sequence[Trip], stored: BatchCache, committed: bool) -> None:
    """Starts each trip from the parse that the generation's parser made of its bytes, if one is stored."""
    version = memoise(lambda parser: parser_of(trips[0].recipe, parser))

    def advance(trips: Sequence[Trip], ocr: Callable[[Trip], list[str | None]]) -> list[Trip]:
        keys = [[parse_key(trip.row, version(trip.row.parser), read) for read in ocr(trip)] for trip in trips]
        return stored.advance(trips, Document, keys)

    if committed:  # The row may have been read with other OCR languages than are installed now.
        missed = advance(trips, lambda trip: [trip.row.ocr])
    else:  # The parse stage itself finds what the installed parser made.
        missed = [trip for trip in trips if version(trip.row.parser) != trip.parser_version]
    advance(missed, lambda trip: [None, trip.languages])


def _has_current_steps(trip: Trip) -> bool:
    """Whether the row's text went through the steps as they are now, with its present metadata."""
    made_by = [part for part in trip.row.parse_key.split("/") if part.startswith("steps-")]
    return "".join(made_by) == STEPS.version(trip)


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


def _content(trip: Trip) -> Content:
    chunked: ChunkedDocument = trip.value
    digest = placement_digest(trip.row, cache.text_hash(chunked.chunks.model_dump_json()))
    hashes = [cache.text_hash(child.embedded_text) for child in chunked.chunks.children]
    return Content(trip.parse_key, trip.key, chunked, digest, hashes)
