"""Compares a collection with its placements, a page at a time."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ragline.pipeline.converge.converge import catch_up
from ragline.pipeline.converge.generations import ensure_collection
from ragline.pipeline.converge.points import is_intact
from ragline.pipeline.converge.probe import Probe
from ragline.pipeline.knowledge_base import KnowledgeBase
from ragline.pipeline.ledger import placements
from ragline.pipeline.ledger.engine.database import batched
from ragline.pipeline.run import Results, Run
from ragline.pipeline.store import Point
from ragline.schemas.errors import CollectionLost
from ragline.schemas.ledger import Generation, Placement, first_point, point_ids, position_of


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
    start, probe = None, Probe(store, total)
    try:
        while True:
            with kb.ledger.writing():
                points, end = store.page(start)
                probe.search_for(_compare(run, generation, points, start, end, drift))
            if (start := end) is None:
                return Drift(missing=total, lost=True, unsearchable=True) if probe.failed else drift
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
    run: Run,
    generation: Generation,
    points: Sequence[Point],
    start: str | None,
    end: str | None,
    drift: Drift,
) -> list[Point]:
    """Adds a page's differences to `drift`, and returns its points that are known to be right.

    Qdrant gives ids that are numbers first, then UUIDs in the order of their text.
    """
    intact = []
    unclaimed = {point.id: point for point in points}
    drift.checked += len(points)
    first = "" if not start or start.isdigit() else start
    with run.kb.ledger.begin() as db:
        if not (end and end.isdigit()):
            for placement in placements.between(db, generation.id, first and first_point(first), end):
                for position, id in enumerate(point_ids(placement.digest or "", placement.points)):
                    if id < first or (end and id >= end):
                        continue
                    if (point := unclaimed.pop(id, None)) is None:
                        drift.missing += 1
                    elif not placement.finished:
                        continue
                    elif is_intact(point, placement.checksums, position):
                        intact.append(point)
                        continue
                    else:
                        drift.altered += 1
                    drift.damaged.add(placement.document_id)
        intended = placements.intended(db, generation.id) if unclaimed else {}
    for id, point in unclaimed.items():
        if not _among(id, intended):
            drift.orphans.append(id)
            if (source := point.payload.get("source")) and (path := point.payload.get("path")):
                drift.orphaned_documents.add(f"{source}/{path}")
    return intact


def _among(id: str, counts: dict[str, int]) -> bool:
    return first_point(id) in counts and position_of(id) < counts[first_point(id)]
