"""Documents that were pushed over HTTP. The ledger is their only home."""

import uuid
from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import Connection, func, select

from ragline.pipeline.ledger.engine.database import batched, upsert
from ragline.pipeline.ledger.tables import pushed

_c = pushed.c


class Pushed(NamedTuple):
    path: str
    size: int
    listing_key: str
    has_sidecar: bool


def save(
    db: Connection, source: str, path: str, data: bytes | None, sidecar: bytes | None, version: int | None
) -> bool:
    """No data is a deletion, whose row stays for its version. False if a newer version came first."""
    last = db.scalar(select(_c.version).where(_c.source == source, _c.path == path))
    if (
        version is not None
        and last is not None
        and (version < last or (version == last and data is not None))
    ):
        return False
    values = {
        "source": source,
        "path": path,
        "data": data,
        "sidecar": sidecar,
        "listing_key": uuid.uuid4().hex,
    }
    upsert(db, pushed, [values | {"version": last if version is None else version}])
    return True


def listed(db: Connection, source: str, paths: Collection[str]) -> list[Pushed]:
    query = select(_c.path, func.length(_c.data), _c.listing_key, _c.sidecar.is_not(None))
    query = query.where(_c.source == source, _c.data.is_not(None))
    queries = [query.where(_c.path.in_(some)) for some in batched(list(paths))] or [query]
    return [Pushed._make(row) for it in queries for row in db.execute(it)]


def content(db: Connection, source: str, path: str, sidecar: bool) -> bytes | None:
    query = select(_c.sidecar if sidecar else _c.data).where(_c.source == source, _c.path == path)
    return db.execute(query).scalar()


def erase(db: Connection, source: str, paths: Sequence[str]) -> None:
    for some in batched(paths):
        db.execute(
            pushed.update().where(_c.source == source, _c.path.in_(some)).values(data=None, sidecar=None)
        )


def forget_source(db: Connection, source: str) -> None:
    db.execute(pushed.delete().where(_c.source == source))
