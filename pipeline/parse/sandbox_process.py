"""The program of a sandbox process. It reads pickled tasks from stdin and answers on stdout."""

import gc
import logging
import os
import pickle
import resource
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress

from ragline.pipeline import parse
from ragline.pipeline.parse import clock
from ragline.pipeline.parse.plugin_calls import call_step, load_once, stage_of
from ragline.pipeline.plugins import Plugin
from ragline.pipeline.system.children import follow_parent
from ragline.schemas.document import Document
from ragline.schemas.errors import DocumentError, RaglineError, Skipped
from ragline.schemas.settings import ParsingSettings

READY = b"ready\n"
Outcome = Document | DocumentError | Skipped
# A file's bytes and suffix with its parser, or a document and an unused suffix with a step.
Task = tuple[bytes | Document, str, str | Plugin]


def failure(task: Task, what: str, retryable: bool = False) -> DocumentError:
    """Returns the error of a task whose parser or step did `what`."""
    code = task[2]
    if isinstance(code, Plugin):
        return DocumentError(stage_of(code), f"{code} {what}", retryable)
    return DocumentError("parse", f"the parser {what}", retryable)


def out_of_memory(settings: ParsingSettings) -> str:
    return f"needs more than parsing.max_memory_mb ({settings.max_memory_mb}) for this file"


def main() -> None:
    follow_parent()
    logging.disable()
    gc.set_threshold(50_000)
    # The pipes get new descriptors, so that nothing that a parser prints or reads can touch them.
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    nothing = os.open(os.devnull, os.O_RDWR)
    for stream in (0, 1, 2):
        os.dup2(nothing, stream)
    # A plugin's forked child would keep the pipe open, and hide this process's death from its parent.
    os.register_at_fork(after_in_child=lambda: os.dup2(nothing, answers.fileno()))
    os.write(answers.fileno(), READY)
    while True:
        pickle.dump(_run_all(*pickle.load(requests)), answers)
        answers.flush()


def _run_all(
    tasks: Sequence[Task], settings: ParsingSettings, paths: list[str]
) -> tuple[list[Outcome], float]:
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
    clock.start(settings.timeout_seconds)
    try:
        if isinstance(content, bytes):
            return parse.parse_document(content, suffix, settings, code)
        assert isinstance(code, Plugin)
        return call_step(code, content)
    except (DocumentError, Skipped) as error:
        return error
    except RaglineError as error:  # The plugin could not be loaded, which is no fault of the document.
        return failure(task, f"did not run. {error}", retryable=True)
    except MemoryError:
        return failure(task, out_of_memory(settings))
    except Exception as error:
        detail = f": {error}" if isinstance(content, bytes) else ""  # A step's error may quote the document.
        return failure(task, f"failed: {type(error).__name__}{detail}")
    finally:
        clock.start(0)


def _peak_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


if __name__ == "__main__":
    main()
