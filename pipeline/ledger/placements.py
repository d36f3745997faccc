"""What each generation holds of each document."""

from collections.abc import Iterator, Sequence
from dataclasses import fields
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, Select, Text, cast, func, select

from ragline.pipeline.ledger.engine.database import batched, upsert
from ragline.pipeline.ledger.tables import documents, generations, placements
from ragline.schemas.access import Labels, Reader
from ragline.schemas.ledger import Placement
from ragline.schemas.reports import Failure

_FIELDS = [field.name for field in fields(Placement)]
_p, _d = placements.c, documents.c
_LIVE = select(generations.c.id).where(generations.c.state == "live").scalar_subquery()


class Held(NamedTuple):
    source: str
    path: str
    version: int
    chunks_key: str


def by_document(db: Connection, generation: int, ids: Sequence[str]) -> dict[str, Placement]:
    """A document that the generation has never held gets an empty placement."""
    query = select(*(_p[name] for name in _FIELDS)).where(_p.generation == generation)
    found = {
        row.document_id: Placement(*row)
        for some in batched(ids)
        for row in db.execute(query.where(_p.document_id.in_(some)))
    }
    return {id: found.get(id) or Placement(id) for id in ids}


def save(db: Connection, generation: int, some: Sequence[Placement]) -> None:
    empty = {placement.document_id for placement in some if placement.finished and not placement.points_key}
    for ids in batched(list(empty)):
        db.execute(placements.delete().where(_p.generation == generation, _p.document_id.in_(ids)))
    rows = [
        {"generation": generation} | {name: getattr(placement, name) for name in _FIELDS}
        for placement in some
        if placement.document_id not in empty
    ]
    upsert(db, placements, rows)


def stale(db: Connection, generation: int, among: Sequence[str] | None = None) -> list[str]:
    """The documents whose placement is unfinished or differs from their row."""
    same = (_p.document_id == _d.id) & (_p.generation == generation)
    differing = select(_d.id).outerjoin(placements, same).where(_d.points_key.is_distinct_from(_p.points_key))
    unfinished = select(_p.document_id).where(_p.generation == generation, ~_p.finished)
    if among is None:
        return list(db.scalars(differing.union(unfinished)))
    queries = (
        differing.where(_d.id.in_(some)).union(unfinished.where(_p.document_id.in_(some)))
        for some in batched(list(set(among)))
    )
    return [id for query in queries for id in db.scalars(query)]


def reopen(db: Connection, generation: int, ids: Sequence[str] | None = None) -> None:
    """Has the points of these documents, or of all, written again."""
    update = placements.update().where(_p.generation == generation).values(finished=False)
    for statement in (
        [update] if ids is None else [update.where(_p.document_id.in_(it)) for it in batched(ids)]
    ):
        db.execute(statement)


def record_loss(db: Connection, generation: int) -> None:
    """Records that the collection was lost, so that all its points are written again."""
    held = placements.update().where(_p.generation == generation, _p.points > 0)
    db.execute(held.values(finished=False, lost=True))


def any_lost(db: Connection, generation: int) -> bool:
    """Whether a document still waits for points that were lost. It reads only the unfinished placements."""
    query = select(_p.points).where(_p.generation == generation, ~_p.finished, _p.lost)
    return db.scalar(query.limit(1)) is not None


def left_out(db: Connection, generation: int | None = None) -> dict[str, Failure]:
    """By id, the documents whose current text this generation, or the live one, could not take."""
    query = select(_d.id, _d.source, _d.path, _p.stage, _p.reason, _p.retryable, _p.acknowledged)
    found = db.execute(query.where(*_is_left_out(generation)).order_by(_d.source, _d.path))
    return {it.id: Failure(**{name: getattr(it, name) for name in Failure.model_fields}) for it in found}


def left_out_of_live() -> Select[str]:
    """A query for the ids of the documents that the live generation has left out."""
    return select(_d.id).where(*_is_left_out(None)).correlate(None)


def _is_left_out(generation: int | None) -> list[ColumnElement[bool]]:
    return [
        _p.generation == (_LIVE if generation is None else generation),
        _p.stage.is_not(None),
        _p.document_id == _d.id,
        _p.version == _d.version,
        _d.points_key.is_not(None),
    ]


def acknowledge(db: Connection, generation: int, ids: Sequence[str]) -> None:
    failed = placements.update().where(_p.generation == generation, _p.stage.is_not(None))
    for some in batched(ids):
        db.execute(failed.where(_p.document_id.in_(some)).values(acknowledged=True))


def between(db: Connection, generation: int, first: str, last: str | None) -> Iterator[Placement]:
    """Those whose digest is in this range, ends included."""
    query = select(*(_p[name] for name in _FIELDS)).where(_p.generation == generation, _p.digest >= first)
    found = db.execute((query.where(_p.digest <= last) if last else query).execution_options(yield_per=500))
    return (Placement(*row) for row in found)


def intended(db: Connection, generation: int) -> dict[str, int]:
    """The digest and count of all the points that unfinished writes answer for."""
    query = select(_p.intended).where(
        _p.generation == generation, ~_p.finished, cast(_p.intended, Text) != "{}"
    )
    return {digest: count for some in db.scalars(query) for digest, count in some.items()}


def unwanted(db: Connection, generation: int) -> list[str]:
    """The documents that the generation has a placement for, and should not hold."""
    wanted = select(_d.id).where(_d.id == _p.document_id, _d.points_key.is_not(None)).exists()
    return list(db.scalars(select(_p.document_id).where(_p.generation == generation, ~wanted)))


def sample(db: Connection, generation: int, count: int) -> list[Placement]:
    """Digests are random, so the first ones are a fair sample."""
    query = select(*(_p[name] for name in _FIELDS)).where(_p.generation == generation, _p.points > 0)
    return [Placement(*row) for row in db.execute(query.order_by(_p.digest).limit(count))]


def newest(db: Connection, generation: int, count: int) -> list[str]:
    """The digests of the finished placements whose text changed last."""
    query = select(_p.digest).join(documents, _p.document_id == _d.id)
    query = query.where(_p.generation == generation, _p.finished, _p.points > 0)
    return list(db.scalars(query.order_by(_d.updated_at.desc()).limit(count)))


def holders(db: Connection, generation: int) -> list[str]:
    """The documents that have points in the generation."""
    return list(db.scalars(select(_p.document_id).where(_p.generation == generation, _p.points > 0)))


def forget(db: Connection, generation: int) -> None:
    db.execute(placements.delete().where(_p.generation == generation))


def committed(db: Connection, generation: int, ids: Sequence[str]) -> dict[str, Labels]:
    """The current labels of these documents, by the digest of the points that search may show."""
    query = (
        select(_p.digest, _d.labels)
        .join(documents, _p.document_id == _d.id)
        .where(_p.generation == generation, _d.labels.is_not(None))
    )
    return {
        digest: Labels.model_validate_json(labels)
        for some in batched(ids)
        for digest, labels in db.execute(query.where(_p.document_id.in_(some)))
        if digest  # Asked in SQL, this has SQLite walk the whole index of digests.
    }


def readable(db: Connection, generation: int, digest: str, reader: Reader) -> Held | None:
    """The committed version with this digest, if the reader may see it now.

    A row's labels may have widened with newer text, so they open no version but the row's own.
    """
    query = (
        select(_d.labels, _d.source, _d.path, _p.version, _p.chunks_key)
        .join(documents, (_p.document_id == _d.id) & (_p.version == _d.version))
        .where(_p.generation == generation, _p.digest == digest, _d.labels.is_not(None))
    )
    row = db.execute(query).first()
    return Held(*row[1:]) if row and Labels.model_validate_json(row.labels).admits(reader) else None


def totals(db: Connection, generation: int) -> tuple[int, int, int]:
    """Documents, points and unfinished writes."""
    query = select(func.count().filter(_p.points > 0), func.sum(_p.points), func.count().filter(~_p.finished))
    held, points, unfinished = db.execute(query.where(_p.generation == generation)).one()
    return held, points or 0, unfinished


def counts(db: Connection, generation: int, digests: Sequence[str]) -> dict[str, int]:
    query = select(_p.digest, _p.points).where(_p.generation == generation, _p.digest.in_(digests))
    return dict(iter(db.execute(query)))
