"""The table of operations, and the one function that runs any of them and records the run."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pydantic import JsonValue

from ragline.pipeline.executor import Executor, Progress
from ragline.pipeline.knowledge_base import KnowledgeBase
from ragline.pipeline.ledger import runs
from ragline.pipeline.operations.erase import gc, purge
from ragline.pipeline.operations.rebuild import discard, promote, rebuild, rollback
from ragline.pipeline.operations.reconcile import reconcile
from ragline.pipeline.operations.sync import sync, update
from ragline.pipeline.plan import recorded_sources
from ragline.pipeline.run import Run
from ragline.schemas import upkeep
from ragline.schemas.base import Frozen as Request
from ragline.schemas.errors import RaglineError, TransientError
from ragline.schemas.jobs import UpdateRequest
from ragline.schemas.reports import Report, RulesRequest, SyncRequest

__all__ = ["Report", "Request", "execute"]

_OPERATIONS: dict[type[Request], Callable[[Run, Any], Report]] = {
    SyncRequest: sync,
    UpdateRequest: update,
    upkeep.ReconcileRequest: reconcile,
    upkeep.RebuildRequest: rebuild,
    upkeep.PromoteRequest: promote,
    upkeep.RollbackRequest: rollback,
    upkeep.DiscardRequest: discard,
    upkeep.GcRequest: gc,
    upkeep.PurgeRequest: purge,
}


def execute(
    kb: KnowledgeBase, request: Request, executor: Executor, progress: Progress, url: str | None = None
) -> Report:
    """Runs the request's operation, and records the run however it ends. `url` is its page in Prefect."""
    operation, started = _OPERATIONS[type(request)], time.time()
    outcome, summary, run_id = "stopped", dict[str, JsonValue](), None
    facts: dict[str, JsonValue] = {"url": url} if url else {}  # These are kept whatever the outcome.

    def save(outcome: str) -> int | None:
        if not getattr(request, "dry_run", False):
            # After Ctrl-C, ending at once matters more than the record.
            with suppress(RaglineError), kb.ledger.begin(0.5 if outcome == "stopped" else None) as db:
                return runs.save(db, run_id, operation.__name__, started, outcome, summary | facts)
        return None

    def note(**more: JsonValue) -> None:
        nonlocal run_id
        facts.update(more)
        run_id = save(runs.UNFINISHED) or run_id

    if isinstance(request, SyncRequest | upkeep.ReconcileRequest):
        facts["sources"] = _sources_of(kb, request)
    try:
        if not isinstance(request, UpdateRequest):  # The queue already shows that an update has begun.
            note()
        if not isinstance(request, upkeep.ReconcileRequest):  # It may adopt the index, so it checks later.
            kb.check_owner()
        restore_rules = isinstance(request, RulesRequest) and request.restore_rules
        report = operation(Run(kb, executor, progress, restore_rules, note=note), request)
        report.seconds = round(time.time() - started, 3)
        outcome, summary = "needs a person" if report.needs_a_person else "done", report.summary()
        return report
    except Exception as error:
        outcome, summary = "failed", {"error": str(error)}
        raise
    finally:
        save(outcome)


def _sources_of(kb: KnowledgeBase, request: SyncRequest | upkeep.ReconcileRequest) -> list[JsonValue]:
    """Names the sources that the run will list. They count as stale if it fails or is killed."""
    request = request if isinstance(request, SyncRequest) else SyncRequest()
    try:
        chosen = recorded_sources.choose(kb.config, recorded_sources.known_sources(kb), request)
    except RaglineError as error:
        if isinstance(error, TransientError) or request.sources or request.location:
            raise  # A mistyped name is no run, and must not make the index look unhealthy.
        return []  # The operation reports it, or repairs it if the ledger is damaged.
    return [source.name for source in chosen]
