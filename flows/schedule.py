"""`ragline schedule`: serves a knowledge base's flows with `prefect.serve`, on a local server if need be."""

import hashlib
import logging
import os
import re
import secrets
import shlex
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, redirect_stdout, suppress
from contextvars import copy_context
from datetime import UTC, datetime, timedelta
from pathlib import Path
from threading import Event
from typing import Any
from uuid import UUID
from zoneinfo import available_timezones

from filelock import FileLock, Timeout

import ragline.flows
from ragline.flows.connection import configured_api, connected, describe, impatient_client, quieten
from ragline.flows.local_server import LocalServer
from ragline.pipeline.config import suggest
from ragline.pipeline.knowledge_base import KnowledgeBase
from ragline.schemas.config import Project
from ragline.schemas.errors import RaglineError

_SERVED = ("sync", "reconcile", "gc", "rebuild", "promote", "rollback")
_POLL_SECONDS = 2
_LONG_OUTAGE_SECONDS = 60  # A run that ends meanwhile gives up reporting it, and keeps its slot.
_log = logging.getLogger("ragline")


def serve_schedules(project: Project, prefect: bool = False) -> None:
    """Serves until SIGTERM or Ctrl-C. With `prefect`, the API may come from the user's Prefect profile."""
    url = configured_api(use_profile=prefect)
    quieten()
    os.environ["PREFECT_DEPLOYMENTS_CLEAR_SCHEDULES_ON_EMPTY"] = "true"  # Or "off" would keep the old one.
    os.environ["PYTHONSAFEPATH"] = "1"  # A run is `python -m`, which would import from the working folder.
    local = None if url else LocalServer(project.state, project.config.schedule.port)
    if local:
        local.adopt_environment()  # Prefect reads its environment on import, so every import of it is late.
    schedules = _schedules(project)
    with KnowledgeBase(project), ExitStack() as stack:
        try:
            stack.enter_context(FileLock(project.state / "schedule.lock", blocking=False))
        except Timeout as error:
            message = f"Another `ragline schedule` is serving {project.state}. Stop it first."
            raise RaglineError(message) from error
        if local:
            stack.enter_context(local)
            stack.callback(_write_profile(local).unlink, missing_ok=True)
        stack.enter_context(connected(local.url(), local.password) if local else connected(str(url)))
        # Prefect prints tracebacks when it loses its API, and those may quote a password in the URL.
        stack.enter_context(redirect_stdout(stack.enter_context(open(os.devnull, "w"))))
        _Service(project, schedules, local).serve()


def deployment_name(project: Project) -> str:
    """Hashes the state's path and a random id. Containers share the path, and copied folders the id."""
    file = project.state / "schedule.id"
    if not file.exists():
        file.write_text(secrets.token_hex())
    digest = hashlib.sha256(file.read_bytes() + os.fsencode(project.state)).hexdigest()
    return f"{project.config.qdrant.alias}-{digest[:8]}"


def _schedules(project: Project) -> dict[str, Any]:
    """Returns the config's cron schedules by the name of their flow, or raises for a bad one."""
    from prefect.client.schemas.schedules import CronSchedule

    settings, schedules = project.config.schedule, {}
    if (zone := settings.timezone) not in (zones := available_timezones()):
        raise RaglineError(f"schedule.timezone: {zone!r} is no IANA time zone{suggest(zone, zones)}.")
    for key, cron in {"sync": settings.sync, "reconcile": settings.reconcile, "gc": settings.gc}.items():
        try:
            if cron not in ("off", ""):
                schedules[key] = CronSchedule(cron=cron, timezone=zone)
                if fixed := re.match(r"\S+ +\S+ +(\d+) +(\d+) +\*", cron):
                    datetime(2000, int(fixed[2]), int(fixed[1]))  # Prefect accepts 30 February.
        except ValueError as error:
            raise RaglineError(
                f"schedule.{key}: {cron!r} is no cron expression that ever fires. "
                'Write minute, hour, day, month and weekday, as in "0 3 * * *", or "off".'
            ) from error
    return schedules


def _write_profile(local: LocalServer) -> Path:
    """Writes the server's URL and password to a private Prefect profile, which keeps them out of logs."""
    profile, url = local.home / "schedule.toml", local.url()
    profile.touch(0o600)
    profile.write_text(
        'active = "ragline"\n[profiles.ragline]\n'
        f'PREFECT_API_URL = "{url}"\nPREFECT_API_AUTH_STRING = "{local.password}"\n'
    )
    _log.info("Prefect's UI: %s (its password is in %s)", url.removesuffix("/api"), profile)
    _log.info("For `prefect` and `ragline`: export PREFECT_PROFILES_PATH=%s", shlex.quote(str(profile)))
    return profile


class _Service:
    """Runs `prefect.serve`, and beside it a thread that skips missed runs and touches the health file."""

    def __init__(self, project: Project, schedules: dict[str, Any], local: LocalServer | None) -> None:
        from prefect.types.entrypoint import EntrypointType

        self._state, self._local, self._ids = project.state, local, list[UUID]()
        self._logged: set[UUID] = set()
        self._deployments = [
            getattr(ragline.flows, key).to_deployment(
                deployment_name(project),
                schedules=[schedules[key]] if key in schedules else [],
                parameters={"config": project.file and str(project.file)},
                concurrency_limit=1,
                paused=False,
                tags=["ragline"],
                entrypoint_type=EntrypointType.MODULE_PATH,
            )
            for key in _SERVED
        ]
        for key, deployment in zip(_SERVED, self._deployments, strict=True):
            when = f"{schedules[key].cron} ({schedules[key].timezone})" if key in schedules else "by hand"
            _log.info("%s: %s", deployment.full_name, when)

    def serve(self) -> None:
        # Prefect stops its runs in good order on SIGTERM, and not on Ctrl-C.
        signal.signal(signal.SIGINT, lambda *_: signal.raise_signal(signal.SIGTERM))
        try:
            while True:
                if self._local:
                    self._local.url()  # This raises if the server has stopped.
                try:
                    if not self._serve_once():
                        return
                except Exception as error:  # Prefect gives up after three failed polls, in many ways.
                    _log.warning("Cannot use %s. Trying again.", describe(error))
                    time.sleep(10)
        finally:
            with suppress(Exception), impatient_client() as client:
                for id in () if self._local else self._ids:  # The user's server would go on scheduling.
                    client.pause_deployment(id)

    def _serve_once(self) -> bool:
        """Returns True if the service has to start again, and False if it was told to stop."""
        import prefect
        from prefect.states import Crashed

        self._ids = [deployment.apply() for deployment in self._deployments]
        with impatient_client() as client:
            # Runs that a killed service or an outage left open would hold their deployments' only slots.
            for run in self._runs(client, state={"type": {"any_": ["PENDING", "RUNNING", "CANCELLING"]}}):
                client.set_flow_run_state(run.id, Crashed(message="Its scheduler was lost."), force=True)
            self._skip_missed(client)
        _log.info("To start one now: prefect deployment run %s", self._deployments[0].full_name)
        stopped = Event()
        with ThreadPoolExecutor(1) as pool:
            watcher = pool.submit(copy_context().run, self._watch, stopped)
            try:
                options: dict[str, Any] = {"query_seconds": _POLL_SECONDS, "prefetch_seconds": 0, "limit": 20}
                prefect.serve(*self._deployments, pause_on_shutdown=False, **options)
            finally:
                stopped.set()
        return watcher.result()

    def _watch(self, stopped: Event) -> bool:
        """Tends the deployments until `stopped`. To restart `prefect.serve`, stops it and returns True."""
        from prefect.client.schemas.filters import DeploymentFilter

        ours = DeploymentFilter.model_validate({"id": {"any_": self._ids}})
        answered, lost = time.monotonic(), False
        while not stopped.wait(_POLL_SECONDS):
            try:
                if self._local and not self._local.is_running():
                    break
                with impatient_client() as client:
                    deleted = len(client.read_deployments(deployment_filter=ours)) < len(self._ids)
                    if deleted or (lost and time.monotonic() - answered > _LONG_OUTAGE_SECONDS):
                        break
                    if lost:
                        _log.info("The Prefect API answers again.")
                    answered, lost = time.monotonic(), False
                    self._skip_missed(client)
                    self._log_ended(client)
                (self._state / "schedule.alive").touch()
            except Exception as error:  # Whatever is at the API's URL may answer anything.
                if not lost:
                    _log.warning("Lost %s. No run starts until it is back.", describe(error))
                lost = True
        if restart := not stopped.is_set():
            os.kill(os.getpid(), signal.SIGTERM)
        return restart

    def _log_ended(self, client: Any) -> None:
        """Logs each run's outcome once. It looks back a minute, since runs are not recorded in order."""
        ended = self._runs(client, end_time={"after_": datetime.now(UTC) - timedelta(minutes=1)})
        for run in reversed(ended):
            if run.id not in self._logged:
                key = _SERVED[self._ids.index(run.deployment_id)]
                _log.info("%s: run %s %s. %s", key, run.id, run.state.name, run.state.message or "")
        self._logged = {run.id for run in ended}

    def _skip_missed(self, client: Any) -> None:
        """Leaves each deployment only the latest of its scheduled runs that are due."""
        from prefect.states import Cancelled

        seen, scheduled = set(), {"type": {"any_": ["SCHEDULED"]}}
        for run in self._runs(client, state=scheduled, expected_start_time={"before_": datetime.now(UTC)}):
            # The previous release gave its runs the parameter `request`, which no flow takes now.
            if run.auto_scheduled and (run.deployment_id in seen or "request" in run.parameters):
                skipped: Any = Cancelled(name="Skipped", message="A later scheduled run does its work.")
                client.set_flow_run_state(run.id, skipped, force=True)
            elif run.auto_scheduled:
                seen.add(run.deployment_id)

    def _runs(self, client: Any, **conditions: object) -> Any:
        """Returns the deployments' runs that meet the conditions, the latest first."""
        from prefect.client.schemas.filters import FlowRunFilter

        wanted = FlowRunFilter.model_validate({"deployment_id": {"any_": self._ids}, **conditions})
        return client.read_flow_runs(flow_run_filter=wanted, sort="EXPECTED_START_TIME_DESC")
