"""The operations, and the one way to run them, with Prefect or without. Does not import Prefect."""

import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from contextvars import ContextVar
from typing import Any

from pydantic import JsonValue

from pipeline.base import KnowledgeBase
from pipeline.executor import Executor, Progress
from pipeline.index.purge import purge
from pipeline.index.rebuild import promote, rebuild, rollback
from pipeline.index.reconcile import reconcile
from pipeline.index.retention import gc
from pipeline.index.sync import sync, update
from pipeline.index.work import Run
from pipeline.ledger import runs
from schemas.base import Frozen as Request
from schemas.config import Project
from schemas.errors import RaglineError
from schemas.jobs import UpdateRequest
from schemas.reports import Report, SyncRequest
from schemas.upkeep import (
    GcRequest,
    PromoteRequest,
    PurgeRequest,
    RebuildRequest,
    ReconcileRequest,
    RollbackRequest,
)

__all__ = ["WARM", "Report", "Request", "execute", "summary_of", "uses_dask"]

WARM: ContextVar[KnowledgeBase] = ContextVar("warm")  # A server's own, with its shard open.

_OPERATIONS: dict[type[Request], Callable[[Run, Any], Report]] = {
    SyncRequest: sync,
    UpdateRequest: update,
    ReconcileRequest: reconcile,
    RebuildRequest: rebuild,
    PromoteRequest: promote,
    RollbackRequest: rollback,
    GcRequest: gc,
    PurgeRequest: purge,
}


def uses_dask(project: Project, request: Request) -> bool:
    """The other operations are small as a rule, and must work while the cluster is down."""
    return bool(project.config.dask.address) and isinstance(request, SyncRequest | RebuildRequest)


def summary_of(report: Report) -> dict[str, JsonValue]:
    """Its counts, sources and checks, and none of its paths."""
    fields = report.model_dump()
    kept = {
        key: it for key, it in fields.items() if isinstance(it, int | dict) or key in ("sources", "checks")
    }
    return kept | ({"unlisted": len(fields["unlisted"])} if fields.get("unlisted") else {})


def execute(
    project: Project, request: Request, executor: Executor, progress: Progress, url: str | None = None
) -> Report:
    """Enters the run in the ledger however it ends. `url` is its page in Prefect."""
    operation, dry_run, started = _OPERATIONS[type(request)], getattr(request, "dry_run", False), time.time()
    outcome, summary = "stopped", dict[str, JsonValue]()
    warm = WARM.get(None)
    with nullcontext(warm) if warm else KnowledgeBase(project, create=not dry_run) as base:
        try:
            report = operation(Run(base, executor, progress), request)
            report.seconds = round(time.time() - started, 3)
            outcome = "needs a person" if report.needs_a_person else "done"
            summary = summary_of(report)
            return report
        except Exception as error:
            outcome, summary = "failed", {"error": str(error)}
            raise
        finally:
            if not dry_run:
                with suppress(RaglineError), base.ledger.begin() as db:
                    runs.add(
                        db, operation.__name__, started, outcome, summary | ({"url": url} if url else {})
                    )
