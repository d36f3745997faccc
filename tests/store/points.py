"""Small points for the tests of the stores."""

from collections.abc import Iterator
from uuid import UUID

from ragline.pipeline.store import Point, Store
from ragline.schemas.ledger import OwnerMark
from ragline.schemas.recipe import EmbeddingVersion

MARK = OwnerMark("ours", 1)
EMBEDDING = EmbeddingVersion(
    model="m", revision="1", query_prompt="query: ", document_prompt="", dimension=2, max_tokens=512
)


def id_of(number):
    return str(UUID(int=number))


def point(number, dense=(1.0, 0.0), bm25=None, **payload):
    return Point(id_of(number), list(dense), {1: 1.0} if bm25 is None else bm25, payload)


def scroll(store: Store) -> Iterator[Point]:
    start = None
    while True:
        points, start = store.page(start)
        yield from points
        if start is None:
            return
