"""The overview page, which says whether the index is fresh and whole."""

from collections import Counter
from typing import NamedTuple

from fastapi import APIRouter, Response

from ragline.http.console.generations import generation_of
from ragline.http.console.render import page
from ragline.http.console.visit import Visitor
from ragline.pipeline.views.browse import chunk_sizes, list_documents
from ragline.pipeline.views.health import health
from ragline.pipeline.views.status import status
from ragline.schemas.browse import DocumentQuery
from ragline.schemas.reports import Run

routes = APIRouter()

_RUNS = 30
_BINS = 15


class Bar(NamedTuple):
    value: float
    label: str
    outcome: str = ""


@routes.get("")
def overview(visit: Visitor) -> Response:
    kb, config = visit.kb, visit.config
    found, live = status(kb, config, _RUNS, most_failures=0), generation_of(visit, None)
    sizes, limit = chunk_sizes(kb, live.id), live.recipe.chunking.child_tokens
    return page(
        "overview",
        visit,
        status=found,
        health=health(kb, config, found),
        failures=list_documents(kb, DocumentQuery(state="failed"), visit.share, 5),
        dead_letters=[
            job
            for job in found.dead_letters
            if visit.sees(job.source) and visit.session.tenant in (None, job.tenant)
        ],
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
