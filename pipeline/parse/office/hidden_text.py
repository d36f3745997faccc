"""Rewrites DOCX, OpenDocument and RTF files before parsing, so that only visible text is read, as shown."""

import re
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress

from lxml import etree

from ragline.pipeline.parse.formats import Format
from ragline.pipeline.parse.office.package import open_zip, read_part, with_parts

_W = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_OFFICE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}"
_TEXT = "{urn:oasis:names:tc:opendocument:xmlns:text:1.0}"
_WORD_PART = re.compile(r"word/(document|header|footer|footnotes|endnotes)\d*\.xml")
_MAX_SHEET_BYTES = 32 * 2**20  # A parsed tree takes several times as much memory as its XML.
_RTF_HIDDEN = re.compile(rb"\\(v|deleted)(?![a-z])")
_RTF_TOKEN = re.compile(rb"\\([a-zA-Z]+)(-?\d+)? ?|\\'..|\\.|[{}]|[^\\{}]+", re.S)
_RTF_CHARACTERS = set(b"u tab emdash endash bullet lquote rquote ldblquote rdblquote".split())


def only_visible(data: bytes, kind: Format) -> bytes:
    if kind == "DOCX":
        names = filter(_WORD_PART.fullmatch, open_zip(data).namelist())
        return _rewrite(data, list(names), rb"\bvanish\b|noBreakHyphen|superscript", _edit_runs)
    if kind == "ODT":
        return _rewrite(data, ["content.xml"], rb':annotation|:display="none"', _drop_hidden)
    if kind == "ODS" and open_zip(data).getinfo("content.xml").file_size <= _MAX_SHEET_BYTES:
        return _rewrite(data, ["content.xml"], rb"value-type", _cells_to_text)
    return _visible_rtf(data) if kind == "RTF" else data


def _rewrite(data: bytes, names: list[str], pattern: bytes, edit: Callable[[etree.Element], None]) -> bytes:
    """Applies `edit` to the parts that match `pattern`. Others are not parsed, which saves time."""
    archive = open_zip(data)
    parts = {name: read_part(archive, name) for name in names if re.search(pattern, archive.read(name))}
    for part in parts.values():
        edit(part)
    return with_parts(archive, parts) if parts else data


def _edit_runs(root: etree.Element) -> None:
    """Empties the hidden runs of a Word part, and spells out no-break hyphens and exponents."""
    for hyphen in list(root.iter(f"{_W}noBreakHyphen")):  # anydoc drops it, and 10-20 would read 1020.
        hyphen.tag, hyphen.text = f"{_W}t", "-"
    before = ""
    for run in list(root.iter(f"{_W}r")):
        hidden = run.find(f"{_W}rPr/{_W}vanish")
        if hidden is not None and hidden.get(f"{_W}val") not in ("0", "false", "off"):
            del run[:]
        elif (text := run.find(f"{_W}t")) is not None and text.text:
            raised = run.find(f"{_W}rPr/{_W}vertAlign[@{_W}val='superscript']") is not None
            if raised and before[-1:].isdigit() and text.text.lstrip("-−")[:1].isdigit():
                text.text = f"^{text.text}"  # Otherwise ten to the sixth would read 106.
            before = "" if raised else text.text


def _drop_hidden(root: etree.Element) -> None:
    hidden = root.findall(f".//{_TEXT}section[@{_TEXT}display='none']")
    for element in [*hidden, *root.iter(f"{_OFFICE}annotation")]:
        element.clear(keep_tail=True)
        element.tag = "unseen"
    etree.strip_tags(root, "unseen")


def _cells_to_text(root: etree.Element) -> None:
    """Makes each cell a string, because calamine would read its raw value and not its formatted text."""
    _drop_hidden(root)
    for cell in root.iter("{*}table-cell"):
        if cell.find(f"{_TEXT}p") is not None:
            for name in [key for key in cell.keys() if key.startswith(_OFFICE)]:  # noqa: SIM118
                del cell.attrib[name]
            cell.set(f"{_OFFICE}value-type", "string")


def _visible_rtf(data: bytes) -> bytes:
    if not data.rstrip(b"\0 \r\n").endswith(b"}") and data.count(b"{") > data.count(b"}"):
        raise ValueError("it is cut short")  # anydoc would silently read only the first part.
    data = data.removeprefix(b"\xef\xbb\xbf")
    if not data.startswith(rb"{\rtf"):  # A fragment, as pandoc writes by default.
        data = rb"{\rtf1\ansi %b}" % data
    with suppress(UnicodeDecodeError):  # If it is not UTF-8, it is in the code page that it declares.
        data = re.sub(r"[^\0-\x7f]+", _rtf_escape, data.decode()).encode()
    return b"".join(_visible_rtf_tokens(data)) if _RTF_HIDDEN.search(data) else data


def _rtf_escape(text: re.Match[str]) -> str:
    units = struct.iter_unpack("<h", text[0].encode("utf-16-le"))
    return r"{\uc1" + "".join(rf"\u{unit}?" for (unit,) in units) + "}"


def _visible_rtf_tokens(data: bytes) -> Iterator[bytes]:
    """Yields all tokens but the text under \\v or \\deleted, each of which lasts to the end of its group."""
    groups: list[set[bytes]] = [set()]
    position = 0
    while token := _RTF_TOKEN.search(data, position):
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
        elif groups[-1] and token[0] != rb"\*" and (word is None or word in _RTF_CHARACTERS):
            continue
        yield data[token.start() : position]
