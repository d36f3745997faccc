"""The console's buttons, their confirmation pages, and the page that follows a running operation."""

from typing import Literal
from uuid import UUID

from fastapi import APIRouter, Response
from starlette.exceptions import HTTPException
from starlette.responses import RedirectResponse

from ragline.http.console.pages import facts_of, find_document, generation_of, wanted_facts
from ragline.http.console.render import link, page
from ragline.http.console.tasks import Task
from ragline.http.console.visit import Form, Visit, Visitor
from ragline.pipeline.converge.generations import is_overtaken
from ragline.pipeline.ledger import documents, runs
from ragline.pipeline.operations.dispatch import Request
from ragline.pipeline.recipe import rebuild_due
from ragline.schemas.base import digest
from ragline.schemas.jobs import UpdateRequest
from ragline.schemas.ledger import Generation
from ragline.schemas.reports import SyncRequest
from ragline.schemas.upkeep import (
    DiscardRequest,
    PromoteRequest,
    RebuildRequest,
    ReconcileRequest,
    RollbackRequest,
)

routes = APIRouter()

Change = Literal["rebuild", "promote", "rollback", "discard"]


@routes.get("/generations/{change}")
def confirm(visit: Visitor, change: Change, generation: int | None = None) -> Response:
    _must_see_all(visit)
    live, target = generation_of(visit, None), generation_of(visit, generation)
    after, seen = _outcome(visit, change, live, target)
    before = facts_of(live.recipe)
    with visit.kb.ledger.begin() as db:
        checks = [] if change == "rebuild" else runs.checks(db).get(target.id, [])
    return page(
        "confirm",
        visit,
        change=change,
        live=live,
        target=target,
        differences=[(name, before[name], value) for name, value in after.items() if value != before[name]],
        checks=checks,
        due=change == "rebuild" and rebuild_due(visit.config, live),
        seen=seen,
    )


@routes.post("/generations/{change}")
def apply(visit: Visitor, form: Form, change: Change, generation: int | None = None) -> Response:
    _must_see_all(visit)
    live, target = generation_of(visit, None), generation_of(visit, generation)
    if form.get("seen") != _outcome(visit, change, live, target)[1]:
        raise HTTPException(409, "The live generation or the config has changed since. Nothing was started.")
    if change == "rebuild":
        return _start(visit, "Rebuild", RebuildRequest(swap="swap" in form))
    if change == "promote":
        return _start(visit, f"Promote generation {target.id}", PromoteRequest(generation=target.id))
    if change == "discard":
        return _start(visit, f"Discard generation {target.id}", DiscardRequest(generation=target.id))
    return _start(visit, f"Roll back to generation {target.id}", RollbackRequest(generation=target.id))


@routes.post("/retry")
def retry_all(visit: Visitor) -> Response:
    _must_see_all(visit)
    return _start(visit, "Retry all", SyncRequest(retry=True, rehash=True))


@routes.post("/reconcile")
def reconcile(visit: Visitor) -> Response:
    _must_see_all(visit)
    return _start(visit, "Reconcile", ReconcileRequest())


@routes.post("/documents/{id}/retry")
def retry_one(visit: Visitor, id: UUID) -> Response:
    row, ledger = find_document(visit, id).row, visit.kb.ledger
    with ledger.writing(), ledger.begin() as db:
        documents.forget_failures(db, row.id)
    request = UpdateRequest(source=row.source, paths=(row.path,))
    return _start(visit, f"Retry {row.source}/{row.path}", request)


@routes.get("/tasks/{id}")
def task(visit: Visitor, id: str) -> Response:
    if not (found := next((known for known in visit.own_tasks() if known.id == id), None)):
        raise HTTPException(404, "This server no longer knows that task. The overview lists the last runs.")
    running, report = found.running, found.report  # In this order, since the task may end in between.
    return page("task", visit, task=found, running=running, summary=report.summary() if report else {})


def _outcome(
    visit: Visit, change: Change, live: Generation, target: Generation
) -> tuple[dict[str, object], str]:
    """Returns the facts of the recipe that would go live, and a digest of what the admin confirms."""
    if change == "rebuild":
        after = wanted_facts(visit.config)
    elif target.id == live.id:
        raise HTTPException(409, f"Generation {live.id} is live already.")
    elif change != "discard" and is_overtaken(target, live):
        raise HTTPException(
            409, f"Generation {target.id} cannot be made live, because the newer generation {live.id} is."
        )
    else:
        after = facts_of(target.recipe)
    return after, digest(change, live.id, target.id, after)


def _must_see_all(visit: Visit) -> None:
    if not visit.sees_all:
        raise HTTPException(
            403, "Other tenants share this index. Sign in with: ragline token --scope admin --all-tenants"
        )


def _start(visit: Visit, title: str, request: Request) -> Response:
    started = visit.tasks.start(Task(title, request, visit.session.tenant))
    return RedirectResponse(link(f"/tasks/{started.id}"), 303)
