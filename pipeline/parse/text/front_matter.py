"""YAML and TOML front matter. Access depends on it, so it is read without parsing the document."""

import math
import re
from collections.abc import Iterator
from datetime import date, time
from typing import TYPE_CHECKING

from pydantic import JsonValue

from ragline.pipeline.parse.formats import FRONT_MATTER_FENCE, HEAD_BYTES, WITH_FRONT_MATTER, format_of
from ragline.pipeline.parse.text.decode import decode
from ragline.pipeline.parse.text.misplaced_acl import (
    may_have_acl,
    mentions_acl,
    misplaced_in_fields,
    misplaced_in_text,
)
from ragline.schemas.errors import DocumentError

if TYPE_CHECKING:
    import yaml

# Values and characters once aliases are expanded: a few lines of YAML can stand for gigabytes.
MAX_SIZE = 1_000_000

# Spares most files the decoding: in any encoding, only these bytes can come before the fence.
_MAY_OPEN = re.compile(rb"[\0-\x1a\x1c- \x80-\xff]*[-+\x1b]")
_CLOSING = {"---": re.compile(r"^(---|\.\.\.)[ \t]*$", re.M), "+++": re.compile(r"^\+\+\+[ \t]*$", re.M)}
_HOW_TO_WRITE = (
    'Start the file with a --- line, then acl: ["group:NAME"] with no indent, then another --- line'
)


def read_front_matter(data: bytes, suffix: str) -> dict[str, JsonValue]:
    """The fields of a file of prose. Raises DocumentError if it has an access list that cannot be read."""
    if not (_MAY_OPEN.match(data) or may_have_acl(data)) or format_of(suffix, data) not in WITH_FRONT_MATTER:
        return {}
    try:
        text = decode(data)
    except DocumentError:
        if mentions_acl(data[:HEAD_BYTES].decode("ascii", "ignore")):
            raise DocumentError("access", "the file has an acl line but holds binary data") from None
        return {}
    return split_front_matter(text)[0]


def split_front_matter(text: str) -> tuple[dict[str, JsonValue], str]:
    """The fields and the text after them. Front matter that cannot be read stays in the text."""
    fields, source, body = _split(text)
    if "acl" not in fields and (fault := misplaced_in_fields(fields, source) or misplaced_in_text(body)):
        raise DocumentError("access", f"hidden, because {fault}. {_HOW_TO_WRITE}")
    return fields, body


def _split(text: str) -> tuple[dict[str, JsonValue], str, str]:
    """Returns the fields, the source that they were read from, and the rest of the text."""
    opening = FRONT_MATTER_FENCE.match(text)
    if not opening:
        return {}, "", text
    closing = _CLOSING[opening[1]].search(text, opening.end())
    end = closing.start() if closing else len(text)
    source = text[opening.end() : end]
    try:
        if not closing:
            raise ValueError(f"it has no closing {opening[1]} line")
        return _fields(source, opening[1]), source, text[closing.end() :]
    except (ValueError, RecursionError) as error:
        if mentions_acl(source):
            cause = " ".join(str(error).split())
            raise DocumentError(
                "access", f"the front matter has an acl but cannot be read: {cause}. {_HOW_TO_WRITE}"
            ) from None
        # The blank line keeps Markdown from taking the closing dashes for a heading's underline.
        return {}, "", f"{text[:end]}\n{text[end:]}"


def _fields(source: str, fence: str) -> dict[str, JsonValue]:
    if not source.strip():
        return {}
    if fence == "+++":
        import tomllib

        pairs = list(tomllib.loads(source).items())
    else:
        pairs = _yaml_pairs(source)
    # `ACL:` means to restrict the document no less than `acl:` does.
    keys = ["acl" if key.strip().lower() == "acl" else key for key, _ in pairs]
    if keys.count("acl") > 1:
        raise DocumentError("access", "the front matter gives acl more than once")
    return {_utf8(key): _json(value) for key, (_, value) in zip(keys, pairs, strict=True)}


def _yaml_pairs(source: str) -> list[tuple[str, object]]:
    """The top-level keys and values, repeats included: a dict would keep the last and say nothing."""
    import yaml

    try:
        loader = yaml.SafeLoader(source)
        root = loader.get_single_node()
        if not isinstance(root, yaml.MappingNode):
            raise ValueError("it is not a set of `key: value` lines")
        size = 0
        for node in _expand(root):
            size += 10 + len(node.value)
            if size > MAX_SIZE:
                raise ValueError("it is too large once its aliases are expanded")
        loader.flatten_mapping(root)
        return [(str(key.value), loader.construct_object(value, deep=True)) for key, value in root.value]
    except (yaml.YAMLError, LookupError, AttributeError, TypeError) as error:  # The last three: bad !!tags.
        raise ValueError(getattr(error, "problem", None) or error) from None


def _expand(node: "yaml.Node") -> Iterator["yaml.Node"]:
    yield node
    if isinstance(node.value, list):
        for item in node.value:
            for child in item if isinstance(item, tuple) else (item,):
                yield from _expand(child)


def _json(value: object) -> JsonValue:
    match value:
        case dict():
            return {str(_json(key)): _json(item) for key, item in value.items()}
        case list() | tuple():
            return [_json(item) for item in value]
        case set():
            return [_json(item) for item in sorted(value, key=str)]
        case date() | time():
            return value.isoformat()
        case float() if math.isfinite(value):
            return value
        case int() if abs(value) < 2**63:
            return value
        case None:
            return None
    return _utf8(str(value))


def _utf8(text: str) -> str:
    """YAML's escapes can spell surrogates. Pairs are joined, and lone ones replaced."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
