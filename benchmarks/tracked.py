"""What Prefect and Dask add to a first sync, on the same cores.

python -m benchmarks.tracked FOLDER
"""

import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks.measure import RAGLINE, ROOT, measure, table
from ragline.flows.connection import NO_TELEMETRY
from ragline.flows.local_server import LocalServer

HEADER = ["First sync", "Seconds", "Against direct"]
_LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
_LEAN = {
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
    "DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL": "1s",
}


@contextmanager
def dask(folder: Path, *arguments: str, env: Mapping[str, str] = {}) -> Iterator[subprocess.Popen[bytes]]:
    """Runs a scheduler or a worker on loopback, in a new folder. Its log is beside that folder."""
    folder.mkdir()
    with folder.with_suffix(".log").open("wb") as log:
        process = subprocess.Popen(
            [sys.executable, "-m", "dask", *arguments, *_LOOPBACK],
            cwd=folder,
            env={**os.environ, **NO_TELEMETRY, **_LEAN, "PREFECT_HOME": str(folder / "prefect"), **env},
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        yield process
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as free:
        return f"tcp://127.0.0.1:{free.getsockname()[1]}"


@contextmanager
def on_cores(cores: Sequence[int]) -> Iterator[None]:
    """Pins the processes that start inside this block to these cores."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def run(docs: Path, direct_seconds: float | None) -> list[list[str]]:
    from distributed import Client

    with tempfile.TemporaryDirectory() as temporary, ExitStack() as stack:
        root, address = Path(temporary), free_address()

        def sync(name: str, source: Path, *options: str, env: Mapping[str, str] = {}) -> float:
            (root / name).mkdir()
            env = {"PREFECT_API_URL": "", "RAGLINE_DASK__ADDRESS": "", **env}
            return measure([*RAGLINE, "sync", source.absolute(), *options], root / name, env=env).seconds

        few = root / "few"
        few.mkdir()
        (few / "note.md").write_text("# Note\n\nThe first sync on a machine prepares the model.\n")
        sync("prepare", few)
        direct = direct_seconds or sync("direct", docs)
        seconds = {"direct": direct, "with `--prefect`": sync("prefect", docs, "--prefect")}

        cores = sorted(os.sched_getaffinity(0))
        shares = [share for share in (cores[::2], cores[1::2]) if share]
        stack.enter_context(dask(root / "scheduler", "scheduler", "--port", address.rpartition(":")[2]))
        for number, share in enumerate(shares):
            options = ["--nthreads", str(len(share) + 1), "--memory-limit", "0", "--no-nanny"]
            with on_cores(share):
                stack.enter_context(dask(root / f"worker-{number}", "worker", address, *options))
        with Client(address, timeout=60) as client:  # type: ignore[no-untyped-call]
            client.wait_for_workers(len(shares), timeout=60)
        server = stack.enter_context(LocalServer(root / "api"))
        standing = {
            "PREFECT_API_URL": server.url(),
            "PREFECT_API_AUTH_STRING": server.password,
            "PREFECT_HOME": str(root / "home"),
            "RAGLINE_DASK__ADDRESS": address,
        }
        sync("warm", ROOT / "data/sample", env=standing)  # A standing cluster has its model loaded.
        seconds[f"on Dask, {len(shares)} workers"] = sync("dask", docs, env=standing)
    return [[name, f"{taken:.1f}", f"{taken / direct:.2f}x"] for name, taken in seconds.items()]


def main() -> None:
    table(HEADER, run(Path(sys.argv[1]), None))


if __name__ == "__main__":
    main()
