"""A Prefect server for one command, with its history in the state folder. Does not import Prefect."""

import os
import secrets
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Self

from ragline.schemas.errors import RaglineError

_NO_TELEMETRY = {"DO_NOT_TRACK": "1", "PREFECT_SERVER_ANALYTICS_ENABLED": "false"}


class LocalServer:
    def __init__(self, state: Path, ui_port: int | None = None) -> None:
        """With `ui_port`, 0 for a free one, it is a whole server, with UI and scheduler."""
        self._arguments = [] if ui_port is None else [str(ui_port)]
        self.home = state / "prefect"
        self.password = f"ragline:{secrets.token_hex()}"  # Other users can reach loopback too.
        self._log = self.home / "server.log"
        state.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.home.mkdir(mode=0o700, exist_ok=True)
        (self.home / ".gitignore").write_text("*\n")

    def __enter__(self) -> Self:
        # The user's own Prefect settings, in variables or in the working folder, may name another database.
        inherited = {key: it for key, it in os.environ.items() if not key.upper().startswith("PREFECT_")}
        settings = {
            "PREFECT_HOME": str(self.home),
            "PREFECT_SERVER_API_AUTH_STRING": self.password,
            "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
            "PREFECT_SERVER_DATABASE_TIMEOUT": "60",
            "PREFECT_SERVER_SERVICES_DB_VACUUM_ENABLED": "events,flow_runs",
            "PREFECT_SERVER_SERVICES_DB_VACUUM_RETENTION_PERIOD": "P30D",
            "PREFECT_SERVER_UI_API_URL": "/api",
            "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(self.home / "ui"),
            "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
        }
        with self._log.open("ab") as log:
            self._process = subprocess.Popen(
                [
                    sys.executable,
                    "-P",
                    str(Path(__file__).with_name("local_server_main.py")),
                    *self._arguments,
                ],
                cwd=self.home,
                env=inherited | _NO_TELEMETRY | settings,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                start_new_session=True,  # It must outlast Ctrl-C, to record it.
            )
        return self

    def __exit__(self, *_: object) -> None:
        self._process.communicate()  # Closes its stdin, which stops it.

    def adopt_environment(self) -> None:
        """Keeps this process's Prefect out of ~/.prefect, and its requests away from any proxy."""
        os.environ.pop("PREFECT_PROFILE", None)
        os.environ["PREFECT_HOME"] = str(self.home)
        os.environ["PREFECT_PROFILES_PATH"] = str(self.home / "profiles.toml")
        direct = os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or "localhost"
        if direct != "*" and "127.0.0.1" not in direct.split(","):
            os.environ.update(no_proxy=f"{direct},127.0.0.1")

    def url(self) -> str:
        """Waits until the server is ready. Call it once."""
        assert self._process.stdout
        if not (port := self._process.stdout.readline().strip()).isdigit():
            raise RaglineError(
                f"The local Prefect server did not start, so nothing was changed. See {self._log}. "
                f"Removing {self.home} loses only Prefect's history."
            )
        return f"http://127.0.0.1:{int(port)}/api"

    def check(self) -> None:
        if self._process.poll() is not None:
            raise RaglineError(f"The local Prefect server has stopped. See {self._log}, then start again.")

    def viewer(self) -> str:
        """A shell command that serves the history in Prefect's UI."""
        variables = {"PREFECT_HOME": str(self.home)} | _NO_TELEMETRY
        command = [sys.executable, "-m", "prefect", "--no-prompt", "server", "start", "--host", "127.0.0.1"]
        return " ".join([*(f"{key}={shlex.quote(it)}" for key, it in variables.items()), shlex.join(command)])
