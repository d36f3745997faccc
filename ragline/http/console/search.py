"""The search page, which asks one question in all three modes as a chosen reader."""

import time
from typing import Annotated, NamedTuple

from fastapi import APIRouter, Query, Response
from starlette.exceptions import HTTPException

from ragline.http.console.generations import generation_of, kept_generations
from ragline.http.console.render import page
from ragline.http.console.visit import Visit, Visitor
from ragline.pipeline.search import search as find
from ragline.schemas.access import DEFAULT_TENANT, Reader
from ragline.schemas.errors import RaglineError
from ragline.schemas.ledger import Generation
from ragline.schemas.search import Hit, Mode, SearchRequest

routes = APIRouter()

_MODES: dict[Mode, str] = {"dense": "Dense", "bm25": "BM25", "hybrid": "Hybrid"}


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
    first = DEFAULT_TENANT if DEFAULT_TENANT in visit.tenants or not visit.tenants else visit.tenants[0]
    reader = Reader(tenant=tenant.strip() or first, principals=tuple(filter(str.strip, principal)))
    if visit.session.tenant not in (None, reader.tenant):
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
        hits = find(visit.kb, request, reader, generation).hits
    except RaglineError as error:
        return Column(title, [], error=visit.cause(error))
    return Column(title, hits, 1000 * (time.perf_counter() - started))
