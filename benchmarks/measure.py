"""Runs whole processes and reads back what they stored."""

import contextlib
import itertools
import os
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import psutil
from sqlalchemy import select

from ragline.pipeline.knowledge_base import KnowledgeBase
from ragline.pipeline.ledger import cache, records, tables
from ragline.pipeline.store import Point
from ragline.schemas.config import Config, Project
from ragline.schemas.document import Chunk, ChunkedDocument
from tests.store.points import scroll

RAGLINE = [sys.executable, "-m", "ragline"]
STAND_IN = [sys.executable, "-m", "benchmarks.stand_in"]
ROOT = Path(__file__).parents[1]


class Measured(NamedTuple):
    seconds: float
    peak_mb: float  # Of the process and its children together, sampled ten times a second.
    output: str


def environment() -> dict[str, str]:
    """Children find the benchmarks from any folder, and keep their bytecode as an installed package does."""
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    return {**os.environ, "PYTHONPATH": path, "PYTHONDONTWRITEBYTECODE": "", "DO_NOT_TRACK": "1"}


def measure(
    command: Sequence[str | Path],
    cwd: Path,
    statuses: Sequence[int] = (0,),
    env: Mapping[str, str] | None = None,
    limit: float = float("inf"),
) -> Measured:
    """`env` adds to the environment. A process that runs for over `limit` seconds is killed."""
    env = {**environment(), **(env or {})}
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        started, peak, polls = time.perf_counter(), 0, 0
        process = psutil.Popen(command, cwd=cwd, env=env, stdout=out, stderr=err, stdin=subprocess.DEVNULL)
        while process.poll() is None:
            if (polls := polls + 1) % 20 == 0:
                with contextlib.suppress(psutil.Error):
                    peak = max(
                        peak, sum(member.memory_info().rss for member in [process, *process.children(True)])
                    )
            if time.perf_counter() - started > limit:
                process.kill()
                process.wait()
                sys.exit(f"{command} was stopped after {limit:.0f} s.")
            time.sleep(0.005)
        seconds = time.perf_counter() - started
        out.seek(0)
        err.seek(0)
        if process.returncode not in statuses:
            sys.exit(f"{command} ended with {process.returncode}:\n{out.read()[-2000:]}{err.read()[-4000:]}")
        return Measured(seconds, peak / 2**20, out.read())


@contextlib.contextmanager
def attempt(what: str, failed: list[str]) -> Iterator[None]:
    """Prints a failure and adds it to `failed`, so that the measurements after it still run."""
    try:
        yield
    except (Exception, SystemExit):
        failed.append(what)
        print(f"{what} FAILED:\n{traceback.format_exc()}", flush=True)


def opened(folder: Path) -> KnowledgeBase:
    return KnowledgeBase(Project(config=Config(), file=None, state=folder / ".ragline"))


def points_of(folder: Path) -> list[Point]:
    with opened(folder) as kb:
        with kb.ledger.begin() as db:
            live = records.live_generation(db)
        assert live
        return list(scroll(kb.store(live)))


def chunks_of(folder: Path) -> list[Chunk]:
    with opened(folder) as kb, kb.ledger.begin() as db:
        keys = list(db.scalars(select(tables.placements.c.chunks_key)))
        return [
            chunk
            for cut in cache.load_blobs(db, ChunkedDocument, keys).values()
            for chunk in cut.chunks.children
        ]


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for row in itertools.chain([header, ["---"] * len(header)], rows):
        print(f"| {' | '.join(map(str, row))} |", flush=True)
    print(flush=True)
