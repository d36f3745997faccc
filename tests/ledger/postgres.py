"""A PostgreSQL server of the tests' own, on loopback."""

import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psycopg
from sqlalchemy import make_url


def binaries() -> Path | None:
    found = [shutil.which("initdb"), *Path("/usr/lib/postgresql").glob("*/bin/initdb")]
    return next((Path(path).resolve().parent for path in found if path), None)


@contextmanager
def server() -> Iterator[Callable[[], str]]:
    """Gives a function that makes an empty database and returns its URL."""
    programs, password = binaries(), secrets.token_hex(8)
    assert programs, "PostgreSQL is not installed."
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "password").write_text(password)
        how: dict[str, Any] = {"cwd": folder, "stdout": subprocess.DEVNULL}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            user = pwd.getpwnam("nobody")
            how |= {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
            for path in (folder, folder / "password"):
                os.chown(path, user.pw_uid, user.pw_gid)
        options = "-D data -U ragline -A scram-sha-256 --pwfile password -E UTF8 --no-locale --no-sync"
        subprocess.run([programs / "initdb", *options.split()], check=True, **how)
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        options = f"-D data -h 127.0.0.1 -p {port} -c unix_socket_directories= -c fsync=off"
        address = f"ragline:{password}@127.0.0.1:{port}"
        with (folder / "log").open("w") as log:
            process = subprocess.Popen([programs / "postgres", *options.split()], stderr=log, **how)
        try:
            with _connect(f"postgresql://{address}/postgres", process, folder / "log") as admin:

                def database() -> str:
                    admin.execute(f"CREATE DATABASE {(new := 'test_' + secrets.token_hex(6))}")
                    return f"postgresql+psycopg://{address}/{new}"

                yield database
        finally:
            process.send_signal(signal.SIGINT)
            process.wait(60)


@contextmanager
def pooler(url: str, settings: str) -> Iterator[str]:
    """Gives the URL of a PgBouncer in front of that database, which has two sessions open already."""
    real = make_url(url)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        (folder / "ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={real.port} user=ragline password={real.password}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = any\n{settings}\n"
        )
        user = ["-u", "nobody"] if os.geteuid() == 0 else []
        with (folder / "log").open("w") as log:
            process = subprocess.Popen(["pgbouncer", *user, folder / "ini"], stderr=log)
        pooled = url.replace(f":{real.port}/", f":{port}/")
        plain = pooled.replace("+psycopg", "")
        try:
            first = _connect(plain, process, folder / "log")
            with first, first.transaction(), psycopg.connect(plain) as second:
                second.execute("SELECT 1")
            yield pooled
        finally:
            process.terminate()
            process.wait(60)


def _connect(url: str, process: subprocess.Popen[Any], log: Path) -> psycopg.Connection[Any]:
    deadline = time.monotonic() + 60
    while process.poll() is None and time.monotonic() < deadline:
        try:
            return psycopg.connect(url, autocommit=True)
        except psycopg.OperationalError:
            time.sleep(0.05)
    raise RuntimeError(f"PostgreSQL did not start:\n{log.read_text()}")
