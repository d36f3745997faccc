"""Shows progress on stderr: a bar on a terminal, and a plain line now and then in a log."""

import sys
import time
from contextlib import suppress
from datetime import timedelta
from typing import TYPE_CHECKING

from ragline.pipeline.executor import Progress

if TYPE_CHECKING:
    import rich.progress

_SECONDS_BETWEEN_LINES = 5


class StderrProgress(Progress):
    def __init__(self) -> None:
        self._bar: rich.progress.Progress | None = None
        self._documents = self._all_documents = self._all_size = self._chunks = 0
        self._size = 0.0
        self._logged = time.monotonic()
        # The time, size and chunks after the first step. Rates leave that step out, as it loads the model.
        self._first: tuple[float, float, int] | None = None

    def expect(self, documents: int, size: int) -> None:
        if documents and not self._all_documents:
            self._logged = time.monotonic()
            self._bar = _start_bar() if sys.stderr.isatty() else None
        self._all_documents += documents
        self._all_size += size
        self._show()

    def advance(self, documents: int, size: float, chunks: int) -> None:
        self._documents += documents
        self._size += size
        self._chunks += chunks
        self._first = self._first or (time.monotonic(), self._size, self._chunks)
        self._show()

    def close(self) -> None:
        if self._bar:
            self._bar.stop()

    def _show(self) -> None:
        now, line = time.monotonic(), f"{self._documents}/{self._all_documents} documents"
        if self._first and self._size > self._first[1]:
            since, size, chunks = self._first
            left = max(0, self._all_size - self._size) * (now - since) / (self._size - size)
            rate = (self._chunks - chunks) / (now - since)
            line += f", {rate:.0f} chunks/s, {timedelta(seconds=round(left))} left"
        done = min(self._size / max(1, self._all_size), 0.99)  # What is embedded must still be written.
        if self._bar:
            self._bar.update(self._bar.task_ids[0], completed=done, description=line)
        elif self._all_documents and now - self._logged >= _SECONDS_BETWEEN_LINES:
            self._logged = now
            with suppress(OSError):  # A closed pipe is no reason to stop the work.
                print(f"{done:4.0%}  {line}", file=sys.stderr, flush=True)


def _start_bar() -> "rich.progress.Progress":
    """Starts a bar that vanishes at the end. Log lines on stderr are printed above it."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn

    columns = BarColumn(20), TaskProgressColumn(), "{task.description}"
    bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    bar.add_task("", total=1)
    bar.start()
    return bar
