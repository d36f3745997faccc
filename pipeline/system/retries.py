"""The pauses between the attempts of every retry loop. The loop itself decides which failures to retry."""

import logging
import math
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz

from ragline.schemas.errors import TransientError


class QuotaError(TransientError):
    """A service answered 429 to the last attempt."""


class Backoff:
    """A series of pauses, in seconds. Use one for each loop: `while not attempt() and backoff.wait()`."""

    def __init__(self, pauses: Iterable[float], longest: float = math.inf) -> None:
        self._pauses, self._longest = iter(pauses), longest
        self.retries = 0

    def wait(self, at_least: float = 0, warning: str = "") -> bool:
        """Sleeps for the next pause. Returns False at once if none is left, or if it would exceed `longest`.

        `at_least` is for a server's Retry-After. `warning` is logged before the pause.
        """
        pause = next(self._pauses, None)
        if pause is None or (pause := max(pause, at_least)) > self._longest:
            return False
        if warning:
            logging.getLogger("ragline").warning("%s Trying again in %.1f s.", warning, pause)
        time.sleep(pause)
        self.retries += 1
        return True


def every(pause: float, seconds: float) -> Iterator[float]:
    """Equal pauses, which run out `seconds` after the first one."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        yield pause


def retry_after(headers: Mapping[str, str]) -> float:
    """The seconds that a reply's Retry-After header asks for, as a number or a date. 0 if it has none."""
    text = headers.get("retry-after", "")
    with suppress(ValueError):
        return max(0, float(text))
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(text):
            return max(0, mktime_tz(date) - time.time())
    return 0
