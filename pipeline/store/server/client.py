"""Requests to Qdrant: their bodies, their retries, and their failures as Ragline's errors."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import unquote, urlsplit

import httpx
from pydantic_core import to_json
from qdrant_client import QdrantClient, models
from qdrant_client.http.exceptions import ResponseHandlingException

from ragline.pipeline.store import Condition, Point, Query, Sparse, Where
from ragline.pipeline.system.retries import Backoff, retry_after
from ragline.schemas.config import QdrantSettings
from ragline.schemas.errors import CollectionLost, RaglineError, TransientError
from ragline.schemas.payload import BM25, DENSE, INDEXED_FIELDS

PAUSES = (0.5, 1.0, 2.0, 4.0)  # Seconds before each retry.
_LONGEST_PAUSE = 30
_OLDEST_VERSION = (1, 19)
_TRANSIENT = (httpx.TimeoutException, httpx.NetworkError, httpx.RemoteProtocolError, httpx.ProxyError)
# A proxy, a wrong path and a missing shard give 404 too. Reconcile must not recreate a collection for those.
_GONE = re.compile(r"Collection `?([\w-]+)`? (doesn't exist|not found)")
_CHECK_URL = "Check that qdrant.url is Qdrant's REST address."
_REQUEST_BYTES = 8 * 2**20  # Qdrant takes 32 MB.
_NUMBER_BYTES = 25  # The longest float in JSON, and its comma.
_EF = 256
_OVERSAMPLING = 2.0


class Conflict(RaglineError):
    """The collection that was to be created exists already."""


def connect(settings: QdrantSettings) -> QdrantClient:
    """Refuses an older server, which would silently ignore the corpus of a BM25 query."""
    try:
        url = urlsplit(settings.url or "")
        client = QdrantClient(
            url=_address(settings),
            port=None,  # Else a URL without a port gets 6333.
            # The `api_key` argument would log a warning for every http:// URL, even on loopback.
            headers={"api-key": _key(settings)} if _key(settings) else None,
            auth=(unquote(url.username), unquote(url.password or "")) if url.username else None,
            timeout=settings.timeout_seconds,
            check_compatibility=False,
            verify=url.scheme != "http",  # Loading certificates is slow, and plain HTTP uses none.
        )
        if url.port == 0 or not url.hostname:  # Reading the port checks it.
            raise ValueError
    except ValueError:  # Its text may quote a secret.
        problem = "qdrant.url or qdrant.api_key is malformed. Percent-encode any password in the URL."
        raise RaglineError(problem) from None
    client.http.client.add_middleware(partial(_send, settings))
    try:
        version = client.info().version
    except ResponseHandlingException:
        raise RaglineError(f"{_address(settings)} does not answer as Qdrant does. {_CHECK_URL}") from None
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST_VERSION:
        raise RaglineError(
            f"Qdrant at {_address(settings)} is version {version}, and Ragline needs 1.19 or later: before "
            "that, BM25 scores count documents that the reader may not see. Upgrade the server."
        )
    return client


def _send(
    settings: QdrantSettings, request: httpx.Request, send: Callable[[httpx.Request], httpx.Response]
) -> httpx.Response:
    """Middleware that retries timeouts, 408, 429 and 5xx, and raises Ragline's errors for any failure."""
    backoff = Backoff(PAUSES, _LONGEST_PAUSE)
    while True:
        asked = 0.0
        try:
            response = send(request)
        except ResponseHandlingException as error:
            problem = type(error.source).__name__
            if not isinstance(error.source, _TRANSIENT):  # Its text may quote a header.
                raise RaglineError(
                    f"No request could be made to Qdrant at {_address(settings)} ({problem}). "
                    "Check qdrant.url and qdrant.api_key."
                ) from None
            problem += f": {_redacted(settings, str(error.source))}"
        else:
            if response.is_success and "json" in response.headers.get("content-type", ""):
                return response
            reason = _redacted(settings, response.reason_phrase)
            with suppress(ValueError, LookupError, TypeError):
                reason = _redacted(settings, str(response.json()["status"]["error"]))
            problem = f"{response.status_code} {reason}"
            if response.status_code not in (408, 429) and not response.is_server_error:
                raise _refusal(settings, request, response.status_code, reason)
            asked = retry_after(response.headers)
        if not backoff.wait(asked):
            raise TransientError(
                f"Qdrant at {_address(settings)} is out of reach or busy ({problem}). "
                "The ledger is whole. Run the command again when it is back."
            )


def _refusal(settings: QdrantSettings, request: httpx.Request, status: int, reason: str) -> RaglineError:
    address = _address(settings)
    if status == 404 and (gone := _GONE.search(reason)):
        return CollectionLost(
            f"The collection {gone[1]} is gone from {address}. To restore it from the ledger: ragline sync"
        )
    advice = " Check RAGLINE_QDRANT__API_KEY." if status in (401, 403) else ""
    if status == 404 or status < 400:
        advice = f" {_CHECK_URL}"
    return (Conflict if status == 409 else RaglineError)(
        f"Qdrant at {address} refused {request.method} {request.url.path} ({status} {reason}).{advice}"
    )


def _address(settings: QdrantSettings) -> str:
    url = urlsplit(settings.url or "")
    return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path.rstrip('/')}"


def _key(settings: QdrantSettings) -> str:
    return settings.api_key.get_secret_value().strip() if settings.api_key else ""


def _redacted(settings: QdrantSettings, text: str) -> str:
    password = urlsplit(settings.url or "").password or ""
    for secret in filter(None, (_key(settings), password, unquote(password))):
        text = text.replace(secret, "***")
    return text[:300]


def collection(settings: QdrantSettings, dimension: int) -> dict[str, Any]:
    scalar = models.ScalarQuantization(scalar=models.ScalarQuantizationConfig(type=models.ScalarType.INT8))
    return {
        "vectors_config": {DENSE: models.VectorParams(size=dimension, distance=models.Distance.COSINE)},
        "sparse_vectors_config": {BM25: models.SparseVectorParams(modifier=models.Modifier.IDF)},
        "shard_number": settings.shards,
        "replication_factor": settings.replicas,
        "on_disk_payload": True,
        "hnsw_config": models.HnswConfigDiff(m=0),  # No graph is built until the first load is over.
        "quantization_config": scalar if settings.quantisation == "scalar" else None,
    }


def indexes() -> dict[str, Any]:
    plain = {name: models.PayloadSchemaType(kind) for name, kind in INDEXED_FIELDS.items()}
    tenant = models.KeywordIndexParams(type=models.KeywordIndexType.KEYWORD, is_tenant=True)
    return {**plain, "tenant": tenant}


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
    where = _filter(query.where)
    build = partial(models.QueryRequest, filter=where, limit=query.limit, with_payload=query.with_payload)
    if isinstance(query.vector, dict):
        # Without a corpus, the IDF counts deleted points and other tenants' too.
        params = models.SearchParams(idf=models.IdfCorpusParams(corpus=_filter(query.corpus)))
        return build(query=_sparse(query.vector), using=BM25, params=params)
    if not query.vector:
        return build()
    limits, ef = limits or {}, max(_EF, query.limit)
    oversampling = min(_OVERSAMPLING, limits.get("search_max_oversampling", _OVERSAMPLING))
    params = models.SearchParams(
        hnsw_ef=min(ef, limits.get("search_max_hnsw_ef", ef)),
        # ACORN steps over the points that the filter hides, which would otherwise cut the graph apart.
        acorn=models.AcornSearchParams(enable=True, max_selectivity=0.7),
        # Where the vectors are quantised, the best candidates are scored again with the originals.
        quantization=models.QuantizationSearchParams(rescore=True, oversampling=oversampling),
    )
    return build(query=query.vector, using=DENSE, params=params)


def _sparse(vector: Sparse) -> models.SparseVector:
    return models.SparseVector(indices=list(vector), values=list(vector.values()))


def _filter(where: Where) -> models.Filter:
    must = list(map(_any_of, where.must))
    for key, earliest, end in where.periods:
        period = models.DatetimeRange.model_validate({"gte": earliest, "lt": end})
        must.append(models.FieldCondition(key=key, range=period))
    if where.ids is not None:
        must.append(models.HasIdCondition(has_id=list(where.ids)))
    return models.Filter(must=must, must_not=list(map(_any_of, where.must_not)))


def _any_of(condition: Condition) -> models.Condition:
    key, values = condition
    return models.FieldCondition(key=key, match=models.MatchAny(any=list(values)))
