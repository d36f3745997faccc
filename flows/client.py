"""Calls a flow on an API, and answers as the operation itself would: with its report or its error."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

from httpx import HTTPError
from prefect import get_client
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.settings import (
    PREFECT_API_AUTH_STRING,
    PREFECT_API_REQUEST_TIMEOUT,
    PREFECT_API_URL,
    PREFECT_CLIENT_MAX_RETRIES,
    temporary_settings,
)

from ragline.flows.flows import FLOWS, PROGRESS, TEMPORARY
from ragline.pipeline.executor import Progress
from ragline.pipeline.operations.dispatch import Report, Request
from ragline.schemas.config import Project
from ragline.schemas.errors import TransientError

_PATIENCE = 10


@contextmanager
def connected(api: str, password: str | None) -> Iterator[None]:
    settings: dict[Any, str] = {PREFECT_API_URL: api}
    if password:
        settings[PREFECT_API_AUTH_STRING] = password
    with temporary_settings(settings):
        _check(api)
        yield


def drain() -> None:
    """Prefect leaves this to `atexit`: too late for a local server, and skipped after Ctrl-C."""
    APILogWorker.drain_all(timeout=_PATIENCE)
    EventsWorker.drain_all(timeout=_PATIENCE)


def call_flow(
    project: Project, request: Request, progress: Progress, api: str, password: str | None = None
) -> Report:
    """`password` is that of a local server which was started for this run."""
    with connected(api, password):
        token, temporary = PROGRESS.set(progress), TEMPORARY.set(bool(password))
        try:
            config = str(project.file) if project.file else None
            state = FLOWS[type(request)](config, str(project.state), request, return_state=True)
        except HTTPError as error:
            raise TransientError(
                f"Lost {describe(api, error)}. What was committed stays. Run the command again."
            ) from error
        finally:
            PROGRESS.reset(token)
            TEMPORARY.reset(temporary)
            drain()
        result = state.result(raise_on_failure=False)
    if isinstance(result, BaseException):
        raise result
    return cast(Report, result)


def _check(api: str) -> None:
    try:
        with (
            temporary_settings({PREFECT_CLIENT_MAX_RETRIES: 1, PREFECT_API_REQUEST_TIMEOUT: _PATIENCE}),
            get_client(sync_client=True) as client,
        ):
            client.read_flows(limit=1)  # Unlike the health check, this needs the credentials.
    except Exception as error:  # Whatever is at that URL may answer anything.
        raise TransientError(
            f"Cannot use {describe(api, error)}. Nothing was changed. "
            "Check the server and its credentials, or set PREFECT_API_URL to nothing to run without it."
        ) from error


def describe(api: str, error: Exception) -> str:
    cause = str(error).partition("\n")[0].rstrip(".") or type(error).__name__
    return re.sub(r"(?<=//)[^/\s]*@", "", f"the Prefect API at {api}: {cause}")
