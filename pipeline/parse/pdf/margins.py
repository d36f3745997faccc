"""Removes running headers, footers and page numbers. Both place and repetition must speak for it."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from ragline.pipeline.parse.pdf.page import Line, Page, is_label

_BAND = 0.12  # Of the page's height, at the top and at the bottom.
_NEAR = 4  # Pages. A header can change with the chapter, and differ on left and right pages.
_SLIDE = 1200  # Characters, on average at most.
_WORD = r"(?:page|trang|seite|página|p\.|tr\.)"
_TOTAL = r"(?:\s*(?:/|of|trên|von|de|sur)\s*\d+)?"
_ALONE = re.compile(rf"[-–—\s(\[]*({_WORD}\s*)?(?:\d{{1,4}}|[ivx]{{1,6}}){_TOTAL}[-–—\s)\]]*", re.I)
# A number that stands apart or is called a page. That of "Invoice 1002" is neither.
_APART = re.compile(
    rf"(?:^|\t|[|•·–—-] |[.,] |\b{_WORD} ?)(\d{{1,4}}){_TOTAL}(?=$|\t| [|•·–—-])|^(\d{{1,4}}) (?=\D)", re.I
)


def remove_running_lines(pages: Sequence[Page]) -> None:
    sizes: Counter[float] = Counter()
    for line in (line for page in pages for piece in page.pieces for line in piece.lines):
        sizes[round(line.size)] += len(line.text)
    body = max((size for size in sizes if size), key=sizes.__getitem__, default=0)
    margins = {page.number: [_margin(page, body, at_top) for at_top in (True, False)] for page in pages}
    seen: defaultdict[tuple[str, int], list[float]] = defaultdict(list)
    for number, sides in margins.items():
        for line in (line for side in sides for line in side):
            for key in _keys(line, number):
                seen[key, number].append(line.top)

    # What a slide repeats is its content, such as the title of a topic that goes on.
    slides = all(it.width > it.height for it in pages) and sizes.total() < _SLIDE * len(pages)

    def runs(line: Line, number: int) -> bool:
        if alone := _ALONE.fullmatch(line.text):
            digits = re.findall(r"\d+", line.text)
            if alone[1] or digits[:1] == [str(number)] or (not digits and line.text.islower()):
                return True
        return (bool(alone) or not slides) and any(
            sum(
                any(abs(top - line.top) < 0.012 for top in seen.get((key, other), ()))
                for other in range(number - _NEAR, number + _NEAR + 1)
            )
            >= (2 if alone or len(pages) == 2 else 3)
            for key in _keys(line, number)
        )

    running = {n: {it for side in sides for it in side if runs(it, n)} for n, sides in margins.items()}
    lines = ((page, line) for page in pages for piece in page.pieces for line in piece.lines)
    stated = {_plain(it.text) for page, it in lines if len(it.text) < 150 and it not in running[page.number]}
    for page in pages:
        gone = running[page.number]
        if all(line in gone for piece in page.pieces for line in piece.lines):
            continue
        for piece in page.pieces:
            if piece.kind == "heading" and gone.issuperset(piece.lines):
                piece.kind, piece.level = "paragraph", 0
            kept = (_once(line, stated) if line in gone else line for line in piece.lines)
            piece.lines = [line for line in kept if line]


def _plain(text: str) -> str:
    return text.casefold().replace(".", "").replace("\t", " ")


def _once(line: Line, stated: set[str]) -> Line | None:
    """A running line may be the only place of an address or a date, so its first showing stays."""
    text = _APART.sub("", line.text).strip(" \t|•·–—-")
    if _ALONE.fullmatch(line.text) or _plain(text) in stated:
        return None
    stated.add(_plain(text))
    return line._replace(text=text, bold=False)


def _keys(line: Line, page: int) -> Iterator[str]:
    """What stays the same from page to page: the text, or the text around a number that counts pages."""
    yield line.text
    for match in _APART.finditer(line.text):
        rest = line.text[: match.start()] + line.text[match.end() :]
        yield f"{int(match[1] or match[2]) - page}\0{rest.strip()}"
        if line.text.startswith(f"{match[1]}\t") or line.text.endswith(f"\t{match[1]}"):
            yield f"{int(match[1]) - page}\0"  # Beside the name of the section, which changes.


def _margin(page: Page, body: float, at_top: bool) -> list[Line]:
    """The few lines at one edge that white space sets apart from the rest, less titles, tables and code."""
    placed = sorted(
        (line.top, line.bottom, piece.kind, line)
        if at_top
        else (1 - line.bottom, 1 - line.top, piece.kind, line)
        for piece in page.pieces
        for line in piece.lines
    )
    count = 0
    for index, (near, far, kind, line) in enumerate(placed[:6]):
        if near > _BAND + (0.06 if _ALONE.fullmatch(line.text) else 0) or kind in ("table", "code"):
            break
        if index + 1 == len(placed) or placed[index + 1][0] - far > 0.8 * (far - near):
            count = index + 1
    lines = (line for *_, line in placed[:count])
    return [it for it in lines if it.size <= 1.2 * body + 0.5 and not (it.bold and is_label(it.text))]
