"""Builds the console's app, with the routes that act: signing in and out, and the buttons."""

from typing import Annotated, Literal
from uuid import UUID

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.responses import RedirectResponse

from ragline.api import Ragline
from ragline.http.console import pages
from ragline.http.console.pages import Facts, facts_of, link, page
from ragline.http.console.tasks import Task, Tasks
from ragline.http.console.visit import Form, Session, Sessions, Visit, Visitor, cookie_name
from ragline.pipeline.converge.generations import is_overtaken
from ragline.pipeline.ledger import documents, runs
from ragline.pipeline.operations import dispatch
from ragline.pipeline.recipe import rebuild_due
from ragline.schemas import upkeep
from ragline.schemas.base import digest
from ragline.schemas.errors import RaglineError
from ragline.schemas.jobs import UpdateRequest
from ragline.schemas.ledger import Generation
from ragline.schemas.reports import SyncRequest

routes = APIRouter()
Change = Literal["rebuild", "promote", "rollback", "discard"]


def create_console(api: Ragline, sessions: Sessions) -> FastAPI:
    app = FastAPI(openapi_url=None)
    app.state.api, app.state.kb, app.state.sessions, app.state.tasks = api, api.kb, sessions, Tasks(api.kb)
    for part in (routes, pages.routes):
        app.include_router(part, prefix="/console")
    for kind in (HTTPException, RequestValidationError, ValidationError, RaglineError):
        app.add_exception_handler(kind, _refuse)
    return app


@routes.get("/sign-in")
def sign_in_by_link(request: Request, code: str = "") -> Response:
    sessions: Sessions = request.app.state.sessions
    if sessions.find(request) and code not in sessions.codes:
        return RedirectResponse(link(""), 303)  # The browser that used the link has opened it again.
    return _signed_in(request, sessions.of_code(code)) if code else page("sign_in", None, message="")


@routes.post("/sign-in")
def sign_in_by_token(request: Request, form: Form) -> Response:
    return _signed_in(request, request.app.state.sessions.of_token(form.get("token", "")))


@routes.post("/sign-out")
def sign_out(request: Request, _: Visitor) -> Response:
    request.app.state.sessions.close(request)
    response = RedirectResponse(link("/sign-in"), 303)
    response.delete_cookie(cookie_name(request), path="/console")
    return response


def _signed_in(request: Request, session: Session) -> Response:
    response = RedirectResponse(link(""), 303)
    cookie, id = cookie_name(request), request.app.state.sessions.open(session)
    secure = request.url.scheme == "https" or request.headers.get("origin", "").startswith("https:")
    response.set_cookie(cookie, id, path="/console", secure=secure, httponly=True, samesite="lax")
    return response


def _refuse(request: Request, error: Exception) -> Response:
    visit = getattr(request.state, "visit", None)
    if isinstance(error, HTTPException):
        status, message = error.status_code, error.detail
    elif isinstance(error, RequestValidationError | ValidationError):
        status, message = 422, "; ".join(f"{bad['loc'][-1]}: {bad['msg']}" for bad in error.errors()[:10])
    else:
        status, message = 503, visit.cause(error) if visit else "The index cannot be used just now."
    if status == 401 or (status == 403 and request.url.path == link("/sign-in")):
        response = page("sign_in", None, status, message=message)
        response.headers["WWW-Authenticate"] = "Bearer"
        return response
    return page("refusal", visit, status, message=message, status=status)


def _seeing_all(visit: Visitor) -> Visit:
    if visit.sees_all:
        return visit
    advice = "Sign in with: ragline token --scope admin --all-tenants"
    raise HTTPException(403, f"Other tenants share this index. {advice}")


Operator = Annotated[Visit, Depends(_seeing_all)]  # An admin who may act on the whole index.


@routes.get("/generations/{change}")
def confirm(visit: Operator, change: Change, generation: int | None = None) -> Response:
    live, target = visit.generation(), visit.generation(generation)
    after, seen = _outcome(visit, change, live, target)
    before = facts_of(live.recipe)
    differences = [(name, before[name], value) for name, value in after.items() if value != before[name]]
    checks = [] if change == "rebuild" else visit.kb.ledger.query(runs.checks).get(target.id, [])
    due = change == "rebuild" and rebuild_due(visit.config, live)
    plan = {"change": change, "live": live, "target": target, "differences": differences}
    return page("confirm", visit, **plan, checks=checks, due=due, seen=seen)


@routes.post("/generations/{change}")
def apply(visit: Operator, form: Form, change: Change, generation: int | None = None) -> Response:
    live, target = visit.generation(), visit.generation(generation)
    if form.get("seen") != _outcome(visit, change, live, target)[1]:
        raise HTTPException(409, "The live generation or the config has changed since. Nothing was started.")
    operations = {
        "rebuild": ("Rebuild", upkeep.RebuildRequest(swap="swap" in form)),
        "promote": (f"Promote generation {target.id}", upkeep.PromoteRequest(generation=target.id)),
        "discard": (f"Discard generation {target.id}", upkeep.DiscardRequest(generation=target.id)),
        "rollback": (f"Roll back to generation {target.id}", upkeep.RollbackRequest(generation=target.id)),
    }
    return _start(visit, *operations[change])


@routes.post("/retry")
def retry_all(visit: Operator) -> Response:
    return _start(visit, "Retry all", SyncRequest(retry=True, rehash=True))


@routes.post("/reconcile")
def reconcile(visit: Operator) -> Response:
    return _start(visit, "Reconcile", upkeep.ReconcileRequest())


@routes.post("/documents/{id}/retry")
def retry_one(visit: Visitor, id: UUID) -> Response:
    row = visit.document(id).row
    with visit.kb.ledger.writing():
        visit.kb.ledger.query(documents.forget_failures, row.id)
    request = UpdateRequest(source=row.source, paths=(row.path,))
    return _start(visit, f"Retry {row.source}/{row.path}", request)


@routes.get("/tasks/{id}")
def task(visit: Visitor, id: str) -> Response:
    if not (found := next((known for known in visit.own_tasks() if known.id == id), None)):
        raise HTTPException(404, "This server no longer knows that task. The overview lists the last runs.")
    running, report = found.running, found.report  # In this order, since the task may end in between.
    return page("task", visit, task=found, running=running, summary=report.summary() if report else {})


def _outcome(visit: Visit, change: Change, live: Generation, target: Generation) -> tuple[Facts, str]:
    """Returns the facts of the recipe that would go live, and a digest of what the admin confirms."""
    if change != "rebuild" and target.id == live.id:
        raise HTTPException(409, f"Generation {live.id} is live already.")
    if change in ("promote", "rollback") and is_overtaken(target, live):
        cause = f"the newer generation {live.id} is"
        raise HTTPException(409, f"Generation {target.id} cannot be made live, because {cause}.")
    after = facts_of(visit.config if change == "rebuild" else target.recipe)
    return after, digest(change, live.id, target.id, after)


def _start(visit: Visit, title: str, request: dispatch.Request) -> Response:
    started = visit.tasks.start(Task(title, request, visit.session.tenant))
    return RedirectResponse(link(f"/tasks/{started.id}"), 303)
