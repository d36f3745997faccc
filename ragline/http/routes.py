"""The API's routes. Each kind of work has its own threads, so that waiting writers cannot starve a search."""

from contextlib import AsyncExitStack
from functools import partial
from typing import Annotated, Any

from anyio import CapacityLimiter, Semaphore, to_thread
from fastapi import Depends, FastAPI, Header, HTTPException, Query, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import ConfigDict, Json, field_validator

from ragline.api import Ragline
from ragline.http import intake, metrics
from ragline.pipeline.converge.generations import check_ready
from ragline.pipeline.knowledge_base import KnowledgeBase
from ragline.pipeline.queue.intake import Push
from ragline.pipeline.queue.worker import Worker
from ragline.pipeline.search.candidates import conditions
from ragline.schemas.access import Metadata, Sidecar, normal_name
from ragline.schemas.base import Frozen
from ragline.schemas.errors import RaglineError
from ragline.schemas.jobs import Accepted, SourcePath, UpdateRequest
from ragline.schemas.search import Filter, SearchRequest, SearchResult

BODY_MB = 5  # The default limit of a request's body.
_DOCUMENT = "/v1/sources/{source}/documents/{path:path}"
_RAW = {"requestBody": {"content": {"application/octet-stream": {"schema": {"type": "string"}}}}}
_KEY = Header(alias="Idempotency-Key", description="A repeat of the request gets the same job.")
_VERSION = Query(ge=0, lt=2**63, description="A push that is older than the last one is dropped.")
_Key = Annotated[str | None, _KEY]
_Version = Annotated[int | None, _VERSION]
_EAGER = ConfigDict(defer_build=False)  # With a deferred schema, pydantic warns about FastAPI's alias.


class Hint(UpdateRequest):
    """Files or folders to read again. With no paths, the whole source is read."""

    model_config = _EAGER


class Search(SearchRequest):
    """A search. Its tenant and principals come from the token."""

    model_config = _EAGER

    @field_validator("filter")
    @classmethod
    def _check_filter(cls, wanted: Filter) -> Filter:
        try:
            conditions(wanted)
        except RaglineError as error:
            raise ValueError(str(error)) from None
        return wanted


class Acknowledged(Frozen):
    """The answer to a webhook that needs no work, such as a ping."""

    job: None = None


class Health(Frozen):
    status: str = "ok"


class Refusal(Frozen):
    detail: str


class _Tags(Frozen):
    metadata: Json[Metadata]


def _only(*known: str) -> list[Any]:
    """Refuses other query parameters than these. Ignoring a misspelt `acl` would leave its document open."""

    async def check(request: Request) -> None:
        if unknown := sorted(request.query_params.keys() - set(known)):
            takes = ", ".join(known) or "none"
            raise HTTPException(422, f"Unknown query parameter {unknown[0]}. This route takes {takes}.")

    return [Depends(check)]


def add_writing(app: FastAPI, kb: KnowledgeBase, worker: Worker) -> None:
    events = intake.GroupCommit(kb)
    pushes = partial(to_thread.run_sync, limiter=CapacityLimiter(2))
    large_webhooks = Semaphore(4)  # A body is in memory before its signature can be checked.

    def queued(accepted: Accepted) -> Accepted:
        worker.wake()
        metrics.EVENTS.inc()
        metrics.DROPPED.inc(accepted.dropped)
        return accepted

    @app.post("/v1/events", status_code=202, dependencies=_only())
    async def post_event(request: Request, event: Hint, key: _Key = None) -> Accepted:
        """Read these files or folders again. With no paths, read the whole source."""
        accepted = await events.accept(partial(intake.event, request.auth.reader.tenant, event, key))
        assert accepted
        return queued(accepted)

    @app.put(_DOCUMENT, status_code=202, dependencies=_only("acl", "metadata", "version"), openapi_extra=_RAW)
    async def put_document(
        request: Request,
        source: str,
        path: SourcePath,
        acl: Annotated[list[str] | None, Query(description="Who may read it. Empty: nobody.")] = None,
        metadata: Annotated[str, Query(description="Tags, as a JSON object.")] = "{}",
        version: _Version = None,
        key: _Key = None,
    ) -> Accepted:
        """Push a document's bytes. Narrower access applies as soon as this is answered."""
        names = tuple(filter(None, acl or ())) if "acl" in request.query_params else None
        sidecar = Sidecar(acl=names, metadata=_Tags.model_validate({"metadata": metadata}).metadata)
        push = Push(path, await request.body(), sidecar, version)
        return queued(await pushes(intake.push, kb, request.auth.reader.tenant, source, push, key))

    @app.delete(_DOCUMENT, status_code=202, dependencies=_only("version"))
    async def delete_document(
        request: Request, source: str, path: SourcePath, version: _Version = None, key: _Key = None
    ) -> Accepted:
        """Remove a pushed document. No search finds it once this is answered."""
        push = Push(path, None, Sidecar(), version)
        return queued(await pushes(intake.push, kb, request.auth.reader.tenant, source, push, key))

    @app.post("/v1/webhooks/{source}", status_code=202, openapi_extra=_RAW)
    async def post_webhook(request: Request, source: str) -> Accepted | Acknowledged:
        """Take a Standard Webhook, a git host's push or an S3 event that proves the source's secret."""
        configured = kb.config.sources.get(normal_name(source))
        if not (configured and configured.secret):
            raise HTTPException(404, f"There is no source named {source} that has a secret.")
        secret = configured.secret.get_secret_value()
        async with AsyncExitStack() as stack:
            body = bytearray()
            async for piece in request.stream():
                if len(body) <= BODY_MB * 2**20 < len(body) + len(piece):
                    await stack.enter_async_context(large_webhooks)
                body += piece
            read = partial(intake.webhook, source, secret, request.headers, bytes(body))
            accepted = await events.accept(read)
        return queued(accepted) if accepted else Acknowledged()


def add_reading(app: FastAPI, api: Ragline, worker: Worker) -> None:
    kb = api.kb
    searches = partial(to_thread.run_sync, limiter=CapacityLimiter(4))
    lookups = partial(to_thread.run_sync, limiter=CapacityLimiter(1))
    probes = partial(to_thread.run_sync, limiter=CapacityLimiter(1))

    @app.post("/v1/search", dependencies=_only())
    async def search(request: Request, search: Search) -> SearchResult:
        """Find chunks that the token's principals may read, in its tenant."""
        if search.rerank and not kb.config.server.rerank:
            raise HTTPException(403, "This server does not rerank. To allow it, set server.rerank = true.")
        with metrics.SEARCH_SECONDS.time():
            return await searches(partial(api.search, **dict(search), **dict(request.auth.reader)))

    @app.get("/v1/jobs/{id}", dependencies=_only())
    async def get_job(request: Request, id: str) -> intake.JobStatus:
        """Get the state of a job of the token's tenant."""
        return await lookups(intake.job, kb, request.auth.reader.tenant, id)

    @app.get("/metrics", response_class=Response)
    async def get_metrics() -> Response:
        """Get the metrics in Prometheus's text format."""
        return Response(await lookups(metrics.render, kb), media_type=CONTENT_TYPE_LATEST)

    @app.get("/healthz")
    async def healthz() -> Health:
        """Check that the process answers and its worker runs."""
        if not worker.alive:
            raise HTTPException(503, "The worker has stopped. Restart the server.")
        return Health()

    @app.get("/readyz")
    async def readyz() -> Health:
        """Check the same as /healthz, and that the ledger and Qdrant answer."""
        try:
            await probes(check_ready, kb)
        except RaglineError:  # Its message names hosts and files, and this route needs no token.
            raise HTTPException(503, "The ledger or the index cannot be used. Run: ragline status") from None
        return await healthz()
