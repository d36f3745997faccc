"""Reads a PDF's properties and outline with pypdf, and the text of pages that liteparse cannot read.

pypdf raises many kinds of exception on flawed files. All are suppressed, to keep the text already read.
"""

import io
import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from pypdf import PdfReader

from ragline.pipeline.parse.pages import Line, Page, Piece
from ragline.pipeline.parse.pdf.outline import Bookmark

_DATE_NAMES = {"created": "creation_date", "modified": "modification_date"}
# pypdf logs every flaw that it works around. With no handler, Python prints them on stderr.
logging.getLogger("pypdf").addHandler(logging.NullHandler())


def open_reader(data: bytes, passwords: Sequence[str]) -> PdfReader | None:
    # A truncated file opens once it is given an ending: pypdf then rebuilds its xref table.
    for ending in (b"", b"\nstartxref\n0\n%%EOF\n"):
        with suppress(Exception):
            reader = PdfReader(io.BytesIO(data + ending))
            return reader if not reader.is_encrypted or any(map(reader.decrypt, ["", *passwords])) else None
    return None


def count_pages(reader: PdfReader) -> int:
    with suppress(Exception):
        return len(reader.pages)
    return 0


def read_pages(reader: PdfReader, numbers: Iterable[int]) -> list[Page]:
    """Returns those of the numbered pages that give any text."""
    pages = []
    for number in numbers:
        with suppress(Exception):
            parts = re.split(r"\n\s*\n", reader.pages[number - 1].extract_text())
            lines = ([Line(line.strip()) for line in part.strip().splitlines()] for part in parts)
            pages.append(Page(number, [Piece("paragraph", part) for part in lines if part]))
    return [page for page in pages if page.pieces]


def read_properties(reader: PdfReader) -> dict[str, object]:
    found = {}
    for key in ("title", "author", "created", "modified"):
        with suppress(Exception):
            found[key] = getattr(reader.metadata, _DATE_NAMES.get(key, key))
    return found


def read_outline(reader: PdfReader) -> dict[int, list[Bookmark]]:
    """Returns the bookmarks by page number."""
    found = defaultdict(list)

    def walk(nodes: Sequence[Any], level: int) -> None:
        for node in nodes:
            if isinstance(node, list):
                walk(node, level + 1)
            elif (index := reader.get_destination_page_number(node)) is not None:
                top = 0.0
                with suppress(Exception):
                    top = 1 - float(node.top) / float(reader.pages[index].mediabox.top)
                found[index + 1].append(Bookmark(" ".join(node.title.split()), level, top))

    with suppress(Exception):
        walk(reader.outline, 1)
    return found
