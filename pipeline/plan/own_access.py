"""Finds and reads a document's own access list, in a sidecar or in front matter. A bad list hides it."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from posixpath import basename, splitext
from typing import Any

from pydantic import JsonValue, ValidationError

from ragline.pipeline.config import explain
from ragline.pipeline.parse.formats import HEAD_BYTES, WITH_FRONT_MATTER, format_of
from ragline.pipeline.parse.text.front_matter import read_front_matter
from ragline.pipeline.sources import Listing, SourceReader
from ragline.pipeline.sources.rules import SIDECAR_SUFFIX, LeftOut, fold, misnamed_sidecar_of
from ragline.schemas.access import OPEN, Labels, OwnList, Sidecar
from ragline.schemas.errors import DocumentError

_MAX_SIDECAR = 2**20
_EXAMPLE = '{"acl": ["group:hr"]}'
_LIST_KEY = re.compile(rb"""(?i)(?<![\w-])acls?["']?\s*[:=]""")
_UNCLOSED = re.compile(rb"\s*(---|\+\+\+)[ \t]*\r?\n(?!(?:.*\n)*?(?:\1|\.\.\.)[ \t]*(?:\r?\n|\Z))")
# Lines of `key: value`, the last of which may be cut anywhere.
_ONLY_FIELDS = re.compile(rb"[\w-]+ ?[:=].*(?:\n(?:[\w-]+ ?[:=]|[ \t#-]).*)*+(?:\n[\w-]*)?")


def owner(sidecar: str) -> str:
    """The path of the file that a sidecar belongs to."""
    return sidecar[: -len(SIDECAR_SUFFIX)]


def own_sidecars(listing: Listing) -> dict[str, str]:
    """The sidecar of each file that has one. A name in another case, or without the extension, counts."""
    found = {owner(path): path for path in listing.sidecars if owner(path) in listing.files}
    loose = {fold(owner(path)): path for path in listing.sidecars if owner(path) not in found}
    for path in listing.files.keys() - found.keys() if loose else ():
        if sidecar := loose.get(fold(path)) or loose.get(fold(splitext(path)[0])):
            found[path] = sidecar
    return found


def misnamed_sidecars(listing: Listing) -> dict[str, tuple[str, ...]]:
    """For each file that has any, the files beside it whose names are nearly a sidecar's."""
    by_owner = defaultdict(list)
    left_out = (path for path, reason in listing.skipped.items() if isinstance(reason, LeftOut))
    for path in (*listing.files, *left_out):
        if meant_for := misnamed_sidecar_of(path):
            by_owner[fold(meant_for)].append(path)
    found = {}
    for path in listing.files if by_owner else ():
        names = fold(path), fold(splitext(path)[0])
        if others := {other for name in names for other in by_owner.get(name, ())} - {path}:
            found[path] = tuple(sorted(others))
    return found


def read_sidecar(connector: SourceReader, path: str | None) -> bytes | None:
    try:
        return connector.read(path, _MAX_SIDECAR) if path else None
    except OSError as error:
        reason = f"hidden, because {path} cannot be read: {error.strerror or error}"
        raise DocumentError("access", reason, retryable=True) from error


def parse_sidecar(raw: bytes | None, path: str | None, pushed: bool) -> Sidecar:
    """A null `acl` is a mistake, except in a push, where it means that no list was sent."""
    if raw is None:
        return Sidecar()
    try:
        values = json.loads(raw, object_pairs_hook=_no_repeats)
        if isinstance(values, dict) and "acl_error" in values:  # A SQL source says why a row has no list.
            raise DocumentError("access", f"hidden, because {values['acl_error']}")
        sidecar = _checked(values)
        if sidecar.acl is None and "acl" in sidecar.model_fields_set and not pushed:
            raise ValueError('acl is null. Name its readers, or write ["*"] for everyone')
        if sidecar.acl is None and _holds_list(sidecar.metadata):
            how = "Send it as the parameter acl" if pushed else f"Write it at the top, as {_EXAMPLE}"
            raise ValueError(f"its metadata has an acl, which closes nothing there. {how}")
    except (ValueError, RecursionError) as error:
        raise DocumentError("access", f"hidden, because {path} is no valid sidecar: {error}") from error
    return sidecar


def has_list(data: bytes) -> bool:
    """Whether these bytes, of a file that is named nearly as a sidecar, hold an access list."""
    return bool(_LIST_KEY.search(data[:_MAX_SIDECAR].replace(b"\0", b"")))


def refuse_misnamed(connector: SourceReader, path: str, misnamed: Sequence[str]) -> None:
    for other in misnamed:
        if other.lower().endswith(".acl") or has_list(read_sidecar(connector, other) or b""):
            raise DocumentError(
                "access",
                f"hidden, because {other} holds an access list but is not named as a sidecar. "
                f"Name it {basename(path)}{SIDECAR_SUFFIX}, and write it as JSON: {_EXAMPLE}",
            )


def front_matter(data: bytes, suffix: str, had_list: bool) -> Sidecar:
    """Reads the access list and the metadata at the top of a text file."""
    values = dict(read_front_matter(data, suffix))
    if not values and _is_cut_short(data, suffix, had_list):
        raise DocumentError("read", "its front matter has no closing line, so it looks half-written")
    lists = [values.pop(key) for key in list(values) if key.strip().lower() == "acl"]
    try:
        if len(lists) > 1 or None in lists:
            raise ValueError("acl must be one list of principals")
        return _checked({"acl": lists[0] if lists else None, "metadata": values})
    except ValueError as error:
        raise DocumentError("access", f"hidden, because its front matter is not valid: {error}") from error


def stated_list(front_matter: Sidecar, sidecar: Sidecar) -> OwnList | None:
    """The document's own list. A sidecar's overrules the front matter's."""
    acl = front_matter.acl if sidecar.acl is None else sidecar.acl
    return None if acl is None else OwnList(acl=acl, in_sidecar=sidecar.acl is not None)


def labelled(configured: Labels, front_matter: Sidecar, sidecar: Sidecar) -> Labels:
    own, metadata = stated_list(front_matter, sidecar), front_matter.metadata | sidecar.metadata
    update = {"document_acl": own.acl if own else OPEN, "metadata": metadata | configured.metadata}
    return configured.model_copy(update=update)


def _is_cut_short(data: bytes, suffix: str, had_list: bool) -> bool:
    """Whether the file ends inside its front matter, where an `acl` line may still be to come."""
    text = data[:_MAX_SIDECAR].replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xfe\xff")  # Also from UTF-16.
    opening = _UNCLOSED.match(text)
    if not opening or format_of(suffix, data[:HEAD_BYTES]) not in WITH_FRONT_MATTER:
        return False
    return had_list or bool(_ONLY_FIELDS.fullmatch(text, opening.end()))


def _holds_list(value: JsonValue) -> bool:
    return isinstance(value, dict) and any(
        key.strip().lower() in ("acl", "acls") or _holds_list(inner) for key, inner in value.items()
    )


def _no_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("a key is there twice")
    return found


def _checked(values: object) -> Sidecar:
    json.dumps(values, allow_nan=False, ensure_ascii=False).encode()  # Refuses NaN and lone surrogates.
    try:
        return Sidecar.model_validate(values)
    except ValidationError as error:
        raise ValueError(explain(error, Sidecar)) from error
