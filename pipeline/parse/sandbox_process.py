"""What runs inside a parser process, under its limits of time and memory."""

import gc
import logging
import multiprocessing
import os
import resource
import signal
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress

from ragline.pipeline import parse
from ragline.pipeline.parse import clock
from ragline.schemas.document import Document
from ragline.schemas.errors import DocumentError, Skipped
from ragline.schemas.settings import Parser, ParsingSettings

Outcome = Document | DocumentError | Skipped
Files = Sequence[tuple[bytes, str, Parser]]  # Bytes, suffix and parser.


def out_of_memory(settings: ParsingSettings) -> str:
    return f"the file needs more than parsing.max_memory_mb ({settings.max_memory_mb})"


def set_up() -> int:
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


def parse_all(files: Files, settings: ParsingSettings) -> tuple[list[Outcome], float]:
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
        return DocumentError("parse", out_of_memory(settings))
    except Exception as error:
        return DocumentError("parse", f"the parser failed: {type(error).__name__}: {error}")
    finally:
        clock.start(0)


def _peak_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
