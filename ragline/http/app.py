"""Builds the HTTP app, with the gate that every request passes and the answer to each kind of error."""

import json
import logging
from collections.abc import Mapping
from dataclasses import dataclass

from anyio import CapacityLimiter, to_thread
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError
from sqlalchemy.exc import TimeoutError as NoConnection
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ragline.api import Ragline
from ragline.http import routes
from ragline.http.auth import SCOPES, BadToken, Grant, Verifier
from ragline.http.console.app import create_console
from ragline.http.console.visit import Sessions
from ragline.pipeline.queue.intake import LeftOut
from ragline.pipeline.queue.worker import Worker
from ragline.schemas.config import ServerSettings
from ragline.schemas.errors import QueueFull, RaglineError, TransientError

# The first class that matches an error gives its status.
_STATUSES = {QueueFull: 429, LeftOut: 422, ClientDisconnect: 400, RaglineError: 503, NoConnection: 503}
_WEBHOOK_MB = 25  # The most that GitHub sends.


def create_app(api: Ragline, worker: Worker, sessions: Sessions) -> FastAPI:
    refused = {"model": routes.Refusal, "description": "The cause"}
    app = FastAPI(
        title="Ragline",
        version="1",
        docs_url=None,  # This page and ReDoc load scripts from other hosts.
        redoc_url=None,
        redirect_slashes=False,
        responses={"4XX": refused, "503": refused},
        generate_unique_id_function=lambda route: route.name,
    )
    routes.add_writing(app, api.kb, worker)
    routes.add_reading(app, api, worker)
    console = create_console(api, sessions)
    console.add_exception_handler(ClientDisconnect, _refuse)  # Else each half-sent form logs a traceback.
    app.router.routes.append(Route("/console{rest:path}", console))
    app.add_middleware(_Gate, sessions.verifier, api.project.config.server, CapacityLimiter(8))
    for kind in (HTTPException, RequestValidationError, ValidationError, *_STATUSES):
        app.add_exception_handler(kind, _refuse)
    document = app.openapi()  # FastAPI caches it, so the gate's scopes can be added to it here.
    scheme = {"type": "http", "scheme": "bearer", "bearerFormat": "JWT"}
    document["components"]["securitySchemes"] = {"token": scheme}
    for path, operations in document["paths"].items():
        for operation in operations.values():
            operation["security"] = [{"token": [scope]} for scope in sorted(_scopes_for(path))]
    return app


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return _refusal(error.status_code, error.detail, error.headers)
    if isinstance(error, RequestValidationError | ValidationError):  # Names the field, never its value.
        if request.method == "POST" and "json" not in request.headers.get("content-type", ""):
            return _refusal(422, "Send the body as JSON, with Content-Type: application/json")
        faults = [(".".join(map(str, fault["loc"])), fault["msg"]) for fault in error.errors()[:10]]
        causes = [f"{field}: {message.removeprefix('Value error, ')}" for field, message in faults]
        return _refusal(422, "; ".join(causes))
    status = next(status for kind, status in _STATUSES.items() if isinstance(error, kind))
    if status == 503:
        logging.getLogger("ragline").warning("%s", error)  # The client may not see its hosts and paths.
        return _refusal(status, "The index cannot be used just now. The server's log has the cause.")
    return _refusal(status, str(error))


def _refusal(status: int, detail: str, headers: Mapping[str, str] | None = None) -> Response:
    """Builds the JSON answer to a request that failed."""
    retry = {"Retry-After": "5"} if status in (429, 503) else {}
    return Response(json.dumps({"detail": detail}), status, {**retry, **(headers or {})}, "application/json")


def _scopes_for(path: str) -> frozenset[str]:
    """Returns the scopes of which a token needs one, or none for an open path. The default is admin."""
    # A webhook has its signature checked, and the console has its own sign-in.
    if path in ("/healthz", "/readyz", "/console") or path.startswith(("/v1/webhooks/", "/console/")):
        return frozenset()
    if path == "/metrics":
        return frozenset({"metrics"})
    if path == "/openapi.json":
        return SCOPES
    return frozenset({"search" if path == "/v1/search" else "write" if path.startswith("/v1/") else "admin"})


@dataclass
class _Gate:
    """Checks token, scope and size before a body is read. FastAPI's dependencies run only after that."""

    app: ASGIApp
    verifier: Verifier
    settings: ServerSettings
    threads: CapacityLimiter

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        if headers.get("x-forwarded-proto") == "https":  # For the console's redirects and Secure cookie.
            scope["scheme"] = "https"
        try:
            if needed := _scopes_for(scope["path"]):
                scope["auth"] = await self._grant(headers, needed)
            receive = self._limited(receive, headers, scope["path"])
        except HTTPException as error:
            await _refusal(error.status_code, error.detail, error.headers)(scope, receive, send)
        else:
            await self.app(scope, receive, send)

    async def _grant(self, headers: Headers, needed: frozenset[str]) -> Grant:
        kind, _, token = headers.get("authorization", "").partition(" ")
        if kind.lower() != "bearer" or not (token := token.strip()):
            raise BadToken("This needs a bearer token. To make one: ragline token")
        try:
            if self.verifier.may_block(token):
                grant = await to_thread.run_sync(self.verifier.verify, token, limiter=self.threads)
            else:
                grant = self.verifier.verify(token)
        except TransientError as error:
            raise HTTPException(503, str(error)) from None
        if not grant.scopes & needed:
            raise HTTPException(403, f"This needs a token with the scope {' or '.join(sorted(needed))}.")
        return grant

    def _limited(self, receive: Receive, headers: Headers, path: str) -> Receive:
        """Refuses a declared length over the limit. The result refuses a body once it passes the limit."""
        if path.startswith("/v1/sources/"):
            name, most = "server.max_push_mb", self.settings.max_push_mb
        else:
            default = _WEBHOOK_MB if path.startswith("/v1/webhooks/") else routes.BODY_MB
            name, most = "server.max_body_mb", self.settings.max_body_mb or default
        read = 0

        def check(size: int) -> None:
            if size > most * 2**20:
                raise HTTPException(413, f"The body is larger than {name} ({most:g}).")

        async def counted() -> Message:
            nonlocal read
            message = await receive()
            check(read := read + len(message.get("body", b"")))
            return message

        check(int(headers.get("content-length", 0)))
        return counted
