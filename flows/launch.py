"""Chooses how a person's command runs: directly, or as a flow. The direct way never imports Prefect."""

import logging
import os
from pathlib import Path

from ragline.api import Ragline
from ragline.flows.connection import configured_api, connected, quieten, uses_dask
from ragline.flows.local_server import LocalServer
from ragline.pipeline.executor import Executor, Progress
from ragline.pipeline.operations.dispatch import Report, Request
from ragline.pipeline.plan.recorded_sources import refuse_secrets
from ragline.schemas.urls import source_type


def perform(
    api: Ragline, request: Request, progress: Progress, prefect: bool, executor: Executor | None = None
) -> Report:
    """Runs as a flow if `prefect` is true or Prefect or Dask is configured, and else on `executor`."""
    url = configured_api(use_profile=prefect)
    if not url and not prefect and not uses_dask(api.project, request):
        return api.run(request, executor=executor, progress=progress)
    request = with_absolute_location(request)
    quieten()
    if url:
        from ragline.flows.flows import run_command

        with connected(url):
            return run_command(api, request, progress, link=True)
    with LocalServer(api.project.state) as server:
        server.adopt_environment()
        from ragline.flows.flows import run_command  # Prefect is imported while the server starts.

        with connected(server.url(), server.password):
            try:
                return run_command(api, request, progress, link=False)
            finally:
                logging.getLogger("ragline").info("To see this run in Prefect: %s", server.viewer())


def with_absolute_location(request: Request) -> Request:
    """Makes a folder's path absolute for Prefect's record. A bare word that is no folder names a source."""
    location: str = getattr(request, "location", None) or ""
    path = Path(os.path.expanduser(location))
    if source_type(location) != "folder":
        refuse_secrets(location)  # Before Prefect records it.
    elif location.strip() and (path.name != location or path.is_dir()):
        return request.model_copy(update={"location": str(path.absolute())})
    return request
