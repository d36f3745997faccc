"""Progress on stderr: one line that is redrawn on a terminal, and a line now and then in a log."""

import logging
import sys
import time
from contextlib import suppress
from typing import Self

from ragline.pipeline.executor import Progress


class ProgressLine(Progress):
    def __init__(self) -> None:
        self._terminal = sys.stderr.isatty()
        self._documents = self._all_documents = self._all_size = self._chunks = 0
        self._size = 0.0
        self._started = self._shown = time.monotonic()
        # The first step pays for loading the model, so the rate is taken from its end.
        self._first: tuple[float, float, int] | None = None

    def expect(self, documents: int, size: int) -> None:
        if not self._all_documents:
            self._started = self._shown = time.monotonic()
        self._all_documents += documents
        self._all_size += size
        if self._terminal and documents:
            self._show(f"{self._documents}/{self._all_documents} documents")

    def advance(self, documents: int, size: float, chunks: int) -> None:
        self._documents += documents
        self._size += size
        self._chunks += chunks
        now = time.monotonic()
        since, size_then, chunks_then = self._first or (self._started, 0.0, 0)
        self._first = self._first or (now, self._size, self._chunks)
        if now - self._shown < (0.1 if self._terminal else 5) or self._size <= size_then:
            return
        self._shown = now
        left = round(max(0, self._all_size - self._size) * (now - since) / (self._size - size_then))
        self._show(
            f"{min(self._size / self._all_size, 0.99):4.0%}  "  # What is embedded is still to be written.
            f"{self._documents}/{self._all_documents} documents, "
            f"{(self._chunks - chunks_then) / (now - since):.0f} chunks/s, "
            f"{left // 3600}:{left // 60 % 60:02}:{left % 60:02} left"
        )

    def _show(self, line: str) -> None:
        with suppress(OSError):  # A reader that has gone is no reason to stop the work.
            sys.stderr.write(f"\x1b[K{line}\r" if self._terminal else f"{line}\n")
            sys.stderr.flush()

    def _clear(self, _: object = None) -> bool:
        if self._terminal:
            self._show("")
        return True

    def __enter__(self) -> Self:
        logging.getLogger("ragline").addFilter(self._clear)
        return self

    def __exit__(self, *_: object) -> None:
        logging.getLogger("ragline").removeFilter(self._clear)
        self._clear()
