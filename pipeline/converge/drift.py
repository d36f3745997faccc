"""Finds and repairs drift: where a collection, or the ledger's cache, differs from the placements."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from sqlalchemy import Connection

from ragline.pipeline.converge.converge import catch_up
from ragline.pipeline.converge.generations import ensure_collection
from ragline.pipeline.converge.points import is_intact, was_written
from ragline.pipeline.embed import bm25
from ragline.pipeline.knowledge_base import KnowledgeBase
from ragline.pipeline.ledger import cache, documents, placements
from ragline.pipeline.ledger.engine.database import batched
from ragline.pipeline.run import Results, Run
from ragline.pipeline.store import Point, Query, Store, Where
from ragline.schemas.document import ChunkedDocument
from ragline.schemas.errors import CollectionLost
from ragline.schemas.ledger import Generation, Placement, first_point, point_ids, position_of

_SAMPLE = 50  # Points that the probe searches for.
_TOP = 10
_LONE_IDF = math.log(1 + 0.5 / 1.5)  # Qdrant's IDF of a term in a corpus of one point.
_SAME_VECTOR = 0.98  # Copies of a chunk may come first, and a server may quantise their scores.
_DENSE_MISSES = 0.3  # An approximate search of a sound index misses a far smaller share.
_DOCUMENTS_A_LOCK = 50  # Whose cache entries are checked in one hold of the write lock.
_MOST_NAMED = 30


@dataclass
class Drift:
    checked: int = 0
    missing: int = 0
    altered: int = 0
    orphans: list[str] = field(default_factory=list)
    orphaned_documents: set[str] = field(default_factory=set)  # As source/path, where an orphan names them.
    damaged: set[str] = field(default_factory=set)  # Document ids.
    lost: bool = False  # The whole collection.
    unsearchable: bool = False  # It counts as lost because searches miss points that it holds.


def find_drift(run: Run, generation: Generation) -> Drift:
    """Reads every point back. Each page is compared under the write lock, where no write is half done."""
    kb, store, drift = run.kb, run.kb.store(generation), Drift()
    kb.check_owner(generation)
    total = kb.ledger.query(placements.totals, generation.id)[1]
    start, probe = None, _Probe(store, total)
    try:
        while True:
            with kb.ledger.writing():
                points, end = store.page(start)
                probe.search_for(kb.ledger.query(_compare, generation.id, points, start, end, drift))
            if (start := end) is None:
                return Drift(missing=total, lost=True, unsearchable=True) if probe.failed() else drift
    except CollectionLost:
        return Drift(missing=total, lost=True)


def repair(run: Run, generation: Generation, drift: Drift, orphans: bool = True) -> Results:
    """Writes the damaged documents again and, with `orphans`, deletes the points that no placement owns."""
    ledger = run.kb.ledger
    generation = ensure_collection(run.kb, generation, damaged=drift.lost)
    if drift.damaged:
        with ledger.writing(), ledger.begin() as db:
            placements.reopen(db, generation.id, list(drift.damaged))
    results = catch_up(run, generation)
    for some in batched(drift.orphans if orphans else [], 1000):
        with ledger.writing():
            with ledger.begin() as db:  # A sync may have come to own them since.
                owned = placements.intended(db, generation.id)
                owned |= placements.counts(db, generation.id, [first_point(id) for id in some])
            run.kb.store(generation).delete([id for id in some if not _among(id, owned)])
    return results


def remove_documents(kb: KnowledgeBase, generation: Generation, ids: list[str]) -> int:
    """Removes what the generation holds of these documents, and returns the number of points.

    Call it under the write lock. The documents then count as behind, so `catch_up` writes them again.
    """
    if not ids:
        return 0
    kb.check_owner(generation)
    with kb.ledger.begin() as db:
        held = placements.by_document(db, generation.id, ids).values()
        placements.reopen(db, generation.id, ids)
    counts = [pair for placed in held for pair in [*placed.intended.items(), (placed.digest, placed.points)]]
    points = [id for digest, count in counts if digest for id in point_ids(digest, count)]
    for some in batched(points, 1000):
        kb.store(generation).delete(some)
    kb.ledger.query(placements.save, generation.id, [Placement(id) for id in ids])
    return len(set(points))


def _compare(
    db: Connection, generation: int, points: Sequence[Point], start: str | None, end: str | None, drift: Drift
) -> list[Point]:
    """Adds a page's differences to `drift`, and returns its points that are known to be right.

    Qdrant gives ids that are numbers first, then UUIDs in the order of their text.
    """
    intact = []
    unclaimed = {point.id: point for point in points}
    drift.checked += len(points)
    first = "" if not start or start.isdigit() else start
    only_numbers = end and end.isdigit()
    due = [] if only_numbers else placements.between(db, generation, first and first_point(first), end)
    for placement in due:
        for position, id in enumerate(point_ids(placement.digest or "", placement.points)):
            if id < first or (end and id >= end):
                continue
            if (point := unclaimed.pop(id, None)) is None:
                drift.missing += 1
                drift.damaged.add(placement.document_id)
            elif placement.finished and is_intact(point, placement.checksums, position):
                intact.append(point)
            elif placement.finished:
                drift.altered += 1
                drift.damaged.add(placement.document_id)
    intended = placements.intended(db, generation) if unclaimed else {}
    for id, point in unclaimed.items():
        if not _among(id, intended):
            drift.orphans.append(id)
            if (source := point.payload.get("source")) and (path := point.payload.get("path")):
                drift.orphaned_documents.add(f"{source}/{path}")
    return intact


def _among(id: str, counts: dict[str, int]) -> bool:
    return first_point(id) in counts and position_of(id) < counts[first_point(id)]


class _Probe:
    """Searches for a sample of the points, since reading them back does not test the collection's indexes."""

    def __init__(self, store: Store, total: int) -> None:
        self._store, self._step = store, max(1, total // _SAMPLE)
        self._seen = self._asked = self._dense_misses = 0
        self._broken = False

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


@dataclass
class CacheDamage:
    documents: dict[str, str] = field(default_factory=dict)  # By id, a sentence that names the damage.
    blobs: set[str] = field(default_factory=set)
    vectors: set[str] = field(default_factory=set)  # Text hashes.

    def notices(self) -> list[str]:
        named, more = sorted(self.documents.values())[:_MOST_NAMED], len(self.documents) - _MOST_NAMED
        return named + [f"The ledger has such damage in {more:,} more documents."] * (more > 0)


def find_cache_damage(kb: KnowledgeBase, generation: Generation) -> CacheDamage:
    """Finds the generation's parses, chunks and vectors that are damaged or missing in the ledger."""
    damage = CacheDamage()
    for _ in range(2):  # Every document that shares a damaged vector must be written with its replacement.
        for some in batched(kb.ledger.query(placements.holders, generation.id), _DOCUMENTS_A_LOCK):
            with kb.ledger.writing(), kb.ledger.begin() as db:  # So that gc erases nothing in between.
                _check_cache(db, generation, some, damage)
        if not damage.vectors:
            break
    return damage


def discard_damaged(kb: KnowledgeBase, generation: Generation, damage: CacheDamage) -> None:
    """Removes the damaged entries, so that the next `catch_up` parses or embeds again."""
    if damage.documents:
        with kb.ledger.writing(), kb.ledger.begin() as db:
            cache.discard(db, list(damage.blobs), generation.recipe.embedding.id, list(damage.vectors))
            placements.reopen(db, generation.id, list(damage.documents))


def _check_cache(db: Connection, generation: Generation, ids: Sequence[str], damage: CacheDamage) -> None:
    version, parts = generation.recipe.embedding, {}
    placed = [found for found in placements.by_document(db, generation.id, ids).values() if found.points]
    parses = cache.readable(db, [placement.parse_key for placement in placed if placement.parse_key])
    keys = [placement.chunks_key for placement in placed if placement.chunks_key]
    hashes = {
        key: [cache.text_hash(child.embedded_text) for child in chunked.chunks.children]
        for key, chunked in cache.load_blobs(db, ChunkedDocument, keys).items()
    }
    vectors = cache.load_vectors(db, version.id, [key for some in hashes.values() for key in some])
    for placement in placed:
        for position, key in enumerate(hashes.get(placement.chunks_key or "", [])):
            vector = cache.unpack_vector(vectors.get(key, b""))
            changed = placement.checksums and not was_written(vector, placement.checksums, position)
            if changed or key in damage.vectors or len(vector) != version.dimension:
                damage.vectors.add(key)
                parts[placement.document_id] = "vectors"
        blobs = ("chunks", placement.chunks_key, hashes), ("parse", placement.parse_key, parses)
        for part, blob, found in blobs:
            if blob and blob not in found:
                damage.blobs.add(blob)
                parts[placement.document_id] = part
    for id, row in documents.by_id(db, list(parts)).items():
        damage.documents[id] = f"{row.name}: the ledger's copy of its {parts[id]} is damaged."
