"""A page as lines with places, whichever reader found them, and its way into blocks."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Literal, NamedTuple

from ragline.pipeline.parse.blocks import list_block, one_line
from ragline.schemas.document import Block

# The line that opens a chapter or an article, as opposed to a wrapped "Điều 5 của Luật này".
_LABEL = re.compile(
    r"(?i:phần|chương|mục|điều|part|chapter|article|section)\s+(?:\d+(?:\.\d+)*[a-zđ]?|[IVXLC]+)\b[\s.:–—-]*(.?)"
)
_HYPHEN = re.compile(r"\w[-\xad‐]$")
_BULLET = re.compile(r"^(?:[•·●○◦▪■□‣⁃∙\ue000-\uf8ff]\s*|[-–*o]\s+)")
_MARKER = re.compile(r"\(?\w{1,4}[.)](?!\d)")
_END = (".", ":", ";", "!", "?", "”", '"', ")", "。")


class Line(NamedTuple):
    """A tab in `text` is a wide gap. `top` and `bottom` are shares of the page's height."""

    text: str
    top: float = 0.5
    bottom: float = 0.5
    size: float = 0.0  # Of its type; 0 if unknown.
    bold: bool = False


@dataclass
class Piece:
    # A "list" is one item of a list, and an "entry" one row of what looks like a table of contents.
    kind: Literal["heading", "paragraph", "list", "table", "code", "entry"]
    lines: list[Line]  # A table or code is one Line of finished Markdown.
    level: int = 0

    @property
    def text(self) -> str:
        """A line that ends in a hyphen keeps its break: the cleaner knows the document's words."""
        ends = ("\n" if _HYPHEN.search(line.text[-2:]) else " " for line in self.lines)
        return "".join(one_line(line.text) + end for line, end in zip(self.lines, ends, strict=True)).strip()


@dataclass
class Page:
    number: int
    pieces: list[Piece] = field(default_factory=list)
    width: float = 595.0  # In points.
    height: float = 842.0

    @property
    def text(self) -> str:
        return "\n".join(line.text for piece in self.pieces for line in piece.lines)


def is_label(text: str) -> bool:
    match = _LABEL.match(text)
    return bool(match and not match[1].islower() and match[1] not in {",", ";", ")"})


def page_blocks(page: Page) -> Iterator[Block]:
    pieces = [part for piece in _rejoined(page.pieces) for part in _split(piece)]
    for kind, run in groupby(pieces, lambda piece: piece.kind):
        if kind == "list":
            yield list_block(map(_item, run), page.number)
            continue
        for piece in run:
            text = piece.lines[0].text if kind in ("table", "code", "entry") else piece.text
            bold = kind == "paragraph" and all(line.bold for line in piece.lines)
            role = "paragraph" if kind == "entry" else kind
            yield Block(kind=role, text=text, level=piece.level, page=page.number, bold=bold)


def _item(piece: Piece) -> str:
    text = piece.text
    return "  " * piece.level + (text if _MARKER.match(text) else f"- {_BULLET.sub('', text)}")


def _rejoined(pieces: Sequence[Piece]) -> list[Piece]:
    """Makes one paragraph of a sentence that a column's end, or an uneven line, cut in two."""
    joined: list[Piece] = []
    for piece in (piece for piece in pieces if piece.lines):
        first = piece.lines[0].text
        if joined and joined[-1].kind in ("paragraph", "list") and piece.kind == "paragraph":
            last = joined[-1].lines[-1].text
            if first[:1].islower() and not (last.endswith(_END) or _MARKER.match(first)):
                joined[-1].lines.extend(piece.lines)
                continue
        joined.append(Piece(piece.kind, list(piece.lines), piece.level))
    return joined


def _split(piece: Piece) -> Iterator[Piece]:
    """Gives bold titles and the openings of chapters and articles blocks of their own."""
    if piece.kind in ("table", "code"):
        yield piece
        return
    lines, start = piece.lines, 0
    for index in range(1, len(lines) + 1):
        if index == len(lines) or _breaks(lines[start], lines[index - 1], lines[index], piece.kind):
            same = start == 0 or piece.kind == "heading"
            yield Piece(piece.kind if same else "paragraph", lines[start:index], piece.level if same else 0)
            start = index


def _breaks(first: Line, above: Line, line: Line, kind: str) -> bool:
    if is_label(line.text):
        ended = above.text.endswith(_END) or above.text.isupper() or is_label(first.text)
        return ended or line.bold or len(above.text) < 0.7 * len(first.text)
    if kind == "heading" or line.text[:1].islower():
        return False
    if _MARKER.match(line.text) and above.text.endswith(_END) and line.text[0].isdigit():
        return True
    if first.bold or line.bold:
        return above.bold != line.bold and (first.bold or above.text.endswith(_END))
    return is_label(first.text) and not line.text.isupper()
