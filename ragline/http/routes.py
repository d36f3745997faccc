"""The routes. Each kind of work has threads of its own, so that writers who wait cannot starve a search."""

from contextlib import nullcontext
from functools import partial
from typing import Annotated, Any

from anyio import CapacityLimiter, Semaphore, to_thread
from fastapi import Depends, FastAPI, Header, HTTPException, Query, Request, Response
from pydantic import Json

from ragline.http import intake, metrics
from ragline.http.commits import GroupCommit
from ragline.http.gate import BODY_MB
from ragline.http.messages import Acknowledged, Health, Hint, JobStatus, Search
from ragline.pipeline.converge.generations import check_ready
from ragline.pipeline.knowledge_base import KnowledgeBase
from ragline.pipeline.queue.worker import Worker
from ragline.pipeline.search import search as find
from ragline.schemas.access import Metadata, Sidecar
from ragline.schemas.base import Frozen
from ragline.schemas.errors import RaglineError
from ragline.schemas.jobs import Accepted, SourcePath
from ragline.schemas.search import SearchResult

_DOCUMENT = "/v1/sources/{source}/documents/{path:path}"
_BYTES = {"requestBody": {"content": {"application/octet-stream": {"schema": {"type": "string"}}}}}
_Key = Annotated[
    str | None, Header(alias="Idempotency-Key", description="A repeat of the request gets the same job.")
]
_Version = Annotated[
    int | None, Query(ge=0, lt=2**63, description="A push that is older than the last one is dropped.")
]


class _Own(Frozen):
    metadata: Json[Metadata]


def _only(*known: str) -> list[Any]:
    """A misspelt `acl` that was ignored would leave its document open."""

    async def check(request: Request) -> None:
        if unknown := sorted(request.query_params.keys() - set(known)):
            takes = ", ".join(known) or "none"
            raise HTTPException(422, f"Unknown query parameter {unknown[0]}. This route takes {takes}.")

    return [Depends(check)]


def add_writing(app: FastAPI, kb: KnowledgeBase, worker: Worker) -> None:
    events = GroupCommit(kb)
    pushes = partial(to_thread.run_sync, limiter=CapacityLimiter(2))
    large_webhooks = Semaphore(4)  # A body is in memory before its signature can be checked.

    def queued(accepted: Accepted) -> Accepted:
        worker.wake()
        metrics.count_accepted(accepted)
        return accepted

    @app.post("/v1/events", status_code=202, dependencies=_only())
    async def post_event(request: Request, event: Hint, key: _Key = None) -> Accepted:
        """Look at these paths again. With none: at the whole source."""
        accepted = await events.accept(partial(intake.event, request.auth.reader.tenant, event, key))
        assert accepted
        return queued(accepted)

    @app.put(
        _DOCUMENT, status_code=202, dependencies=_only("acl", "metadata", "version"), openapi_extra=_BYTES
    )
    async def put_document(
        request: Request,
        source: str,
        path: SourcePath,
        acl: Annotated[list[str] | None, Query(description="Who may read it. Empty: nobody.")] = None,
        metadata: Annotated[str, Query(description="Tags, as a JSON object.")] = "{}",
        version: _Version = None,
        key: _Key = None,
    ) -> Accepted:
        """Push a document's bytes. Narrower access holds from this answer on."""
        names = tuple(filter(None, acl or ())) if "acl" in request.query_params else None
        sidecar = Sidecar(acl=names, metadata=_Own.model_validate({"metadata": metadata}).metadata)
        tenant, data = request.auth.reader.tenant, await request.body()
        return queued(await pushes(intake.push, kb, tenant, source, path, data, sidecar, version, key))

    @app.delete(_DOCUMENT, status_code=202, dependencies=_only("version"))
    async def delete_document(
        request: Request, source: str, path: SourcePath, version: _Version = None, key: _Key = None
    ) -> Accepted:
        """Remove a pushed document. No search finds it from this answer on."""
        tenant = request.auth.reader.tenant
        return queued(await pushes(intake.push, kb, tenant, source, path, None, Sidecar(), version, key))

    @app.post("/v1/webhooks/{source}", status_code=202, openapi_extra=_BYTES)
    async def post_webhook(request: Request, source: str) -> Accepted | Acknowledged:
        """Standard Webhooks, GitHub, GitLab and Gitea pushes, and S3 events, by the source's secret."""
        secret = intake.secret_of(kb.config, source)
        small = float(request.headers.get("content-length", "inf")) <= BODY_MB * 2**20
        async with nullcontext() if small else large_webhooks:
            read = partial(intake.webhook, source, secret, request.headers, await request.body())
            accepted = await events.accept(read)
        return queued(accepted) if accepted else Acknowledged()


def add_reading(app: FastAPI, kb: KnowledgeBase) -> None:
    searches = partial(to_thread.run_sync, limiter=CapacityLimiter(4))
    lookups = partial(to_thread.run_sync, limiter=CapacityLimiter(1))

    @app.post("/v1/search", dependencies=_only())
    async def search(request: Request, search: Search) -> SearchResult:
        """Find chunks that the token's principals may read, in its tenant."""
        if search.rerank and not kb.config.server.rerank:
            raise HTTPException(
                403, "This server does not rerank. Its operator can set server.rerank = true."
            )
        with metrics.SEARCH_SECONDS.time():
            return await searches(find, kb, search, request.auth.reader)

    @app.get("/v1/jobs/{id}", dependencies=_only())
    async def get_job(request: Request, id: str) -> JobStatus:
        """How far a job of the token's tenant has come."""
        return await lookups(intake.job, kb, request.auth.reader.tenant, id)

    @app.get("/metrics", response_class=Response)
    async def get_metrics() -> Response:
        """In Prometheus's text format."""
        return Response(await lookups(metrics.render, kb), media_type=metrics.CONTENT_TYPE)


def add_probes(app: FastAPI, kb: KnowledgeBase, worker: Worker) -> None:
    probes = partial(to_thread.run_sync, limiter=CapacityLimiter(1))

    @app.get("/healthz")
    async def healthz() -> Health:
        """The process answers, and its worker runs."""
        if not worker.alive:
            raise HTTPException(503, "The worker has stopped. Restart the server.")
        return Health()

    @app.get("/readyz")
    async def readyz() -> Health:
        """Also, the ledger and Qdrant answer."""
        try:
            await probes(check_ready, kb)
        except RaglineError:  # Its text names hosts and files, and anyone may ask here.
            raise HTTPException(503, "The ledger or the index cannot be used. Run: ragline status") from None
        return await healthz()
