"""Parses in worker processes, so that a file that hangs, crashes or eats memory fails alone."""

import multiprocessing
import os
import signal
import threading
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import suppress
from multiprocessing.process import BaseProcess
from queue import LifoQueue

from ragline.pipeline.parse.sandbox_process import Files, Outcome, out_of_memory, parse_all, set_up
from ragline.pipeline.system.machine import cores
from ragline.schemas.errors import DocumentError, RaglineError
from ragline.schemas.settings import ParsingSettings

_GROUP_BYTES = 64 * 1024  # A trip to the worker takes longer than parsing a small file.


class _Lane:
    """A pool of one process, since a worker's death fails all the work in its pool. Started on first use."""

    def __init__(self) -> None:
        self.starting = threading.Lock()
        self._pool: ProcessPoolExecutor | None = None
        self._process: BaseProcess | None = None

    def parse(self, files: Files, settings: ParsingSettings) -> list[Outcome]:
        if not (self._pool and self._process and self._process.is_alive()):
            self._start()
        pool, process = self._pool, self._process
        assert pool and process
        try:
            outcomes, peak_mb = pool.submit(parse_all, files, settings).result()
        except BrokenExecutor:
            _kill(process)
            self.close()
            if len(files) > 1:  # One by one, to find the file that did it.
                return [outcome for file in files for outcome in self.parse([file], settings)]
            return [_cause_of_death(process.exitcode, settings)]
        if peak_mb > settings.max_memory_mb / 4:  # Native libraries do not give memory back.
            self.close()
        return outcomes

    def close(self) -> None:
        pool, process, self._pool, self._process = self._pool, self._process, None, None
        if process and process.is_alive():
            _kill(process)
        if pool:
            pool.shutdown()

    def _start(self) -> None:
        with self.starting:
            self.close()
            self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
            # The worker inherits the mask, so Ctrl-C cannot reach it before it has left our process group.
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            try:
                pid = self._pool.submit(set_up).result()
            except BrokenExecutor as error:
                raise RaglineError("A parser process could not start. Check the free memory.") from error
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            [self._process] = (child for child in multiprocessing.active_children() if child.pid == pid)


_LANES = [_Lane() for _ in range(cores())]
_idle: LifoQueue[_Lane] = LifoQueue()  # The last one used is the one that is warm.
for _lane in _LANES:
    _idle.put(_lane)


def parse_isolated(files: Files, settings: ParsingSettings) -> list[Outcome]:
    outcomes: list[Outcome] = []
    start = size = 0
    for end, (data, _, _) in enumerate(files, 1):
        size += len(data)
        if end == len(files) or size + len(files[end][0]) > _GROUP_BYTES:
            lane = _idle.get()
            try:
                outcomes += lane.parse(files[start:end], settings)
            finally:
                _idle.put(lane)
            start, size = end, 0
    return outcomes


def close() -> None:
    """Ends the workers, whatever they are doing. Another thread may go on to start new ones."""
    for lane in _LANES:
        with lane.starting:
            lane.close()


def close_for_good() -> None:
    """For just before `os._exit`: a worker that was still starting then would print a traceback."""
    for lane in _LANES:
        lane.starting.acquire()
        lane.close()


def _kill(process: BaseProcess) -> None:
    """With any tesseract that it started."""
    assert process.pid
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)


def _cause_of_death(code: int | None, settings: ParsingSettings) -> DocumentError:
    if code == -signal.SIGALRM:
        reason = f"parsing took longer than parsing.timeout_seconds ({settings.timeout_seconds:g})"
        return DocumentError("parse", reason, retryable=True)
    if code in (-signal.SIGKILL, -signal.SIGTERM):
        return DocumentError("parse", "the parser was killed, perhaps for want of memory", retryable=True)
    how = signal.strsignal(-code) if code and code < 0 else f"status {code}"
    return DocumentError("parse", f"the parser crashed ({how}), or {out_of_memory(settings)}")
