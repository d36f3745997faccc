"""Finds a child in its parent's text."""

from collections.abc import Iterable
from typing import NamedTuple


class Location(NamedTuple):
    start: int
    end: int
    # What the child has beyond that: a table's header or a code fence, which each piece repeats.
    head: str = ""
    tail: str = ""


def locate(child: str, parent: str) -> Location:
    """A child that cannot be found stands for its whole parent."""
    lines = child.split("\n")
    for before, after in (0, 0), (1, 0), (2, 0), (0, 1), (1, 1), (2, 1):
        body = "\n".join(lines[before : len(lines) - after])
        if body and (start := parent.find(body)) >= 0:
            skipped = sum(len(line) + 1 for line in lines[:before])
            return Location(start, start + len(body), child[:skipped], child[skipped + len(body) :])
    return Location(0, len(parent))


def locate_in_order(texts: Iterable[str], parent: str) -> list[Location]:
    """Each chunk's first place after the one before it."""
    places: list[Location] = []
    for text in texts:
        place, after = locate(text, parent), places[-1].end if places else 0
        places.append(moved(place, parent.find(parent[place.start : place.end], after)))
    return places


def moved(place: Location, start: int) -> Location:
    return place if start < 0 else place._replace(start=start, end=start + place.end - place.start)
