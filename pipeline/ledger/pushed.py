"""Stores the documents that were pushed to Ragline. The ledger has the only copy of them."""

import uuid
from collections.abc import Collection, Iterable, Sequence

from sqlalchemy import Connection, func, select

from ragline.pipeline.ledger.engine.database import execute_in, select_in, upsert
from ragline.pipeline.ledger.tables import pushed

_c = pushed.c


def save(
    db: Connection, source: str, path: str, data: bytes | None, sidecar: bytes | None, version: int | None
) -> bool:
    """Stores a push, or returns False if its version is outdated.

    With no data it is a deletion. Its row stays, so that an older push that arrives late is still refused.
    """
    last = db.scalar(select(_c.version).where(_c.source == source, _c.path == path))
    if version is None:
        version = last
    elif last is not None and (version < last or (version == last and data is not None)):
        return False
    row = {"source": source, "path": path, "version": version, "data": data, "sidecar": sidecar}
    upsert(db, pushed, [row | {"listing_key": uuid.uuid4().hex}])
    return True


def listed(db: Connection, source: str, paths: Collection[str]) -> Iterable[tuple[str, int, str, bool]]:
    """The path, size and listing key of these documents, or of all, and whether each has a sidecar."""
    query = select(_c.path, func.length(_c.data), _c.listing_key, _c.sidecar.is_not(None))
    query = query.where(_c.source == source, _c.data.is_not(None))
    return select_in(db, query, _c.path, paths) if paths else db.execute(query)


def content(db: Connection, source: str, path: str, sidecar: bool) -> bytes | None:
    query = select(_c.sidecar if sidecar else _c.data).where(_c.source == source, _c.path == path)
    return db.execute(query).scalar()


def erase(db: Connection, source: str, paths: Sequence[str]) -> None:
    execute_in(db, pushed.update().where(_c.source == source).values(data=None, sidecar=None), _c.path, paths)
