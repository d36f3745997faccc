"""Runs `prefect server start` for as long as one command, with its history in the state folder.

Prefect's own temporary server has no password, and outlives a parent that is killed.
"""

import gc
import os
import runpy
import secrets
import shlex
import signal
import socket
import sys
import time
from pathlib import Path
from typing import Self

from filelock import FileLock

from ragline.flows.connection import NO_TELEMETRY
from ragline.pipeline.system import children
from ragline.schemas.errors import RaglineError

_COMMAND = ["--no-prompt", "server", "start", "--host", "127.0.0.1"]
_STOP_SECONDS = 30


class LocalServer:
    """A context manager. With `schedule_port`, 0 for a free one, the server has a UI and a scheduler too."""

    def __init__(self, state: Path, schedule_port: int | None = None) -> None:
        self.home = state / "prefect"
        self.password = f"ragline:{secrets.token_hex()}"  # The machine's other users can reach loopback too.
        self._port, self._scheduling = schedule_port or 0, schedule_port is not None
        self._log = self.home / "server.log"
        self._starting = FileLock(self.home / "start.lock")  # Two servers must not migrate the file at once.
        state.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.home.mkdir(mode=0o700, exist_ok=True)
        (self.home / ".gitignore").write_text("*\n")

    def __enter__(self) -> Self:
        self._starting.acquire()
        try:
            with socket.create_server(("127.0.0.1", self._port)) as probe:
                self._port = probe.getsockname()[1]
        except OSError as error:
            raise RaglineError(f"Cannot listen on port {self._port}. Change schedule.port.") from error
        # The user's own Prefect settings, in variables or in the working folder, may name another database.
        inherited = {key: text for key, text in os.environ.items() if not key.upper().startswith("PREFECT_")}
        settings = {
            "API_PORT": self._port,
            "API_AUTH_STRING": self.password,
            "REGISTER_BLOCKS_ON_START": False,
            "DATABASE_TIMEOUT": 60,
            "DEPLOYMENTS_CONCURRENCY_SLOT_WAIT_SECONDS": 5,
            "SERVICES_DB_VACUUM_ENABLED": "events,flow_runs",
            "SERVICES_DB_VACUUM_RETENTION_PERIOD": "P30D",
            "SERVICES_SCHEDULER_ENABLED": self._scheduling,
            "UI_ENABLED": self._scheduling,
            "UI_API_URL": "/api",
            "UI_STATIC_DIRECTORY": self.home / "ui",
            "UI_SHOW_PROMOTIONAL_CONTENT": False,
        }
        env = {f"PREFECT_SERVER_{key}": str(value) for key, value in settings.items()}
        env |= inherited | NO_TELEMETRY | {"PREFECT_HOME": str(self.home)}
        with self._log.open("ab") as log:  # Its own session outlasts Ctrl-C.
            self._process = children.start(
                __name__, *_COMMAND, cwd=self.home, env=env, stdout=log, stderr=log, start_new_session=True
            )
        return self

    def __exit__(self, *_: object) -> None:
        self._process.communicate()  # This closes the server's stdin, which stops it.
        self._starting.release()

    def adopt_environment(self) -> None:
        """Keeps this process's Prefect out of ~/.prefect, and its requests away from any proxy."""
        os.environ.pop("PREFECT_PROFILE", None)
        os.environ.update(PREFECT_HOME=str(self.home), PREFECT_PROFILES_PATH=str(self.home / "profiles.toml"))
        direct = os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or "localhost"
        if direct != "*" and "127.0.0.1" not in direct.split(","):
            os.environ.update(no_proxy=f"{direct},127.0.0.1")

    def is_running(self) -> bool:
        return self._process.poll() is None

    def url(self) -> str:
        """Waits until the server listens, and returns its API's URL. Raises if the server has stopped."""
        while self.is_running():
            with socket.socket() as probe:
                if not probe.connect_ex(("127.0.0.1", self._port)):
                    self._starting.release()
                    return f"http://127.0.0.1:{self._port}/api"
            time.sleep(0.05)
        raise RaglineError(
            f"The local Prefect server has stopped. See {self._log}. "
            f"Removing {self.home} loses only Prefect's history."
        )

    def viewer(self) -> str:
        """Returns a shell command that serves the history in Prefect's UI."""
        variables = [f"{key}={text}" for key, text in NO_TELEMETRY.items()]
        program = [sys.executable, "-m", "prefect", *_COMMAND]
        return f"PREFECT_HOME={shlex.quote(str(self.home))} {shlex.join(variables + program)}"


def _stop() -> None:
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(_STOP_SECONDS)
    os._exit(1)


if __name__ == "__main__":
    children.follow_parent(_stop)
    gc.set_threshold(200_000)  # Start-up makes many objects and little garbage.
    runpy.run_module("prefect", run_name="__main__")
