"""Takes a batch from bytes to chunks, reusing whatever the ledger has."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from ragline.pipeline import chunk, parse
from ragline.pipeline.embed import embedder
from ragline.pipeline.knowledge_base import KnowledgeBase
from ragline.pipeline.ledger import cache, documents, placements, records
from ragline.pipeline.plan.read import Parsing, Reading, not_indexable, reader_of, suffix_of
from ragline.pipeline.plan.work import Unread, Work
from ragline.pipeline.run import Run
from ragline.schemas.base import digest
from ragline.schemas.document import ChunkedDocument, Document
from ragline.schemas.errors import DocumentError, Skipped
from ragline.schemas.ledger import DocumentRow, Generation, placement_digest
from ragline.schemas.recipe import Recipe
from ragline.schemas.reports import Remark
from ragline.schemas.settings import Parser, ParsingSettings

if TYPE_CHECKING:
    from ragline.pipeline.converge.copies import CopyCheck


class Content(NamedTuple):
    parse_key: str
    chunks_key: str
    cut: ChunkedDocument
    digest: str  # As in Placement.
    text_hashes: list[str]  # What each child's vector is stored under.


class File(NamedTuple):
    data: bytes
    suffix: str
    parser: Parser


@dataclass
class Batch:
    works: list[Work]
    contents: dict[str, Content] = field(default_factory=dict)  # By id, for those whose points are written.
    parses: dict[str, Document] = field(default_factory=dict)
    cuts: dict[str, ChunkedDocument | DocumentError] = field(
        default_factory=dict
    )  # By the key of their parse.
    blobs: dict[str, bytes] = field(default_factory=dict)  # New to the ledger.
    vectors: dict[str, bytes] = field(default_factory=dict)
    unparsed: dict[str, DocumentRow] = field(
        default_factory=dict
    )  # By id, each row before its new text came in.
    left_out: dict[str, DocumentError] = field(default_factory=dict)  # By id.
    postponed: set[str] = field(
        default_factory=set
    )  # Their ids. They need the model, which was not to be used.

    def fail(self, id: str, error: DocumentError) -> None:
        """A new text fails its document. One that the ledger has committed stays out of this generation."""
        self.contents.pop(id, None)
        place, work = next(it for it in enumerate(self.works) if it[1].after.id == id)
        if id in self.unparsed and work.after.labels:
            row = self.unparsed[id]
            self.works[place] = replace(work, after=row.failed(error, row.labels or work.after.labels))
        else:
            self.left_out[id] = error


def prepare(run: Run, generation: Generation, works: Sequence[Work], copies: "CopyCheck") -> Batch:
    batch, recipe = Batch(list(works)), generation.recipe
    if any(work.unread for work in works):
        _settle(run, recipe, batch, copies)
    with run.kb.ledger.begin() as db:
        placed = placements.by_document(db, generation.id, [work.after.id for work in batch.works])
    rows = [
        row
        for row in (work.after for work in batch.works)
        if row.labels and (placed[row.id].points_key != row.points_key or not placed[row.id].finished)
    ]
    keys = _parses_for(run, recipe, batch, rows)
    _cut(run, recipe, batch, keys.values())
    if lost := _without_parse(run, batch, rows, keys):
        again = _parse_again(run, recipe, Parsing.of(run.kb), batch, lost)
        keys |= {row.id: again.get(row.id, "") for row in lost}
    for row in rows:
        key = keys[row.id]
        if isinstance(cut := batch.cuts.get(key), DocumentError):
            batch.fail(row.id, cut)
        elif cut:
            placement = placement_digest(row, cache.text_hash(cut.chunks.model_dump_json()))
            hashes = [cache.text_hash(child.embedded_text) for child in cut.chunks.children]
            batch.contents[row.id] = Content(key, _chunks_key(key, recipe), cut, placement, hashes)
        elif row in lost:
            cause = run.carried_over.pop(row.id).reason
            batch.fail(row.id, DocumentError("parse", f"its stored parse is damaged, and {cause}"))
        else:  # Purged since its row was read.
            run.fenced.add(row.id)
            batch.works = [work for work in batch.works if work.after.id != row.id]
    batch.parses.clear()
    return batch


def _without_parse(
    run: Run, batch: Batch, rows: Sequence[DocumentRow], keys: dict[str, str]
) -> list[DocumentRow]:
    """The rows that are still current although the ledger has lost their parse."""
    if not (old := [row for row in rows if keys[row.id] not in batch.blobs]):
        return []
    with run.kb.ledger.begin() as db:
        usable = cache.stored(db, [keys[row.id] for row in old]) & batch.cuts.keys()
        lost = [row for row in old if keys[row.id] not in usable]
        revisions = documents.revisions(db, [row.id for row in lost])
    return [row for row in lost if revisions.get(row.id) == row.revision]


def read_all(kb: KnowledgeBase, parsing: Parsing, works: Sequence[Work]) -> dict[int, Reading]:
    sources = {work.source.name: work.source for work in works if work.source}
    readers = {name: reader_of(kb, source, parsing) for name, source in sources.items()}
    return {
        place: readers[work.source.name](work.before, work.unread)
        for place, work in enumerate(works)
        if work.source and work.unread
    }


def parse_all(files: Sequence[File], settings: ParsingSettings) -> list[Document | DocumentError | Skipped]:
    from ragline.pipeline.parse.sandbox import parse_isolated

    return parse_isolated(files, settings)


def chunk_all(parses: Sequence[Document], recipe: Recipe) -> list[ChunkedDocument | DocumentError]:
    count = partial(embedder.count_tokens, recipe.embedding)
    cuts: list[ChunkedDocument | DocumentError] = []
    for document in parses:
        try:
            chunks = chunk.chunk_document(document, recipe.chunking, count, recipe.embedding.max_tokens)
            cuts.append(ChunkedDocument(head=document.model_copy(update={"blocks": ()}), chunks=chunks))
        except DocumentError as error:
            cuts.append(error)
    return cuts


def _settle(run: Run, recipe: Recipe, batch: Batch, copies: "CopyCheck") -> None:
    """Finds the `after` of every unread work."""
    parsing = Parsing.of(run.kb)
    readings = run.executor.run("read", (), read_all, run.kb, parsing, batch.works)
    outcomes = _parse_and_cut(run, recipe, parsing, batch, readings)
    for place, reading in readings.items():
        row = reading.row
        if place in outcomes:
            row = batch.unparsed[row.id] = replace(row, attempt=parsing.attempt(reading))
            row = _outcome(row, reading, outcomes[place], batch)
            if row.state == "indexed":
                row = copies.checked(batch.works[place], reading, row, batch.parses[row.parse_key])
        batch.works[place] = replace(batch.works[place], after=row, unread=None)


def _parses_for(run: Run, recipe: Recipe, batch: Batch, rows: Sequence[DocumentRow]) -> dict[str, str]:
    """A row names the parse that it was committed with. A recipe with another parser has its own."""

    def key(row: DocumentRow, ocr: str | None) -> str:
        return digest(row.content_hash, suffix_of(row.path), row.parser, recipe.parser, ocr)

    keys = {row.id: row.parse_key for row in rows}
    other = [row for row in rows if row.parse_key != key(row, row.ocr) and row.parse_key not in batch.parses]
    if not other:
        return keys
    parsing = Parsing.of(run.kb)
    candidates = [(row.id, key(row, ocr)) for row in other for ocr in (None, row.ocr, parsing.languages)]
    with run.kb.ledger.begin() as db:
        stored = cache.stored(db, [candidate for _, candidate in candidates])
    found = {id: candidate for id, candidate in candidates if candidate in stored}
    # An earlier release's parser is not kept, so its generation takes the row's parse.
    if recipe.parser == parse.VERSION and (again := [row for row in other if row.id not in found]):
        found |= _parse_again(run, recipe, parsing, batch, again)
    return keys | found


def _parse_again(
    run: Run, recipe: Recipe, parsing: Parsing, batch: Batch, rows: Sequence[DocumentRow]
) -> dict[str, str]:
    """A document that can no longer be read or parsed carries its stored parse over, and is listed."""
    with run.kb.ledger.begin() as db:
        sources = records.sources(db)
    works = [
        Work(
            DocumentRow(row.id, row.source, row.path),
            row,
            sources[row.source],
            Unread(row.size, None, row.sidecar),
        )
        for row in rows
    ]
    readings = run.executor.run("read", (), read_all, run.kb, parsing, works)
    same = {place: it for place, it in readings.items() if it.content_hash == rows[place].content_hash}
    outcomes = _parse_and_cut(run, recipe, parsing, batch, same)
    keys = {}
    for place, row in enumerate(rows):
        outcome = outcomes.get(place)
        result = batch.cuts[outcome] if isinstance(outcome, str) else outcome
        if isinstance(outcome, str) and isinstance(result, ChunkedDocument):
            keys[row.id] = outcome
        else:
            reason = str(result or readings[place].row.reason or "it has changed since the last sync")
            run.carried_over[row.id] = Remark(source=row.source, path=row.path, reason=reason)
    return keys


def _outcome(
    row: DocumentRow, reading: Reading, parsed: str | DocumentError | Skipped, batch: Batch
) -> DocumentRow:
    if isinstance(parsed, Skipped):
        return not_indexable(row, str(parsed), reading.labels)
    if isinstance(parsed, DocumentError):
        return row.failed(parsed, reading.labels)
    if isinstance(cut := batch.cuts[parsed], DocumentError):
        return row.failed(cut, reading.labels)
    document = batch.parses[parsed]
    return replace(
        row.indexed(reading.labels, cache.text_hash(f"{document.title}\n{document.markdown}")),
        size=len(reading.data or b""),
        content_hash=reading.content_hash,
        parse_key=parsed,
        parser=reading.parser,
        ocr=document.ocr,
        warnings="; ".join(document.warnings) or None,
    )


def _parse_and_cut(
    run: Run, recipe: Recipe, parsing: Parsing, batch: Batch, readings: dict[int, Reading]
) -> dict[int, str | DocumentError | Skipped]:
    """For each reading with new bytes, the key of its parse in the batch, or why there is none."""
    names, files = {}, {}
    for place, reading in readings.items():
        if reading.data is not None:
            file = File(reading.data, suffix_of(reading.row.path), reading.parser)
            names[place] = (reading.content_hash, file.suffix, file.parser, parse.VERSION)
            files[names[place]] = file
    # A parse that needed no OCR serves whatever languages are installed.
    candidates = {digest(*name, ocr): name for name in files for ocr in (None, parsing.languages)}
    with run.kb.ledger.begin() as db:
        stored = cache.load_blobs(db, Document, list(candidates))
    batch.parses |= stored
    outcomes: dict[object, str | DocumentError | Skipped] = {candidates[key]: key for key in stored}
    if new := [name for name in files if name not in outcomes]:
        made = run.executor.run("parse", (), parse_all, [files[name] for name in new], parsing.settings)
        for name, result in zip(new, made, strict=True):
            if isinstance(result, Document):
                outcomes[name] = key = digest(*name, result.ocr)
                batch.parses[key], batch.blobs[key] = result, cache.pack(result)
            else:
                outcomes[name] = result
    _cut(run, recipe, batch, (key for key in outcomes.values() if isinstance(key, str)))
    return {place: outcomes[name] for place, name in names.items()}


def _cut(run: Run, recipe: Recipe, batch: Batch, parse_keys: Iterable[str]) -> None:
    keys = {_chunks_key(key, recipe): key for key in parse_keys if key not in batch.cuts}
    with run.kb.ledger.begin() as db:
        batch.cuts |= {
            keys[key]: cut for key, cut in cache.load_blobs(db, ChunkedDocument, list(keys)).items()
        }
        uncut = [key for key in keys.values() if key not in batch.cuts]
        batch.parses |= cache.load_blobs(db, Document, [key for key in uncut if key not in batch.parses])
    if uncut := [key for key in uncut if key in batch.parses]:
        made = run.executor.run("chunk", (), chunk_all, [batch.parses[key] for key in uncut], recipe)
        for key, cut in zip(uncut, made, strict=True):
            batch.cuts[key] = cut
            if isinstance(cut, ChunkedDocument):
                batch.blobs[_chunks_key(key, recipe)] = cache.pack(cut)


def _chunks_key(parse_key: str, recipe: Recipe) -> str:
    return cache.CHUNKS_PREFIX + digest(parse_key, recipe.chunker, recipe.chunking, recipe.embedding)
