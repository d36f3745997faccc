"""Checks a request's token, scope and size before its body is read."""

import json
from collections.abc import Mapping

from anyio import CapacityLimiter, to_thread
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ragline.http.auth import SCOPES, BadToken, Grant, Verifier
from ragline.schemas.config import ServerSettings
from ragline.schemas.errors import TransientError

BODY_MB = 5
_WEBHOOK_MB = 25  # The most that GitHub sends.


def refusal(status: int, detail: str, headers: Mapping[str, str] | None = None) -> Response:
    """Builds the JSON answer to a request that failed."""
    retry = {"Retry-After": "5"} if status in (429, 503) else {}
    return Response(json.dumps({"detail": detail}), status, {**retry, **(headers or {})}, "application/json")


def scopes_for(path: str) -> frozenset[str]:
    """Returns the scopes of which a token needs one, or none for an open path. The default is admin."""
    # A webhook has its signature checked, and the console has its own sign-in.
    if path in ("/healthz", "/readyz", "/console") or path.startswith(("/v1/webhooks/", "/console/")):
        return frozenset()
    if path == "/metrics":
        return frozenset({"metrics"})
    if path == "/openapi.json":
        return SCOPES
    return frozenset({"search" if path == "/v1/search" else "write" if path.startswith("/v1/") else "admin"})


class Gate:
    """Makes the checks as middleware, because FastAPI reads a body before it runs a route's dependencies."""

    def __init__(self, app: ASGIApp, verifier: Verifier, settings: ServerSettings) -> None:
        self._app = app
        self._verifier = verifier
        self._settings = settings
        self._threads = CapacityLimiter(8)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        if headers.get("x-forwarded-proto") == "https":  # For the console's redirects and Secure cookie.
            scope["scheme"] = "https"
        try:
            if needed := scopes_for(scope["path"]):
                scope["auth"] = await self._grant(headers, needed)
            receive = self._limited(receive, headers, scope["path"])
        except HTTPException as error:
            await refusal(error.status_code, error.detail, error.headers)(scope, receive, send)
        else:
            await self._app(scope, receive, send)

    async def _grant(self, headers: Headers, needed: frozenset[str]) -> Grant:
        kind, _, token = headers.get("authorization", "").partition(" ")
        if kind.lower() != "bearer" or not (token := token.strip()):
            raise BadToken("This needs a bearer token. To make one: ragline token")
        try:
            if self._verifier.may_block(token):
                grant = await to_thread.run_sync(self._verifier.verify, token, limiter=self._threads)
            else:
                grant = self._verifier.verify(token)
        except TransientError as error:
            raise HTTPException(503, str(error)) from None
        if not grant.scopes & needed:
            raise HTTPException(403, f"This needs a token with the scope {' or '.join(sorted(needed))}.")
        return grant

    def _limited(self, receive: Receive, headers: Headers, path: str) -> Receive:
        """Refuses a declared length over the limit. The result refuses a body once it passes the limit."""
        if path.startswith("/v1/sources/"):
            name, most = "server.max_push_mb", self._settings.max_push_mb
        else:
            default = _WEBHOOK_MB if path.startswith("/v1/webhooks/") else BODY_MB
            name, most = "server.max_body_mb", self._settings.max_body_mb or default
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
