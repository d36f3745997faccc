"""A file lock between processes. It is released when its holder dies, and waiters get their turn."""

import fcntl
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import AcquireReturnProxy, FileLock, Timeout

from ragline.schemas.errors import TransientError

_POLL = 0.005
_PATIENCE = 600  # Seconds.


class FairLock:
    """A waiter first takes a second lock, the gate. So a holder that asks again at once queues behind it.

    The object is the holder, so threads that compete for the lock each need their own.
    """

    def __init__(self, path: Path) -> None:
        self.path = f"{path}.lock"
        self._gate = FileLock(f"{path}.gate", thread_local=False)
        self._lock = FileLock(self.path, thread_local=False)

    def acquire(self, deadline: float | None = None) -> AcquireReturnProxy:
        """Waits for the lock until `deadline`, a value of `time.monotonic`, and by default for 10 minutes."""
        deadline = deadline or time.monotonic() + _PATIENCE
        try:
            with self._gate.acquire(max(0, deadline - time.monotonic()), _POLL):
                return self._lock.acquire(max(0, deadline - time.monotonic()), _POLL)
        except Timeout as error:
            raise held_too_long(self.path) from error

    def release(self) -> None:
        self._lock.release()

    def wanted(self) -> bool:
        """Whether someone is waiting for the lock. It creates no file, so the folder can be deleted."""
        with suppress(FileNotFoundError), open(self._gate.lock_file, "rb") as gate:
            return not try_lock(gate.fileno())
        return False


def held_too_long(path: str) -> TransientError:
    advice = "Check that it is not suspended, then try again."
    return TransientError(f"Another Ragline process has held {path} for too long. {advice}")


def try_lock(handle: int) -> bool:
    try:
        fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextmanager
def locked(path: Path) -> Iterator[None]:
    with FairLock(path).acquire():
        yield
