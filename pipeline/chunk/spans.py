"""Stretches of a block: how they are cut finer, and how they are written out."""

import re
import unicodedata
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import NamedTuple

from ragline.pipeline.chunk.context import Path
from ragline.pipeline.chunk.pack import Gap, Seam
from ragline.pipeline.chunk.token_counts import estimate


@dataclass(eq=False, slots=True)
class Part:
    """A block in its place."""

    kind: str
    text: str
    page: int | None
    section: Path
    gap: int
    context: str = ""
    # Estimated tokens that a chunk starting here spends on its context, and on `head` and `tail`.
    context_size: int = 0
    frame_size: int = 0
    # What every piece of the block opens and closes with: a table's header, or fences.
    head: str = ""
    tail: str = ""
    # For tables and code, once they have been counted.
    measured: bool = False
    fits_child: bool = False
    fits_parent: bool = False


class Span(NamedTuple):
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
_INLINE = (
    (Gap.CLAUSE, r"[,;:|]\s+|[，、；：]"),
    (Gap.WORD, r"\s+"),
)
_SENTENCE = (Gap.SENTENCE, r"[.!?…।؟][\"'”’)\]]{0,3}\s+(?![a-z\s])|[。！？][”」』）]?")
_CUTS = {
    "code": (
        (Gap.DEFINITION, r"\n\n(?=[^\s})\]])"),
        (Gap.STANZA, r"\n\n(?=[^\n])"),
        (Gap.ITEM, _LINE),
        *_INLINE,
    ),
    "table": ((Gap.ITEM, _LINE), _SENTENCE, *_INLINE),
    "list": ((Gap.STANZA, r"\n(?=\S)"), (Gap.ITEM, _LINE), _SENTENCE, *_INLINE),
}
_PROSE = (_SENTENCE, (Gap.LINE, _LINE), *_INLINE)


def span(part: Part, start: int, end: int, gap: int) -> Span:
    # Only the first characters are hashed, so that most edits to a span leave its seam as it was.
    rank = zlib.crc32(part.text[start : start + 48].encode(errors="replace")) * 0x9E3779B1 & 0xFFFFFFFF
    return Span(part, start, end, (gap, rank), estimate(part.text[start:end]) + (start == 0))


def refine(whole: Span, room: float) -> list[Span]:
    """`whole`, cut at its best gaps until each piece has at most `room` in size or cannot be cut."""
    if whole.size <= room:
        return [whole]
    part = whole.part
    first, last = max(whole.start, len(part.head)), min(whole.end, len(part.text) - len(part.tail))
    for gap, candidates in _cuts(part, first, last):
        if cuts := [cut for cut in candidates if first < cut < last]:
            return [
                piece
                for start, end in pairwise([whole.start, *cuts, whole.end])
                if not part.text[start:end].isspace()
                for piece in refine(
                    span(part, start, end, whole.seam[0] if start == whole.start else gap), room
                )
            ]
    return [whole]


def _cuts(part: Part, start: int, end: int) -> Iterator[tuple[int, Iterator[int] | range]]:
    text = part.text
    indent = end - len(text[start:end].lstrip())
    for gap, pattern in _CUTS.get(part.kind, _PROSE):
        yield gap, (match.end() for match in re.compile(pattern).finditer(text, indent, end))
    # With no spaces to go by, one character in 16 is a landmark that an edit elsewhere does not move.
    landmarks = (at for at in range(start + 1, end) if ord(text[at]) % 16 == 1 and text[at] != text[at - 1])
    yield Gap.CHARACTER, (at for at in landmarks if not unicodedata.category(text[at]).startswith("M"))
    yield Gap.CHARACTER, range(start, end, 32)
    yield Gap.CHARACTER, range(start, end)


def render(spans: Sequence[Span]) -> str:
    """The Markdown of neighbouring spans."""
    texts = []
    for part, group in groupby(spans, key=lambda span: span.part):
        run = list(group)
        start, end = run[0].start, run[-1].end
        head, tail = part.head if start else "", part.tail if end < len(part.text) else ""
        texts.append(head + part.text[start:end].rstrip() + tail)
    return "\n\n".join(texts)
