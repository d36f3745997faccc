"""Converts our points and queries to Qdrant Edge's types."""

from collections.abc import Iterable, Sequence
from typing import Any

import qdrant_edge as edge

from ragline.pipeline.store import Condition, Point, Query, Where
from ragline.schemas.payload import BM25, DENSE

_EF = 256


def to_edge(point: Point) -> edge.Point:
    return edge.Point(point.id, {DENSE: point.dense, BM25: _sparse(point.bm25)}, point.payload)


def copies(records: Iterable[edge.Record]) -> list[edge.Point]:
    return [edge.Point(record.id, record.vector or {}, record.payload) for record in records]


def request(query: Query) -> edge.QueryRequest:
    params, nearest = None, None
    if isinstance(query.vector, dict):
        # Without a corpus, the IDF still counts deleted points.
        params = edge.SearchParams(idf=edge.IdfParams(_filter(query.corpus)))
        nearest = edge.Query.Nearest(_sparse(query.vector), using=BM25)
    elif query.vector:
        # ACORN steps over the points that the filter hides, which would otherwise cut the graph apart.
        acorn = edge.AcornSearchParams(enable=True, max_selectivity=0.7)
        params = edge.SearchParams(hnsw_ef=max(_EF, query.limit), acorn=acorn)
        nearest = edge.Query.Nearest(query.vector, using=DENSE)
    return edge.QueryRequest(
        query.limit,
        query=nearest,
        filter=_filter(query.where),
        params=params,
        with_payload=query.with_payload,
    )


def _sparse(vector: dict[int, float]) -> edge.SparseVector:
    return edge.SparseVector(list(vector), list(vector.values()))


def _filter(where: Where) -> edge.Filter:
    def conditions(some: Sequence[Condition]) -> list[Any]:
        return [edge.FieldCondition(key, match=edge.MatchAny(list(values))) for key, values in some]

    periods = [edge.FieldCondition(key, range=edge.RangeDateTime(gte=a, lt=b)) for key, a, b in where.periods]
    ids = [] if where.ids is None else [edge.HasIdCondition(set(where.ids))]
    return edge.Filter(must=[*conditions(where.must), *periods, *ids], must_not=conditions(where.must_not))
