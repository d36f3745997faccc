"""Pages of positioned lines, from a PDF or from OCR: removes their running headers and makes blocks."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Literal, NamedTuple

from ragline.pipeline.parse.blocks import one_line
from ragline.schemas.document import Block

_LABEL_WORD = r"(?i:phần|chương|mục|điều|part|chapter|article|section)"
# Matches a line that opens a chapter or an article. The group tells it from a wrapped "Điều 5 của Luật này".
_LABEL = re.compile(rf"{_LABEL_WORD}\s+(?:\d+(?:\.\d+)*[a-zđ]?|[IVXLC]+)\b[\s.:–—-]*(.?)")
_HYPHEN = re.compile(r"\w[-\xad‐]$")
_BULLET = re.compile(r"^(?:[•·●○◦▪■□‣⁃∙\ue000-\uf8ff]\s*|[-–*o]\s+)")
_MARKER = re.compile(r"\(?\w{1,4}[.)](?!\d)")
_END = (".", ":", ";", "!", "?", "”", '"', ")", "。")

_MARGIN_HEIGHT = 0.12  # A share of the page's height, at the top and at the bottom.
_NEARBY_PAGES = 4  # A header can change with the chapter, and differ on left and right pages.
_MAX_SLIDE_TEXT = 1200  # Characters. Landscape pages with less on average are slides.
_PAGE = r"(?:page|trang|seite|página|p\.|tr\.)"
_TOTAL = r"(?:\s*(?:/|of|trên|von|de|sur)\s*\d+)?"
_PAGE_NUMBER = re.compile(rf"[-–—\s(\[]*({_PAGE}\s*)?(?:\d{{1,4}}|[ivx]{{1,6}}){_TOTAL}[-–—\s)\]]*", re.I)
# Matches a number that stands apart or follows "page". The number in "Invoice 1002" does neither.
_NUMBER_IN_LINE = re.compile(
    rf"(?:^|\t|[|•·–—-] |[.,] |\b{_PAGE} ?)(\d{{1,4}}){_TOTAL}(?=$|\t| [|•·–—-])|^(\d{{1,4}}) (?=\D)", re.I
)


class Line(NamedTuple):
    """A printed line. A tab in `text` is a wide gap. `top` and `bottom` are shares of the page's height."""

    text: str
    top: float = 0.5
    bottom: float = 0.5
    size: float = 0.0  # The font size, or 0 if it is unknown.
    bold: bool = False


@dataclass
class Piece:
    """Lines that make one block. A "list" is one item, and an "entry" one row of a table of contents."""

    kind: Literal["heading", "paragraph", "list", "table", "code", "entry"]
    lines: list[Line]  # A table or code is one Line of finished Markdown.
    level: int = 0

    @property
    def text(self) -> str:
        """Joins the lines. A break after a hyphen is kept, so that the cleaner can mend the word."""
        ends = ("\n" if _HYPHEN.search(line.text[-2:]) else " " for line in self.lines)
        return "".join(one_line(line.text) + end for line, end in zip(self.lines, ends, strict=True)).strip()


@dataclass
class Page:
    number: int
    pieces: list[Piece]
    width: float = 595.0  # In points.
    height: float = 842.0

    @property
    def lines(self) -> list[Line]:
        return [line for piece in self.pieces for line in piece.lines]

    @property
    def text(self) -> str:
        return "\n".join(line.text for line in self.lines)


def is_label(text: str) -> bool:
    """Whether the line opens a part, chapter, section or article, and does not just refer to one."""
    match = _LABEL.match(text)
    return bool(match and not match[1].islower() and match[1] not in {",", ";", ")"})


def page_blocks(page: Page) -> Iterator[Block]:
    pieces = [part for piece in _rejoin_sentences(page.pieces) for part in _split_at_titles(piece)]
    for kind, run in groupby(pieces, lambda piece: piece.kind):
        if kind == "list":
            yield Block(kind="list", text="\n".join(map(_list_item, run)), page=page.number)
            continue
        for piece in run:
            text = piece.lines[0].text if kind in ("table", "code", "entry") else piece.text
            bold = kind == "paragraph" and all(line.bold for line in piece.lines)
            role = "paragraph" if kind == "entry" else kind
            yield Block(kind=role, text=text, level=piece.level, page=page.number, bold=bold)


def _list_item(piece: Piece) -> str:
    text = piece.text
    return "  " * piece.level + (text if _MARKER.match(text) else f"- {_BULLET.sub('', text)}")


def _rejoin_sentences(pieces: Sequence[Piece]) -> list[Piece]:
    """Joins the two paragraphs that a column's end or an uneven line made of one sentence."""
    joined: list[Piece] = []
    for piece in (piece for piece in pieces if piece.lines):
        first = piece.lines[0].text
        continues = piece.kind == "paragraph" and first[:1].islower() and not _MARKER.match(first)
        after_prose = joined and joined[-1].kind in ("paragraph", "list")
        if continues and after_prose and not joined[-1].lines[-1].text.endswith(_END):
            joined[-1].lines.extend(piece.lines)
        else:
            joined.append(Piece(piece.kind, list(piece.lines), piece.level))
    return joined


def _split_at_titles(piece: Piece) -> Iterator[Piece]:
    """Splits a piece so that a bold title, or the opening of a chapter or article, is its own block."""
    lines, start = piece.lines, 0
    for index in range(1, len(lines) + 1):
        if index == len(lines) or _starts_block(lines[start], lines[index - 1], lines[index], piece.kind):
            same = start == 0 or piece.kind == "heading"
            yield Piece(piece.kind if same else "paragraph", lines[start:index], piece.level if same else 0)
            start = index


def _starts_block(first: Line, above: Line, line: Line, kind: str) -> bool:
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


def remove_running_lines(pages: Sequence[Page]) -> None:
    """Removes headers, footers and page numbers in place: lines in a margin that repeat on nearby pages."""
    sizes: Counter[float] = Counter()
    for line in (line for page in pages for line in page.lines):
        sizes[round(line.size)] += len(line.text)
    font = max((size for size in sizes if size), key=sizes.__getitem__, default=0)  # The body text's size.
    margins = {page.number: _margin(page, font, "top") + _margin(page, font, "bottom") for page in pages}
    seen: defaultdict[tuple[str, int], list[float]] = defaultdict(list)
    for number, margin in margins.items():
        for line in margin:
            for key in _repeat_keys(line, number):
                seen[key, number].append(line.top)

    # A line that slides repeat is content, such as the title of a topic that continues.
    slides = all(page.width > page.height for page in pages) and sizes.total() < _MAX_SLIDE_TEXT * len(pages)

    def is_running(line: Line, number: int) -> bool:
        if alone := _PAGE_NUMBER.fullmatch(line.text):
            digits = re.findall(r"\d+", line.text)
            if alone[1] or digits[:1] == [str(number)] or (not digits and line.text.islower()):
                return True
        least = 2 if alone or len(pages) == 2 else 3
        for key in _repeat_keys(line, number) if alone or not slides else ():
            nearby = (seen.get((key, number + step), ()) for step in range(-_NEARBY_PAGES, _NEARBY_PAGES + 1))
            if sum(any(abs(top - line.top) < 0.012 for top in tops) for tops in nearby) >= least:
                return True
        return False

    running = {n: {line for line in margin if is_running(line, n)} for n, margin in margins.items()}
    lines = ((page.number, line) for page in pages for line in page.lines)
    known = {_comparable(line.text) for n, line in lines if len(line.text) < 150 and line not in running[n]}
    for page in pages:
        gone = running[page.number]
        if gone.issuperset(page.lines):
            continue
        for piece in page.pieces:
            if piece.kind == "heading" and gone.issuperset(piece.lines):
                piece.kind, piece.level = "paragraph", 0
            kept = (_first_occurrence(line, known) if line in gone else line for line in piece.lines)
            piece.lines = [line for line in kept if line]


def _comparable(text: str) -> str:
    return text.casefold().replace(".", "").replace("\t", " ")


def _first_occurrence(line: Line, known: set[str]) -> Line | None:
    """Keeps a running line the first time that it appears, since it may hold the only address or date."""
    text = _NUMBER_IN_LINE.sub("", line.text).strip(" \t|•·–—-")
    if _PAGE_NUMBER.fullmatch(line.text) or _comparable(text) in known:
        return None
    known.add(_comparable(text))
    return line._replace(text=text, bold=False)


def _repeat_keys(line: Line, page: int) -> Iterator[str]:
    """Yields what stays the same from page to page: the text, or the text around a page number."""
    yield line.text
    for match in _NUMBER_IN_LINE.finditer(line.text):
        rest = line.text[: match.start()] + line.text[match.end() :]
        yield f"{int(match[1] or match[2]) - page}\0{rest.strip()}"
        if line.text.startswith(f"{match[1]}\t") or line.text.endswith(f"\t{match[1]}"):
            yield f"{int(match[1]) - page}\0"  # The section's name beside the number may change.


def _margin(page: Page, font: float, edge: Literal["top", "bottom"]) -> list[Line]:
    """Returns the lines that white space sets apart at the top or bottom, but no titles, tables or code."""
    placed = sorted(
        (line.top, line.bottom, kind, line) if edge == "top" else (1 - line.bottom, 1 - line.top, kind, line)
        for kind, line in ((piece.kind, line) for piece in page.pieces for line in piece.lines)
    )
    count = 0
    for index, (near, far, kind, line) in enumerate(placed[:6]):
        reach = _MARGIN_HEIGHT + (0.06 if _PAGE_NUMBER.fullmatch(line.text) else 0)
        if near > reach or kind in ("table", "code"):
            break
        if index + 1 == len(placed) or placed[index + 1][0] - far > 0.8 * (far - near):
            count = index + 1
    lines = (line for *_, line in placed[:count] if line.size <= 1.2 * font + 0.5)
    return [line for line in lines if not (line.bold and is_label(line.text))]
