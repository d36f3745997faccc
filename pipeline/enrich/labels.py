"""Headings that name their own rank: Chương II, Điều 5, Chapter Three, Section 2.1."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from ragline.pipeline.enrich.lines import Heading, Line, is_real

_TIERS = (
    ("phụ lục", "appendix", "annex", "schedule", "volume"),
    ("book",),
    ("phần", "part"),
    ("title",),
    ("chương", "chapter"),
    ("mục", "subchapter"),
    ("tiểu mục",),
    ("điều", "article", "item"),
    ("section", "sec.", "§"),
)
RANKS = {word: rank for rank, words in enumerate(_TIERS) for word in words}
_VIETNAMESE = {word for word in RANKS if not word.isascii()} - {"§"}
_SPELLED = (
    r"(?:twenty|thirty|forty|fifty)(?:-\w+)?|(?:thir|four|fif|six|seven|eigh|nine)teen|eleven|twelve"
    r"|one|two|three|four|five|six|seven|eight|nine|ten|thứ (?:mười )?\w+"
)
LABEL = re.compile(
    rf"(?=[^a-zđ])(?P<word>(?i:{'|'.join(map(re.escape, RANKS))}))\s*"
    rf"(?P<number>\d{{1,4}}(?:[.-]\d+)*[a-zđA-Z]?|(?<=\s)(?:[IVXLC]+|[A-Z]|(?i:{_SPELLED})))(?!\w)"
    r"\s*(?P<mark>[.:–—-]*)\s*"
)
INSTRUMENT = (
    r"(?:Bộ luật|Luật|Hiến pháp|Pháp lệnh|Nghị định|Nghị quyết|Thông tư(?: liên tịch)?|Quyết định|Chỉ thị"
    r"|Quy chế)"
)
# As OCR reads the word, or as old fonts spell it, with an eth.
_MISREAD = re.compile(r"[ĐÐD][iíìỉ][eêềểếễèé]u \d")
_CITED = re.compile(rf"{INSTRUMENT} |(?:Chương|Mục|Phần) [\dIVX]|\(\w{{1,3}}\)")
# Where an article's name runs on into its text: at clause 1, or at "This law".
_BODY = re.compile(rf" (?=\(?1[.)] ?\D|Trong {INSTRUMENT} này|{INSTRUMENT} này (?:quy định|áp dụng|có hiệu))")
_CONTENTS = re.compile(r"(?:\.{4}|…|\. \. |\t)[. ]*\d+$|\*\*\d+\*\*$")
_UNFINISHED = re.compile(r"(?i) (?:of|and|the|for|của|và|về)$")
_STOPS = (".", ",", ";", ":")
_LONGEST_NAME = 300


def labelled(lines: Sequence[Line]) -> list[Heading]:
    found = _without_contents(list(_scan(lines)))
    # What a real heading says further on was first said in a table of contents, or on a cover.
    real = {_key(it): it.first for it in found if it.label != "điều" and is_real(lines, it)}
    found = [it for it in found if is_real(lines, it) or real.get(_key(it), 0) <= it.first]
    if len(found) == 1 and found[0].label not in _VIETNAMESE and not lines[found[0].first].bold:
        return []
    # Sections hold articles in European law, and divide them in American law.
    if any(
        (a.label, b.label, a.stop, a.body) == ("section", "article", b.first, "") for a, b in pairwise(found)
    ):
        for heading in found:
            heading.rank -= 2 * (heading.label == "section")
    return found


def is_entry(text: str) -> bool:
    """Whether a line belongs to a table of contents."""
    return bool(_CONTENTS.search(text[-40:]))


def _scan(lines: Sequence[Line]) -> Iterator[Heading]:
    latest: dict[str, str] = {}
    previous: Heading | None = None
    quoted = False
    for at, line in enumerate(lines):
        if previous and at < previous.stop:
            continue
        match = LABEL.match(f"Điều{line.text[4:]}" if _MISREAD.match(line.text) else line.text)
        # "Item 1." divides a report or an agenda, but "Item 1 Bolts" is on an invoice.
        if match and (match["mark"] or match["word"].lower() != "item"):
            word, number = match["word"].lower(), match["number"]
            before = latest.get(word, "0")
            follows = number.isdecimal() and before.isdecimal() and int(number) == int(before) + 1
            adjoins = previous is not None and previous.stop == at and not previous.body
            real = line.block.kind == "heading" and line.start == 0
            # The label of the section that is already open is a running header.
            repeats = previous is not None and (previous.label, previous.number) == (word, number)
            placed = follows or (not quoted and not repeats and (adjoins or _starts_afresh(lines, at)))
            if real or (placed and _reads_as_heading(line, match)):
                previous, quoted = _heading(lines, at, match), False
                latest[word] = number
                yield previous
        # An amending law quotes whole articles of another.
        quoted = (quoted or line.text.startswith("“")) and line.text.rfind("”") <= line.text.rfind("“")


def _starts_afresh(lines: Sequence[Line], at: int) -> bool:
    """False where the line may only carry on the sentence before it."""
    line, before = lines[at], lines[at - 1].text if at else ""
    if line.inline:
        return before[-6:].isupper() or (before.endswith(".") and not line.text.startswith("Điều"))
    if not before or line.bold or line.text.isupper() or not (before[-1].islower() or before[-1] == ","):
        return True
    # A block ends a sentence, unless it is the page that ended; and a short line was not wrapped.
    wrapped = line.start > 0 or line.block.page != lines[at - 1].block.page
    return not wrapped or (
        len(before) < 40 and not re.search(r"\b(tại|theo|của|và|in|see|of|to|and)$", before)
    )


def _reads_as_heading(line: Line, match: re.Match[str]) -> bool:
    name = line.text[match.end() :]
    if is_entry(name) or (name and not re.match(r"[^\W_]|[(\[“\"'‘]", name)) or name[:1].islower():
        return False
    if match["mark"] or not name:
        return True
    return not _CITED.match(name) and not name[0].isdigit() and (line.bold or not name.endswith(_STOPS))


def _heading(lines: Sequence[Line], at: int, match: re.Match[str]) -> Heading:
    line, word = lines[at], match["word"].lower()
    label, name, stop = line.text[: match.end()], line.text[match.end() :], at + 1
    real = line.block.kind == "heading"
    # Only a layout cuts a real heading short, or parts it from its name.
    if not real or line.block.page or (not name and word in _VIETNAMESE):
        while stop < min(at + 6, len(lines)) and _extends(name, lines, stop):
            label, name, stop = (
                label if name else f"{label} ",
                f"{name} {lines[stop].text}".lstrip(),
                stop + 1,
            )
    end = len(name) if real else _name_end(name, line.bold)
    text = " ".join(f"{label}{name[:end]}".split())
    rank = RANKS[word] + match["number"].count(".") / 10
    return Heading(at, stop, text, rank, name[end:].strip(), word, match["number"])


def _extends(name: str, lines: Sequence[Line], at: int) -> bool:
    """Whether a line is the heading's name, or more of it."""
    line, text = lines[at], lines[at].text
    if not text or len(name) + len(text) > _LONGEST_NAME or name.endswith((".", ":", ";")):
        return False
    if _UNFINISHED.search(name) and name.isupper() == text.isupper():
        return True
    if LABEL.match(text) or re.match(r"[-*•“\"]|\(?\w{1,3}[.)]", text):
        return False
    if line.block.page != lines[at - 1].block.page:
        return False
    if name:
        strong = line.start > 0 and (line.block.bold or line.block.kind == "heading")
        return strong or text[0].islower() or (len(name) > 25 and name.isupper() and text.isupper())
    if text.isupper() or line.bold or line.block.kind == "heading":
        return not text.endswith((".", ":"))
    after = lines[at + 1].text if at + 1 < len(lines) else ""
    short = len(text) <= (120 if line.end == len(line.block.text) else 60)
    return short and text[0].isupper() and text[-1].isalnum() and not after[:1].islower()


def _name_end(name: str, bold: bool) -> int:
    """Where the body starts in what follows a label. An article may have no name at all."""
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
    """Less the long runs of headings that have no text under them and all come again later."""
    last = {(it.label, it.number): it.first for it in found}
    runs: list[list[Heading]] = []
    for heading in found:
        run = runs[-1] if runs else []
        if run and run[-1].stop == heading.first and not run[-1].body and not _same(run[0], heading):
            run.append(heading)
        else:
            runs.append([heading])
    return [
        heading
        for run in runs
        if len({it.label for it in run}) + 1 >= len(run)
        or any(last[it.label, it.number] == it.first for it in run)
        for heading in run
    ]


def _key(heading: Heading) -> tuple[str, ...]:
    """The label, number and first word."""
    return tuple(re.findall(r"\w+", heading.text.lower())[:3])


def _same(one: Heading, other: Heading) -> bool:
    return (one.label, one.number) == (other.label, other.number)
