"""Opens the API for one command, and shows its progress, logs and errors on stderr."""

import logging
import os
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import ValidationError
from typer import Exit

from ragline.api import Ragline, checked
from ragline.cli.show import say
from ragline.pipeline.config import explain, load_project
from ragline.pipeline.executor import Progress
from ragline.schemas.base import Frozen
from ragline.schemas.config import Project, SourceSettings
from ragline.schemas.errors import RaglineError
from ragline.schemas.reports import Report
from ragline.text import visible

if TYPE_CHECKING:
    import rich.progress

_SECONDS_BETWEEN_LINES = 5


class _Session(Ragline):
    """The API as a person's command uses it: an operation shows its progress, and may run as a flow."""

    def __init__(self, project: Project, as_flow: bool) -> None:
        super().__init__(project)
        self._as_flow = as_flow

    def _perform(self, kind: type[Frozen], progress: object = None, **fields: object) -> Report:
        from ragline.flows import launch

        if "restore_rules" in kind.model_fields:  # A person's command may bring back older rules.
            fields["restore_rules"] = True
        with closing(StderrProgress()) as bar:
            return launch.perform(self, checked(kind, **fields), bar, self._as_flow)


class _Stderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(visible(self.format(record)), file=sys.stderr)  # Tests and the progress bar replace stderr.


@contextmanager
def opened(config: Path | None, as_flow: bool) -> Iterator[Ragline]:
    """Opens the API. An error that a person can fix becomes a message and an exit status."""
    log = logging.getLogger("ragline")
    log.handlers, log.propagate = [_Stderr()], False
    log.setLevel(logging.INFO)
    try:
        " ".join(sys.argv[1:]).encode()  # Refuses undecodable arguments, which no store can take.
        with _Session(load_project(config), as_flow) as api:
            yield api
    except KeyboardInterrupt:
        say("Stopped. What was finished is kept, and the same command goes on from there.", err=True)
        raise Exit(130) from None
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise Exit(141) from None
    except (RaglineError, OSError, UnicodeError, ValidationError) as error:
        message = explain(error, SourceSettings) if isinstance(error, ValidationError) else str(error)
        say(*message.split("\n"), err=True)
        raise Exit(2) from None


class StderrProgress(Progress):
    """Shows a bar on a terminal, and a plain line now and then in a log."""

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
