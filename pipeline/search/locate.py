"""Finds a child chunk in its parent's text."""

from collections.abc import Iterable
from typing import NamedTuple


class Location(NamedTuple):
    start: int
    end: int
    # The child's text before and after that range: a table's header or a code fence, which it repeats.
    head: str = ""
    tail: str = ""


def locate(child: str, parent: str) -> Location:
    """Returns the child's range in the parent, or the whole parent if the child cannot be found."""
    lines = child.split("\n")
    for before, after in (0, 0), (1, 0), (2, 0), (0, 1), (1, 1), (2, 1):
        body = "\n".join(lines[before : len(lines) - after])
        if body and (start := parent.find(body)) >= 0:
            skipped = sum(len(line) + 1 for line in lines[:before])
            return Location(start, start + len(body), child[:skipped], child[skipped + len(body) :])
    return Location(0, len(parent))


def locate_in_order(texts: Iterable[str], parent: str) -> list[Location]:
    """Locates each text at its first occurrence after the text before it."""
    places: list[Location] = []
    for text in texts:
        place, after = locate(text, parent), places[-1].end if places else 0
        places.append(moved(place, parent.find(parent[place.start : place.end], after)))
    return places


def moved(place: Location, start: int) -> Location:
    """Returns the range moved to `start`, or unchanged if `start` is -1, as from a failed `find`."""
    return place if start < 0 else place._replace(start=start, end=start + place.end - place.start)
