"""A sandbox process's time limit. SIGALRM has no handler there, so it stops even native code."""

import signal

_seconds = 0.0


def start(seconds: float) -> None:
    """Ends this process after so many seconds. Zero stops the clock."""
    global _seconds
    _seconds = seconds
    signal.setitimer(signal.ITIMER_REAL, seconds)


def renew() -> None:
    """Grants the full time again, after a slow step that is known to be progress, such as a page of OCR."""
    if _seconds:
        start(_seconds)
