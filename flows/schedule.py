"""`ragline schedule`: finds or starts a Prefect server, and serves this knowledge base's deployments."""

import hashlib
import json
import logging
import os
import secrets
import shlex
import socket
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from filelock import FileLock, Timeout

from ragline.flows.launch import configured_api, quieten
from ragline.flows.local_server import LocalServer
from ragline.pipeline.knowledge_base import KnowledgeBase
from ragline.schemas.config import Project
from ragline.schemas.errors import RaglineError

_log = logging.getLogger("ragline")


def serve_schedules(project: Project, prefect: bool = False) -> None:
    """Ends only by an exception: KeyboardInterrupt, if all is well."""
    api, port = configured_api(prefect), project.config.schedule.port
    quieten()
    local = None if api else LocalServer(project.state, port)
    if local:
        local.adopt_environment()
    from ragline.flows.deployments import schedules_of  # Prefect reads its environment on import.
    from ragline.flows.runner import Runner

    schedules_of(project.config.schedule)
    with KnowledgeBase(project), ExitStack() as stack:
        stack.callback(_claim(project.state))
        password = None
        if local:
            _check_free(port)
            api, password = stack.enter_context(local).url(), local.password
            _introduce(local, api, stack)
        assert api
        Runner(project, deployment_name(project), api, password).serve(local.check if local else None)


def deployment_name(project: Project) -> str:
    """The path alone is the same in every container, and the token alone in every copy of the folder."""
    file = project.state / "schedule.id"
    if not file.exists():
        file.write_text(secrets.token_hex())
    digest = hashlib.sha256(file.read_bytes() + os.fsencode(project.state)).hexdigest()
    return f"{project.config.qdrant.alias}-{digest[:8]}"


def _claim(state: Path) -> Callable[[], None]:
    lock = FileLock(state / "schedule.lock")
    try:
        lock.acquire(blocking=False)
    except Timeout as error:
        raise RaglineError(f"Another `ragline schedule` is serving {state}. Stop it first.") from error
    return lock.release


def _check_free(port: int) -> None:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise RaglineError(f"Cannot listen on 127.0.0.1:{port}: {cause}. Change schedule.port.") from error


def _introduce(local: LocalServer, api: str, stack: ExitStack) -> None:
    """The password goes into a Prefect profile in the private folder, and so stays out of logs."""
    profile = local.home / "schedule.toml"
    stack.callback(profile.unlink, missing_ok=True)
    profile.touch(0o600)
    profile.write_text(
        'active = "ragline"\n[profiles.ragline]\n'
        f"PREFECT_API_URL = {json.dumps(api)}\nPREFECT_API_AUTH_STRING = {json.dumps(local.password)}\n"
    )
    _log.info("Prefect's UI: %s (its password is in %s)", api.removesuffix("/api"), profile)
    _log.info("For `prefect` and `ragline`: export PREFECT_PROFILES_PATH=%s", shlex.quote(str(profile)))
