"""Caches of models: the user's cache folder, which is safe to delete, and what this process has loaded."""

import functools
import os
import threading
import uuid
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")


def root() -> Path:
    if override := os.environ.get("RAGLINE_CACHE"):
        return Path(override).expanduser().absolute()
    import platformdirs

    return platformdirs.user_cache_path("ragline", appauthor=False)


@contextmanager
def writing(path: Path) -> Iterator[Path]:
    """Yields a temporary path, which atomically replaces `path` if the block finishes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(f".{uuid.uuid4().hex}.draft")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def remember(key: str, compute: Callable[[], str], parse: Callable[[str], T]) -> T:
    """Caches a short text that is slow to compute. A damaged or unwritable cache is no error."""
    path = root() / "facts" / key
    with suppress(OSError, ValueError):
        return parse(path.read_text("utf-8"))
    text = compute()
    with suppress(OSError), writing(path) as draft:
        draft.write_text(text, "utf-8")
    return parse(text)


def load_once(load: Callable[..., T]) -> Callable[..., T]:
    """Like `functools.cache`, but threads that ask for the same thing wait for one load. Others go on."""
    cached = functools.cache(load)
    locks: dict[Hashable, threading.Lock] = {}

    def get(*key: Hashable) -> T:
        with locks.setdefault(key, threading.Lock()):
            return cached(*key)

    return get
