"""The body of every flow: the operation, its logs, its report and its final state."""

import json
import logging
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from prefect import Flow, State, get_run_logger
from prefect.artifacts import create_markdown_artifact
from prefect.exceptions import MissingContextError
from prefect.runtime import flow_run
from prefect.states import Completed, Failed

from ragline.flows.dask_executor import DaskExecutor
from ragline.flows.markdown import as_markdown, summary
from ragline.flows.tasks import PrefectExecutor
from ragline.pipeline.config import load_project
from ragline.pipeline.executor import Progress
from ragline.pipeline.knowledge_base import KnowledgeBase
from ragline.pipeline.operations.dispatch import Request, execute, uses_dask
from ragline.schemas.errors import RaglineError
from ragline.schemas.jobs import UpdateRequest
from ragline.schemas.reports import SyncRequest
from ragline.schemas.upkeep import (
    DiscardRequest,
    GcRequest,
    PromoteRequest,
    PurgeRequest,
    RebuildRequest,
    ReconcileRequest,
    RollbackRequest,
)
from ragline.schemas.urls import public_url

PROGRESS: ContextVar[Progress] = ContextVar("progress")  # Not data, so not a parameter.
# Whether the server ends with the run, so that no link to it would work.
TEMPORARY = ContextVar("temporary", default=False)


class _ToRunLog(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        with suppress(MissingContextError):
            get_run_logger().log(record.levelno, "%s", record.getMessage())


_TO_RUN_LOG = _ToRunLog()


def run_operation(config: str | None, state: str, request: Request) -> State[Any]:
    """The state's data is the report, or the error that a person can mend."""
    logging.getLogger("ragline").addHandler(_TO_RUN_LOG)
    try:
        project = load_project(Path(config) if config else None).model_copy(update={"state": Path(state)})
        with DaskExecutor(project.config) if uses_dask(project, request) else PrefectExecutor() as executor:
            url = None if TEMPORARY.get() else public_url(flow_run.ui_url)
            with KnowledgeBase(project, create=not getattr(request, "dry_run", False)) as kb:
                report = execute(kb, request, executor, PROGRESS.get(Progress()), url)
    except (RaglineError, OSError) as error:
        # Prefect pickles an exception that a flow raises to disk, whatever `persist_result` says.
        get_run_logger().error("%s", error)
        return Failed(message=str(error), data=error)
    message = summary(report)
    get_run_logger().log(logging.WARNING if report.needs_a_person else logging.INFO, "%s", message)
    create_markdown_artifact(as_markdown(report), key=f"{flow_run.flow_name}-report")
    if report.needs_a_person:
        return Failed(name="NeedsAPerson", message=message, data=report)
    return Completed(message=message, data=report)


FLOWS: dict[type[Request], Flow[..., Any]] = {}
_MOST_PARAMETER_BYTES = 256 * 1024  # A server refuses a run whose parameters pass 512 KiB.


class _Flow(Flow[..., Any]):
    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        """This is only what Prefect records. The flow gets the whole request."""
        recorded = super().serialize_parameters(parameters)
        if len(json.dumps(recorded)) > _MOST_PARAMETER_BYTES:
            recorded["request"] = "<too large to record>"
        return recorded


def _flow(name: str, kind: type[Request], description: str) -> Flow[..., Any]:
    def run(config: str | None, state: str, request: Request) -> State[Any]:
        return run_operation(config, state, request)

    run.__annotations__["request"] = kind  # Prefect's form and validation come from the signature.
    run.__name__ = run.__qualname__ = name
    options: dict[str, Any] = {"retries": 0, "persist_result": False, "log_prints": False}
    FLOWS[kind] = _Flow(run, name=f"ragline-{name}", description=description, **options)
    return FLOWS[kind]


sync = _flow("sync", SyncRequest, "Brings the index up to date with its sources.")
update = _flow("update", UpdateRequest, "Converges the documents that events named.")
reconcile = _flow("reconcile", ReconcileRequest, "Compares sources, ledger and Qdrant, and repairs.")
rebuild = _flow("rebuild", RebuildRequest, "Builds a new generation, checks it, and makes it live.")
promote = _flow("promote", PromoteRequest, "Catches a generation up and makes it live.")
rollback = _flow("rollback", RollbackRequest, "Catches an earlier generation up and makes it live again.")
discard = _flow("discard", DiscardRequest, "Drops a generation that has never been live.")
gc = _flow("gc", GcRequest, "Applies retention.")
purge = _flow("purge", PurgeRequest, "Erases a document or a source.")
