"""What the origins on other machines share."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import parse_qsl, unquote

from filelock import FileLock

from ragline.schemas.config import SourceSettings
from ragline.schemas.urls import source_type, split_login


def login(settings: SourceSettings) -> tuple[str, str] | None:
    """The user and password in the URL, else in the options."""
    user, _, password = map(unquote, split_login(settings.url)[1].partition(":"))
    user = str(settings.options.get("username", user))
    password = str(settings.options.get("password", password))
    return (user, password) if user or password else None


@contextmanager
def as_os_error(settings: SourceSettings) -> Iterator[None]:
    """Drivers raise errors of every class, and quote what they were given. Out comes a safe OSError."""
    try:
        yield
    except Exception as error:
        text = str(getattr(error, "orig", None) or error) or type(error).__name__
        for secret in sorted(_secrets(settings), key=len, reverse=True):
            # A short one is hidden only as a word of its own, or little of the text would be left.
            pattern = re.escape(secret) if len(secret) > 5 else rf"(?<!\w){re.escape(secret)}(?!\w)"
            text = re.sub(pattern, "***", text)
        kind = FileNotFoundError if isinstance(error, FileNotFoundError) else OSError
        raise kind(" ".join(text.split())[:500].rstrip(".")) from None


@contextmanager
def locked(cache: Path) -> Iterator[None]:
    """One thread of one process renews a copy at a time, so that it never goes back to an older state."""
    cache.mkdir(parents=True, exist_ok=True)
    with FileLock(cache.with_suffix(".lock")):
        yield


def _secrets(settings: SourceSettings) -> set[str]:
    url, written = split_login(settings.url)
    query = "" if source_type(url) == "web" else url.partition("?")[2]
    found = {written, *re.split("[:@/?#]", written), *dict(parse_qsl(query)).values()}
    found |= set(_strings(settings.options))
    return {form for it in found for form in (it, unquote(it), repr(it)[1:-1]) if form}


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)


def content_key(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]
