"""Removes tables of contents. A price list looks like one, so the look alone is never enough."""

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
    page: int  # 0 for front matter and links.
    led: bool  # By dots.


class _Place(NamedTuple):
    block: int
    line: int
    text: str


def entry(line: str) -> Entry | None:
    """The line as an entry of a table of contents, if it could be one."""
    if len(line) > 400:
        return None
    if line.endswith(")") and (link := _LINK.fullmatch(line)):
        return Entry(link[1], 0, False)
    if not (number := _PAGE.search(line, max(0, len(line) - 6))):
        return None
    title = line[: number.start()]
    if not _key(title) or (title[-1] == "." and title[-2:-1].isdigit()):
        return None
    return Entry(title, int(number[0]) if number[0].isdigit() else 0, bool(LEADER.search(title)))


def remove_contents(blocks: Sequence[Block]) -> Sequence[Block]:
    places = [
        _Place(index, number, line)
        for index, block in enumerate(blocks)
        for number, line in enumerate([""] if block.kind in ("table", "code") else block.text.split("\n"))
    ]
    runs = list(_runs(places))
    if not runs:
        return blocks
    listed = {index for run in runs for index in run}
    # Where each title last stands as a line of its own, or with the next, as "Chapter 1" and its name do.
    keys = [_key(place.text) if len(place.text) < 300 else "" for place in places]
    titles = {
        key: index
        for index in range(len(keys))
        if index not in listed
        for key in (keys[index], "".join(keys[index : index + 2]))
    }
    gone: set[tuple[int, int]] = set()
    for run in runs:
        first, last = min(run), max(run)
        heading = next((i for i in range(max(0, first - 3), first) if TITLE.fullmatch(places[i].text)), None)
        found = sum(titles.get(_key(it.title), -1) > last for it in run.values())
        led = 2 * sum(it.led for it in run.values()) > len(run)
        spaced = 2 * sum("\t" in it.title for it in run.values()) > len(run)
        rising = len({it.page for it in run.values()}) > 4
        if heading is None:
            certain = (
                3 * found >= 2 * len(run)
                and (led or spaced)
                and len({_key(it.title) for it in run.values()}) > 2
            )
        else:
            certain = led or 2 * found >= len(run) or (found > 0 and rising)
        if not certain:
            continue
        # A line between entries goes too if it is a part of a long title.
        wrapped = [i for i in range(first, last) if keys[i] in titles and titles[keys[i]] > last]
        for index in (i for i in range(first, last) if i not in run and i + 1 in run):
            if titles.get(keys[index] + _key(run[index + 1].title), -1) > last:
                wrapped.append(index)
        gone.update(
            places[i][:2] for i in [*run, *wrapped, *([] if heading is None else [heading])] if places[i].text
        )
    touched = {block for block, _ in gone}
    kept = []
    for index, block in enumerate(blocks):
        if index in touched:
            lines = (
                line for number, line in enumerate(block.text.split("\n")) if (index, number) not in gone
            )
            block = block.model_copy(update={"text": "\n".join(lines)})
        if block.text:
            kept.append(block)
    return kept if any(block.kind != "heading" for block in kept) else blocks


def _key(title: str) -> str:
    return _NOT_LETTER.sub("", title).casefold()


def _runs(places: Sequence[_Place]) -> Iterator[dict[int, Entry]]:
    """Three or more entries, close together, whose page numbers never fall."""
    run: dict[int, Entry] = {}
    last = 0
    for index, place in enumerate(places):
        if found := entry(place.text):
            if run and (
                index - last > 3 or found.page < run[last].page or _ends(run[last], found, index - last)
            ):
                if len(run) >= 3:
                    yield run
                run = {}
            run[last := index] = found
    if len(run) >= 3:
        yield run


def _ends(last: Entry, found: Entry, distance: int) -> bool:
    """Whether this is the body's "Chapter 9", or a sentence that ends in a number, after the last entry."""
    if last.led or "\t" in last.title:
        return not (found.led or "\t" in found.title)
    return distance > 1
