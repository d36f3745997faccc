"""The body of every flow: the operation, its logs, its report and its final state."""

import logging
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from prefect import State, get_run_logger
from prefect.artifacts import create_markdown_artifact
from prefect.exceptions import MissingContextError
from prefect.runtime import flow_run
from prefect.states import Completed, Failed

from flows.dask_executor import DaskExecutor
from flows.executor import PrefectExecutor
from flows.markdown import as_markdown, summary
from flows.operation import Request, execute, uses_dask
from pipeline.config import load_project
from pipeline.executor import Progress
from schemas.errors import RaglineError
from schemas.urls import public_url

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
            report = execute(project, request, executor, PROGRESS.get(Progress()), url)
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
