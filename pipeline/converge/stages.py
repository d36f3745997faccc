"""A document's trip from its source to its points.

    read    The file's bytes and its access list                    plan/read.py
    parse   Bytes to blocks, in a sandbox                           parse/        `Parse`
    clean   Drops what is not text, in the same sandbox call        clean/        `Parse`
    enrich  Sections, title and language, in the same call too      enrich/       `Parse`
            The user's own steps                                    plugins.py    `Steps`
    chunk   Blocks to child and parent chunks                       chunk/        `Chunk`
    embed   A vector for each chunk that the ledger has none for    converge/embedding.py
    upsert  Points into Qdrant, and the commit                      converge/write.py

To add a stage between the parse and the chunks, subclass `Stage` and put it in `STAGES`. `run_stage` then
caches its results, and gc and purge find them by their keys.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any

from pydantic import BaseModel

from ragline.pipeline import chunk
from ragline.pipeline.embed import embedder
from ragline.pipeline.ledger import cache
from ragline.pipeline.plan.read import suffix_of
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


@dataclass
class Trip:
    """One document on its way through the stages."""

    row: DocumentRow  # With the content hash and labels that its text is to have.
    recipe: Recipe
    steps: tuple[Plugin, ...] = ()
    parser: str | Plugin = "auto"
    parser_version: str | int = ""
    languages: str = ""  # What OCR can read here.
    data: bytes | None = None
    parse_key: str = ""  # The cache key of the newest Document that a stage has made of it.
    key: str = ""  # The cache key of the last stage's result.
    error: DocumentError | Skipped | None = None

    @property
    def name(self) -> str:
        return f"{self.row.source}/{self.row.path}"

    @property
    def metadata(self) -> Metadata:
        return self.row.labels.metadata if self.row.labels else {}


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

    def call(
        self, trips: Sequence[Trip], inputs: Sequence[Any], settings: ParsingSettings
    ) -> tuple[Any, ...]:
        """A function that gives one Outcome for each trip, and its arguments. All may be sent to Dask."""
        raise NotImplementedError


class Parse(Stage):
    name = "parse"

    def version(self, trip: Trip) -> str:
        return "" if trip.key else str(trip.parser_version)

    def keys(self, trip: Trip, result: Any = None) -> list[str]:
        """The key has the languages that OCR read it with. A parse that needed none serves for all."""
        row, variants = trip.row, [result.ocr] if result else [None, trip.languages]
        name = row.content_hash, suffix_of(row.path), row.parser, trip.parser_version
        return [digest(*name, ocr) for ocr in variants]

    def call(
        self, trips: Sequence[Trip], inputs: Sequence[Any], settings: ParsingSettings
    ) -> tuple[Any, ...]:
        return parse_all, [(trip.data, suffix_of(trip.row.path), trip.parser) for trip in trips], settings


class Steps(Stage):
    name = "enrich"

    def version(self, trip: Trip) -> str:
        return steps_name([(step.name, step.version) for step in trip.steps], trip.metadata)

    def call(
        self, trips: Sequence[Trip], inputs: Sequence[Any], settings: ParsingSettings
    ) -> tuple[Any, ...]:
        """Steps get the document's tags and front matter too, since those also reach the payload."""
        tagged = [
            (document.model_copy(update={"metadata": document.metadata | trip.metadata}), trip.steps)
            for trip, document in zip(trips, inputs, strict=True)
        ]
        return enrich_all, tagged, settings


class Chunk(Stage):
    name, result = "chunk", ChunkedDocument

    def version(self, trip: Trip) -> str:
        return digest(trip.key, *chunker_of(trip.recipe))

    def keys(self, trip: Trip, result: Any = None) -> list[str]:
        return [cache.CHUNKS_PREFIX + self.version(trip)]

    def call(
        self, trips: Sequence[Trip], inputs: Sequence[Any], settings: ParsingSettings
    ) -> tuple[Any, ...]:
        return chunk_all, inputs, trips[0].recipe


PARSE, STEPS, CHUNK = Parse(), Steps(), Chunk()
STAGES = PARSE, STEPS, CHUNK


class BatchCache:
    """The stages' results for one batch: those loaded from the ledger, and new ones for `write` to save."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.values: dict[str, Any] = {}
        self.new: dict[str, bytes] = {}

    def find(self, model: type[BaseModel], candidates: Sequence[Sequence[str]]) -> list[str | None]:
        """Loads what the ledger has under these keys, and returns the first hit in each list of them."""
        if keys := list({key for keys in candidates for key in keys} - self.values.keys()):
            with self.run.kb.ledger.begin() as db:
                self.values |= cache.load_blobs(db, model, keys)
        return [next(filter(self.values.__contains__, keys), None) for keys in candidates]


def run_stage(stage: Stage, trips: Sequence[Trip], results: BatchCache) -> None:
    """Looks in the cache, runs the misses as one batch, and fails only the trips that the stage fails on."""
    trips = [trip for trip in trips if not trip.error and stage.version(trip)]
    candidates = [stage.keys(trip) for trip in trips]
    outcomes: dict[str, str | DocumentError | Skipped] = {}  # By each trip's first key, so copies share one.
    missed: dict[str, Trip] = {}
    for trip, keys, hit in zip(trips, candidates, results.find(stage.result, candidates), strict=True):
        if hit:
            outcomes[keys[0]] = hit
        else:
            missed[keys[0]] = trip
    if batch := list(missed.values()):
        run, inputs = results.run, [results.values.get(trip.key) for trip in batch]
        function: Callable[..., list[Outcome]]
        function, *arguments = stage.call(batch, inputs, run.kb.config.parsing)
        made = run.executor.run(stage.name, [trip.name for trip in batch], function, *arguments)
        for (first, trip), result in zip(missed.items(), made, strict=True):
            if isinstance(result, BaseModel):
                outcomes[first] = key = stage.keys(trip, result)[0]
                results.values[key], results.new[key] = result, cache.pack(result)
            else:
                outcomes[first] = result
    for trip, keys in zip(trips, candidates, strict=True):
        if isinstance(outcome := outcomes[keys[0]], str):
            trip.key, trip.parse_key = outcome, outcome if stage.result is Document else trip.key
        else:
            trip.error = outcome


def parse_all(files: Sequence[Any], settings: ParsingSettings) -> list[Document | DocumentError | Skipped]:
    from ragline.pipeline.parse.sandbox import parse_isolated

    return parse_isolated(files, settings)


def enrich_all(
    inputs: Sequence[tuple[Document, tuple[Plugin, ...]]], settings: ParsingSettings
) -> list[Outcome]:
    from ragline.pipeline.parse.sandbox import run_steps

    return [
        outcome
        for steps, group in groupby(inputs, key=lambda pair: pair[1])
        for outcome in run_steps([document for document, _ in group], steps, settings)
    ]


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
