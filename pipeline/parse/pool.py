"""Parses in worker processes, so that a file that hangs, crashes or eats memory fails alone."""

import gc
import logging
import multiprocessing
import os
import resource
import signal
import sys
import threading
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import suppress
from multiprocessing.process import BaseProcess
from queue import LifoQueue

from pipeline import parse
from pipeline.embed.machine import cores
from pipeline.parse import clock
from schemas.document import Document
from schemas.errors import DocumentError, RaglineError, Skipped
from schemas.settings import Parser, ParsingSettings

Outcome = Document | DocumentError | Skipped
_Files = Sequence[tuple[bytes, str, Parser]]  # Bytes, suffix and parser.
_GROUP_BYTES = 64 * 1024  # A trip to the worker takes longer than parsing a small file.


class _Lane:
    """A pool of one process, since a worker's death fails all the work in its pool. Started on first use."""

    def __init__(self) -> None:
        self.starting = threading.Lock()
        self._pool: ProcessPoolExecutor | None = None
        self._process: BaseProcess | None = None

    def parse(self, files: _Files, settings: ParsingSettings) -> list[Outcome]:
        if not (self._pool and self._process and self._process.is_alive()):
            self._start()
        pool, process = self._pool, self._process
        assert pool and process
        try:
            outcomes, peak_mb = pool.submit(_parse_all, files, settings).result()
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
                pid = self._pool.submit(_set_up).result()
            except BrokenExecutor as error:
                raise RaglineError("A parser process could not start. Check the free memory.") from error
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            [self._process] = (child for child in multiprocessing.active_children() if child.pid == pid)


_LANES = [_Lane() for _ in range(cores())]
_idle: LifoQueue[_Lane] = LifoQueue()  # The last one used is the one that is warm.
for _lane in _LANES:
    _idle.put(_lane)


def parse_isolated(files: _Files, settings: ParsingSettings) -> list[Outcome]:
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
        return DocumentError("parse", reason, passing=True)
    if code in (-signal.SIGKILL, -signal.SIGTERM):
        return DocumentError("parse", "the parser was killed, perhaps for want of memory", passing=True)
    how = signal.strsignal(-code) if code and code < 0 else f"status {code}"
    return DocumentError("parse", f"the parser crashed ({how}), or {_out_of_memory(settings)}")


def _out_of_memory(settings: ParsingSettings) -> str:
    return f"the file needs more than parsing.max_memory_mb ({settings.max_memory_mb})"


def _set_up() -> int:
    os.setsid()  # Ctrl-C is the parent's business.
    logging.disable()
    gc.set_threshold(50_000)
    for stream in (1, 2):  # What native parsers print would mix with the command's output.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)

    def follow_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent
        parent.join()
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=follow_parent, daemon=True).start()
    return os.getpid()


def _parse_all(files: _Files, settings: ParsingSettings) -> tuple[list[Outcome], float]:
    with suppress(ValueError):  # Above the hard limit, or on macOS, which has no such limit.
        hard = resource.getrlimit(resource.RLIMIT_DATA)[1]
        resource.setrlimit(resource.RLIMIT_DATA, (settings.max_memory_mb * 2**20, hard))
    before = _peak_mb()
    outcomes = [_parse(*file, settings) for file in files]
    # Linux starts a child's peak at its parent's, so only a peak that these files have raised is our own.
    return outcomes, _peak_mb() if _peak_mb() > before else 0


def _parse(data: bytes, suffix: str, parser: Parser, settings: ParsingSettings) -> Outcome:
    clock.start(settings.timeout_seconds)
    try:
        return parse.parse_document(data, suffix, settings, parser)
    except (DocumentError, Skipped) as error:
        return error
    except MemoryError:
        return DocumentError("parse", _out_of_memory(settings))
    except Exception as error:
        return DocumentError("parse", f"the parser failed: {type(error).__name__}: {error}")
    finally:
        clock.start(0)


def _peak_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
