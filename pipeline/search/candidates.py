"""Qdrant finds the candidates, and the ledger has the last word on each."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from ragline.pipeline.knowledge_base import KnowledgeBase
from ragline.pipeline.ledger import placements
from ragline.pipeline.search.filters import conditions
from ragline.pipeline.store import Found, Query, Sparse, Store, Where
from ragline.schemas.access import Reader
from ragline.schemas.ledger import Generation, first_point
from ragline.schemas.payload import Payload

_ROUNDS = 20
_PAYLOADS_PER_REQUEST = 500
_FIELDS = set(Payload.model_fields)
_UUID = re.compile("[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


@dataclass(frozen=True)
class Finder:
    kb: KnowledgeBase
    generation: Generation
    reader: Reader
    filter: Mapping[str, Sequence[str]]

    def find(
        self, vectors: Sequence[list[float] | Sparse], limit: int, corpus: Where | None = None
    ) -> list[list[Found]]:
        """A ranking for each vector. The IDF is over `corpus`, or over all that the reader may see."""
        filters, periods = conditions(self.filter)
        return self._confirmed(vectors, Where(filters, periods=periods), limit, corpus) if vectors else []

    def by_id(self, ids: Sequence[str]) -> list[Found]:
        """Those of these chunks that are still there for the reader."""
        ids = list(filter(_UUID.fullmatch, ids))
        return self._confirmed([None], Where(ids=ids), len(ids))[0] if ids else []

    def _confirmed(
        self,
        vectors: Sequence[list[float] | Sparse | None],
        among: Where,
        wanted: int,
        corpus: Where | None = None,
    ) -> list[list[Found]]:
        """Asks until every hit is of a committed version that the reader may see now."""
        reader, store, limit = self.reader, self.kb.store(self.generation), wanted
        access = [("tenant", [reader.tenant]), ("acl", reader.names), ("document_acl", reader.names)]
        hidden: dict[str, str] = {}  # Placement digest and document id.
        for _ in range(_ROUNDS):
            without = [("placement", list(hidden))] if hidden else []
            where = Where([*access, *among.must], without, among.periods, among.ids)
            rankings = _search(
                store, [Query(it, where, corpus or Where(access, without), limit) for it in vectors]
            )
            seen = hidden | {
                it.payload["placement"]: it.payload["document_id"] for some in rankings for it in some
            }
            with self.kb.ledger.begin() as db:
                labels = placements.committed(db, self.generation.id, list(set(seen.values())))
            refused = {
                key: id for key, id in seen.items() if not (key in labels and labels[key].admits(reader))
            }
            if refused == hidden:
                break
            hidden, limit = refused, min(2 * limit, max(wanted, 5000))
        return [[it for it in some if it.payload["placement"] not in refused][:wanted] for some in rankings]


def _search(store: Store, queries: Sequence[Query]) -> list[list[Found]]:
    """Gives a ranking for each query. The queries must have the same filter.

    Payloads are large, and rankings overlap. So a deep search asks for ids first, then for each payload once.
    """
    if sum(query.limit for query in queries) <= _PAYLOADS_PER_REQUEST:
        return [list(filter(_is_ours, ranking)) for ranking in store.search(queries)]
    for _ in range(_ROUNDS):
        rankings = store.search([replace(query, with_payload=False) for query in queries])
        ids = list({found.id for ranking in rankings for found in ranking if _UUID.fullmatch(found.id)})
        points = _read_points(store, queries[0].where, ids)
        if len(points) == len(ids):  # Else a document changed in between, and its new version is not ranked.
            break
    payloads = {point.id: point.payload for point in points if _is_ours(point)}
    return [
        [Found(found.id, found.score, payloads[found.id]) for found in ranking if found.id in payloads]
        for ranking in rankings
    ]


def _read_points(store: Store, where: Where, ids: Sequence[str]) -> list[Found]:
    """Reads a page at a time. The chunks of one parent share one copy of its text."""
    points: list[Found] = []
    parents: dict[str, str] = {}
    for start in range(0, len(ids), _PAYLOADS_PER_REQUEST):
        page = ids[start : start + _PAYLOADS_PER_REQUEST]
        [found] = store.search([Query(None, replace(where, ids=page), where, len(page))])
        for point in found:
            if isinstance(text := point.payload.get("parent_text"), str):
                point.payload["parent_text"] = parents.setdefault(text, text)
        points += found
    return points


def _is_ours(found: Found) -> bool:
    """Someone else may have put a point into the collection, or taken fields out of one."""
    return found.payload.get("placement") == first_point(found.id) and found.payload.keys() >= _FIELDS
