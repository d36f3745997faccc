"""Cleans parsed blocks: normalises Unicode, mends hyphenated words and removes tables of contents."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from ragline.schemas.document import Block

_LIGATURES = re.compile("[\ufb00-\ufb06]")
_SEPARATORS = re.compile("[\v\f\x1c-\x1f\x85\xa0\u2028\u2029]")
# Control characters except tab and line feed, soft hyphens, lone surrogates, stray BOMs and non-characters.
_INVISIBLE = re.compile("[\0-\x08\r-\x1f\x7f-\x9f\xad\ud800-\udfff\ufeff\ufffe\uffff]")
_BLANK_LINES = re.compile(r"\A\s*\n")

_BREAK = re.compile(r"\b(\w+)([-‐\xad])\n(?=(\w*))")  # A hyphen at a line's end, and the text on each side.
_ANY_BREAK = re.compile(r"[-‐\xad]\n")
_WORD = re.compile(r"\w+")
_COMPOUND = re.compile(r"\b(?=(\w+-\w+))")
_OPEN_END = re.compile(r"[^\W\d_][-‐\xad]")
_PREFIXES = {"self", "well", "non", "cross", "half", "long", "short", "high", "low", "full", "third"}
_CONJUNCTIONS = {"and", "or", "und", "oder"}  # As in "pre- and post-war".

CONTENTS_TITLE = re.compile(
    r"\W*((table of )?contents?|list of (figures|tables)|mục lục|inhalt(sverzeichnis)?|sommaire"
    r"|table des matières|índice|目录|目次|목차)\W*",
    re.I,
)
LEADER = re.compile(r"\.\.\.\.|\. \. \. \.|……|····")
_PAGE = re.compile(r"(?<=[\s.…·])(\d{1,4}|[ivx]{1,6})$")
_LINK = re.compile(r"\s*(?:[-*+]|\d+\.)?\s*\[(.+)\]\(#[^()]*\)")
_NOT_LETTER = re.compile(r"[\W\d_]+")


def clean_text(text: str) -> str:
    text = _INVISIBLE.sub("", _SEPARATORS.sub(" ", text))
    text = _LIGATURES.sub(lambda ligature: unicodedata.normalize("NFKC", ligature[0]), text)
    return unicodedata.normalize("NFC", text)


def with_text(block: Block, text: str) -> Block:
    return block if text == block.text else block.model_copy(update={"text": text})


def clean_blocks(blocks: Iterable[Block]) -> list[Block]:
    """Returns the cleaned blocks that still have text. Wording, table cells and indentation are kept."""
    cleaned = []
    for block in _mend_hyphens(list(blocks)):
        text = _BLANK_LINES.sub("", clean_text(block.text)).rstrip()
        if block.kind != "code":
            text = "\n".join(line.rstrip() for line in text.split("\n"))
        if text:
            cleaned.append(with_text(block, text))
    return _remove_contents(cleaned)


def _mend_hyphens(blocks: list[Block]) -> list[Block]:
    """Joins words that were hyphenated at the end of a printed line. The document is the dictionary."""
    paged = (index for index, block in enumerate(blocks) if block.page is not None)
    prose = [index for index in paged if blocks[index].kind not in ("code", "table")]
    for index in prose:  # A word that is split over two pages goes to the page where it began.
        block, after = blocks[index], blocks[index + 1] if index + 1 < len(blocks) else None
        open_ended = _OPEN_END.match(block.text[-2:])
        if open_ended and after and after.kind == "paragraph" and after.text[:1].islower():
            word, _, rest = after.text.partition(" ")
            blocks[index : index + 2] = with_text(block, f"{block.text}\n{word}"), with_text(after, rest)
    broken = [index for index in prose if _ANY_BREAK.search(blocks[index].text)]
    if not broken:
        return blocks
    tokens = " ".join(set(_ANY_BREAK.sub("_", " ".join(block.text for block in blocks)).lower().split()))
    words, compounds = set(_WORD.findall(tokens)), set(_COMPOUND.findall(tokens))

    def mend(match: re.Match[str]) -> str:
        head, hyphen, tail = match.groups()
        left, right = head.lower(), tail.lower()
        if hyphen == "\xad" or (right and left + right in words and f"{left}-{right}" not in compounds):
            return str(head)
        if not tail or tail in _CONJUNCTIONS:
            return match[0] if not tail and blocks[index].kind == "list" else f"{head}- "
        syllables = (head + tail).isalpha() and (tail.islower() or (head + tail).isupper()) and len(head) > 1
        parts = left in _PREFIXES or (len(left) > 2 and len(right) > 3 and left in words and right in words)
        chained = match.string[match.start() - 1 : match.start()] == "-"
        compound = parts or chained or f"{left}-{right}" in compounds
        return str(head) if syllables and not compound else f"{head}-"

    for index in broken:
        blocks[index] = with_text(blocks[index], _BREAK.sub(mend, blocks[index].text))
    return blocks


class Entry(NamedTuple):
    title: str
    page: int  # 0 for a Roman numeral or a link.
    dotted: bool  # Whether a row of dots leads to the page number.

    @property
    def set_apart(self) -> bool:  # Dots or a wide gap part the title from its page number.
        return self.dotted or "\t" in self.title


def _parse_entry(line: str) -> Entry | None:
    """Returns the line as an entry of a table of contents, or None if it cannot be one."""
    if len(line) > 400:
        return None
    if line.endswith(")") and (link := _LINK.fullmatch(line)):
        return Entry(link[1], 0, False)
    if not (number := _PAGE.search(line, max(0, len(line) - 6))):
        return None
    title = line[: number.start()]
    if not _letters(title) or (title[-1] == "." and title[-2:-1].isdigit()):
        return None
    return Entry(title, int(number[0]) if number[0].isdigit() else 0, bool(LEADER.search(title)))


def _remove_contents(blocks: list[Block]) -> list[Block]:
    """Removes tables of contents. A price list looks alike, so a title or later headings must confirm one."""
    split = [[""] if block.kind in ("table", "code") else block.text.split("\n") for block in blocks]
    lines = list(chain.from_iterable(split))
    runs = list(entry_runs(lines, strict=True))
    if not runs:
        return blocks
    listed = {index for run in runs for index in run}
    # The last line on which each title stands alone, or joined with the next line, as after "Chapter 1".
    keys = [_letters(line) if len(line) < 300 else "" for line in lines]
    unlisted = (index for index in range(len(keys)) if index not in listed)
    titles = {key: index for index in unlisted for key in (keys[index], "".join(keys[index : index + 2]))}
    gone: set[int] = set()
    for run in runs:
        first, last = min(run), max(run)
        heading = [i for i in range(max(0, first - 3), first) if CONTENTS_TITLE.fullmatch(lines[i])][:1]
        found = sum(titles.get(_letters(entry.title), -1) > last for entry in run.values())
        dotted = 2 * sum(entry.dotted for entry in run.values()) > len(run)
        spaced = 2 * sum("\t" in entry.title for entry in run.values()) > len(run)
        rising = len({entry.page for entry in run.values()}) > 4
        if not heading:
            distinct = len({_letters(entry.title) for entry in run.values()})
            certain = 3 * found >= 2 * len(run) and (dotted or spaced) and distinct > 2
        else:
            certain = dotted or 2 * found >= len(run) or (found > 0 and rising)
        if not certain:
            continue
        # A line between entries is removed too if it is part of a long title.
        gone.update(run, heading, (i for i in range(first, last) if titles.get(keys[i], -1) > last))
        for index in (i for i in range(first, last) if i not in run and i + 1 in run):
            if titles.get(keys[index] + _letters(run[index + 1].title), -1) > last:
                gone.add(index)
    kept, start = [], 0
    for block, own in zip(blocks, split, strict=True):
        rest = [line for index, line in enumerate(own, start) if index not in gone or not line]
        start += len(own)
        kept.append(block if rest == own else block.model_copy(update={"text": "\n".join(rest)}))
    kept = [block for block in kept if block.text]
    return kept if any(block.kind != "heading" for block in kept) else blocks


def _letters(title: str) -> str:
    return _NOT_LETTER.sub("", title).casefold()


def entry_runs(lines: Iterable[str], strict: bool) -> Iterator[dict[int, Entry]]:
    """Yields runs of three or more entries, by line index, that are close and whose pages never fall.

    If `strict`, a run also ends before an entry unlike the last one, such as the body's "Chapter 9".
    """
    run: dict[int, Entry] = {}
    last = 0
    for index, line in enumerate(lines):
        if found := _parse_entry(line):
            unlike = strict and run and (not found.set_apart if run[last].set_apart else index - last > 1)
            if run and (index - last > 3 or found.page < run[last].page or unlike):
                if len(run) >= 3:
                    yield run
                run = {}
            run[last := index] = found
    if len(run) >= 3:
        yield run
