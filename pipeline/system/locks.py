"""A lock between processes that dies with its holder and lets waiters take their turn."""

import fcntl
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from ragline.schemas.errors import TransientError

_POLL = 0.005
_PATIENCE = 600


class FairLock:
    """A waiter stands in a gate, so a holder that lets go and comes straight back queues behind it.

    One object is one holder: threads that compete need one each.
    """

    def __init__(self, path: Path) -> None:
        self._gate = FileLock(f"{path}.gate", thread_local=False)
        self._lock = FileLock(f"{path}.lock", thread_local=False)

    def acquire(self, deadline: float | None = None) -> None:
        """`deadline` is a time of `time.monotonic`, for a caller that cannot wait long."""
        deadline = deadline or time.monotonic() + _PATIENCE
        try:
            with self._gate.acquire(seconds_until(deadline), _POLL):
                self._lock.acquire(seconds_until(deadline), _POLL)
        except Timeout as error:
            raise self.busy() from error

    def busy(self) -> TransientError:
        return TransientError(
            f"Another Ragline process has held {self._lock.lock_file} for too long. "
            "Check that it is not suspended, then try again."
        )

    def release(self) -> None:
        self._lock.release()

    def wanted(self) -> bool:
        """Whether someone waits in the gate. It creates no file, so the folder can be deleted meanwhile."""
        with suppress(FileNotFoundError), open(self._gate.lock_file, "rb") as gate:
            return not try_lock(gate.fileno())
        return False


def try_lock(handle: int) -> bool:
    try:
        fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def seconds_until(deadline: float) -> float:
    return max(0, deadline - time.monotonic())


@contextmanager
def locked(path: Path) -> Iterator[None]:
    lock = FairLock(path)
    lock.acquire()
    try:
        yield
    finally:
        lock.release()
