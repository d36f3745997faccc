"""How an operation's stages are run and watched. The stages themselves know nothing of this."""

import time
from collections.abc import Callable, Sequence
from typing import ParamSpec, TypeVar

from ragline.pipeline.system import machine

P = ParamSpec("P")
T = TypeVar("T")

STAGE_TIMERS: list[Callable[[str, float], None]] = []  # Each hears a stage's name and its seconds.


class Executor:
    """Calls each stage directly. It may be used from several threads, each with its caller's context."""

    def cores(self) -> list[int]:
        """The cores of each process that parses, chunks and embeds. They decide how much is under way."""
        return [machine.cores()]

    def run(
        self, stage: str, files: Sequence[str], work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Runs one stage on one batch, which is safe to repeat. `files` names the batch, for logs."""
        started = time.perf_counter()
        try:
            return work(*args, **kwargs)
        finally:
            for timer in STAGE_TIMERS:
                timer(stage, time.perf_counter() - started)


class Progress:
    """Hears how far a run has come. Work is measured in the documents' bytes."""

    def expect(self, documents: int, size: int) -> None:
        """More work has been found."""

    def advance(self, documents: int, size: float, chunks: int) -> None:
        """Some of it is done."""
