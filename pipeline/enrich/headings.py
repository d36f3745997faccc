"""Finds the headings that a parser missed, and gives all headings their levels.

The text is split into lines, in which three kinds of heading are looked for: labelled ones ("Chapter 3",
"Điều 5"), numbered ones ("2.1 Scope") and bold ones. The blocks are then rebuilt around them. A "real"
heading is one that the parser marked as a heading.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, islice, pairwise
from typing import NamedTuple

from ragline.pipeline.clean import with_text
from ragline.schemas.document import Block

# A PDF or OCR may join a Vietnamese heading to the line before it, so these start a line of their own.
_BREAK = re.compile(r"\n| (?=(?:Điều|ĐIỀU|Mục|MỤC|Tiểu mục) \d+[a-zđ]?[.:]|(?:Chương|CHƯƠNG) [IVXLC]+\b)")
_STARRED = re.compile(r"\*\*([^*]+)\*\*")  # Markdown's bold.

# From the outermost to the innermost. A word's index here is its rank.
_LABEL_WORDS = ["phụ lục|appendix|annex|schedule|volume", "book", "phần|part", "title", "chương|chapter"]
_LABEL_WORDS += ["mục|subchapter", "tiểu mục", "điều|article|item", "section|sec.|§"]
_RANKS = {word: rank for rank, words in enumerate(_LABEL_WORDS) for word in words.split("|")}
_VIETNAMESE_LABELS = {word for word in _RANKS if not word.isascii()} - {"§"}
_SPELLED_NUMBER = (
    r"(?:twenty|thirty|forty|fifty)(?:-\w+)?|(?:thir|four|fif|six|seven|eigh|nine)teen|eleven|twelve"
    r"|one|two|three|four|five|six|seven|eight|nine|ten|thứ (?:mười )?\w+"
)
_LABEL = re.compile(
    rf"(?=[^a-zđ])(?P<word>(?i:{'|'.join(map(re.escape, _RANKS))}))\s*"
    rf"(?P<number>\d{{1,4}}(?:[.-]\d+)*[a-zđA-Z]?|(?<=\s)(?:[IVXLC]+|[A-Z]|(?i:{_SPELLED_NUMBER})))(?!\w)"
    r"\s*(?P<mark>[.:–—-]*)\s*"
)
_LAW_KIND = (
    r"(?:Bộ luật|Luật|Hiến pháp|Pháp lệnh|Nghị định|Nghị quyết|Thông tư(?: liên tịch)?|Quyết định|Chỉ thị"
    r"|Quy chế)"
)
# Matches "Điều" as OCR misreads it, or as old fonts spell it, with an eth.
_MISREAD = re.compile(r"[ĐÐD][iíìỉ][eêềểếễèé]u \d")
_CITED = re.compile(rf"{_LAW_KIND} |(?:Chương|Mục|Phần) [\dIVX]|\(\w{{1,3}}\)")  # Follows a cross-reference.
# Matches where an article's name runs on into its text: at clause 1, or at the Vietnamese for "This law".
_BODY = re.compile(rf" (?=\(?1[.)] ?\D|Trong {_LAW_KIND} này|{_LAW_KIND} này (?:quy định|áp dụng|có hiệu))")
_CONTENTS_ENTRY = re.compile(r"(?:\.{4}|…|\. \. |\t)[. ]*\d+$|\*\*\d+\*\*$")
_UNFINISHED = re.compile(r"(?i) (?:of|and|the|for|của|và|về)$")
_STOPS = (".", ",", ";", ":")
_LONGEST_NAME = 300

# Ranks of the headings that have no label, all below every label. A numbered heading adds its depth.
_CAPITALS_RANK, _ROMAN_RANK, _NUMBERED_RANK, _BOLD_RANK = 20, 21, 22, 40

_OUTLINE_NUMBER = re.compile(r"(?:(\d{1,2}(?:\.\d{1,2}){0,5})(?:\.\s*|\s+)|([IVX]{1,5})\.\s+)(?=[^\W\d_])")
_CAPTION = re.compile(r"(?i)(?:table|figure|fig\.|bảng|hình|biểu đồ)\s*\d|[-*•(]")
_ROMAN_UNITS = ("", "I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX")
_ROMANS = [tens + units for tens in ("", "X", "XX", "XXX") for units in _ROMAN_UNITS]
_LONGEST_TITLE = 100

# The opening of a Vietnamese law: its kind in capitals, its preamble and its letterhead.
_LAW_TITLE = re.compile(rf"{_LAW_KIND.upper()}(?! SỐ)\b(?!:)")
_PREAMBLE = re.compile(r"\s*\b(?:Căn cứ|CĂN CỨ|LỜI NÓI ĐẦU)\b")
_LETTERHEAD = re.compile(r"(?i)cộng h[oò][aà] xã hội chủ nghĩa|\bsố ?: ?\d")


class Line(NamedTuple):
    """A line of a block: `block.text[start:end]`, stripped of white space and bold marks."""

    text: str  # Empty for a table or code.
    block: Block
    block_index: int
    start: int
    end: int
    bold: bool = False

    @property
    def real(self) -> bool:  # The parser marked its block as a heading.
        return self.block.kind == "heading"

    @property
    def whole(self) -> bool:  # The line is all of its block.
        return self.start == 0 and self.end == len(self.block.text)

    @property
    def inline(self) -> bool:  # The line was split off from the middle of a printed line.
        return self.start > 0 and self.block.text[self.start - 1] != "\n"


@dataclass
class Heading:
    """A heading that replaces `lines[first:stop]`."""

    first: int
    stop: int
    text: str
    rank: float  # A lower rank is further out: a chapter's is lower than an article's.
    body: str = ""  # The text in those lines that follows the heading.
    label: str = ""  # Such as "điều". Empty for a numbered or bold heading.
    number: str = ""
    level: int = 0


def find_headings(blocks: Sequence[Block]) -> Sequence[Block]:
    """Returns the blocks with the missed headings made blocks of their own."""
    lines = list(_split_lines(blocks))
    labels = _labelled_headings(lines)
    title = law_title(blocks)
    law = sum(heading.label == "điều" for heading in labels) >= (1 if title else 2)
    real = sum(block.kind == "heading" for block in blocks)
    found = list(labels)
    if not law:  # In Vietnamese law, numbers mark clauses, and bold type the letterhead and signatures.
        found += _numbered_headings(lines, structured=real >= 2)
        bold = list(_bold_headings(lines))
        found += bold if real < 3 or real < len(bold) else []
        if all(lines[heading.first].real for heading in found):
            return blocks
    taken: set[int] = set()
    headings = []
    for heading in [*found, *_real_headings(lines, {heading.first for heading in found})]:
        if heading.first not in taken:
            taken.update(range(heading.first, heading.stop))
            headings.append(heading)
    headings.sort(key=lambda heading: heading.first)
    # A law's parsed levels are ignored if they were guessed from a page's layout, or some are missing.
    if law and (lines[0].block.page or not all(lines[heading.first].real for heading in labels)):
        if title:
            for at, line in enumerate(lines[: labels[0].first]):
                if line.real:
                    block = line.block.model_copy(update={"kind": "paragraph", "level": 0})
                    lines[at] = line._replace(block=block)
            headings = [heading for heading in headings if heading.first >= labels[0].first]
        for heading in headings:
            if not heading.label and labels[0].first < heading.first < labels[-1].first:
                heading.level, heading.rank = 0, _CAPITALS_RANK
    else:
        for heading in headings:
            heading.level = lines[heading.first].block.level
    _set_levels(headings)
    return list(_rebuild_blocks(lines, headings))


def law_title(blocks: Sequence[Block]) -> str:
    """Returns a Vietnamese law's kind and name, from between its letterhead and preamble, if it is one."""
    lines = [line.text for line in islice(_split_lines(blocks[:30]), 30) if any(map(str.isalpha, line.text))]
    at = next((at for at, line in enumerate(lines) if _LAW_TITLE.match(line)), None)
    signs = (_LETTERHEAD.search(block.text[:2000]) or _PREAMBLE.match(block.text) for block in blocks[:30])
    if at is None or not any(signs):
        return ""
    title = [lines[at]]
    for line in lines[at + 1 : at + 5]:
        # After a name in lower case, a line in capitals names the issuing body and is not part of the title.
        if _LABEL.match(line) or (len(title) > 1 and line.isupper() != title[-1].isupper()):
            break
        title.append(line)
    return _PREAMBLE.split(" ".join(title))[0][:300]


def bold_title(blocks: Sequence[Block]) -> str:
    """Returns the bold line that opens the document, if there is one and it has no label."""
    first = next(_bold_headings(list(islice(_split_lines(blocks[:3]), 3))), None)
    return first.text if first and first.first == 0 and not _LABEL.match(first.text) else ""


def _real_headings(lines: Sequence[Line], taken: set[int]) -> Iterator[Heading]:
    """Yields the parser's own headings. One that runs on into a line in `taken` ends before that line."""
    for at, line in enumerate(lines):
        if line.real and line.start == 0:
            stop = at + 1
            while stop < len(lines) and lines[stop].block_index == line.block_index and stop not in taken:
                stop += 1
            text = line.block.text[: lines[stop - 1].end]
            yield Heading(at, stop, text, _outline_rank(text) or -1, level=line.block.level)


def _set_levels(headings: Sequence[Heading]) -> None:
    """Gives a heading with no level that of an open heading of its rank, or puts it under a higher one."""
    path: list[Heading] = []
    for heading in headings:
        if not heading.level:
            peer = next((other for other in reversed(path) if other.rank == heading.rank), None)
            above = next((other for other in reversed(path) if other.rank < heading.rank), None)
            heading.level = peer.level if peer else above.level + 1 if above else 1
        path = [*(other for other in path if other.level < heading.level), heading]


def _split_lines(blocks: Sequence[Block]) -> Iterator[Line]:
    for block_index, block in enumerate(blocks):
        if block.kind in ("table", "code"):
            yield Line("", block, block_index, 0, len(block.text))
            continue
        start = 0
        for text in _BREAK.split(block.text):
            starred = _STARRED.match(text)
            bold = block.bold or bool(starred and starred.end() == len(text))
            if bare := (text.replace("**", "", 2) if starred else text).strip():
                yield Line(bare, block, block_index, start, start + len(text), bold)
            start += len(text) + 1


def _rebuild_blocks(lines: Sequence[Line], headings: Sequence[Heading]) -> Iterator[Block]:
    """Joins the lines into blocks again, with each heading as a block of its own."""
    done, starts = 0, {heading.first for heading in headings}
    for heading in headings:
        yield from _join_lines(lines[done : heading.first])
        page = lines[heading.first].block.page
        yield Block(kind="heading", text=heading.text, level=heading.level, page=page)
        done = heading.stop
        if heading.body:
            last = lines[done - 1]
            while done < len(lines) and lines[done].block_index == last.block_index and done not in starts:
                done += 1
            rest = last.block.text[last.end : lines[done - 1].end]
            yield Block(kind="paragraph", text=heading.body + rest, page=last.block.page)
    yield from _join_lines(lines[done:])


def _join_lines(lines: Sequence[Line]) -> Iterator[Block]:
    for _, group in groupby(lines, key=lambda line: line.block_index):
        run = list(group)
        yield with_text(run[0].block, run[0].block.text[run[0].start : run[-1].end])


def _labelled_headings(lines: Sequence[Line]) -> list[Heading]:
    """Returns the headings that name their own rank: Chương II, Điều 5, Chapter Three, Section 2.1."""
    found = _without_contents(list(_scan_labels(lines)))
    # A label that comes again later as a real heading is in a table of contents, or on a cover.
    real = [heading for heading in found if heading.label != "điều" and lines[heading.first].real]
    real_at = {_opening_words(heading): heading.first for heading in real}
    early = {heading.first for heading in found if real_at.get(_opening_words(heading), 0) > heading.first}
    found = [heading for heading in found if lines[heading.first].real or heading.first not in early]
    if len(found) == 1 and found[0].label not in _VIETNAMESE_LABELS and not lines[found[0].first].bold:
        return []
    # A section contains articles in European law, but is part of an article in American law.
    adjoining = ((a.label, b.label) for a, b in pairwise(found) if a.stop == b.first and not a.body)
    if ("section", "article") in adjoining:
        for heading in found:
            heading.rank -= 2 * (heading.label == "section")
    return found


def _scan_labels(lines: Sequence[Line]) -> Iterator[Heading]:
    """Yields a heading for each line that starts with a label and is no cross-reference or quotation."""
    latest: dict[str, str] = {}
    previous: Heading | None = None
    quoted = False
    for at, line in enumerate(lines):
        if previous and at < previous.stop:
            continue
        match = _LABEL.match(f"Điều{line.text[4:]}" if _MISREAD.match(line.text) else line.text)
        # "Item 1." divides a report or an agenda, but "Item 1 Bolts" is on an invoice.
        if match and (match["mark"] or match["word"].lower() != "item"):
            word, number = match["word"].lower(), match["number"]
            before = latest.get(word, "0")
            follows = number.isdecimal() and before.isdecimal() and int(number) == int(before) + 1
            adjoins = previous is not None and previous.stop == at and not previous.body
            real = line.real and line.start == 0
            # The label of the section that is already open is a running header.
            repeats = previous is not None and (previous.label, previous.number) == (word, number)
            placed = follows or (not quoted and not repeats and (adjoins or _starts_afresh(lines, at)))
            if real or (placed and _reads_as_heading(line, match)):
                previous, quoted = _heading_at(lines, at, match), False
                latest[word] = number
                yield previous
        # An amending law quotes whole articles of another.
        quoted = (quoted or line.text.startswith("“")) and line.text.rfind("”") <= line.text.rfind("“")


def _starts_afresh(lines: Sequence[Line], at: int) -> bool:
    """Returns False if the line may only continue the sentence before it."""
    line, before = lines[at], lines[at - 1].text if at else ""
    if line.inline:
        return before[-6:].isupper() or (before.endswith(".") and not line.text.startswith("Điều"))
    if not before or line.bold or line.text.isupper() or not (before[-1].islower() or before[-1] == ","):
        return True
    # A new block starts a new sentence, except at the top of a page. So does the line after a short one.
    wrapped = line.start > 0 or line.block.page != lines[at - 1].block.page
    ended = len(before) < 40 and not re.search(r"\b(tại|theo|của|và|in|see|of|to|and)$", before)
    return not wrapped or ended


def _reads_as_heading(line: Line, match: re.Match[str]) -> bool:
    name = line.text[match.end() :]
    if not name:
        return True
    if _CONTENTS_ENTRY.search(name[-40:]) or not re.match(r"[^\W_]|[(\[“\"'‘]", name) or name[0].islower():
        return False
    cited = _CITED.match(name) or name[0].isdigit() or (name.endswith(_STOPS) and not line.bold)
    return bool(match["mark"]) or not cited


def _heading_at(lines: Sequence[Line], at: int, match: re.Match[str]) -> Heading:
    line, word = lines[at], match["word"].lower()
    label, name, stop = line.text[: match.end()], line.text[match.end() :], at + 1
    # A real heading is complete, unless a page's layout split it or a Vietnamese label lacks its name.
    if not line.real or line.block.page or (not name and word in _VIETNAMESE_LABELS):
        while stop < min(at + 6, len(lines)) and _continues_name(name, lines, stop):
            label = label if name else f"{label} "
            name = f"{name} {lines[stop].text}".lstrip()
            stop += 1
    end = len(name) if line.real else _name_end(name, line.bold)
    text = " ".join(f"{label}{name[:end]}".split())
    rank = _RANKS[word] + match["number"].count(".") / 10
    return Heading(at, stop, text, rank, name[end:].strip(), word, match["number"])


def _continues_name(name: str, lines: Sequence[Line], at: int) -> bool:
    """Whether the line at `at` is the heading's name, or continues it."""
    line, text = lines[at], lines[at].text
    if not text or len(name) + len(text) > _LONGEST_NAME or name.endswith((".", ":", ";")):
        return False
    if _UNFINISHED.search(name) and name.isupper() == text.isupper():
        return True
    new_page = line.block.page != lines[at - 1].block.page
    if new_page or _LABEL.match(text) or re.match(r"[-*•“\"]|\(?\w{1,3}[.)]", text):
        return False
    if name:
        strong = line.start > 0 and (line.block.bold or line.real)
        return strong or text[0].islower() or (len(name) > 25 and name.isupper() and text.isupper())
    if text.isupper() or line.bold or line.real:
        return not text.endswith((".", ":"))
    after = lines[at + 1].text if at + 1 < len(lines) else ""
    short = len(text) <= (120 if line.end == len(line.block.text) else 60)
    return short and text[0].isupper() and text[-1].isalnum() and not after[:1].islower()


def _name_end(name: str, bold: bool) -> int:
    """Returns where the name ends and the body starts, in the text after a label. 0 means no name."""
    if re.match(r"\(?1[.)] ", name):
        return 0
    if (body := _BODY.search(name, 0, _LONGEST_NAME)) and not bold and "." not in name[: body.start()]:
        return body.start()
    first = re.split(r"(?<=\w\w\.)[\s—]", name, maxsplit=1)[0]
    if len(name) <= _LONGEST_NAME and (bold or (first == name and not name.endswith(_STOPS))):
        return len(name)
    words = first.split()
    titled = len(words) <= 14 and all(word[0].isupper() or len(word) <= 4 for word in words)
    return len(first) if len(words) <= 4 or titled else 0


def _without_contents(found: list[Heading]) -> list[Heading]:
    """Drops tables of contents: long runs of headings that have no text between them and all come again."""
    last = {(heading.label, heading.number): heading.first for heading in found}
    runs: list[list[Heading]] = []
    for heading in found:
        run = runs[-1] if runs else []
        repeats = run and (run[0].label, run[0].number) == (heading.label, heading.number)
        if run and run[-1].stop == heading.first and not run[-1].body and not repeats:
            run.append(heading)
        else:
            runs.append([heading])
    long = (run for run in runs if len(run) > len({heading.label for heading in run}) + 1)
    contents = (run for run in long if all(last[entry.label, entry.number] != entry.first for entry in run))
    dropped = {entry.first for run in contents for entry in run}
    return [heading for heading in found if heading.first not in dropped]


def _opening_words(heading: Heading) -> tuple[str, ...]:
    """Returns the heading's label, number and first word."""
    return tuple(re.findall(r"\w+", heading.text.lower())[:3])


def _outline_rank(text: str) -> int | None:
    match = _OUTLINE_NUMBER.match(text)
    return match and (_ROMAN_RANK if match[2] else _NUMBERED_RANK + match[1].count("."))


def _numbered_headings(lines: Sequence[Line], structured: bool) -> Iterator[Heading]:
    """Yields numbered titles that are bold, or that count on from one another with text between them.

    List items have no text between them. If real headings structure the document, a plain `1.` is a list.
    """
    numbers = {at: number for at, line in enumerate(lines) if (number := _outline_number(line.text))}
    titles: dict[int, tuple[int, ...]] = {}
    for at, number in numbers.items():
        line, after = lines[at], lines[at + 1].text if at + 1 < len(lines) else None
        name = _OUTLINE_NUMBER.sub("", line.text, count=1)
        listed = numbers.get(at + 1) == _step(number, 1) or numbers.get(at - 1) == _step(number, -1)
        if after is None or listed or line.inline or not _is_title(name) or line.real:
            continue
        wrapped = not line.whole and after[:1].islower() and not re.match(r"\w\)", after)
        plain = not line.bold and (wrapped or name.endswith(":") or (structured and len(number) == 2))
        if not plain and (line.whole or line.block.kind != "list"):
            titles[at] = number
    known = set(titles.values())
    for at, number in titles.items():
        related = (_step(number, 1), _step(number, -1), number[:-1], (*number, 1))
        if lines[at].bold or known.intersection(related):
            yield Heading(at, at + 1, lines[at].text, _outline_rank(lines[at].text) or _NUMBERED_RANK)


def _bold_headings(lines: Sequence[Line]) -> Iterator[Heading]:
    """Yields short bold paragraphs that are not sentences, and have plain text soon after them."""
    for at, line in enumerate(lines):
        if line.bold and line.whole and line.block.kind == "paragraph" and _is_title(line.text):
            plain = any(not after.bold and not after.real for after in lines[at + 1 : at + 3])
            short = len(line.text.split()) <= 14
            if plain and short and not _CAPTION.match(line.text) and not _outline_number(line.text):
                yield Heading(at, at + 1, line.text, _CAPITALS_RANK if line.text.isupper() else _BOLD_RANK)


def _is_title(text: str) -> bool:
    sentence = text[0].islower() or re.search(r"[.,;!。！][\"”)]?$|[a-z]{3}\. |: .*\d", text)
    has_word = bool(re.search(r"[^\W\d]{2}", text))
    return (
        len(text) <= _LONGEST_TITLE and not sentence and has_word and not _CONTENTS_ENTRY.search(text[-40:])
    )


def _outline_number(text: str) -> tuple[int, ...]:
    """Returns the rank of the line's kind of numeral, then the number's parts, or () if it has no number."""
    if not (match := _OUTLINE_NUMBER.match(text)):
        return ()
    if match[2]:
        return (_ROMAN_RANK, _ROMANS.index(match[2])) if match[2] in _ROMANS else ()
    return (_NUMBERED_RANK, *map(int, match[1].split(".")))


def _step(number: tuple[int, ...], by: int) -> tuple[int, ...]:
    return (*number[:-1], number[-1] + by)
