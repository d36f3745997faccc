"""Qdrant finds the candidates, and the ledger has the last word on each."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pipeline.base import KnowledgeBase
from pipeline.ledger import placements
from pipeline.search.filters import conditions
from pipeline.store import Found, Query, Sparse, Where
from schemas.access import Reader
from schemas.ledger import Generation, first_point
from schemas.payload import Payload

_ROUNDS = 20
_FIELDS = set(Payload.model_fields)
_UUID = re.compile("[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


@dataclass(frozen=True)
class Finder:
    base: KnowledgeBase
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
        reader, store, limit = self.reader, self.base.store(self.generation), wanted
        access = [("tenant", [reader.tenant]), ("acl", reader.names), ("document_acl", reader.names)]
        hidden: dict[str, str] = {}  # Placement digest and document id.
        for _ in range(_ROUNDS):
            without = [("placement", list(hidden))] if hidden else []
            where = Where([*access, *among.must], without, among.periods, among.ids)
            rankings = store.search(
                [Query(it, where, corpus or Where(access, without), limit) for it in vectors]
            )
            rankings = [[it for it in some if _is_ours(it)] for some in rankings]
            seen = hidden | {
                it.payload["placement"]: it.payload["document_id"] for some in rankings for it in some
            }
            with self.base.ledger.begin() as db:
                labels = placements.committed(db, self.generation.id, list(set(seen.values())))
            refused = {
                key: id for key, id in seen.items() if not (key in labels and labels[key].admits(reader))
            }
            if refused == hidden:
                break
            hidden, limit = refused, min(2 * limit, max(wanted, 5000))
        return [[it for it in some if it.payload["placement"] not in refused][:wanted] for some in rankings]


def _is_ours(found: Found) -> bool:
    """Someone else may have put a point into the collection, or taken fields out of one."""
    return found.payload.get("placement") == first_point(found.id) and found.payload.keys() >= _FIELDS
