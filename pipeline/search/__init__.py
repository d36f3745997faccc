"""Retrieval. Qdrant finds the hits, and the ledger has the last word on each."""

from collections.abc import Sequence

from pipeline.base import KnowledgeBase
from pipeline.embed import bm25, dense
from pipeline.index.generations import require_live
from pipeline.ledger import placements
from pipeline.search.filters import conditions
from pipeline.search.fusion import fuse
from pipeline.store import Found, Query, Sparse, Where
from schemas.access import Reader
from schemas.ledger import Generation, first_point
from schemas.payload import Payload
from schemas.search import Hit, SearchRequest, SearchResult

_CANDIDATES = 50
_ROUNDS = 20
_FIELDS = set(Payload.model_fields)


def search(
    base: KnowledgeBase, request: SearchRequest, reader: Reader, generation: Generation | None = None
) -> SearchResult:
    """Searches the live generation, unless another is given."""
    while True:
        asked = generation or require_live(base)
        base.check_owner(asked)
        vectors = _vectors(base, asked, request)
        rankings = dict(
            zip(vectors, _confirmed(base, asked, list(vectors.values()), request, reader), strict=True)
        )
        if generation or require_live(base).id == asked.id:  # Else a swap came in between.
            return SearchResult(
                query=request.query, hits=[_hit(it) for it in fuse(rankings)[: request.top_k]]
            )


def _vectors(
    base: KnowledgeBase, generation: Generation, request: SearchRequest
) -> dict[str, list[float] | Sparse]:
    vectors: dict[str, list[float] | Sparse] = {}
    if request.mode != "bm25" and request.query.strip():
        embedder = dense.load(generation.recipe.embedding, base.config.embedding)
        vectors["dense"] = embedder.embed_query(request.query).tolist()
    if request.mode != "dense":
        vectors["bm25"] = bm25.query_vector(request.query)
    if request.mode == "hybrid":
        vectors["identifiers"] = bm25.identifier_vector(request.query)
    return {name: vector for name, vector in vectors.items() if vector}


def _confirmed(
    base: KnowledgeBase,
    generation: Generation,
    vectors: Sequence[list[float] | Sparse],
    request: SearchRequest,
    reader: Reader,
) -> list[list[Found]]:
    """Asks until every hit is of a committed version that the reader may see now."""
    access = [("tenant", [reader.tenant]), ("acl", reader.names), ("document_acl", reader.names)]
    filters, periods = conditions(request.filter)
    wanted = limit = max(_CANDIDATES, request.top_k)
    hidden: dict[str, str] = {}  # Placement digest and document id.
    for _ in range(_ROUNDS):
        without = [("placement", list(hidden))] if hidden else []
        where, corpus = Where([*access, *filters], without, periods), Where(access, without)
        rankings = base.store(generation).search([Query(vector, where, corpus, limit) for vector in vectors])
        rankings = [[it for it in some if _is_ours(it)] for some in rankings]
        seen = hidden | {
            it.payload["placement"]: it.payload["document_id"] for some in rankings for it in some
        }
        with base.ledger.begin() as db:
            labels = placements.committed(db, generation.id, list(set(seen.values())))
        refused = {key: id for key, id in seen.items() if key not in labels or not labels[key].admits(reader)}
        if refused == hidden:
            break
        hidden, limit = refused, min(2 * limit, max(wanted, 5000))
    return [[it for it in some if it.payload["placement"] not in refused][:wanted] for some in rankings]


def _is_ours(found: Found) -> bool:
    """Someone else may have put a point into the collection, or taken fields out of one."""
    return found.payload.get("placement") == first_point(found.id) and found.payload.keys() >= _FIELDS


def _hit(found: Found) -> Hit:
    payload = found.payload
    page = f", page {payload['page']}" if payload["page"] else ""
    section = f" > {' > '.join(payload['section'])}" if payload["section"] else ""
    shared = {name: payload[name] for name in Hit.model_fields if name in payload}
    citation = f"{payload['source']}/{payload['path']}{page}{section}"
    return Hit(chunk_id=found.id, score=found.score, citation=citation, **shared)
