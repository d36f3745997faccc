"""Spans, the stretches of a block that chunks are made of: splits them, packs them and renders them."""

import re
import unicodedata
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import accumulate, groupby, pairwise
from typing import NamedTuple

from ragline.pipeline.chunk.token_counts import estimate

Path = tuple[str, ...]  # The headings above a block, outermost first.


class Gap(IntEnum):
    """How good a place to split a gap is, from worst to best."""

    GLUE = 0  # After a heading, which belongs with its text.
    CHARACTER = 1
    WORD = 2
    CLAUSE = 3
    LINE = 4
    SENTENCE = 5
    ITEM = 6  # Between list items, table rows or lines of code.
    STANZA = 7  # At a blank line in code, or before a top-level list item.
    DEFINITION = 8  # Before unindented code that follows a blank line.
    BLOCK = 9
    SECTION = 100  # Before a heading. The heading's level is subtracted.


# A possible boundary: its Gap, and a hash of the text after it that decides between equal gaps.
Seam = tuple[int, int]


@dataclass(eq=False, slots=True)
class Part:
    """A block, with its section and all that the chunker has worked out about it."""

    kind: str
    text: str
    page: int | None
    section: Path
    gap: int  # The Gap before it.
    context: str = ""
    # Estimated tokens that a chunk starting here spends on its context, and on `head` and `tail`.
    context_size: int = 0
    frame_size: int = 0
    # The frame, which every piece of the block opens and closes with: a table's header, or code fences.
    head: str = ""
    tail: str = ""
    # `tables.measure` sets these, for tables and code only.
    measured: bool = False
    fits_child: bool = False
    fits_parent: bool = False


class Span(NamedTuple):
    """`part.text[start:end]`, with the seam before it and its estimated size in tokens."""

    part: Part
    start: int
    end: int
    seam: Seam
    size: int

    @property
    def overhead(self) -> int:
        return self.part.context_size + (self.part.frame_size if self.start else 0)


# Each pattern ends where a piece may start.
_LINE = r"\n(?=[^\n])"
_INLINE = ((Gap.CLAUSE, r"[,;:|]\s+|[，、；：]"), (Gap.WORD, r"\s+"))
_SENTENCE = (Gap.SENTENCE, r"[.!?…।؟][\"'”’)\]]{0,3}\s+(?![a-z\s])|[。！？][”」』）]?")
_BLANK_LINES = ((Gap.DEFINITION, r"\n\n(?=[^\s})\]])"), (Gap.STANZA, r"\n\n(?=[^\n])"))
_SPLIT_PATTERNS = {
    "code": (*_BLANK_LINES, (Gap.ITEM, _LINE), *_INLINE),
    "table": ((Gap.ITEM, _LINE), _SENTENCE, *_INLINE),
    "list": ((Gap.STANZA, r"\n(?=\S)"), (Gap.ITEM, _LINE), _SENTENCE, *_INLINE),
}
_PROSE = (_SENTENCE, (Gap.LINE, _LINE), *_INLINE)


def span(part: Part, start: int, end: int, gap: int) -> Span:
    # Only the first characters are hashed, so that most edits to a span leave its seam as it was.
    rank = zlib.crc32(part.text[start : start + 48].encode(errors="replace")) * 0x9E3779B1 & 0xFFFFFFFF
    return Span(part, start, end, (gap, rank), estimate(part.text[start:end]) + (start == 0))


def refine(whole: Span, room: float) -> list[Span]:
    """Splits `whole` at its best gaps, until each piece fits `room` or cannot be split."""
    if whole.size <= room:
        return [whole]
    part = whole.part
    first, last = max(whole.start, len(part.head)), min(whole.end, len(part.text) - len(part.tail))
    for gap, candidates in _split_points(part, first, last):
        if points := [point for point in candidates if first < point < last]:
            pieces = (
                span(part, start, end, whole.seam[0] if start == whole.start else gap)
                for start, end in pairwise([whole.start, *points, whole.end])
                if not part.text[start:end].isspace()
            )
            return [refined for piece in pieces for refined in refine(piece, room)]
    return [whole]


def _split_points(part: Part, start: int, end: int) -> Iterator[tuple[int, Iterator[int] | range]]:
    """Yields each kind of gap, best first, with the positions in the text that have it."""
    text = part.text
    indent = end - len(text[start:end].lstrip())
    for gap, pattern in _SPLIT_PATTERNS.get(part.kind, _PROSE):
        yield gap, (match.end() for match in re.compile(pattern).finditer(text, indent, end))
    # Text without spaces splits at one character in 16, chosen by code point so that no edit shifts it.
    landmarks = (at for at in range(start + 1, end) if ord(text[at]) % 16 == 1 and text[at] != text[at - 1])
    yield Gap.CHARACTER, (at for at in landmarks if not unicodedata.category(text[at]).startswith("M"))
    yield Gap.CHARACTER, range(start, end, 32)
    yield Gap.CHARACTER, range(start, end)


def pack(sizes: Sequence[float], rooms: Sequence[float], seams: Sequence[Seam]) -> list[tuple[int, int]]:
    """Groups neighbouring items into ranges. One that starts at item i fits rooms[i], or is that item alone.

    seams[i] is the boundary before item i. Neighbours join from the weakest seam up, wherever they fit
    together. Position plays no part, so an insertion moves only the boundaries beside it.
    """
    total = [0.0, *accumulate(sizes)]
    start_of, end_of = list(range(-1, len(sizes))), list(range(1, len(sizes) + 1))
    for at in sorted(range(1, len(sizes)), key=seams.__getitem__):
        start, end = start_of[at], end_of[at]
        if total[end] - total[start] > rooms[start]:
            continue
        # The remainder of a section that was split does not join the section next to it.
        edges = [seams[edge][0] for edge in (start, end) if 0 < edge < len(sizes)]
        if seams[at][0] > Gap.BLOCK and any(edge < seams[at][0] for edge in edges):
            continue
        start_of[end], end_of[start] = start, end
    ranges, start = [], 0
    while start < len(sizes):
        ranges.append((start, end_of[start]))
        start = end_of[start]
    return ranges


def render(spans: Sequence[Span]) -> str:
    """Returns the Markdown of neighbouring spans."""
    texts = []
    for part, group in groupby(spans, key=lambda span: span.part):
        run = list(group)
        start, end = run[0].start, run[-1].end
        head, tail = part.head if start else "", part.tail if end < len(part.text) else ""
        texts.append(head + part.text[start:end].rstrip() + tail)
    return "\n\n".join(texts)


def embedded_text(context: str, text: str) -> str:
    return f"{context}\n\n{text}" if context else text
