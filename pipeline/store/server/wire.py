"""Converts our points, queries and settings to qdrant-client's models."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pydantic_core import to_json
from qdrant_client import models

from ragline.pipeline.store import Condition, Point, Query, Sparse, Where
from ragline.schemas.config import QdrantSettings
from ragline.schemas.payload import BM25, DENSE, INDEXED_FIELDS

_REQUEST_BYTES = 8 * 2**20  # Qdrant takes 32 MB.
_NUMBER_BYTES = 25  # The longest float in JSON, and its comma.
_EF = 256
_OVERSAMPLING = 2.0


def collection(settings: QdrantSettings, dimension: int) -> dict[str, Any]:
    scalar = models.ScalarQuantization(scalar=models.ScalarQuantizationConfig(type=models.ScalarType.INT8))
    return {
        "vectors_config": {DENSE: models.VectorParams(size=dimension, distance=models.Distance.COSINE)},
        "sparse_vectors_config": {BM25: models.SparseVectorParams(modifier=models.Modifier.IDF)},
        "shard_number": settings.shards,
        "replication_factor": settings.replicas,
        "on_disk_payload": True,
        "hnsw_config": graph(0),  # No graph is built until the first load is over.
        "quantization_config": scalar if settings.quantisation == "scalar" else None,
    }


def graph(links: int) -> models.HnswConfigDiff:
    return models.HnswConfigDiff(m=links)


def indexes() -> dict[str, models.PayloadSchemaType | models.KeywordIndexParams]:
    tenant = models.KeywordIndexParams(type=models.KeywordIndexType.KEYWORD, is_tenant=True)
    return {
        name: tenant if name == "tenant" else models.PayloadSchemaType(kind)
        for name, kind in INDEXED_FIELDS.items()
    }


def alias(name: str, collection: str) -> models.CreateAliasOperation:
    return models.CreateAliasOperation(
        create_alias=models.CreateAlias(collection_name=collection, alias_name=name)
    )


def batches(points: Sequence[Point], most: int | None = None) -> Iterator[list[models.PointStruct]]:
    """Groups the points into requests within the size limit, and of `most` points at most."""
    batch: list[models.PointStruct] = []
    total = 0
    for point in points:
        size = 200 + len(to_json(point.payload)) + _NUMBER_BYTES * (len(point.dense) + 2 * len(point.bm25))
        if batch and (total + size > _REQUEST_BYTES or len(batch) == most):
            yield batch
            batch, total = [], 0
        vectors: dict[str, Any] = {DENSE: point.dense, BM25: _sparse(point.bm25)}
        batch.append(models.PointStruct(id=point.id, vector=vectors, payload=point.payload))
        total += size
    if batch:
        yield batch


def request(query: Query, limits: Mapping[str, Any] | None = None) -> models.QueryRequest:
    """Builds a query within `limits`, which are those of the collection's strict mode."""
    shared: dict[str, Any] = {
        "filter": _filter(query.where),
        "limit": query.limit,
        "with_payload": query.with_payload,
    }
    if isinstance(query.vector, dict):
        # Without a corpus, the IDF counts deleted points and other tenants' too.
        params = models.SearchParams(idf=models.IdfCorpusParams(corpus=_filter(query.corpus)))
        return models.QueryRequest(query=_sparse(query.vector), using=BM25, params=params, **shared)
    if not query.vector:
        return models.QueryRequest(**shared)
    limits, ef = limits or {}, max(_EF, query.limit)
    oversampling = min(_OVERSAMPLING, limits.get("search_max_oversampling", _OVERSAMPLING))
    params = models.SearchParams(
        hnsw_ef=min(ef, limits.get("search_max_hnsw_ef", ef)),
        # ACORN steps over the points that the filter hides, which would otherwise cut the graph apart.
        acorn=models.AcornSearchParams(enable=True, max_selectivity=0.7),
        # Where the vectors are quantised, the best candidates are scored again with the originals.
        quantization=models.QuantizationSearchParams(rescore=True, oversampling=oversampling),
    )
    return models.QueryRequest(query=query.vector, using=DENSE, params=params, **shared)


def _sparse(vector: Sparse) -> models.SparseVector:
    return models.SparseVector(indices=list(vector), values=list(vector.values()))


def _filter(where: Where) -> models.Filter:
    def conditions(pairs: Sequence[Condition]) -> list[Any]:
        return [
            models.FieldCondition(key=key, match=models.MatchAny(any=list(values))) for key, values in pairs
        ]

    periods = [
        models.FieldCondition(key=key, range=models.DatetimeRange.model_validate({"gte": a, "lt": b}))
        for key, a, b in where.periods
    ]
    ids = [] if where.ids is None else [models.HasIdCondition(has_id=list(where.ids))]
    return models.Filter(must=[*conditions(where.must), *periods, *ids], must_not=conditions(where.must_not))
