"""Finds a child in its parent's text."""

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
