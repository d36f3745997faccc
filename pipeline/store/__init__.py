"""One generation's collection in Qdrant, behind a small Protocol."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from ragline.schemas.ledger import OwnerMark

Sparse = dict[int, float]
Condition = tuple[str, Sequence[str]]
Period = tuple[str, str | None, str | None]  # A field, and the RFC 3339 times that it is from and before.


@dataclass(frozen=True, slots=True)
class Point:
    """One that was read back may lack a vector; then that field is empty."""

    id: str
    dense: list[float]
    bm25: Sparse
    payload: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Found:
    id: str
    score: float
    payload: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Where:
    """A condition holds where its field has any of its values. So one with no values never holds."""

    must: Sequence[Condition] = ()
    must_not: Sequence[Condition] = ()
    periods: Sequence[Period] = ()
    ids: Sequence[str] | None = None  # Only these points.


@dataclass(frozen=True, slots=True)
class Query:
    """A list is a dense query and a dict a BM25 one, whose IDF is taken over `corpus`. None only filters."""

    vector: list[float] | Sparse | None
    where: Where
    corpus: Where
    limit: int
    with_payload: bool = True


class Store(Protocol):
    """Writes are durable once they return, safe to repeat, and not atomic."""

    @property
    def location(self) -> str: ...

    def exists(self) -> bool: ...

    def create(self, mark: OwnerMark) -> None:
        """Makes an empty collection, in place of any that is there."""

    def upsert(self, points: Sequence[Point]) -> None: ...

    def delete(self, ids: Sequence[str]) -> None: ...

    def search(self, queries: Sequence[Query]) -> list[list[Found]]:
        """Raises Unopenable if the collection is gone or damaged, as `count` and `page` do."""

    def count(self) -> int:
        """Its points, exactly."""

    def page(self, start: str | None) -> tuple[list[Point], str | None]:
        """Some points in the order of their ids, from `start` on, and where the next page starts."""

    def marks(self) -> list[OwnerMark]:
        """Who last wrote this collection and the one behind the alias. Refuses a stranger's alias."""

    def mark(self, mark: OwnerMark) -> None:
        """Notes who writes. Other processes see a run's first mark at once, and its last by `close`."""

    def aliased(self) -> tuple[str, str] | None:
        """The collection behind the alias and its embedding version, if there is one."""

    def take_alias(self) -> None:
        """Points the alias here, in one step."""

    def optimise(self) -> None:
        """Tells the collection that a run of writes is over. It is cheap when nothing is due."""

    def scrub(self) -> None:
        """Rids the disk of deleted points, as far as that is in our hands."""

    def drop(self) -> None: ...

    def close(self) -> None: ...


def scroll(store: Store) -> Iterator[Point]:
    start = None
    while True:
        points, start = store.page(start)
        yield from points
        if start is None:
            return


def native_id(id: str) -> int | str:
    """Ours are UUIDs, but a stranger's point may have a number."""
    return int(id) if id.isdigit() else id


def check_points(points: Sequence[Point], dimension: int) -> None:
    """Qdrant takes NaN without a word."""
    for point in points:
        if len(point.dense) != dimension or not math.isfinite(sum(point.dense) + sum(point.bm25.values())):
            raise ValueError(f"point {point.id} has a vector that is not finite or not of length {dimension}")
