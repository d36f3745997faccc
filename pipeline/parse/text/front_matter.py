"""Reads YAML and TOML front matter. Access depends on it, so it is read without parsing the document.

Text that was plainly meant as an access list, but cannot be read as one, fails the document and hides it.
"""

import math
import re
from collections.abc import Iterator
from datetime import date, time
from itertools import accumulate

from pydantic import JsonValue

from ragline.pipeline.parse.decode import decode
from ragline.pipeline.parse.formats import FRONT_MATTER_FENCE, HEAD_BYTES, WITH_FRONT_MATTER, format_of
from ragline.schemas.errors import DocumentError

# The limit on values and characters once aliases are expanded: a few lines of YAML can stand for gigabytes.
_MAX_SIZE = 1_000_000

# A test that avoids decoding most files: in any encoding, only these bytes can come before the opening fence.
_MAY_OPEN = re.compile(rb"[\0-\x1a\x1c- \x80-\xff]*[-+\x1b]")
_CLOSING = {"---": re.compile(r"^(---|\.\.\.)[ \t]*$", re.M), "+++": re.compile(r"^\+\+\+[ \t]*$", re.M)}
_HOW_TO_WRITE = (
    'Start the file with a --- line, then acl: ["group:NAME"] with no indent, then another --- line'
)

# The rest of these patterns find an access list that is misspelled or misplaced.
_SEARCHED = 16_384  # How many bytes or characters at the start of a file are searched.
_NAME = (
    r"_?(?:(?:x|ragline|doc|document|read|meta|metadata)[-_. ]?)?acls?(?:[-_ ]?list)?"
    r"|access[-_ ]?(?:control[-_ ]?)?lists?|allow(?:ed)?[-_ ]?(?:groups|users|roles|readers|principals)"
)
# These keys have other uses too, so they count only if their value names a user or a group.
_VAGUE_NAME = (
    r"alc|acll|aacl|accl|access(?:[-_ ]?control)?|permissions?|readers?|principals?|allow(?:ed)?"
    r"|groups|visibility|visible[-_ ]?to|restricted(?:[-_ ]?to)?"
)
_PRINCIPAL = r"\b(?:group|user|role|team):\w"
_KEY = rf"""["']?(?:{_NAME})["']?[^\S\n]*"""
_ANY_ACL = re.compile(rf"(?:^|[{{,])[^\S\n]*(?:- )?{_KEY}[:=：\[]", re.M | re.I)
# Prose can start with "ACL:" too, so this needs a value that looks like a list.
_LIST = rf"""[:=]\s*(?:\[(?![^\]\n]*\][(\[])|-[ \t]+\S+[ \t]*$|["']?{_PRINCIPAL})"""
_LIST_WITHOUT_COLON = rf"""[ \t;,."'\[-]{{0,9}}{_PRINCIPAL}"""
_LINE_START = r"^[ \t]*(?:<!--[ \t]*|[:{][ \t]*)?"
_ACL_LINE = re.compile(rf"{_LINE_START}{_KEY}(?:{_LIST}|{_LIST_WITHOUT_COLON})", re.M | re.I)
# Matches `acl hr, it`, `acl group: hr` or `acl` alone. Lower case only, because "ACL injuries" is prose.
_NO_COLON = re.compile(r"^acls?(?:[ \t;]+(?:(?:group|user|role|team): .*|\S+(?:, +\S+)*))?[ \t]*$", re.M)
_ONE_WORD_ACL = re.compile(rf"^[ \t]*{_KEY}[:=][ \t]*\S+[ \t]*$", re.M | re.I)
_VAGUE_LINE = re.compile(rf"^[ \t]*(?:{_VAGUE_NAME})\b *+[:=]?[\s\"'\[-]*{_PRINCIPAL}", re.M | re.I)
_MENTION = re.compile(rf"(?:{_NAME})\W{{0,9}}[:=]|{_PRINCIPAL}".encode())

_CODE_BLOCK = re.compile(r"^ *(```|~~~).*?(?:^ *\1|\Z)", re.M | re.S)
_BLOCK_COMMENT = r"(?s:<!--.*?-->|\{?/\*.*?\*/\}?|\{#.*?#\})"
_COMMENTS = rf"(?:[\s\u200b\ufeff]+|{_BLOCK_COMMENT}|(?:#|//|%|;|\.\. |\[.*?\]: |<[!?]).*)*+"
_FENCE = r"(?:[-+\u2013\u2014]{2,}|\u2014)[ \t]*(?:ya?ml|toml|#.*)?[ \t]*\n"
_PAIR = r"""[ \t]*[:"']?[\w.-]+(?: \w+){0,2}["']? *[:=].*"""
_FIELDS = rf"(?:(?:{_PAIR}|[ \t]+\S.*|- .*|#.*|[\[\]{{].*|<!--.*)(?:\n|\Z))"
# Front matter that comes too late: comments, headings or one stray line, then a fence, then fields.
_LATE_BLOCK = re.compile(
    rf"{_COMMENTS}(?:(?![`~<]).*(?<!:)\n\s*)??(?<![ \t]{{4}}){_FENCE}"
    rf"(?P<fields>(?:{_FIELDS}|\n(?! {{4}}|\t))*+)"
)
_UNFENCED_BLOCK = re.compile(rf"\n*(?![#\s])(?:{_FIELDS}|{_FENCE})*+")


def read_front_matter(data: bytes, suffix: str) -> dict[str, JsonValue]:
    """Returns a text file's front matter. Raises DocumentError if it has an acl that cannot be read."""
    if not (_MAY_OPEN.match(data) or _may_have_acl(data)) or format_of(suffix, data) not in WITH_FRONT_MATTER:
        return {}
    try:
        text = decode(data)
    except DocumentError:
        if _mentions_acl(data[:HEAD_BYTES].decode("ascii", "ignore")):
            raise DocumentError("access", "the file has an acl line but holds binary data") from None
        return {}
    return split_front_matter(text)[0]


def split_front_matter(text: str) -> tuple[dict[str, JsonValue], str]:
    """Returns the fields and the text after them. Front matter that cannot be read stays in the text."""
    fields, source, body = _split(text)
    if "acl" not in fields and (fault := _misplaced_acl(fields, source, body[:_SEARCHED])):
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
        if _mentions_acl(source):
            reason = f"the front matter has an acl but cannot be read. {_HOW_TO_WRITE}"
            raise DocumentError("access", reason, quote=" ".join(str(error).split())) from None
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
    # The key `acl` counts in any case, since whoever wrote `ACL:` meant to restrict the document too.
    keys = ["acl" if key.strip().lower() == "acl" else key for key, _ in pairs]
    if keys.count("acl") > 1:
        raise DocumentError("access", "the front matter gives acl more than once")
    return {_without_surrogates(key): _to_json(value) for key, (_, value) in zip(keys, pairs, strict=True)}


def _yaml_pairs(source: str) -> list[tuple[str, object]]:
    """Returns the top-level keys and values, with repeats: a dict would silently keep only the last."""
    import yaml

    def walk(node: yaml.Node) -> Iterator[yaml.Node]:
        yield node
        for item in node.value if isinstance(node.value, list) else ():
            for child in item if isinstance(item, tuple) else (item,):
                yield from walk(child)

    try:
        loader = yaml.SafeLoader(source)
        root = loader.get_single_node()
        if not isinstance(root, yaml.MappingNode):
            raise ValueError("it is not a set of `key: value` lines")
        if any(size > _MAX_SIZE for size in accumulate(10 + len(node.value) for node in walk(root))):
            raise ValueError("it is too large once its aliases are expanded")
        loader.flatten_mapping(root)
        return [(str(key.value), loader.construct_object(value, deep=True)) for key, value in root.value]
    except (yaml.YAMLError, LookupError, AttributeError, TypeError) as error:  # Bad !!tags raise the last 3.
        raise ValueError(getattr(error, "problem", None) or error) from None


def _to_json(value: object) -> JsonValue:
    match value:
        case dict():
            return {str(_to_json(key)): _to_json(item) for key, item in value.items()}
        case list() | tuple():
            return [_to_json(item) for item in value]
        case set():
            return [_to_json(item) for item in sorted(value, key=str)]
        case date() | time():
            return value.isoformat()
        case float() if math.isfinite(value):
            return value
        case int() if abs(value) < 2**63:
            return value
        case None:
            return None
    return _without_surrogates(str(value))


def _without_surrogates(text: str) -> str:
    """YAML's escapes can spell surrogates. Pairs are joined, and lone ones replaced."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _may_have_acl(data: bytes) -> bool:
    """Whether the bytes mention access, which spares most files the decoding. NULs are dropped for UTF-16."""
    head = data[:_SEARCHED].replace(b"\0", b"").lower()
    words = (b"acl", b"access", b"allow", b"group:", b"user:", b"role:", b"team:")
    return any(word in head for word in words) and bool(_MENTION.search(head))


def _mentions_acl(source: str) -> bool:
    """Whether front matter that cannot be parsed has an access list."""
    source = _CODE_BLOCK.sub("", source)
    return any(line.search(source) for line in (_ANY_ACL, _ACL_LINE, _VAGUE_LINE, _NO_COLON))


def _misplaced_acl(fields: dict[str, JsonValue], source: str, head: str) -> str | None:
    """Says what is wrong, if an access list is under another key, or in the text after the front matter."""
    if path := _find_key(fields):
        return f"its front matter has `{path}`, which is not read as an access list"
    if _NO_COLON.search(source):
        return "the acl in its front matter has no colon after it"
    if _ACL_LINE.search(source) or _ONE_WORD_ACL.search(source):
        return "the acl in its front matter is indented, which makes it part of the value above"
    late = _LATE_BLOCK.match(head)
    if late and any(line.search(late["fields"]) for line in (_ACL_LINE, _ONE_WORD_ACL, _VAGUE_LINE)):
        return "its acl is in a block that does not open the file with a --- line"
    if (unfenced := _UNFENCED_BLOCK.match(head)) and _ACL_LINE.search(unfenced[0]):
        return "its acl is not inside front matter"
    return None


def _find_key(value: JsonValue) -> str | None:
    """Returns the dotted path of the first key, at any depth, that means an access list."""
    if isinstance(value, list):
        return next(filter(None, map(_find_key, value)), None)
    for key, item in value.items() if isinstance(value, dict) else ():
        if re.fullmatch(_NAME, key.strip(), re.I) and not isinstance(item, bool):
            return key
        if re.fullmatch(_VAGUE_NAME, key, re.I) and re.search(_PRINCIPAL, str(item)):
            return key
        if inner := _find_key(item):
            return f"{key}.{inner}"
    return None
