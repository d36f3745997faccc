"""Claims: named locks that show that some work is running, and end when their process does.

`is_claimed` holds the lock in shared mode for an instant, so `claim` waits a moment before it gives up.
"""

import fcntl
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from filelock import FileLock, Timeout

from ragline.pipeline.ledger.engine import postgresql
from ragline.pipeline.ledger.engine.database import Ledger
from ragline.schemas.errors import RaglineError

_WAIT_SECONDS = 1.0


@contextmanager
def claim(ledger: Ledger, name: str, refusal: str) -> Iterator[None]:
    """Holds the claim during the block. If someone else has it, raises an error with the text `refusal`."""
    with ExitStack() as stack:
        if ledger.file:
            try:
                stack.enter_context(FileLock(ledger.file.with_name(f"{name}.lock"), _WAIT_SECONDS))
            except Timeout:
                raise RaglineError(refusal) from None
        else:
            with ledger.explained():
                stack.enter_context(postgresql.claimed(ledger.engine, name, _WAIT_SECONDS, refusal))
        yield


def is_claimed(ledger: Ledger, name: str) -> bool:
    if not ledger.file:
        return ledger.query(postgresql.is_claimed, name)
    with suppress(FileNotFoundError), ledger.file.with_name(f"{name}.lock").open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
