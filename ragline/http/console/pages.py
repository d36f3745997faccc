"""Renders the console's pages that change nothing: the overview, documents, search and generations."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any, NamedTuple
from urllib.parse import urlencode
from uuid import UUID

import humanize
from fastapi import APIRouter, Query, Response
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from starlette.exceptions import HTTPException
from starlette.responses import FileResponse, HTMLResponse

from ragline.http.console.visit import Visit, Visitor
from ragline.pipeline import chunk, parse
from ragline.pipeline.embed import bm25
from ragline.pipeline.ledger import runs
from ragline.pipeline.views.browse import chunk_sizes
from ragline.pipeline.views.status import health, status
from ragline.schemas.access import DEFAULT_TENANT, Reader
from ragline.schemas.browse import DocumentQuery
from ragline.schemas.config import Config
from ragline.schemas.document import Chunk
from ragline.schemas.errors import RaglineError
from ragline.schemas.ledger import Generation, document_id, position_of, shown_metadata
from ragline.schemas.recipe import Recipe
from ragline.schemas.reports import Run
from ragline.schemas.search import Hit, Mode, SearchRequest
from ragline.text import visible

routes = APIRouter()
Facts = dict[str, object]  # The parts of a recipe, by their titles.

_FOLDER = Path(__file__).parent
_RUNS = 30  # In the overview's chart.
_BINS = 15  # In its histogram of chunk sizes.
_CHUNKS = 100  # On one page of a document.
_MAX_SECTIONS = 300
_MODES: dict[Mode, str] = {"dense": "Dense", "bm25": "BM25", "hybrid": "Hybrid"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; img-src data:; form-action 'self'; "
    "frame-ancestors 'none'; base-uri 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def page(name: str, visit: Visit | None, status_code: int = 200, /, **values: object) -> HTMLResponse:
    """Renders a template. Every value is escaped."""
    html = _templates.get_template(f"{name}.html").render(visit=visit, **values)
    return HTMLResponse(html, status_code, _HEADERS)


def link(path: str, /, **query: object) -> str:
    given = urlencode({key: value for key, value in query.items() if value})
    return f"/console{path}{'?' * bool(given)}{given}"


def _moment(at: datetime | float) -> datetime:
    return at if isinstance(at, datetime) else datetime.fromtimestamp(at, UTC)


def _counts(summary: Mapping[str, Any]) -> str:
    """Says what a run did in a few words, such as "2 added, 14 chunks embedded"."""
    words = []
    if "swapped" in summary:
        words.append(f"generation {summary['generation']}{' live' * summary['swapped']}")
    for key, value in summary.items():
        for name, count in (value if isinstance(value, dict) else {key: value}).items():
            if type(count) is int and count and name not in ("generation", "previous", "tokens_embedded"):
                unit = "chunks " if key == "chunks" and isinstance(value, dict) else ""
                words.append(f"{count:,} {unit}{name.replace('_', ' ')}")
    return ", ".join(words)


_templates = Environment(
    loader=FileSystemLoader(_FOLDER / "templates"),
    autoescape=True,
    undefined=StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
    finalize=lambda value: visible(value) if type(value) is str else value,
)
_templates.globals |= {helper.__name__: helper for helper in (link, document_id, position_of, shown_metadata)}
_templates.filters |= {
    "number": "{:,}".format,
    "moment": _moment,
    "ago": lambda at: humanize.naturaltime(datetime.now(UTC) - _moment(at)),
    "counts": _counts,
}


class Bar(NamedTuple):
    value: float
    label: str
    outcome: str = ""


@routes.get("/console.css")
def stylesheet() -> Response:
    return FileResponse(_FOLDER / "console.css", headers={"Cache-Control": "max-age=300"})


@routes.get("")
def overview(visit: Visitor) -> Response:
    """Says whether the index is fresh and whole."""
    kb, config = visit.kb, visit.config  # The API's status and health would miss an edit of the config.
    found, live = status(kb, config, _RUNS, most_failures=0), visit.generation()
    sizes, limit = chunk_sizes(kb, live.id), live.recipe.chunking.child_tokens
    failures = visit.api.documents(state="failed", share=visit.share)
    dead_letters = [job for job in found.dead_letters if visit.sees(job.source) and visit.owns(job.tenant)]
    state = {"status": found, "health": health(kb, config, found), "sizes": sizes, "limit": limit}
    charts = {"run_bars": list(map(_run_bar, found.runs[::-1])), "size_bars": _size_bars(sizes.tokens, limit)}
    return page("overview", visit, **state, **charts, failures=failures, dead_letters=dead_letters)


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
    shown = visit.generation(generation)
    found = visit.document(id, shown.id)
    chunks = list(enumerate(found.chunked.chunks.children if found.chunked else (), 1))
    start = max(min(chunk, len(chunks)) - 1, 0) // _CHUNKS * _CHUNKS
    on_page = chunks[start : start + _CHUNKS]
    sections = list(_outline(chunks))
    if len(sections) > _MAX_SECTIONS:  # A longer outline is limited to this page.
        sections = [section for section in sections if start < section[0] <= start + _CHUNKS]
    parents = [(parent + 1, list(run)) for parent, run in groupby(on_page, lambda pair: pair[1].parent)]
    last_page = max((child.page or 0 for _, child in chunks), default=0)
    facts = {"tokens": sum(child.tokens for _, child in chunks), "last_page": last_page, "total": len(chunks)}
    paging = {"start": start, "size": _CHUNKS, "parents": parents, "sections": sections}
    return page("document", visit, found=found, generation=shown, **facts, **paging)


def _outline(chunks: list[tuple[int, Chunk]]) -> Iterator[tuple[int, int, str]]:
    """Yields each section's first chunk, depth and name, also if all its text is in its subsections."""
    before: tuple[str, ...] = ()
    for number, child in chunks:
        for depth, name in enumerate(child.section, 1):
            if child.section[:depth] != before[:depth]:
                yield number, depth, name
        before = child.section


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
    asked = visit.generation(generation)
    requests = [SearchRequest(query=query, mode=mode, top_k=top_k) for mode in _MODES if query.strip()]
    columns = [_column(visit, request, reader, asked) for request in requests]
    return page("search", visit, query=query, top_k=top_k, reader=reader, generation=asked, columns=columns)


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
    checks, wanted = visit.kb.ledger.query(runs.checks), facts_of(visit.config)
    recipes = {kept.id: facts_of(kept.recipe) for kept in visit.generations()}
    return page("generations", visit, status=found, checks=checks, recipes=recipes, wanted=wanted)


def facts_of(plan: Recipe | Config) -> Facts:
    """Describes a recipe, or as much of a config's recipe as is known without fetching its model."""
    model, revision = plan.embedding, plan.embedding.revision
    if isinstance(plan, Recipe):
        url, dimension = plan.embedding.service and plan.embedding.service.url, plan.embedding.dimension
        parser, chunker, analyser = plan.parser, plan.chunker, plan.analyser
    else:
        url, dimension, revision = plan.embedding.url, None, revision or None
        parser, chunker, analyser = parse.VERSION, chunk.VERSION, bm25.VERSION
    facts = {
        "Model": model.model,
        "Service": url or "none",
        "Revision": revision and revision[:12],
        "Dimensions": dimension,
        "Query prompt": "none" if model.query_prompt == "" else model.query_prompt,
        "Document prompt": "none" if model.document_prompt == "" else model.document_prompt,
        "Strategy": plan.chunking.strategy,
        "Child tokens": plan.chunking.child_tokens,
        "Parent tokens": plan.chunking.parent_tokens,
        "Parser version": parser,
        "Chunker version": chunker,
        "BM25 version": analyser,
    }
    return {name: fact for name, fact in facts.items() if fact is not None}
