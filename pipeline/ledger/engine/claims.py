"""Claims: named locks that show that some work is running, and end when their process does.

`is_claimed` holds the lock in shared mode for an instant, so `claim` waits a moment before it gives up.
"""

import fcntl
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

from ragline.pipeline.ledger.engine.database import Ledger
from ragline.schemas.errors import RaglineError

_WAIT_SECONDS = 1.0


@contextmanager
def claim(ledger: Ledger, name: str, refusal: str) -> Iterator[None]:
    """Holds the claim during the block. If someone else has it, raises an error with the text `refusal`."""
    with ExitStack() as stack:
        if ledger.file:
            file = stack.enter_context(_path(ledger.file, name).open("ab"))
            taken = _lock(file, fcntl.LOCK_EX, _WAIT_SECONDS)
        else:
            from ragline.pipeline.ledger.engine import postgresql

            with ledger.explained():
                taken = stack.enter_context(postgresql.claimed(ledger.engine, name, _WAIT_SECONDS))
        if not taken:
            raise RaglineError(refusal)
        yield


def is_claimed(ledger: Ledger, name: str) -> bool:
    if not ledger.file:
        from ragline.pipeline.ledger.engine import postgresql

        with ledger.begin() as db:
            return postgresql.is_claimed(db, name)
    try:
        with _path(ledger.file, name).open("rb") as file:
            return not _lock(file, fcntl.LOCK_SH, 0)
    except FileNotFoundError:
        return False


def _path(ledger_file: Path, name: str) -> Path:
    return ledger_file.with_name(f"{name}.lock")


def _lock(file: IO[bytes], mode: int, seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while True:
        try:
            fcntl.flock(file, mode | fcntl.LOCK_NB)
            return True
        except BlockingIOError:
            if time.monotonic() >= deadline:
                return False
        time.sleep(0.01)
