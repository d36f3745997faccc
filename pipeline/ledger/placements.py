"""Reads and stores placements: the record of which points a generation holds for a document."""

from collections.abc import Iterator, Sequence
from dataclasses import fields
from typing import NamedTuple

from sqlalchemy import Connection, Select, Text, cast, func, select

from ragline.pipeline.ledger.engine.database import batched, execute_in, select_in, upsert
from ragline.pipeline.ledger.tables import documents, generations, placements
from ragline.schemas.access import Labels, Reader
from ragline.schemas.ledger import Placement, same_steps
from ragline.schemas.reports import Failure

_FIELDS = [field.name for field in fields(Placement)]
_p, _d = placements.c, documents.c
_ROWS = select(*(_p[name] for name in _FIELDS))
_WITH_DOCUMENTS = placements.join(documents, _p.document_id == _d.id)
_LIVE = select(generations.c.id).where(generations.c.state == "live").scalar_subquery()


class Held(NamedTuple):
    """The version of a document that a generation holds."""

    source: str
    path: str
    version: int
    chunks_key: str


def by_document(db: Connection, generation: int, ids: Sequence[str]) -> dict[str, Placement]:
    """The placements of these documents, by id. One that the generation does not hold gets an empty one."""
    rows = select_in(db, _ROWS.where(_p.generation == generation), _p.document_id, ids)
    found = {row.document_id: Placement(*row) for row in rows}
    return {id: found.get(id) or Placement(id) for id in ids}


def save(db: Connection, generation: int, placed: Sequence[Placement]) -> None:
    """Stores these placements. A finished one that stands for no points is deleted instead."""
    empty = {placement.document_id for placement in placed if placement.finished and not placement.points_key}
    execute_in(db, placements.delete().where(_p.generation == generation), _p.document_id, empty)
    kept = (placement for placement in placed if placement.document_id not in empty)
    rows = ({name: getattr(placement, name) for name in _FIELDS} for placement in kept)
    upsert(db, placements, [row | {"generation": generation} for row in rows])


def stale(db: Connection, generation: int, among: Sequence[str] | None = None) -> list[str]:
    """The documents whose placement is unfinished or differs from their row."""
    same = (_p.document_id == _d.id) & (_p.generation == generation)
    differing = select(_d.id).outerjoin(placements, same).where(_d.points_key.is_distinct_from(_p.points_key))
    unfinished = select(_p.document_id).where(_p.generation == generation, ~_p.finished)
    if among is None:
        return list(db.scalars(differing.union(unfinished)))
    queries = (
        differing.where(_d.id.in_(batch)).union(unfinished.where(_p.document_id.in_(batch)))
        for batch in batched(list(set(among)))
    )
    return [id for query in queries for id in db.scalars(query)]


def reopen(db: Connection, generation: int, ids: Sequence[str] | None = None) -> None:
    """Marks the placements of these documents, or all, as unfinished, so that they are written again."""
    update = placements.update().where(_p.generation == generation).values(finished=False)
    if ids is None:
        db.execute(update)
    else:
        execute_in(db, update, _p.document_id, ids)


def record_loss(db: Connection, generation: int) -> None:
    """Records that the collection was lost, so that all its points are written again."""
    held = placements.update().where(_p.generation == generation, _p.points > 0)
    db.execute(held.values(finished=False, lost=True))


def any_lost(db: Connection, generation: int) -> bool:
    """Whether a document still waits for points that were lost. It reads only the unfinished placements."""
    query = select(_p.points).where(_p.generation == generation, ~_p.finished, _p.lost)
    return db.scalar(query.limit(1)) is not None


def left_out(db: Connection, generation: int | None = None) -> dict[str, Failure]:
    """The documents, by id, whose current text this generation (or the live one) could not index."""
    columns = (_d.source, _d.path, _p.stage, _p.reason, _p.retryable, _p.acknowledged)
    found = db.execute(left_out_ids(generation).add_columns(*columns).order_by(_d.source, _d.path))
    return {row.id: Failure.model_validate(row, from_attributes=True) for row in found}


def left_out_ids(generation: int | None = None) -> Select[str]:
    """A query for the ids of the documents that this generation (or the live one) has left out."""
    query = select(_d.id).where(_p.generation == (_LIVE if generation is None else generation))
    query = query.where(_p.stage.is_not(None), _p.document_id == _d.id, _p.version == _d.version)
    return query.where(_d.points_key.is_not(None)).correlate(None)


def acknowledge(db: Connection, generation: int, ids: Sequence[str]) -> None:
    failed = placements.update().where(_p.generation == generation, _p.stage.is_not(None))
    execute_in(db, failed.values(acknowledged=True), _p.document_id, ids)


def between(db: Connection, generation: int, first: str, last: str | None) -> Iterator[Placement]:
    """Yields the placements whose digest is in this range, ends included."""
    query = _ROWS.where(_p.generation == generation, _p.digest >= first)
    found = db.execute((query.where(_p.digest <= last) if last else query).execution_options(yield_per=500))
    return (Placement(*row) for row in found)


def intended(db: Connection, generation: int) -> dict[str, int]:
    """The points that unfinished writes may have left in the store, as a count for each digest."""
    unfinished = select(_p.intended).where(_p.generation == generation, ~_p.finished)
    found = db.scalars(unfinished.where(cast(_p.intended, Text) != "{}"))
    return {digest: count for counts in found for digest, count in counts.items()}


def unwanted(db: Connection, generation: int) -> list[str]:
    """The documents that the generation has a placement for, and should not hold."""
    wanted = select(_d.id).where(_d.id == _p.document_id, _d.points_key.is_not(None)).exists()
    return list(db.scalars(select(_p.document_id).where(_p.generation == generation, ~wanted)))


def sample(db: Connection, generation: int, count: int) -> list[Placement]:
    """A fair sample of the placements that have points: the first by digest, which is a hash."""
    query = _ROWS.where(_p.generation == generation, _p.points > 0)
    return [Placement(*row) for row in db.execute(query.order_by(_p.digest).limit(count))]


def newest(db: Connection, generation: int, count: int) -> list[str]:
    """The digests of the finished placements whose text changed last."""
    query = select(_p.digest).select_from(_WITH_DOCUMENTS)
    query = query.where(_p.generation == generation, _p.finished, _p.points > 0)
    return list(db.scalars(query.order_by(_d.updated_at.desc()).limit(count)))


def holders(db: Connection, generation: int) -> list[str]:
    """The documents that have points in the generation."""
    return list(db.scalars(select(_p.document_id).where(_p.generation == generation, _p.points > 0)))


def forget(db: Connection, generation: int) -> None:
    db.execute(placements.delete().where(_p.generation == generation))


def committed(db: Connection, generation: int, ids: Sequence[str]) -> dict[str, Labels]:
    """The current labels of these documents, by the digest of the points that search may show."""
    query = select(_p.digest, _d.labels, _p.parse_key, _d.parse_key).select_from(_WITH_DOCUMENTS)
    query = query.where(_p.generation == generation, _d.labels.is_not(None))
    # Null digests are dropped here, because that condition in SQL makes SQLite scan the index of digests.
    return {
        digest: Labels.model_validate_json(labels)
        for digest, labels, placed, current in select_in(db, query, _p.document_id, ids)
        if digest and same_steps(placed, current)
    }


def readable(db: Connection, generation: int, digest: str, reader: Reader) -> Held | None:
    """The committed version with this digest, if the reader may see it now.

    An older version is never returned, because the row's access may have widened with its newer text.
    """
    query = select(_d.labels, _d.source, _d.path, _p.version, _p.chunks_key).select_from(_WITH_DOCUMENTS)
    query = query.where(_p.generation == generation, _p.digest == digest, _p.version == _d.version)
    row = db.execute(query.where(_d.labels.is_not(None))).first()
    return Held(*row[1:]) if row and Labels.model_validate_json(row.labels).admits(reader) else None


def totals(db: Connection, generation: int) -> tuple[int, int, int]:
    """Counts the generation's documents, points and unfinished writes."""
    query = select(func.count().filter(_p.points > 0), func.sum(_p.points), func.count().filter(~_p.finished))
    held, points, unfinished = db.execute(query.where(_p.generation == generation)).one()
    return held, points or 0, unfinished


def counts(db: Connection, generation: int, digests: Sequence[str]) -> dict[str, int]:
    query = select(_p.digest, _p.points).where(_p.generation == generation, _p.digest.in_(digests))
    return dict(iter(db.execute(query)))
