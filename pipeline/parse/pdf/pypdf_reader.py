"""pypdf: the properties, the outline, and the text of pages that liteparse cannot read.

It raises all manner of exceptions on flawed files, and none of them may cost the text that was read.
"""

import io
import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from pypdf import PdfReader

from ragline.pipeline.parse.pdf.outline import Bookmark
from ragline.pipeline.parse.pdf.page import Line, Page, Piece

# pypdf logs every flaw that it works around. With no handler, Python prints them on stderr.
logging.getLogger("pypdf").addHandler(logging.NullHandler())


def open_reader(data: bytes, passwords: Sequence[str]) -> PdfReader | None:
    # A file that was cut short opens once it has an end: pypdf then rebuilds the table of its objects.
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
    """Those of the pages that give any text."""
    pages = []
    for number in numbers:
        with suppress(Exception):
            parts = re.split(r"\n\s*\n", reader.pages[number - 1].extract_text())
            lines = ([Line(line.strip()) for line in part.strip().splitlines()] for part in parts)
            pages.append(Page(number, [Piece("paragraph", part) for part in lines if part]))
    return [page for page in pages if page.pieces]


def read_properties(reader: PdfReader) -> dict[str, object]:
    names = {
        "title": "title",
        "author": "author",
        "created": "creation_date",
        "modified": "modification_date",
    }
    found = {}
    for key, name in names.items():
        with suppress(Exception):
            found[key] = getattr(reader.metadata, name)
    return found


def read_outline(reader: PdfReader) -> dict[int, list[Bookmark]]:
    """By page number."""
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
