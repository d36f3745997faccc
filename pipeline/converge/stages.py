"""A document's trip from its source to its points.

    read    The file's bytes and its access list                    plan/read.py
    parse   Bytes to blocks, in a sandbox                           parse/        `Parse`
    clean   Drops what is not text, in the same sandbox call        clean/        `Parse`
    enrich  Sections, title and language, in the same call too      enrich/       `Parse`
            The user's own steps                                    plugins.py    `Steps`
    chunk   Blocks to child and parent chunks                       chunk/        `Chunk`
    embed   A vector for each chunk that the ledger has none for    converge/converge.py
    upsert  Points into Qdrant, and the commit                      converge/write.py

The stage `Steps` is named "enrich" in logs and failures, as its section in the config is.

To add a stage between the parse and the chunks, subclass `Stage` and put it in `STAGES`. `run_stage` then
caches its results, and gc and purge find them by their keys.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any

from pydantic import BaseModel

from ragline.pipeline import chunk
from ragline.pipeline.embed import embedder
from ragline.pipeline.ledger import cache
from ragline.pipeline.plan.read import parse_key, suffix_of
from ragline.pipeline.plugins import Plugin
from ragline.pipeline.recipe import chunker_of
from ragline.pipeline.run import Run
from ragline.schemas.access import Metadata
from ragline.schemas.base import digest
from ragline.schemas.document import ChunkedDocument, Document
from ragline.schemas.errors import DocumentError, Skipped
from ragline.schemas.ledger import DocumentRow, steps_name
from ragline.schemas.recipe import Recipe
from ragline.schemas.settings import ParsingSettings

Outcome = Document | ChunkedDocument | DocumentError | Skipped


@dataclass(eq=False)
class Trip:
    """One document on its way through the stages."""

    row: DocumentRow  # With the content hash and labels that its text is to have.
    recipe: Recipe
    settings: ParsingSettings
    steps: tuple[Plugin, ...] = ()
    parser: str | Plugin = "auto"
    parser_version: str | int = ""
    languages: str = ""  # What OCR can read here.
    data: bytes | None = None
    key: str = ""  # The cache key of the last stage's result.
    value: Any = None  # That result.
    parse_key: str = ""  # The cache key of the last result that was a Document.
    error: DocumentError | Skipped | None = None


class Stage:
    """Makes a new Document of the last one, unless a subclass says otherwise."""

    name: str
    result: type[BaseModel] = Document

    def version(self, trip: Trip) -> str:
        """Stands for all that decides the result, beside the input. Empty if the stage has nothing to do."""
        raise NotImplementedError

    def keys(self, trip: Trip, result: Any = None) -> list[str]:
        """Where the cache may have the result. Given a new result, where to store that."""
        return [f"{trip.key}/{self.version(trip)}"]

    def call(self, trips: Sequence[Trip]) -> tuple[Any, ...]:
        """A function that gives one Outcome for each trip, and its arguments. All may be sent to Dask."""
        raise NotImplementedError


class Parse(Stage):
    name = "parse"

    def version(self, trip: Trip) -> str:
        return "" if trip.key else str(trip.parser_version)

    def keys(self, trip: Trip, result: Any = None) -> list[str]:
        """The key has the languages that OCR read it with. A parse that needed none serves for all."""
        variants = [result.ocr] if result else [None, trip.languages]
        return [parse_key(trip.row, trip.parser_version, ocr) for ocr in variants]

    def call(self, trips: Sequence[Trip]) -> tuple[Any, ...]:
        files = [(trip.data, suffix_of(trip.row.path), trip.parser) for trip in trips]
        return parse_all, files, trips[0].settings


class Steps(Stage):
    """The steps get the document's tags and front matter too, since those also reach the payload."""

    name = "enrich"

    def version(self, trip: Trip) -> str:
        return steps_name([(step.name, step.version) for step in trip.steps], _tags(trip))

    def call(self, trips: Sequence[Trip]) -> tuple[Any, ...]:
        tagged = [
            trip.value.model_copy(update={"metadata": trip.value.metadata | _tags(trip)}) for trip in trips
        ]
        return enrich_all, tagged, [trip.steps for trip in trips], trips[0].settings


class Chunk(Stage):
    name, result = "chunk", ChunkedDocument

    def version(self, trip: Trip) -> str:
        return str(trip.recipe.chunker)

    def keys(self, trip: Trip, result: Any = None) -> list[str]:
        return [cache.CHUNKS_PREFIX + digest(trip.key, *chunker_of(trip.recipe))]

    def call(self, trips: Sequence[Trip]) -> tuple[Any, ...]:
        return chunk_all, [trip.value for trip in trips], trips[0].recipe


PARSE, STEPS, CHUNK = Parse(), Steps(), Chunk()
STAGES = PARSE, STEPS, CHUNK


class BatchCache:
    """The stages' results for one batch: those loaded from the ledger, and new ones for `write` to save."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.values: dict[str, Any] = {}
        self.new: dict[str, bytes] = {}

    def advance(self, trips: Sequence[Trip], model: type[BaseModel], keys: list[list[str]]) -> list[Trip]:
        """Moves each trip on to the first of its keys that the cache has. Returns the trips that miss."""
        if unknown := list({key for some in keys for key in some} - self.values.keys()):
            self.values |= self.run.kb.ledger.query(cache.load_blobs, model, unknown)
        missed = []
        for trip, some in zip(trips, keys, strict=True):
            if key := next(filter(self.values.__contains__, some), None):
                trip.key, trip.value = key, self.values[key]
                trip.parse_key = key if model is Document else trip.parse_key
            else:
                missed.append(trip)
        return missed


def run_stage(stage: Stage, trips: Sequence[Trip], stored: BatchCache) -> None:
    """Looks in the cache, runs the misses as one batch, and fails only the trips that the stage fails on."""
    trips = [trip for trip in trips if not trip.error and stage.version(trip)]
    twins = defaultdict[str, list[Trip]](list)  # Copies of a file have the same key, and share one result.
    keys = {trip: stage.keys(trip) for trip in trips}
    for trip in stored.advance(trips, stage.result, list(keys.values())):
        twins[keys[trip][0]].append(trip)
    if not (batch := [same[0] for same in twins.values()]):
        return
    names = [trip.row.name for trip in batch]
    outcomes: list[Outcome] = stored.run.executor.run(stage.name, names, *stage.call(batch))
    for same, outcome in zip(twins.values(), outcomes, strict=True):
        if isinstance(outcome, BaseModel):
            [key] = stage.keys(same[0], outcome)
            stored.values[key], stored.new[key] = outcome, cache.pack(outcome)
            stored.advance(same, stage.result, [[key]] * len(same))
        else:
            for trip in same:
                trip.error = outcome


def _tags(trip: Trip) -> Metadata:
    return trip.row.labels.metadata if trip.row.labels else {}


def parse_all(files: Sequence[Any], settings: ParsingSettings) -> Sequence[Outcome]:
    from ragline.pipeline.parse.sandbox import parse_isolated

    return parse_isolated(files, settings)


def enrich_all(
    documents: list[Document], steps: list[Sequence[Plugin]], settings: ParsingSettings
) -> list[Outcome]:
    from ragline.pipeline.parse.sandbox import run_steps

    groups = groupby(zip(documents, steps, strict=True), key=lambda pair: pair[1])
    return [made for same, group in groups for made in run_steps([pair[0] for pair in group], same, settings)]


def chunk_all(documents: Sequence[Document], recipe: Recipe) -> list[ChunkedDocument | DocumentError]:
    count = partial(embedder.count_tokens, recipe.embedding)
    outcomes: list[ChunkedDocument | DocumentError] = []
    for document in documents:
        try:
            chunks = chunk.chunk_document(document, recipe.chunking, count, recipe.embedding.max_tokens)
            outcomes.append(ChunkedDocument(head=document.model_copy(update={"blocks": ()}), chunks=chunks))
        except DocumentError as error:
            outcomes.append(error)
    return outcomes
