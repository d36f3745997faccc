"""Finds the Prefect API and the Dask cluster that a run uses. Importing this module imports neither."""

import io
import logging
import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ragline.schemas.config import Project
from ragline.schemas.errors import RaglineError, TransientError
from ragline.schemas.reports import SyncRequest
from ragline.schemas.upkeep import RebuildRequest

NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
}
_QUIET = {
    "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL",  # Logs still go to the API.
    "PREFECT_LOGGING_HANDLERS_DEBUG_LEVEL": "CRITICAL",
    "DASK_LOGGING__DISTRIBUTED": "critical",  # Dask prints a traceback for each error that it also raises.
    "DASK_DISTRIBUTED__ADMIN__LARGE_GRAPH_WARNING_THRESHOLD": "1TB",  # Files travel inside the tasks.
}
_URL = "PREFECT_API_URL"


def quieten() -> None:
    """Keeps Prefect and Dask off stderr. Call it before they are imported. The user's variables win."""
    os.environ.update(NO_TELEMETRY | _QUIET | dict(os.environ))
    logging.getLogger("distributed.client").disabled = True
    logging.raiseExceptions = False  # Or Prefect prints a traceback for each log that it cannot send.


@contextmanager
def connected(url: str, password: str | None = None) -> Iterator[None]:
    """Points Prefect at an API, after checking that it can be used."""
    from prefect.settings import PREFECT_API_AUTH_STRING, PREFECT_API_URL, temporary_settings

    secret: dict[Any, str] = {PREFECT_API_AUTH_STRING: password} if password else {}
    with temporary_settings(secret | {PREFECT_API_URL: url}):
        try:
            with impatient_client() as client:
                client.read_flows(limit=1)  # Unlike the health check, this needs the credentials.
        except Exception as error:  # Whatever is at that URL may answer anything.
            raise TransientError(
                f"Cannot use {describe(error)}. Nothing was changed. "
                "Check the server and its credentials, or set PREFECT_API_URL to nothing to run without it."
            ) from error
        yield


@contextmanager
def impatient_client() -> Iterator[Any]:
    """Yields a Prefect client that gives up within seconds. The default one retries for a minute."""
    from prefect import get_client
    from prefect.settings import PREFECT_API_REQUEST_TIMEOUT, PREFECT_CLIENT_MAX_RETRIES, temporary_settings

    with (
        temporary_settings({PREFECT_CLIENT_MAX_RETRIES: 1, PREFECT_API_REQUEST_TIMEOUT: 10}),
        get_client(sync_client=True) as client,
    ):
        yield client


def describe(error: Exception) -> str:
    """Names the current API and its error in one line, without any password that the URL holds."""
    from prefect.settings import PREFECT_API_URL

    cause = str(error).partition("\n")[0].rstrip(".") or type(error).__name__
    return re.sub(r"(?<=//)[^/\s]*@", "", f"the Prefect API at {PREFECT_API_URL.value()}: {cause}")


def uses_dask(project: Project, request: object) -> bool:
    """Only syncs and rebuilds do. Other operations are small, and must work while the cluster is down."""
    return bool(project.config.dask.address) and isinstance(request, SyncRequest | RebuildRequest)


def configured_api(use_profile: bool = False) -> str | None:
    """Returns the API's URL from the places where Prefect looks, without the cost of importing Prefect.

    The first place that sets it wins, also if it sets it to nothing. The user's profile may be for other
    work, so it counts only with `use_profile` or if a setting names its file.
    """
    if _URL in os.environ:
        return os.environ[_URL] or None
    variables = {**_dotenv(), **os.environ}
    own, shared = _toml(Path("prefect.toml")), _toml(Path("pyproject.toml"), if_it_has="tool.prefect")
    tables = [own, _at(shared, "tool", "prefect")]
    urls = [variables.get(_URL), *(_at(table, "api", "url") for table in tables)]
    paths = [variables.get("PREFECT_PROFILES_PATH"), *(_at(table, "profiles_path") for table in tables)]
    if all(url is None for url in urls) and (use_profile or any(paths)):
        home = os.environ.get("PREFECT_HOME") or "~/.prefect"
        profiles = _toml(Path(os.path.expanduser(next(filter(None, paths), f"{home}/profiles.toml"))))
        active = os.environ.get("PREFECT_PROFILE") or profiles.get("active", "")
        urls.append(_at(profiles, "profiles", active, _URL))
    return next((str(url) for url in urls if url is not None), "") or None


def _text(file: Path) -> str:
    with suppress(OSError):
        return file.read_text(encoding="utf-8", errors="replace") if file.is_file() else ""
    return ""


def _dotenv() -> Mapping[str, str | None]:
    if "PREFECT_" not in (text := _text(Path(".env"))).upper():
        return {}
    from dotenv import dotenv_values

    return {key.upper(): value for key, value in dotenv_values(stream=io.StringIO(text)).items()}


def _toml(file: Path, if_it_has: str = "") -> dict[str, Any]:
    try:
        return tomllib.loads(text) if if_it_has in (text := _text(file)) else {}
    except ValueError as error:
        raise RaglineError(f"Cannot read Prefect's settings in {file}: {error}") from error


def _at(table: Any, *keys: str) -> Any:
    """Returns the value under nested keys, or None."""
    for key in keys:
        table = table.get(key) if isinstance(table, dict) else None
    return table
