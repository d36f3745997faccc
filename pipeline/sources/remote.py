"""What the readers of remote sources share: options, logins, safe error text and a lock."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar
from urllib.parse import parse_qsl, unquote

from filelock import FileLock
from pydantic import BaseModel, ConfigDict, ValidationError

from ragline.pipeline.config import explain
from ragline.schemas.config import SourceSettings
from ragline.schemas.errors import storable
from ragline.schemas.urls import source_type, split_login

Login = tuple[str, str]  # A user and a password.
_Model = TypeVar("_Model", bound=BaseModel)


class Options(BaseModel):
    """The `options` of a built-in source. Other keys are allowed, since buckets and SQL pass them on."""

    model_config = ConfigDict(extra="allow", coerce_numbers_to_str=True, defer_build=True)

    username: str | None = None
    password: str | None = None


def checked_options(model: type[_Model], settings: SourceSettings) -> _Model:
    """Validates a source's `options`. Raises an OSError that names each wrong key, and no value."""
    with as_os_error(settings):  # The model's own validators may quote a value.
        try:
            return model.model_validate(settings.options, extra=model.model_config.get("extra", "forbid"))
        except ValidationError as error:
            raise OSError(f"bad options: {explain(error, model)}") from None


def login(settings: SourceSettings) -> Login | None:
    """Returns the user and password, each from the options or else from the URL."""
    user, _, password = map(unquote, split_login(settings.url)[1].partition(":"))
    options = checked_options(Options, settings)
    user = user if options.username is None else options.username
    password = password if options.password is None else options.password
    return (user, password) if user or password else None


@contextmanager
def as_os_error(settings: SourceSettings) -> Iterator[None]:
    """Turns any error into an OSError with the source's secrets blanked, since drivers quote their input."""
    try:
        yield
    except Exception as error:
        text = str(getattr(error, "orig", None) or error) or type(error).__name__
        kind = FileNotFoundError if isinstance(error, FileNotFoundError) else OSError
        raise kind(without_secrets(text, settings)) from None


def without_secrets(text: str, settings: SourceSettings) -> str:
    """Returns an error's text as one short line that can be stored, with the source's secrets blanked."""
    for secret in sorted(_secrets(settings), key=len, reverse=True):
        # A short secret is blanked only as a whole word, or little of the text would be left.
        pattern = re.escape(secret) if len(secret) > 5 else rf"(?<!\w){re.escape(secret)}(?!\w)"
        text = re.sub(pattern, "***", text)
    return " ".join(storable(text).split())[:500].rstrip(".")


@contextmanager
def locked(cache: Path) -> Iterator[None]:
    """Lets one thread of one process refresh a local copy at a time, so that it never goes back in time."""
    cache.mkdir(parents=True, exist_ok=True)
    with FileLock(cache.with_suffix(".lock")):
        yield


def _secrets(settings: SourceSettings) -> set[str]:
    url, written = split_login(settings.url)
    query = "" if source_type(url) == "web" else url.partition("?")[2]
    found = {written, *re.split("[:@/?#]", written), *dict(parse_qsl(query)).values()}
    found |= set(_strings(settings.options))
    return {form for secret in found for form in (secret, unquote(secret), repr(secret)[1:-1]) if form}


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)


def content_key(data: bytes) -> str:
    """Returns the listing key of a source that has only the bytes to go by."""
    return hashlib.sha256(data).hexdigest()[:32]
