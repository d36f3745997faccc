"""Searches for a sample of a collection's points, since reading them back does not test its indexes."""

import math
from collections.abc import Sequence
from dataclasses import replace

from ragline.pipeline.embed import bm25
from ragline.pipeline.store import Point, Query, Store, Where

_SAMPLE = 50
_TOP = 10
_LONE_IDF = math.log(1 + 0.5 / 1.5)  # Qdrant's IDF of a term in a corpus of one point.
_SAME_VECTOR = 0.98  # Copies of a chunk may come first, and a server may quantise their scores.
_DENSE_MISSES = 0.3  # An approximate search of a sound index misses a far smaller share.


class Probe:
    def __init__(self, store: Store, total: int) -> None:
        self._store, self._step = store, max(1, total // _SAMPLE)
        self._seen = self._asked = self._dense_misses = 0
        self._broken = False

    @property
    def failed(self) -> bool:
        return self._broken or self._dense_misses > _DENSE_MISSES * self._asked

    def search_for(self, points: Sequence[Point]) -> None:
        """Searches for a sample of these intact points. Call it under the write lock."""
        sample = points[-self._seen % self._step :: self._step]
        self._seen += len(points)
        self._asked += len(sample)
        answers = self._store.search([query for point in sample for query in _queries(point)])
        for point, dense, copies, own in zip(sample, answers[::3], answers[1::3], answers[2::3], strict=True):
            self._dense_misses += not any(hit.id == point.id or hit.score >= _SAME_VECTOR for hit in dense)
            # The score is right only if the inverted index has every one of the point's terms.
            expected = _LONE_IDF * sum(point.bm25.values())
            scored = own and math.isclose(own[0].score, expected, rel_tol=1e-3)
            self._broken |= not (dense and copies and scored)


def _queries(point: Point) -> list[Query]:
    """Three queries with a reader's filter: by the point's vector, its fingerprint and all its terms."""
    payload, alone = point.payload, Where(ids=[point.id])
    lists = [(field, payload[field]) for field in ("acl", "document_acl") if payload[field]]
    access = Where([("tenant", [payload["tenant"]]), *lists])
    return [
        Query(point.dense, access, access, _TOP),
        Query(bm25.fingerprint(payload["text"]), access, alone, 1),
        Query(dict.fromkeys(point.bm25, 1.0), replace(access, ids=[point.id]), alone, 1),
    ]
