"""Builds the HTTP app, and turns each error into a status and a message."""

import logging
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError
from sqlalchemy.exc import TimeoutError as NoConnection
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.routing import Route

from ragline.api import Ragline
from ragline.http import routes
from ragline.http.console.app import create_console
from ragline.http.console.sessions import Sessions
from ragline.http.gate import Gate, refusal, scopes_for
from ragline.http.messages import Refusal
from ragline.pipeline.queue.intake import LeftOut
from ragline.pipeline.queue.worker import Worker
from ragline.schemas.errors import QueueFull, RaglineError

# The first class that matches an error gives its status.
_STATUSES = {QueueFull: 429, LeftOut: 422, ClientDisconnect: 400, RaglineError: 503, NoConnection: 503}


def create_app(api: Ragline, worker: Worker, sessions: Sessions) -> FastAPI:
    app = FastAPI(
        title="Ragline",
        version="1",
        docs_url=None,  # This page and ReDoc load scripts from other hosts.
        redoc_url=None,
        redirect_slashes=False,
        responses={status: {"model": Refusal, "description": "The cause"} for status in ("4XX", "503")},
        generate_unique_id_function=lambda route: route.name,
    )
    routes.add_writing(app, api.kb, worker)
    routes.add_reading(app, api)
    routes.add_probes(app, api.kb, worker)
    console = create_console(api, sessions)
    console.add_exception_handler(ClientDisconnect, _refuse)  # Else each half-sent form logs a traceback.
    app.router.routes.append(Route("/console{rest:path}", console))
    app.add_middleware(Gate, verifier=sessions.verifier, settings=api.project.config.server)
    for kind in (HTTPException, RequestValidationError, ValidationError, *_STATUSES):
        app.add_exception_handler(kind, _refuse)
    _document_tokens(app.openapi())
    return app


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return refusal(error.status_code, error.detail, error.headers)
    if isinstance(error, RequestValidationError | ValidationError):  # Names the field, never its value.
        if request.method == "POST" and "json" not in request.headers.get("content-type", ""):
            return refusal(422, "Send the body as JSON, with Content-Type: application/json")
        causes = (
            f"{'.'.join(map(str, fault['loc']))}: {fault['msg'].removeprefix('Value error, ')}"
            for fault in error.errors()[:10]
        )
        return refusal(422, "; ".join(causes))
    status = next(status for kind, status in _STATUSES.items() if isinstance(error, kind))
    if status == 503:
        logging.getLogger("ragline").warning("%s", error)  # The client may not see its hosts and paths.
        return refusal(status, "The index cannot be used just now. The server's log has the cause.")
    return refusal(status, str(error))


def _document_tokens(document: dict[str, Any]) -> None:
    """Adds the gate's scopes to the OpenAPI document, which FastAPI caches."""
    scheme = {"type": "http", "scheme": "bearer", "bearerFormat": "JWT"}
    document["components"]["securitySchemes"] = {"token": scheme}
    for path, operations in document["paths"].items():
        for operation in operations.values():
            operation["security"] = [{"token": [scope]} for scope in sorted(scopes_for(path))]
