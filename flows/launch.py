"""Runs a flow for a command. Prefect reads its environment on import, so that is set first."""

import io
import logging
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ragline.api import Ragline
from ragline.flows.local_server import LocalServer
from ragline.pipeline.executor import Progress
from ragline.pipeline.operations.dispatch import Report, Request, uses_dask
from ragline.pipeline.plan.recorded_sources import refuse_secrets
from ragline.schemas.config import Project
from ragline.schemas.errors import RaglineError
from ragline.schemas.urls import source_type

_URL = "PREFECT_API_URL"


def configured_api(prefect: bool = False) -> str | None:
    """The first place that sets the URL wins, also if it sets it to nothing.

    The user's profile may be for other work, so it counts only with `--prefect` or if its file is named.
    """
    if _URL in os.environ:
        return os.environ[_URL] or None
    variables = {**_dotenv(), **os.environ}
    own = _toml(Path("prefect.toml"))
    shared = _toml(Path("pyproject.toml"), if_it_has="tool.prefect")
    tables = [own, _at(shared, "tool", "prefect")]
    urls = [variables.get(_URL), *(_at(table, "api", "url") for table in tables)]
    paths = [variables.get("PREFECT_PROFILES_PATH"), *(_at(table, "profiles_path") for table in tables)]
    if all(url is None for url in urls) and (prefect or any(paths)):
        home = os.environ.get("PREFECT_HOME") or "~/.prefect"
        profiles = _toml(Path(os.path.expanduser(next(filter(None, paths), f"{home}/profiles.toml"))))
        active = os.environ.get("PREFECT_PROFILE") or profiles.get("active", "")
        urls.append(_at(profiles, "profiles", active, _URL))
    return next((str(url) for url in urls if url is not None), "") or None


def _text(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8", errors="replace") if file.is_file() else ""
    except OSError:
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
    for key in keys:
        table = table.get(key) if isinstance(table, dict) else None
    return table


_QUIET = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    # Logs still go to the API.
    "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL",
    "PREFECT_LOGGING_HANDLERS_DEBUG_LEVEL": "CRITICAL",
}


def quieten() -> None:
    os.environ.update(_QUIET | dict(os.environ))
    logging.raiseExceptions = False  # Or Prefect prints a traceback for each log that it cannot send.


def launch(project: Project, request: Request, progress: Progress, api: str | None) -> Report:
    """Runs on `api`, or on a local server that lasts as long as the run."""
    request = anchored(request)
    quieten()
    if api:
        from ragline.flows.client import call_flow

        return call_flow(project, request, progress, api)
    with LocalServer(project.state) as server:
        server.adopt_environment()
        from ragline.flows.client import call_flow  # While the server starts.

        url = server.url()
        try:
            return call_flow(project, request, progress, url, server.password)
        finally:
            logging.getLogger("ragline").info("To see this run in Prefect: %s", server.viewer())


def anchored(request: Request) -> Request:
    """Makes LOCATION mean the same in any working folder. A bare word that is no folder names a source."""
    location: str = getattr(request, "location", None) or ""
    if not location.strip():
        return request
    if source_type(location) != "folder":
        refuse_secrets(location)  # Before Prefect records it.
        return request
    path = Path(os.path.expanduser(location))
    if path.name == location and not path.is_dir():
        return request
    return request.model_copy(update={"location": str(path.absolute())})


def perform(api: Ragline | Project, request: Request, progress: Progress, prefect: bool) -> Report:
    """Runs a person's command: directly, or as a flow if Prefect or Dask is configured or asked for."""
    if isinstance(api, Project):
        with Ragline(api) as opened:
            return perform(opened, request, progress, prefect)
    url = configured_api(prefect)
    if not url and not prefect and not uses_dask(api.project, request):
        return api.run(request, progress=progress)
    return launch(api.project, request, progress, url)
