"""Headings with nothing to show but an outline number or bold type."""

import re
from collections.abc import Iterator, Sequence

from ragline.pipeline.enrich.labels import is_entry
from ragline.pipeline.enrich.lines import Heading, Line

# Below every label. A numbered heading adds its depth.
CAPITALS, _ROMAN, _NUMBERED, _BOLD = 20, 21, 22, 40

_NUMBER = re.compile(r"(?:(\d{1,2}(?:\.\d{1,2}){0,5})(?:\.\s*|\s+)|([IVX]{1,5})\.\s+)(?=[^\W\d_])")
_CAPTION = re.compile(r"(?i)(?:table|figure|fig\.|bảng|hình|biểu đồ)\s*\d|[-*•(]")
_ROMANS = [
    ten + one
    for ten in ("", "X", "XX", "XXX")
    for one in ("", "I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX")
]
_LONGEST = 100


def outline_rank(text: str) -> int | None:
    match = _NUMBER.match(text)
    return match and (_ROMAN if match[2] else _NUMBERED + match[1].count("."))


def numbered(lines: Sequence[Line], structured: bool) -> Iterator[Heading]:
    """Titles that are bold, or that count on from one another with text between, as list items do not.

    In a document that is `structured` by real headings, a plain `1.` is always a list.
    """
    numbers = {at: number for at, line in enumerate(lines) if (number := _number(line.text))}
    titles: dict[int, tuple[int, ...]] = {}
    for at, number in numbers.items():
        line, after = lines[at], lines[at + 1].text if at + 1 < len(lines) else None
        name = _NUMBER.sub("", line.text, count=1)
        listed = numbers.get(at + 1) == _step(number, 1) or numbers.get(at - 1) == _step(number, -1)
        if after is None or listed or line.inline or not _is_title(name) or line.block.kind == "heading":
            continue
        wrapped = not line.whole and after[:1].islower() and not re.match(r"\w\)", after)
        plain = not line.bold and (wrapped or name.endswith(":") or (structured and len(number) == 2))
        if not plain and (line.whole or line.block.kind != "list"):
            titles[at] = number
    known = set(titles.values())
    for at, number in titles.items():
        related = (_step(number, 1), _step(number, -1), number[:-1], (*number, 1))
        if lines[at].bold or known.intersection(related):
            yield Heading(at, at + 1, lines[at].text, outline_rank(lines[at].text) or _NUMBERED)


def bold(lines: Sequence[Line]) -> Iterator[Heading]:
    """Short bold paragraphs that are no sentence, and have plain text soon after them."""
    for at, line in enumerate(lines):
        if not (line.bold and line.whole and line.block.kind == "paragraph" and _is_title(line.text)):
            continue
        plain = any(not it.bold and it.block.kind != "heading" for it in lines[at + 1 : at + 3])
        if (
            plain
            and len(line.text.split()) <= 14
            and not _CAPTION.match(line.text)
            and not _number(line.text)
        ):
            yield Heading(at, at + 1, line.text, CAPITALS if line.text.isupper() else _BOLD)


def _is_title(text: str) -> bool:
    sentence = text[0].islower() or re.search(r"[.,;!。！][\"”)]?$|[a-z]{3}\. |: .*\d", text)
    return (
        len(text) <= _LONGEST and not sentence and bool(re.search(r"[^\W\d]{2}", text)) and not is_entry(text)
    )


def _number(text: str) -> tuple[int, ...]:
    """The kind of numeral, then the number's parts."""
    if not (match := _NUMBER.match(text)):
        return ()
    if match[2]:
        return (_ROMAN, _ROMANS.index(match[2])) if match[2] in _ROMANS else ()
    return (_NUMBERED, *map(int, match[1].split(".")))


def _step(number: tuple[int, ...], by: int) -> tuple[int, ...]:
    return (*number[:-1], number[-1] + by)
