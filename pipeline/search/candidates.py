"""Finds the chunks in Qdrant that match a query and filter, and checks each against the ledger."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

from ragline.pipeline.knowledge_base import KnowledgeBase
from ragline.pipeline.ledger import placements
from ragline.pipeline.store import Condition, Found, Period, Query, Sparse, Store, Where
from ragline.schemas.access import Reader
from ragline.schemas.errors import RaglineError
from ragline.schemas.ledger import Generation, first_point
from ragline.schemas.payload import Payload, facet

Vector = list[float] | Sparse
_ROUNDS = 20
_PAYLOADS_PER_REQUEST = 500
_FIELDS = set(Payload.model_fields)
_UUID = re.compile("[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_DATES = {"created": "created", "modified": "modified", "indexed": "updated_at"}


@dataclass(frozen=True)
class Finder:
    """Queries one generation for one reader."""

    kb: KnowledgeBase
    generation: Generation
    reader: Reader
    filter: Mapping[str, Sequence[str]]

    def find(self, vectors: Sequence[Vector], limit: int, corpus: Where | None = None) -> list[list[Found]]:
        """Returns a ranking for each vector. BM25's IDF is over `corpus`, or all that the reader may see."""
        filters, periods = conditions(self.filter)
        return self._confirmed(vectors, Where(filters, periods=periods), limit, corpus) if vectors else []

    def by_id(self, ids: Sequence[str]) -> list[Found]:
        """Returns the chunks with these ids that still exist and that the reader may see."""
        ids = list(filter(_UUID.fullmatch, ids))
        return self._confirmed([None], Where(ids=ids), len(ids))[0] if ids else []

    def _confirmed(
        self, vectors: Sequence[Vector | None], among: Where, wanted: int, corpus: Where | None = None
    ) -> list[list[Found]]:
        """Repeats the query, without what the ledger refuses, until every hit is committed and readable."""
        reader, store, limit = self.reader, self.kb.store(self.generation), wanted
        access = [("tenant", [reader.tenant]), ("acl", reader.names), ("document_acl", reader.names)]
        hidden: dict[str, str] = {}  # The document id of each refused placement, by its digest.
        for _ in range(_ROUNDS):
            without = [("placement", list(hidden))] if hidden else []
            where = Where([*access, *among.must], without, among.periods, among.ids)
            queries = [Query(vector, where, corpus or Where(access, without), limit) for vector in vectors]
            rankings = _search(store, queries)
            payloads = [found.payload for ranking in rankings for found in ranking]
            seen = hidden | {payload["placement"]: payload["document_id"] for payload in payloads}
            labels = self.kb.ledger.query(placements.committed, self.generation.id, list(set(seen.values())))
            refused = {key: seen[key] for key in seen if not (key in labels and labels[key].admits(reader))}
            if refused == hidden:
                break
            hidden, limit = refused, min(2 * limit, max(wanted, 5000))
        return [
            [found for found in ranking if found.payload["placement"] not in refused][:wanted]
            for ranking in rankings
        ]


def _search(store: Store, queries: Sequence[Query]) -> list[list[Found]]:
    """Returns a ranking for each query. The queries must have the same filter.

    Payloads are large, and rankings overlap. So a deep search asks for ids first, then for each payload once.
    """
    if sum(query.limit for query in queries) <= _PAYLOADS_PER_REQUEST:
        return [list(filter(_is_ours, ranking)) for ranking in store.search(queries)]
    for _ in range(_ROUNDS):
        rankings = store.search([replace(query, with_payload=False) for query in queries])
        ids = list({found.id for ranking in rankings for found in ranking if _UUID.fullmatch(found.id)})
        points = _read_points(store, queries[0].where, ids)
        if len(points) == len(ids):  # Otherwise a document changed in between, so rank again.
            break
    payloads = {point.id: point.payload for point in points if _is_ours(point)}
    return [
        [Found(found.id, found.score, payloads[found.id]) for found in ranking if found.id in payloads]
        for ranking in rankings
    ]


def _read_points(store: Store, where: Where, ids: Sequence[str]) -> list[Found]:
    """Reads these points a page at a time. The chunks of one parent share one copy of its text."""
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
    """Returns False for a point that another program added, or removed fields from."""
    return found.payload.get("placement") == first_point(found.id) and found.payload.keys() >= _FIELDS


def conditions(wanted: Mapping[str, Sequence[str]]) -> tuple[list[Condition], list[Period]]:
    """Returns the conditions on facets and on dates. A date key that ends in `>` or `<` includes the date."""
    facets: list[Condition] = []
    periods: list[Period] = []
    for given, values in wanted.items():
        key = given.removesuffix("=")
        if field := _DATES.get(key.rstrip("<>")):
            if len(values) != 1:
                raise RaglineError(f"Filter on {key} once. For a range, use both >= and <=.")
            start, end = _period(key, values[0])
            periods.append((field, None if key.endswith("<") else start, None if key.endswith(">") else end))
        elif key.endswith(("<", ">")):
            raise RaglineError(f"Only {', '.join(_DATES)} can be compared with {key[-1]}=.")
        elif key.endswith("!"):
            raise RaglineError("A filter cannot say `!=`. Name the values that you want.")
        elif key != "folder":
            facets.append(("facets", [facet(key, value) for value in values]))
        elif all(folders := [posixpath.normpath(f"/{value}").strip("/") for value in values]):
            facets.append(("facets", [facet(key, folder) for folder in folders]))  # The root matches all.
    return facets, periods


def _period(key: str, text: str) -> tuple[str, str]:
    """Returns the start of a year, month or day in UTC, and the start of the next."""
    try:
        if not (found := re.fullmatch(r"(\d{4})(?:-(\d\d)(?:-(\d\d))?)?", text.strip())):
            raise ValueError
        year, month, day = found.groups()
        start = datetime(int(year), int(month or 1), int(day or 1), tzinfo=UTC)
        end = start + timedelta(1) if day else (start + timedelta(31 if month else 366)).replace(day=1)
    except (ValueError, OverflowError):
        raise RaglineError(f"The filter {key}= takes 2025, 2025-03 or 2025-03-31, not {text}") from None
    return start.isoformat(), end.isoformat()
