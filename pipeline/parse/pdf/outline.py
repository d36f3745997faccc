"""Turns a PDF's outline (its bookmarks) into headings."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from pypdf import PdfReader

from ragline.pipeline.parse.pages import Line, Page, Piece

_NOT_WORD = re.compile(r"[\W_]+")
_NUMBER = re.compile(r"((?:chapter|part|appendix|section)?(?:\d+|[ivx]+|[a-z]\d*))?")
_NO_TITLE = re.compile(r"^(page|slide|trang|sheet|blank page)?[\W\d]*$|\.\w{3,4}$|^\S*[_\d]\S*$", re.I)


class _Bookmark(NamedTuple):
    title: str
    level: int
    top: float  # A share of the page's height.


def apply_outline(pages: Sequence[Page], reader: PdfReader) -> None:
    """Makes the bookmarks headings, in place. Headings known only by their font are ranked below them."""
    outline: defaultdict[int, list[_Bookmark]] = defaultdict(list)
    with suppress(Exception):  # pypdf raises many kinds on a flawed file.
        for number, mark in _bookmarks(reader, reader.outline, 1):
            outline[number].append(mark)
    level = 0
    for page in pages:
        marked = {id(piece) for mark in outline[page.number] if (piece := _place_heading(page, mark))}
        for piece in page.pieces:
            if id(piece) in marked:
                level = piece.level
            elif piece.kind == "heading":
                piece.level = max(piece.level, level + 1)


def _bookmarks(reader: PdfReader, nodes: Sequence[Any], level: int) -> Iterator[tuple[int, _Bookmark]]:
    """Yields each bookmark with its page number."""
    for node in nodes:
        if isinstance(node, list):
            yield from _bookmarks(reader, node, level + 1)
        elif (index := reader.get_destination_page_number(node)) is not None:
            top = 0.0
            with suppress(Exception):
                top = 1 - float(node.top) / float(reader.pages[index].mediabox.top)
            yield index + 1, _Bookmark(" ".join(node.title.split()), level, top)


def _letters(text: str) -> str:
    return _NOT_WORD.sub("", unicodedata.normalize("NFKC", text).casefold())


def _place_heading(page: Page, mark: _Bookmark) -> Piece | None:
    """Makes a heading of the lines that spell the title, or else adds one where the bookmark points."""
    title = _letters(mark.title)
    if not title or len(mark.title) > 200 or not page.pieces:
        return None
    found = []
    for index, piece in enumerate(page.pieces):
        if piece.kind in ("table", "code", "entry"):
            continue
        lines = [_letters(line.text) for line in piece.lines]
        for start in range(len(lines) if title in "".join(lines) else 0):
            for end in range(start + 1, min(start + 4, len(lines)) + 1):
                text = "".join(lines[start:end])
                if text.endswith(title) and _NUMBER.fullmatch(text[: -len(title)]):
                    found.append((abs(piece.lines[start].top - mark.top), index, start, end))
    if found:
        _, index, start, end = min(found)
        piece = page.pieces[index]
        heading = Piece("heading", piece.lines[start:end], mark.level)
        before = Piece(piece.kind, piece.lines[:start], piece.level)
        page.pieces[index : index + 1] = [before, heading, Piece("paragraph", piece.lines[end:])]
        return heading
    headings = (_letters(piece.text) for piece in page.pieces if piece.kind == "heading")
    similar = any(len(text) > 3 and (text in title or title in text) for text in headings)
    if similar or _NO_TITLE.search(mark.title):
        return None
    below = (i for i, piece in enumerate(page.pieces) if piece.lines and piece.lines[-1].bottom >= mark.top)
    heading = Piece("heading", [Line(mark.title, mark.top, mark.top)], mark.level)
    page.pieces.insert(next(below, len(page.pieces)), heading)
    return heading
