"""The console's pages that change nothing: the overview, documents, search and generations."""

import time
from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from typing import Annotated, NamedTuple
from uuid import UUID

from fastapi import APIRouter, Query, Response
from starlette.exceptions import HTTPException

from ragline.http.console.render import page
from ragline.http.console.visit import Visit, Visitor
from ragline.pipeline import chunk, parse
from ragline.pipeline.converge.generations import require_live
from ragline.pipeline.embed import bm25
from ragline.pipeline.ledger import records, runs
from ragline.pipeline.views.browse import chunk_sizes
from ragline.pipeline.views.status import health, status
from ragline.schemas.access import DEFAULT_TENANT, Reader
from ragline.schemas.browse import DocumentQuery, StoredDocument
from ragline.schemas.config import Config
from ragline.schemas.document import Chunk
from ragline.schemas.errors import RaglineError
from ragline.schemas.ledger import Generation
from ragline.schemas.recipe import Recipe
from ragline.schemas.reports import Run
from ragline.schemas.search import Hit, Mode, SearchRequest
from ragline.schemas.settings import ChunkingSettings

routes = APIRouter()

_RUNS = 30  # In the overview's chart.
_BINS = 15  # In its histogram of chunk sizes.
_CHUNKS = 100  # On one page of a document.
_MAX_SECTIONS = 300
_MODES: dict[Mode, str] = {"dense": "Dense", "bm25": "BM25", "hybrid": "Hybrid"}


class Bar(NamedTuple):
    value: float
    label: str
    outcome: str = ""


@routes.get("")
def overview(visit: Visitor) -> Response:
    """Says whether the index is fresh and whole."""
    kb, config = visit.kb, visit.config  # The API's status and health would miss an edit of the config.
    found, live = status(kb, config, _RUNS, most_failures=0), generation_of(visit, None)
    sizes, limit = chunk_sizes(kb, live.id), live.recipe.chunking.child_tokens
    return page(
        "overview",
        visit,
        status=found,
        health=health(kb, config, found),
        failures=visit.api.documents(state="failed", share=visit.share),
        dead_letters=[job for job in found.dead_letters if visit.sees(job.source) and visit.owns(job.tenant)],
        run_bars=[_run_bar(run) for run in reversed(found.runs)],
        sizes=sizes,
        size_bars=_size_bars(sizes.tokens, limit),
        limit=limit,
    )


def _run_bar(run: Run) -> Bar:
    label = f"{run.operation} at {run.started_at:%Y-%m-%d %H:%M} UTC: {run.seconds:,.1f} s, {run.outcome}"
    return Bar(run.seconds, label, run.outcome)


def _size_bars(tokens: list[int], limit: int) -> list[Bar]:
    width = -(-limit // _BINS)
    counts = Counter((size - 1) // width for size in tokens)
    return [
        Bar(counts[at], f"{start + 1} to {min(start + width, limit)} tokens: {counts[at]:,}")
        for at, start in enumerate(range(0, limit, width))
    ]


@routes.get("/documents")
def documents(visit: Visitor, query: Annotated[DocumentQuery, Query()]) -> Response:
    return page("documents", visit, query=query, found=visit.api.documents(**dict(query), share=visit.share))


@routes.get("/documents/{id}")
def document(visit: Visitor, id: UUID, generation: int | None = None, chunk: int = 1) -> Response:
    """Shows the page of chunks that holds `chunk`, which counts from 1."""
    shown = generation_of(visit, generation)
    found = find_document(visit, id, shown.id)
    chunks = list(enumerate(found.chunked.chunks.children if found.chunked else (), 1))
    start = max(min(chunk, len(chunks)) - 1, 0) // _CHUNKS * _CHUNKS
    on_page = chunks[start : start + _CHUNKS]
    sections = list(_outline(chunks))
    if len(sections) > _MAX_SECTIONS:  # A longer outline is limited to this page.
        sections = [section for section in sections if start < section[0] <= start + _CHUNKS]
    return page(
        "document",
        visit,
        found=found,
        generation=shown,
        generations=kept_generations(visit),
        parents=[(parent + 1, list(run)) for parent, run in groupby(on_page, lambda pair: pair[1].parent)],
        sections=sections,
        tokens=sum(child.tokens for _, child in chunks),
        last_page=max((child.page or 0 for _, child in chunks), default=0),
        start=start,
        size=_CHUNKS,
        total=len(chunks),
    )


def _outline(chunks: list[tuple[int, Chunk]]) -> Iterator[tuple[int, int, str]]:
    """Yields each section's first chunk, depth and name, also if all its text is in its subsections."""
    before: tuple[str, ...] = ()
    for number, child in chunks:
        for depth, name in enumerate(child.section, 1):
            if child.section[:depth] != before[:depth]:
                yield number, depth, name
        before = child.section


def find_document(visit: Visit, id: UUID, generation: int | None = None) -> StoredDocument:
    if found := visit.api.document(str(id), generation=generation, share=visit.share):
        return found
    raise HTTPException(404, "There is no such document.")


class Column(NamedTuple):
    title: str
    hits: list[Hit]
    milliseconds: float = 0
    error: str = ""


@routes.get("/search")
def search(
    visit: Visitor,
    principal: Annotated[list[str], Query(default_factory=list)],
    query: str = "",
    tenant: str = "",
    generation: int | None = None,
    top_k: Annotated[int, Query(ge=1, le=50)] = 5,
) -> Response:
    """Asks one question in all three modes, as a chosen reader."""
    first = DEFAULT_TENANT if DEFAULT_TENANT in visit.tenants or not visit.tenants else visit.tenants[0]
    reader = Reader(tenant=tenant.strip() or first, principals=tuple(filter(str.strip, principal)))
    if not visit.owns(reader.tenant):
        raise HTTPException(403, f"You are signed in for the tenant {visit.session.tenant} alone.")
    asked = generation_of(visit, generation)
    requests = [SearchRequest(query=query, mode=mode, top_k=top_k) for mode in _MODES if query.strip()]
    return page(
        "search",
        visit,
        query=query,
        top_k=top_k,
        reader=reader,
        generation=asked,
        generations=kept_generations(visit),
        columns=[_column(visit, request, reader, asked) for request in requests],
    )


def _column(visit: Visit, request: SearchRequest, reader: Reader, generation: Generation) -> Column:
    """Runs one mode's search. An error stays in its column, since BM25 works without the model."""
    title, started = _MODES[request.mode], time.perf_counter()
    try:
        hits = visit.api.search(**dict(request), **dict(reader), generation=generation.id).hits
    except RaglineError as error:
        return Column(title, [], error=visit.cause(error))
    return Column(title, hits, 1000 * (time.perf_counter() - started))


@routes.get("/generations")
def generations(visit: Visitor) -> Response:
    """Compares the generations with each other and with what the config would build."""
    found = status(visit.kb, visit.config, most_runs=0, most_failures=0)
    with visit.kb.ledger.begin() as db:
        checks = runs.checks(db)
    recipes = {kept.id: facts_of(kept.recipe) for kept in kept_generations(visit)}
    wanted = wanted_facts(visit.config)
    return page("generations", visit, status=found, checks=checks, recipes=recipes, wanted=wanted)


def kept_generations(visit: Visit) -> list[Generation]:
    with visit.kb.ledger.begin() as db:
        return records.kept_generations(db)


def generation_of(visit: Visit, id: int | None) -> Generation:
    """Returns the generation with this id, or with no id the live one."""
    if id is None:
        return require_live(visit.kb)
    if found := [kept for kept in kept_generations(visit) if kept.id == id]:
        return found[0]
    raise HTTPException(404, f"There is no generation {id}.")


def facts_of(recipe: Recipe) -> dict[str, object]:
    model = recipe.embedding
    return {
        "Model": model.model,
        "Service": model.service.url if model.service else "none",
        "Revision": model.revision[:12],
        "Dimensions": model.dimension,
        "Query prompt": model.query_prompt or "none",
        "Document prompt": model.document_prompt or "none",
    } | _stages(recipe.chunking, recipe.parser, recipe.chunker, recipe.analyser)


def wanted_facts(config: Config) -> dict[str, object]:
    """Returns the facts of the config's recipe that are known without fetching its model."""
    model = config.embedding
    prompts = {"Query prompt": model.query_prompt, "Document prompt": model.document_prompt}
    return (
        {"Model": model.model, "Service": model.url or "none"}
        | ({"Revision": model.revision[:12]} if model.revision else {})
        | {name: prompt or "none" for name, prompt in prompts.items() if prompt is not None}
        | _stages(config.chunking, parse.VERSION, chunk.VERSION, bm25.VERSION)
    )


def _stages(chunking: ChunkingSettings, parser: int, chunker: int, analyser: int) -> dict[str, object]:
    return {
        "Strategy": chunking.strategy,
        "Child tokens": chunking.child_tokens,
        "Parent tokens": chunking.parent_tokens,
        "Parser version": parser,
        "Chunker version": chunker,
        "BM25 version": analyser,
    }
