"""The `Store` protocol for one generation's collection. edge/ and server/ implement it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from ragline.schemas.ledger import OwnerMark
from ragline.schemas.payload import BM25, DENSE

Sparse = dict[int, float]
Condition = tuple[str, Sequence[str]]
Period = tuple[str, str | None, str | None]  # A field, its earliest time and its end, in RFC 3339.


@dataclass(frozen=True, slots=True)
class Point:
    """A chunk in the index. If a point that was read back lacks a vector, that field is empty."""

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
    """A filter. A condition holds if its field has any of its values, so one with no values never holds."""

    must: Sequence[Condition] = ()
    must_not: Sequence[Condition] = ()
    periods: Sequence[Period] = ()
    ids: Sequence[str] | None = None  # Only these points.


@dataclass(frozen=True, slots=True)
class Query:
    """`vector` is a list for dense search, a dict for BM25 with its IDF over `corpus`, or None to filter."""

    vector: list[float] | Sparse | None
    where: Where
    corpus: Where
    limit: int
    with_payload: bool = True


class Store(Protocol):
    """Writes are durable once they return, safe to repeat, and not atomic. Threads may share a store."""

    location: str  # The collection's name, or the shard's folder.

    def exists(self) -> bool: ...

    def create(self, mark: OwnerMark) -> None:
        """Makes an empty collection, in place of any that is there."""

    def upsert(self, points: Sequence[Point]) -> None: ...

    def delete(self, ids: Sequence[str]) -> None: ...

    def search(self, queries: Sequence[Query]) -> list[list[Found]]:
        """Answers each query. Like `count` and `page`, raises CollectionLost if it is gone or damaged."""

    def count(self) -> int:
        """The exact number of points."""

    def page(self, start: str | None) -> tuple[list[Point], str | None]:
        """Some points in the order of their ids, from `start` on, and where the next page starts."""

    def marks(self) -> list[OwnerMark]:
        """The owner marks of this collection and the aliased one. Raises if another app owns the alias."""

    def mark(self, mark: OwnerMark) -> None:
        """Records which ledger writes. Others see a run's first mark at once, and its last by `close`."""

    def aliased(self) -> tuple[str, str] | None:
        """The collection behind the alias and its embedding version, if there is one."""

    def take_alias(self) -> None:
        """Points the alias here, in one step."""

    def optimise(self) -> None:
        """Tells the collection that a run of writes is over. It is cheap when nothing is due."""

    def scrub(self) -> None:
        """Erases deleted points from the disk, if the store can do that."""

    def drop(self) -> None: ...

    def close(self) -> None:
        """Releases files and connections. Calls under way finish, and a later call opens the store again."""


def read_point(record: Any) -> Point:
    """Converts a record of Qdrant Edge or of qdrant-client, which have the same fields."""
    vectors = record.vector or {}
    sparse = vectors.get(BM25)
    bm25 = dict(zip(sparse.indices, sparse.values, strict=True)) if sparse else {}
    return Point(str(record.id), vectors.get(DENSE, []), bm25, record.payload or {})


def native_id(id: str) -> int | str:
    """An id in Qdrant's own type. Ours are UUIDs, but a point that another app wrote may have a number."""
    return int(id) if id.isdigit() else id


def check_points(points: Sequence[Point], dimension: int) -> None:
    """Refuses a vector of the wrong length or with NaN, which Qdrant would accept silently."""
    for point in points:
        if len(point.dense) != dimension or not math.isfinite(sum(point.dense) + sum(point.bm25.values())):
            raise ValueError(f"point {point.id} has a vector that is not finite or not of length {dimension}")
