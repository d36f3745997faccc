"""Finds what was plainly meant as a document's access list, but would not be read as one."""

import re

from pydantic import JsonValue

SEARCHED = 16_384  # How far into a file a misplaced list is looked for.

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
_ACL_LINE = re.compile(
    rf"^[ \t]*(?:<!--[ \t]*|[:{{][ \t]*)?{_KEY}(?:{_LIST}|{_LIST_WITHOUT_COLON})", re.M | re.I
)
# `acl hr, it`, `acl group: hr`, or `acl` alone. Only in lower case, because "ACL injuries" is prose.
_NO_COLON = re.compile(r"^acls?(?:[ \t;]+(?:(?:group|user|role|team): .*|\S+(?:, +\S+)*))?[ \t]*$", re.M)
_ONE_WORD_ACL = re.compile(rf"^[ \t]*{_KEY}[:=][ \t]*\S+[ \t]*$", re.M | re.I)
_VAGUE_LINE = re.compile(rf"^[ \t]*(?:{_VAGUE_NAME})\b *+[:=]?[\s\"'\[-]*{_PRINCIPAL}", re.M | re.I)
_MENTION = re.compile(rf"(?:{_NAME})\W{{0,9}}[:=]|{_PRINCIPAL}".encode())

_CODE_BLOCK = re.compile(r"^ *(```|~~~).*?(?:^ *\1|\Z)", re.M | re.S)
_COMMENTS = (
    r"(?:[\s\u200b\ufeff]+|(?s:<!--.*?-->|\{?/\*.*?\*/\}?|\{#.*?#\})|(?:#|//|%|;|\.\. |\[.*?\]: |<[!?]).*)*+"
)
_FENCE = r"(?:[-+\u2013\u2014]{2,}|\u2014)[ \t]*(?:ya?ml|toml|#.*)?[ \t]*\n"
_FIELDS = (
    r"""(?:(?:[ \t]*[:"']?[\w.-]+(?: \w+){0,2}["']? *[:=].*|[ \t]+\S.*|- .*|#.*|[\[\]{].*|<!--.*)(?:\n|\Z))"""
)
# Comments, headings or one stray line, then something like a fence, then fields.
_LATE_BLOCK = re.compile(
    rf"{_COMMENTS}(?:(?![`~<]).*(?<!:)\n\s*)??(?<![ \t]{{4}}){_FENCE}"
    rf"(?P<fields>(?:{_FIELDS}|\n(?! {{4}}|\t))*+)"
)
_UNFENCED_BLOCK = re.compile(rf"\n*(?![#\s])(?:{_FIELDS}|{_FENCE})*+")


def may_have_acl(data: bytes) -> bool:
    """A quick test that spares most files the decoding. Dropping NULs makes it work for UTF-16 too."""
    head = data[:SEARCHED].replace(b"\0", b"").lower()
    words = (b"acl", b"access", b"allow", b"group:", b"user:", b"role:", b"team:")
    return any(word in head for word in words) and bool(_MENTION.search(head))


def mentions_acl(source: str) -> bool:
    """Whether front matter that cannot be parsed has an access list."""
    source = _CODE_BLOCK.sub("", source)
    return any(line.search(source) for line in (_ANY_ACL, _ACL_LINE, _VAGUE_LINE, _NO_COLON))


def misplaced_in_fields(fields: dict[str, JsonValue], source: str) -> str | None:
    """Says what is wrong, if front matter with no `acl` has an access list under another name or key."""
    if path := _find_key(fields):
        return f"its front matter has `{path}`, which is not read as an access list"
    if _NO_COLON.search(source):
        return "the acl in its front matter has no colon after it"
    if _ACL_LINE.search(source) or _ONE_WORD_ACL.search(source):
        return "the acl in its front matter is indented, which makes it part of the value above"
    return None


def misplaced_in_text(text: str) -> str | None:
    """Says what is wrong, if the text starts with an access list that is not in front matter."""
    head = text[:SEARCHED]
    if (late := _LATE_BLOCK.match(head)) and any(
        line.search(late["fields"]) for line in (_ACL_LINE, _ONE_WORD_ACL, _VAGUE_LINE)
    ):
        return "its acl is in a block that does not open the file with a --- line"
    if (unfenced := _UNFENCED_BLOCK.match(head)) and _ACL_LINE.search(unfenced[0]):
        return "its acl is not inside front matter"
    return None


def _find_key(value: JsonValue) -> str | None:
    """The dotted path of the first key, at any depth, that means an access list."""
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
