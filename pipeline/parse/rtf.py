"""Readies RTF for anydoc, which misreads raw UTF-8 and takes hidden and deleted text for the body."""

import re
import struct
from collections.abc import Iterator
from contextlib import suppress

_UNSEEN = re.compile(rb"\\(v|deleted)(?![a-z])")
_TOKEN = re.compile(rb"\\([a-zA-Z]+)(-?\d+)? ?|\\'..|\\.|[{}]|[^\\{}]+", re.S)
_CHARACTERS = set(b"u tab emdash endash bullet lquote rquote ldblquote rdblquote".split())


def shown_rtf(data: bytes) -> bytes:
    if not data.rstrip(b"\0 \r\n").endswith(b"}") and data.count(b"{") > data.count(b"}"):
        raise ValueError("it is cut short")  # anydoc would read the first part and say nothing.
    data = data.removeprefix(b"\xef\xbb\xbf")
    if not data.startswith(rb"{\rtf"):  # A fragment, as pandoc writes by default.
        data = rb"{\rtf1\ansi %b}" % data
    with suppress(UnicodeDecodeError):  # Then its bytes are in the code page that it declares.
        data = re.sub(r"[^\0-\x7f]+", _escaped, data.decode()).encode()
    return b"".join(_seen(data)) if _UNSEEN.search(data) else data


def _escaped(text: re.Match[str]) -> str:
    units = struct.iter_unpack("<h", text[0].encode("utf-16-le"))
    return r"{\uc1" + "".join(rf"\u{unit}?" for (unit,) in units) + "}"


def _seen(data: bytes) -> Iterator[bytes]:
    """Every token but the characters under \\v or \\deleted. Each lasts to the end of its group."""
    groups: list[set[bytes]] = [set()]
    position = 0
    while token := _TOKEN.search(data, position):
        word, number, position = token[1], token[2], token.end()
        if token[0] == b"{":
            groups.append(set(groups[-1]))
        elif token[0] == b"}":
            groups = groups[:-1] or groups
        elif word == b"bin":
            position += max(0, int(number or 0))
        elif word == b"plain":
            groups[-1].clear()
        elif word in (b"v", b"deleted"):
            (groups[-1].discard if number == b"0" else groups[-1].add)(word)
        elif groups[-1] and token[0] != rb"\*" and (word is None or word in _CHARACTERS):
            continue
        yield data[token.start() : position]
