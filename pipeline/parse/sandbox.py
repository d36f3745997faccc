"""Runs parsers and steps in child processes, where a file that hangs, crashes or eats memory fails alone."""

import atexit
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from queue import LifoQueue

from ragline.pipeline.parse import sandbox_process
from ragline.pipeline.parse.sandbox_process import Outcome, Task, failure, out_of_memory
from ragline.pipeline.plugins import Plugin
from ragline.pipeline.system import children
from ragline.pipeline.system.machine import cores
from ragline.schemas.document import Document
from ragline.schemas.errors import DocumentError, RaglineError
from ragline.schemas.settings import ParsingSettings

_GROUP_BYTES = 64 * 1024  # Small files travel in groups, since a round trip takes longer than parsing one.


def parse_isolated(
    files: Sequence[tuple[bytes, str, str | Plugin]], settings: ParsingSettings
) -> list[Outcome]:
    """Parses, cleans and enriches each file, given as its bytes, its suffix and its parser."""
    return _run_in_groups(files, [len(data) for data, _, _ in files], settings)


def run_steps(
    documents: Sequence[Document], steps: Sequence[Plugin], settings: ParsingSettings
) -> list[Outcome]:
    """Passes each document through the steps in order, until one of them fails or skips it."""
    outcomes: list[Outcome] = list(documents)
    for step in steps:  # Each step is sent separately, so that a crash is blamed on the right one.
        left = {place: outcome for place, outcome in enumerate(outcomes) if isinstance(outcome, Document)}
        tasks = [(document, "", step) for document in left.values()]
        sizes = [len(document.markdown) for document in left.values()]
        for place, outcome in zip(left, _run_in_groups(tasks, sizes, settings), strict=True):
            outcomes[place] = outcome
    return outcomes


@atexit.register
def close() -> None:
    """Ends the sandbox processes, whatever they are doing. A later call to the sandbox starts new ones."""
    for sandbox in _SANDBOXES:
        sandbox.close()


def _run_in_groups(tasks: Sequence[Task], sizes: Sequence[int], settings: ParsingSettings) -> list[Outcome]:
    outcomes: list[Outcome] = []
    start = size = 0
    for end in range(1, len(tasks) + 1):
        size += sizes[end - 1]
        if end == len(tasks) or size + sizes[end] > _GROUP_BYTES:
            sandbox = _idle.get()
            try:
                outcomes += sandbox.run(tasks[start:end], settings)
            finally:
                _idle.put(sandbox)
            start, size = end, 0
    return outcomes


class _Sandbox:
    """One child process, started on first use and replaced when it dies. One thread uses it at a time."""

    def __init__(self) -> None:
        self._starting = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def run(self, tasks: Sequence[Task], settings: ParsingSettings) -> list[Outcome]:
        # An installed plugin must be importable there as it is here.
        with_plugin = any(isinstance(code, Plugin) for _, _, code in tasks)
        paths = [os.path.abspath(path) for path in sys.path] if with_plugin else []
        process = self._running()
        assert process.stdin and process.stdout
        try:
            pickle.dump((tasks, settings, paths), process.stdin)
            process.stdin.flush()
            outcomes, peak_mb = pickle.load(process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            _end(process)
            if len(tasks) > 1:  # Run them one by one, to find the task that killed the process.
                return [outcome for task in tasks for outcome in self.run([task], settings)]
            return [_cause_of_death(tasks[0], process.returncode, settings)]
        except BaseException:  # After Ctrl-C, the next caller would get this caller's answer.
            _end(process)
            raise
        if peak_mb > settings.max_memory_mb / 4:  # Native libraries do not give memory back.
            _end(process)
        return list(outcomes)

    def close(self) -> None:
        """Leaves the pipes open, since another thread may be reading them."""
        with self._starting:
            if self._process and self._process.poll() is None:
                _kill(self._process)

    def _running(self) -> subprocess.Popen[bytes]:
        with self._starting:
            if self._process and self._process.poll() is None:
                return self._process
            # A session of its own keeps Ctrl-C from it, which is the parent's business.
            process = children.start(sandbox_process.__name__, stdout=subprocess.PIPE, start_new_session=True)
            assert process.stdout
            try:
                while (line := process.stdout.readline()) and not line.endswith(sandbox_process.READY):
                    pass  # Something that Python ran at start-up has printed.
                if not line:
                    raise RaglineError("A parser process could not start. Check the free memory.")
            except BaseException:
                _end(process)
                raise
            self._process = process
            return process


_SANDBOXES = [_Sandbox() for _ in range(cores())]
_idle: LifoQueue[_Sandbox] = LifoQueue()  # Last in, first out: the one that was used last is warm.
for _sandbox in _SANDBOXES:
    _idle.put(_sandbox)


def _kill(process: subprocess.Popen[bytes]) -> None:
    """Kills the process and the programs that it started, such as tesseract."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def _end(process: subprocess.Popen[bytes]) -> None:
    with suppress(OSError), process:  # Closes the pipes, which may hold bytes that can no longer be sent.
        _kill(process)


def _cause_of_death(task: Task, code: int, settings: ParsingSettings) -> DocumentError:
    if code == -signal.SIGALRM:
        return failure(task, f"took longer than parsing.timeout_seconds ({settings.timeout_seconds:g})", True)
    if code in (-signal.SIGKILL, -signal.SIGTERM):
        return failure(task, "was killed, perhaps for want of memory", retryable=True)
    how = signal.strsignal(-code) if code < 0 else f"status {code}"
    return failure(task, f"crashed ({how}), or {out_of_memory(settings)}")
