"""Starts the deployments' runs as they fall due, one at a time for each deployment.

Prefect's own runner starts every run that it missed, and its processes outlive a SIGKILL of it.
"""

import logging
import os
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from uuid import UUID

from httpx import HTTPError
from prefect import State, get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import DeploymentFilter, FlowRunFilter
from prefect.client.schemas.responses import FlowRunResponse, SetStateStatus
from prefect.exceptions import ObjectNotFound
from prefect.settings import PREFECT_API_REQUEST_TIMEOUT, PREFECT_CLIENT_MAX_RETRIES, temporary_settings
from prefect.states import Cancelled, Crashed, Pending

from ragline.flows.client import connected, describe
from ragline.flows.deployments import deploy, schedules_of
from ragline.schemas.config import Project
from ragline.schemas.errors import TransientError

_POLL = 2
_OPEN = FlowRunFilter.model_validate({"state": {"type": {"any_": ["PENDING", "RUNNING", "CANCELLING"]}}})
_log = logging.getLogger("ragline")


@dataclass
class _Child:
    run: UUID
    process: subprocess.Popen[bytes]
    cancelled: bool = False

    def stop(self) -> None:
        assert self.process.stdin
        self.process.stdin.close()


class Runner:
    def __init__(self, project: Project, name: str, api: str, password: str | None) -> None:
        self._project, self._name, self._api, self._password = project, name, api, password
        self._operations: dict[UUID, str] = {}  # Both by deployment.
        self._children: dict[UUID, _Child] = {}

    def serve(self, check_local: Callable[[], None] | None) -> None:
        with (
            connected(self._api, self._password),
            temporary_settings({PREFECT_CLIENT_MAX_RETRIES: 1, PREFECT_API_REQUEST_TIMEOUT: 15}),
            get_client(sync_client=True) as client,
        ):
            try:
                self._deploy(client)
            except HTTPError as error:
                raise TransientError(f"Cannot create deployments on {describe(self._api, error)}.") from error
            try:
                self._loop(client, check_local)
            finally:
                self._stop(client, pause=not check_local)

    def _deploy(self, client: SyncPrefectClient) -> None:
        self._operations = deploy(client, self._project, self._name)
        schedules = schedules_of(self._project.config.schedule)
        for key in self._operations.values():
            when = f"{it.cron} ({it.timezone})" if (it := schedules.get(key)) else "by hand"
            _log.info("ragline-%s/%s: %s", key, self._name, when)
        _log.info("To start one now: prefect deployment run ragline-sync/%s", self._name)

    def _loop(self, client: SyncPrefectClient, check_local: Callable[[], None] | None) -> None:
        lost = False
        while True:
            if check_local:
                check_local()
            try:
                self._poll(client)
                (self._project.state / "schedule.alive").touch()
                if lost:
                    _log.info("The Prefect API answers again.")
                lost = False
            except ObjectNotFound:
                pass  # Someone deleted a run just now.
            except HTTPError as error:
                if not lost:
                    _log.warning("Lost %s. No run starts until it is back.", describe(self._api, error))
                lost = True
            time.sleep(_POLL)

    def _poll(self, client: SyncPrefectClient) -> None:
        if len(client.read_deployments(deployment_filter=self._ours())) < len(self._operations):
            self._deploy(client)  # One was deleted, or the server lost its database.
        self._settle(client)
        due = client.get_scheduled_flow_runs_for_deployments(list(self._operations), datetime.now(UTC))
        for deployment in self._operations:
            runs = [run for run in due if run.deployment_id == deployment]  # The oldest is first.
            for missed in [run for run in runs if run.auto_scheduled][:-1]:
                skipped: State[None] = Cancelled(
                    name="Skipped", message="A later scheduled run does its work."
                )
                client.set_flow_run_state(missed.id, skipped, force=True)
                runs.remove(missed)
            if runs and deployment not in self._children:
                self._start(client, deployment, runs[0])

    def _start(self, client: SyncPrefectClient, deployment: UUID, run: FlowRunResponse) -> None:
        if client.set_flow_run_state(run.id, Pending()).status != SetStateStatus.ACCEPT:
            return
        access = {"PREFECT_API_AUTH_STRING": self._password} if self._password else {}
        process = subprocess.Popen(
            [
                sys.executable,
                "-P",
                "-m",
                "ragline.flows.runner_main",
                self._operations[deployment],
                str(run.id),
            ],
            env=os.environ | access | {"PREFECT_API_URL": self._api},
            stdin=subprocess.PIPE,
            start_new_session=True,  # Ctrl-C reaches it once, through `stop`.
        )
        self._children[deployment] = _Child(run.id, process)
        _log.info("%s: run %s started", self._operations[deployment], run.id)

    def _settle(self, client: SyncPrefectClient) -> None:
        """Passes cancellations on, and closes the runs that no process is working on."""
        for deployment, child in list(self._children.items()):
            if child.process.poll() is not None:
                del self._children[deployment]
                child.stop()
                if child.cancelled:
                    client.set_flow_run_state(child.run, Cancelled(), force=True)
        working = {child.run: child for child in self._children.values()}
        for run in client.read_flow_runs(deployment_filter=self._ours(), flow_run_filter=_OPEN):
            cancelling = bool(run.state and run.state.is_cancelling())
            if run.id not in working:
                state: State[None] = Cancelled() if cancelling else Crashed(message="Its process was killed.")
                client.set_flow_run_state(run.id, state, force=True)
                _log.warning("Run %s lost its process. The next one finishes its work.", run.id)
            elif cancelling:
                working[run.id].cancelled = True
                working[run.id].stop()

    def _stop(self, client: SyncPrefectClient, pause: bool) -> None:
        for child in self._children.values():
            child.stop()
        for child in self._children.values():
            child.process.wait()
        with suppress(HTTPError, ObjectNotFound):
            self._settle(client)
            for deployment in self._operations if pause else ():  # The server would go on scheduling.
                client.pause_deployment(deployment)

    def _ours(self) -> DeploymentFilter:
        return DeploymentFilter.model_validate({"id": {"any_": list(self._operations)}})
