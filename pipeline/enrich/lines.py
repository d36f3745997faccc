"""A document as lines that may be headings, and the headings found among them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from ragline.schemas.document import Block

# A PDF or OCR may join a Vietnamese heading to the line before it, so these start a line of their own.
_BREAK = re.compile(r"\n| (?=(?:Điều|ĐIỀU|Mục|MỤC|Tiểu mục) \d+[a-zđ]?[.:]|(?:Chương|CHƯƠNG) [IVXLC]+\b)")
_STARRED = re.compile(r"\*\*([^*]+)\*\*")


class Line(NamedTuple):
    text: str  # Empty for a table or code.
    block: Block
    place: int  # Of the block.
    start: int
    end: int
    bold: bool = False

    @property
    def whole(self) -> bool:
        return self.start == 0 and self.end == len(self.block.text)

    @property
    def inline(self) -> bool:
        return self.start > 0 and self.block.text[self.start - 1] != "\n"


@dataclass
class Heading:
    """Takes the place of `lines[first:stop]`, of which `body` is left. A lower rank holds a higher one."""

    first: int
    stop: int
    text: str
    rank: float
    body: str = ""
    label: str = ""  # As "điều", and empty for an outline number or bold text.
    number: str = ""
    level: int = 0


def is_real(lines: Sequence[Line], heading: Heading) -> bool:
    """Whether the parser found it too."""
    return lines[heading.first].block.kind == "heading"


def lines_of(blocks: Sequence[Block]) -> Iterator[Line]:
    for place, block in enumerate(blocks):
        if block.kind in ("table", "code"):
            yield Line("", block, place, 0, len(block.text))
            continue
        start = 0
        for text in _BREAK.split(block.text):
            starred = _STARRED.match(text)
            bold = block.bold or bool(starred and starred.end() == len(text))
            if bare := (text.replace("**", "", 2) if starred else text).strip():
                yield Line(bare, block, place, start, start + len(text), bold)
            start += len(text) + 1


def rebuild(lines: Sequence[Line], headings: Sequence[Heading]) -> Iterator[Block]:
    """The blocks again, cut around the headings."""
    done, starts = 0, {heading.first for heading in headings}
    for heading in headings:
        yield from _blocks(lines[done : heading.first])
        page = lines[heading.first].block.page
        yield Block(kind="heading", text=heading.text, level=heading.level, page=page)
        done = heading.stop
        if heading.body:
            last = lines[done - 1]
            while done < len(lines) and lines[done].place == last.place and done not in starts:
                done += 1
            rest = last.block.text[last.end : lines[done - 1].end]
            yield Block(kind="paragraph", text=heading.body + rest, page=last.block.page)
    yield from _blocks(lines[done:])


def _blocks(lines: Sequence[Line]) -> Iterator[Block]:
    for _, group in groupby(lines, key=lambda line: line.place):
        run = list(group)
        block = run[0].block
        text = block.text[run[0].start : run[-1].end]
        yield block if text == block.text else block.model_copy(update={"text": text})
