"""The flows. Each runs one operation of the Python API, and returns its report.

`config` is the path of a ragline.toml, with the CLI's default. The other parameters are the API's.
A flow reads the config and the RAGLINE_* variables where it runs, so no parameter holds a secret.
"""

import logging
from collections.abc import Callable
from functools import partial, wraps
from pathlib import Path
from typing import Any, TypeVar, cast

from httpx import HTTPError
from prefect import Flow, State, flow, get_client, get_run_logger
from prefect.artifacts import create_markdown_artifact
from prefect.context import FlowRunContext
from prefect.logging.handlers import APILogHandler
from prefect.runtime import flow_run
from prefect.settings import PREFECT_UI_URL
from prefect.states import Completed, Failed

import ragline.api
from ragline.flows.connection import describe, uses_dask
from ragline.flows.markdown import as_markdown, summary
from ragline.flows.tasks import PrefectExecutor
from ragline.pipeline.executor import Progress
from ragline.schemas import upkeep
from ragline.schemas.base import Frozen as Request
from ragline.schemas.errors import RaglineError, TransientError
from ragline.schemas.jobs import UpdateRequest
from ragline.schemas.reports import Report, SyncReport, SyncRequest
from ragline.schemas.urls import public_url

R = TypeVar("R", bound=Report)
ConfigPath = str | Path | None
_OPTIONS: dict[str, Any] = {"retries": 0, "persist_result": False, "log_prints": False}
_log = logging.getLogger("ragline")
_to_run_log = APILogHandler()
_to_run_log.addFilter(lambda record: FlowRunContext.get() is not None)


class NeedsAPerson(RaglineError):
    """The operation ran to its end, but `report` has failed documents or problems. The CLI's exit 1."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report

    def __str__(self) -> str:
        return summary(self.report)


@flow(name="ragline-sync", **_OPTIONS)
def sync(
    config: ConfigPath = None,
    location: str | Path | None = None,
    dry_run: bool = False,
    name: str | None = None,
    sources: list[str] | None = None,
    allow_mass_delete: bool = False,
    allow_wider_access: bool = False,
    only: list[str] | None = None,
    retry: bool = False,
) -> SyncReport:
    """Brings the index up to date with every source, with `sources`, or with a folder or URL."""
    location = None if location is None else str(location)
    # The sync refuses a URL with a password, but by then Prefect has recorded it as a parameter.
    if location and location != (public := public_url(location)):
        get_client(sync_client=True).update_flow_run(flow_run.id, parameters={"location": public})
    what = {"location": location, "name": name, "sources": sources, "retry": retry, "rehash": retry}
    allowed = {"allow_mass_delete": allow_mass_delete, "allow_wider_access": allow_wider_access, "only": only}
    return _run(SyncRequest, SyncReport, config, dry_run=dry_run, **what, **allowed)


@flow(name="ragline-update", **_OPTIONS)
def update(source: str, paths: list[str] | None = None, config: ConfigPath = None) -> SyncReport:
    """Reads these files or folders of one source again. With no paths, it reads the whole source."""
    return _run(UpdateRequest, SyncReport, config, source=source, paths=paths)


@flow(name="ragline-reconcile", **_OPTIONS)
def reconcile(
    config: ConfigPath = None, dry_run: bool = False, adopt: bool = False, allow_mass_delete: bool = False
) -> upkeep.ReconcileReport:
    """Compares sources, ledger and Qdrant, and repairs what differs."""
    options = {"dry_run": dry_run, "adopt": adopt, "allow_mass_delete": allow_mass_delete}
    return _run(upkeep.ReconcileRequest, upkeep.ReconcileReport, config, **options)


@flow(name="ragline-rebuild", **_OPTIONS)
def rebuild(
    config: ConfigPath = None,
    swap: bool = True,
    force: bool = False,
    chunking: dict[str, str | int] | None = None,
    model: str | None = None,
) -> upkeep.SwapReport:
    """Builds a new generation, checks it, and makes it live. `chunking` and `model` override the config."""
    overrides = {"chunking": chunking, "model": model}
    return _run(upkeep.RebuildRequest, upkeep.SwapReport, config, swap=swap, force=force, **overrides)


@flow(name="ragline-promote", **_OPTIONS)
def promote(generation: int, config: ConfigPath = None) -> upkeep.SwapReport:
    """Brings a generation up to date and makes it live."""
    return _run(upkeep.PromoteRequest, upkeep.SwapReport, config, generation=generation)


@flow(name="ragline-rollback", **_OPTIONS)
def rollback(generation: int | None = None, config: ConfigPath = None) -> upkeep.SwapReport:
    """Brings an earlier generation up to date and makes it live again. The default is the last one."""
    return _run(upkeep.RollbackRequest, upkeep.SwapReport, config, generation=generation)


@flow(name="ragline-discard", **_OPTIONS)
def discard(generation: int, config: ConfigPath = None) -> Report:
    """Drops a generation that has never been live."""
    return _run(upkeep.DiscardRequest, Report, config, generation=generation)


@flow(name="ragline-gc", **_OPTIONS)
def gc(config: ConfigPath = None) -> upkeep.ErasureReport:
    """Removes the generations and deleted documents whose retention is over."""
    return _run(upkeep.GcRequest, upkeep.ErasureReport, config)


@flow(name="ragline-purge", **_OPTIONS)
def purge(source: str, path: str | None = None, config: ConfigPath = None) -> upkeep.ErasureReport:
    """Erases a document, or with no path a whole source, from every generation and cache."""
    return _run(upkeep.PurgeRequest, upkeep.ErasureReport, config, source=source, path=path)


_FLOWS: dict[type[Request], Flow[..., Any]] = {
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


def _run(kind: type[Request], _: type[R], config: ConfigPath, **fields: object) -> R:
    """Returns a state. It is typed as the report, which Prefect takes out of that for the flow's caller."""

    def operate() -> Report:
        given = {key: value for key, value in fields.items() if value is not None}
        with ragline.api.open(config or None) as api:
            return _operate(api, ragline.api.checked(kind, **given), Progress(), link=True)

    return cast(R, _final_state(operate))


def _operate(api: ragline.api.Ragline, request: Request, progress: Progress, link: bool) -> Report:
    """Runs the operation with its stages as tasks. With `link`, the ledger keeps the run's URL."""
    url = public_url(flow_run.ui_url) if link and PREFECT_UI_URL.value() else None
    with PrefectExecutor(api.project.config, uses_dask(api.project, request)) as executor:
        return api.run(request, executor=executor, progress=progress, url=url)


def _final_state(operate: Callable[[], Report]) -> State[Any]:
    """Calls `operate` and records its outcome. Prefect returns a state's report, or raises its error."""
    _log.addHandler(_to_run_log)
    _log.setLevel(_log.level or logging.INFO)
    try:
        report = operate()
    except (RaglineError, OSError) as error:
        # Prefect pickles an exception that a flow raises to disk, whatever `persist_result` says.
        get_run_logger().error("%s", error)
        return Failed(message=str(error), data=error)
    message = summary(report)
    get_run_logger().log(logging.WARNING if report.needs_a_person else logging.INFO, "%s", message)
    create_markdown_artifact(as_markdown(report), key=f"{flow_run.flow_name}-report")
    if report.needs_a_person:
        return Failed(name="NeedsAPerson", message=message, data=NeedsAPerson(report))
    return Completed(message=message, data=report)


class _Local(partial[Report]):
    """A call that stays in this process when Prefect pickles its flow for a Dask worker."""

    def __reduce__(self) -> Any:
        return object, ()


def run_command(api: ragline.api.Ragline, request: Request, progress: Progress, link: bool) -> Report:
    """Runs a person's command as a flow, and returns its report also if that needs a person.

    The run has the name and parameters of the public flow. What no parameter may carry goes in a closure:
    the open knowledge base, the progress bar, and the right to restore old rules.
    """
    public = _FLOWS[type(request)]
    operate = _Local(_operate, api, request, progress, link)
    command = flow(name=public.name, **_OPTIONS)(wraps(public.fn)(lambda *_, **__: _final_state(operate)))
    parameters = request.model_dump(include=set(public.parameters.properties), exclude_unset=True)
    try:
        state = command(config=api.project.file, **parameters, return_state=True)
        outcome = state.result(raise_on_failure=False)
    except HTTPError as error:
        message = f"Lost {describe(error)}. What was committed stays. Run the command again."
        raise TransientError(message) from error
    finally:
        _to_run_log.flush()  # Prefect leaves this to `atexit`, which is too late for a local server.
    if isinstance(outcome, NeedsAPerson):
        return outcome.report
    if isinstance(outcome, BaseException):
        raise outcome
    return cast(Report, outcome)
