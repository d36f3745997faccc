"""Removes tables of contents. A price list looks alike, so a title or later headings must confirm one."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ragline.schemas.document import Block

TITLE = re.compile(
    r"\W*((table of )?contents?|list of (figures|tables)|mục lục|inhalt(sverzeichnis)?|sommaire"
    r"|table des matières|índice|目录|目次|목차)\W*",
    re.I,
)
LEADER = re.compile(r"\.\.\.\.|\. \. \. \.|……|····")
_PAGE = re.compile(r"(?<=[\s.…·])(\d{1,4}|[ivx]{1,6})$")
_LINK = re.compile(r"\s*(?:[-*+]|\d+\.)?\s*\[(.+)\]\(#[^()]*\)")
_NOT_LETTER = re.compile(r"[\W\d_]+")


class Entry(NamedTuple):
    title: str
    page: int  # 0 for a Roman numeral or a link.
    dotted: bool  # Whether a row of dots leads to the page number.


class _Line(NamedTuple):
    block: int  # The block's index.
    number: int  # The line's index in the block.
    text: str


def parse_entry(line: str) -> Entry | None:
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


def remove_contents(blocks: Sequence[Block]) -> Sequence[Block]:
    lines = [
        _Line(index, number, line)
        for index, block in enumerate(blocks)
        for number, line in enumerate([""] if block.kind in ("table", "code") else block.text.split("\n"))
    ]
    runs = list(_runs(lines))
    if not runs:
        return blocks
    listed = {index for run in runs for index in run}
    # The last line on which each title stands alone, or joined with the next line, as after "Chapter 1".
    keys = [_letters(line.text) if len(line.text) < 300 else "" for line in lines]
    titles = {
        key: index
        for index in range(len(keys))
        if index not in listed
        for key in (keys[index], "".join(keys[index : index + 2]))
    }
    gone: set[tuple[int, int]] = set()
    for run in runs:
        first, last = min(run), max(run)
        heading = next((i for i in range(max(0, first - 3), first) if TITLE.fullmatch(lines[i].text)), None)
        found = sum(titles.get(_letters(entry.title), -1) > last for entry in run.values())
        dotted = 2 * sum(entry.dotted for entry in run.values()) > len(run)
        spaced = 2 * sum("\t" in entry.title for entry in run.values()) > len(run)
        rising = len({entry.page for entry in run.values()}) > 4
        if heading is None:
            distinct = len({_letters(entry.title) for entry in run.values()})
            certain = 3 * found >= 2 * len(run) and (dotted or spaced) and distinct > 2
        else:
            certain = dotted or 2 * found >= len(run) or (found > 0 and rising)
        if not certain:
            continue
        # A line between entries is removed too if it is part of a long title.
        wrapped = [i for i in range(first, last) if keys[i] in titles and titles[keys[i]] > last]
        for index in (i for i in range(first, last) if i not in run and i + 1 in run):
            if titles.get(keys[index] + _letters(run[index + 1].title), -1) > last:
                wrapped.append(index)
        removed = [*run, *wrapped, *([] if heading is None else [heading])]
        gone.update(lines[index][:2] for index in removed if lines[index].text)
    touched = {block for block, _ in gone}
    kept = []
    for index, block in enumerate(blocks):
        if index in touched:
            rest = (line for n, line in enumerate(block.text.split("\n")) if (index, n) not in gone)
            block = block.model_copy(update={"text": "\n".join(rest)})
        if block.text:
            kept.append(block)
    return kept if any(block.kind != "heading" for block in kept) else blocks


def _letters(title: str) -> str:
    return _NOT_LETTER.sub("", title).casefold()


def _runs(lines: Sequence[_Line]) -> Iterator[dict[int, Entry]]:
    """Yields runs of three or more entries, by line index, that are close and whose pages never fall."""
    run: dict[int, Entry] = {}
    last = 0
    for index, line in enumerate(lines):
        if found := parse_entry(line.text):
            if run and (
                index - last > 3 or found.page < run[last].page or _ends_run(run[last], found, index - last)
            ):
                if len(run) >= 3:
                    yield run
                run = {}
            run[last := index] = found
    if len(run) >= 3:
        yield run


def _ends_run(last: Entry, found: Entry, distance: int) -> bool:
    """Whether `found` is past the table's end, such as the body's "Chapter 9" or a sentence with a number."""
    if last.dotted or "\t" in last.title:
        return not (found.dotted or "\t" in found.title)
    return distance > 1
