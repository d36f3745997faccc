"""Runs parsers and steps in child processes, where a file that hangs, crashes or eats memory fails alone.

A child runs this module's `_serve`, which reads pickled tasks from stdin and answers on stdout.
"""

import atexit
import gc
import logging
import os
import pickle
import resource
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from queue import LifoQueue

from ragline.pipeline.parse import clock, parse_document
from ragline.pipeline.parse.plugin_calls import call_step, load_once, stage_of
from ragline.pipeline.plugins import Plugin
from ragline.pipeline.system import children
from ragline.pipeline.system.machine import cores
from ragline.schemas.document import Document
from ragline.schemas.errors import DocumentError, RaglineError, Skipped
from ragline.schemas.settings import ParsingSettings

Outcome = Document | DocumentError | Skipped
# A file's bytes and suffix with its parser, or a document and an unused suffix with a step.
Task = tuple[bytes | Document, str, str | Plugin]
_READY = b"ready\n"
_GROUP_BYTES = 64 * 1024  # Small files travel in groups, since a round trip takes longer than parsing one.


def parse_isolated(files: Sequence[Task], settings: ParsingSettings) -> list[Outcome]:
    """Parses, cleans and enriches each file, given as its bytes, its suffix and its parser."""
    return _run_in_groups(files, settings)


def _run_in_groups(tasks: Sequence[Task], settings: ParsingSettings) -> list[Outcome]:
    sizes = [len(content if isinstance(content, bytes) else content.markdown) for content, _, _ in tasks]
    outcomes: list[Outcome] = []
    size = 0
    for end in range(1, len(tasks) + 1):
        size += sizes[end - 1]
        if end == len(tasks) or size + sizes[end] > _GROUP_BYTES:
            sandbox, size = _idle.get(), 0
            try:
                outcomes += sandbox.run(tasks[len(outcomes) : end], settings)
            finally:
                _idle.put(sandbox)
    return outcomes


def run_steps(
    documents: Sequence[Document], steps: Sequence[Plugin], settings: ParsingSettings
) -> list[Outcome]:
    """Passes each document through the steps in order, until one of them fails or skips it."""
    outcomes: list[Outcome] = list(documents)
    for step in steps:  # Each step is sent separately, so that a crash is blamed on the right one.
        tasks = [(outcome, "", step) for outcome in outcomes if isinstance(outcome, Document)]
        results = iter(_run_in_groups(tasks, settings))
        outcomes = [next(results) if isinstance(outcome, Document) else outcome for outcome in outcomes]
    return outcomes


@atexit.register
def close() -> None:
    """Ends the sandbox processes, whatever they are doing. A later call to the sandbox starts new ones."""
    for sandbox in _SANDBOXES:
        sandbox.close()


class _Sandbox:
    """One child process, started on first use and replaced when it dies. One thread uses it at a time."""

    def __init__(self) -> None:
        self._starting = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._memory_mb = 0

    def run(self, tasks: Sequence[Task], settings: ParsingSettings) -> list[Outcome]:
        # An installed plugin must be importable there as it is here.
        with_plugin = any(isinstance(code, Plugin) for _, _, code in tasks)
        paths = [os.path.abspath(path) for path in sys.path] if with_plugin else []
        # A running process may already use more than a lower limit allows.
        if settings.max_memory_mb < self._memory_mb and self._process and self._process.poll() is None:
            _end(self._process)
        process, self._memory_mb = self._running(), settings.max_memory_mb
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
            process = children.start(__name__, stdout=subprocess.PIPE, start_new_session=True)
            assert process.stdout
            try:
                while (line := process.stdout.readline()) and not line.endswith(_READY):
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
        limit = f"parsing.timeout_seconds ({settings.timeout_seconds:g})"
        return _failure(task, f"took longer than {limit}", retryable=True)
    if code in (-signal.SIGKILL, -signal.SIGTERM):
        return _failure(task, "was killed, perhaps for want of memory", retryable=True)
    how = signal.strsignal(-code) if code < 0 else f"status {code}"
    return _failure(task, f"crashed ({how}), or {_out_of_memory(settings)}")


def _failure(task: Task, what: str, retryable: bool = False) -> DocumentError:
    """Returns the error of a task whose parser or step did `what`."""
    if isinstance(code := task[2], Plugin):
        return DocumentError(stage_of(code), f"{code} {what}", retryable)
    return DocumentError("parse", f"the parser {what}", retryable)


def _out_of_memory(settings: ParsingSettings) -> str:
    return f"needs more than parsing.max_memory_mb ({settings.max_memory_mb}) for this file"


def _serve() -> None:
    children.follow_parent()
    gc.set_threshold(50_000)
    # The pipes get new descriptors, so that nothing that a parser prints or reads can touch them.
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    nothing = os.open(os.devnull, os.O_RDWR)
    for stream in (0, 1, 2):
        os.dup2(nothing, stream)
    # A plugin's forked child would keep the pipe open, and hide this process's death from its parent.
    os.register_at_fork(after_in_child=lambda: os.dup2(nothing, answers.fileno()))
    os.write(answers.fileno(), _READY)
    while True:
        pickle.dump(_run_all(*pickle.load(requests)), answers)
        answers.flush()


def _run_all(tasks: list[Task], settings: ParsingSettings, paths: list[str]) -> tuple[list[Outcome], float]:
    """Returns the outcomes, and this process's peak memory in MB if these tasks raised it."""
    sys.path += [path for path in paths if path not in sys.path]
    with suppress(ValueError):  # Above the hard limit, or on macOS, which has no such limit.
        hard = resource.getrlimit(resource.RLIMIT_DATA)[1]
        resource.setrlimit(resource.RLIMIT_DATA, (settings.max_memory_mb * 2**20, hard))
    load_once.cache_clear()
    before = _peak_mb()
    outcomes = [_run(task, settings) for task in tasks]
    # Linux starts a child's peak at its parent's, so an unchanged peak may not be this process's own.
    return outcomes, _peak_mb() if _peak_mb() > before else 0


def _run(task: Task, settings: ParsingSettings) -> Outcome:
    content, suffix, code = task
    signal.signal(signal.SIGALRM, signal.SIG_DFL)  # An earlier plugin may have set a handler.
    logging.disable(logging.NOTSET if isinstance(code, Plugin) else logging.CRITICAL)  # A plugin may log.
    clock.start(settings.timeout_seconds)
    try:
        if isinstance(content, bytes):
            return parse_document(content, suffix, settings, code)
        assert isinstance(code, Plugin)
        return call_step(code, content)
    except (DocumentError, Skipped) as error:
        return error
    except RaglineError as error:  # The plugin could not be loaded, which is no fault of the document.
        return _failure(task, f"did not run. {error}", retryable=True)
    except MemoryError:
        return _failure(task, _out_of_memory(settings))
    except Exception as error:
        detail = f": {error}" if isinstance(content, bytes) else ""  # A step's error may quote the document.
        return _failure(task, f"failed: {type(error).__name__}{detail}")
    finally:
        clock.start(0)


def _peak_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


if __name__ == "__main__":
    _serve()
