"""Builds the console's app, with its sign-in and sign-out routes and its error pages."""

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.responses import FileResponse, RedirectResponse

from ragline.api import Ragline
from ragline.http.console import actions, pages
from ragline.http.console.render import FOLDER, link, page
from ragline.http.console.sessions import Session, Sessions
from ragline.http.console.tasks import Tasks
from ragline.http.console.visit import Form, Visitor, cookie_name
from ragline.schemas.errors import RaglineError

routes = APIRouter()


def create_console(api: Ragline, sessions: Sessions) -> FastAPI:
    app = FastAPI(openapi_url=None)
    app.state.api, app.state.kb, app.state.sessions, app.state.tasks = api, api.kb, sessions, Tasks(api.kb)
    for part in (routes, pages.routes, actions.routes):
        app.include_router(part, prefix="/console")
    for kind in (HTTPException, RequestValidationError, ValidationError, RaglineError):
        app.add_exception_handler(kind, _refuse)
    return app


@routes.get("/console.css")
def stylesheet() -> Response:
    return FileResponse(FOLDER / "console.css", headers={"Cache-Control": "max-age=300"})


@routes.get("/sign-in")
def sign_in_by_link(request: Request, code: str = "") -> Response:
    sessions: Sessions = request.app.state.sessions
    if sessions.find(request.cookies.get(cookie_name(request), "")) and not sessions.has_code(code):
        return RedirectResponse(link(""), 303)  # The browser that used the link has opened it again.
    return _signed_in(request, sessions.of_code(code)) if code else page("sign_in", None, message="")


@routes.post("/sign-in")
def sign_in_by_token(request: Request, form: Form) -> Response:
    return _signed_in(request, request.app.state.sessions.of_token(form.get("token", "")))


@routes.post("/sign-out")
def sign_out(request: Request, _: Visitor) -> Response:
    request.app.state.sessions.close(request.cookies.get(cookie_name(request), ""))
    response = RedirectResponse(link("/sign-in"), 303)
    response.delete_cookie(cookie_name(request), path="/console")
    return response


def _signed_in(request: Request, session: Session) -> Response:
    response, id = RedirectResponse(link(""), 303), request.app.state.sessions.open(session)
    secure = request.url.scheme == "https" or request.headers.get("origin", "").startswith("https:")
    response.set_cookie(
        cookie_name(request), id, path="/console", secure=secure, httponly=True, samesite="lax"
    )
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
