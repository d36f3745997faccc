"""Runs and watches an operation's stages, which know nothing of where they run."""

import time
from collections.abc import Callable, Sequence
from typing import ParamSpec, TypeVar

from ragline.pipeline.system import machine

P = ParamSpec("P")
T = TypeVar("T")


class Executor:
    """Calls each stage in this process. Threads may share it. flows/ has one that uses Prefect's tasks."""

    def __init__(self, timer: Callable[[str, float], None] = lambda stage, seconds: None) -> None:
        self._timer = timer

    def cores(self) -> list[int]:
        """Counts the cores of each process that runs stages. They decide how many batches are under way."""
        return [machine.cores()]

    def run(
        self, stage: str, files: Sequence[str], work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Runs one stage on one batch, which is safe to repeat. `files` names the batch, for logs."""
        started = time.perf_counter()
        try:
            return work(*args, **kwargs)
        finally:
            self._timer(stage, time.perf_counter() - started)


class Progress:
    """Is told how far a run has come. `size` counts the documents' bytes."""

    def expect(self, documents: int, size: int) -> None:
        """More work has been found."""

    def advance(self, documents: int, size: float, chunks: int) -> None:
        """Some of the work is done."""
