"""Removes from the ledger what purge and retention let go."""

import time
from collections.abc import Iterable, Sequence

from sqlalchemy import Connection, Select, select, union

from ragline.pipeline.ledger import cache, records
from ragline.pipeline.ledger.engine.database import Ledger, batched, upsert
from ragline.pipeline.ledger.engine.snapshot import BACKUP
from ragline.pipeline.ledger.tables import (
    audit,
    blobs,
    documents,
    holdings,
    placements,
    purged,
    runs,
    vectors,
)
from ragline.schemas.document import ChunkedDocument
from ragline.schemas.ledger import PURGED

_UNDER_WAY = 24 * 3600  # A newer vector that no cut names may be of a batch that is not written yet.
_NAMED = union(  # The keys that a searchable document or a placement names.
    select(documents.c.parse_key).where(documents.c.points_key.is_not(None)),
    *(select(key).where(key.is_not(None)) for key in (placements.c.parse_key, placements.c.chunks_key)),
)


def of_source(db: Connection, source: str) -> list[str]:
    return list(db.scalars(select(documents.c.id).where(documents.c.source == source)))


def withdrawn_before(db: Connection, moment: float) -> list[str]:
    c = documents.c
    return list(db.scalars(select(c.id).where(c.state == "deleted", c.updated_at <= moment)))


def replaced_before(db: Connection, generation: int, moment: float) -> list[str]:
    """The documents of which this generation holds a version that a newer one had replaced by then."""
    p, a = placements.c, audit.c
    newer = select(a.id).where(a.document_id == p.document_id, a.version > p.version, a.at <= moment)
    query = select(p.document_id).where(p.generation == generation, p.parse_key.is_not(None), newer.exists())
    return list(db.scalars(query))


def related(db: Connection, ids: Sequence[str]) -> list[str]:
    """The documents that ever shared a parse with these: copies, and former names, however far back."""
    found, last = set(ids), list(ids)
    while last:
        keys = (select(holdings.c.key).where(holdings.c.document_id.in_(some)) for some in batched(last))
        holders = {
            id
            for it in keys
            for id in db.scalars(select(holdings.c.document_id).where(holdings.c.key.in_(it)))
        }
        new = list(holders - found)
        found |= holders
        withdrawn = select(documents.c.id).where(documents.c.points_key.is_(None))
        last = [id for some in batched(new) for id in db.scalars(withdrawn.where(documents.c.id.in_(some)))]
    return list(found - set(ids))


def record_purge(db: Connection, source: str, ids: Sequence[str], barred: Iterable[tuple[str, str]]) -> None:
    """One audit row, with no trace of the text, takes the place of each document's trail."""
    entry = {"at": time.time(), "action": PURGED, "version": 0, "content_hash": "", "detail": ""}
    for some in batched(ids):
        db.execute(audit.delete().where(audit.c.document_id.in_(some)))
        db.execute(audit.insert(), [entry | {"document_id": id} for id in some])
    rows = [{"source": source, "content_hash": content_hash, "path": path} for content_hash, path in barred]
    upsert(db, purged, rows, overwrite=False)


def forget_documents(db: Connection, ids: Sequence[str]) -> None:
    for some in batched(ids):
        db.execute(documents.delete().where(documents.c.id.in_(some)))
        db.execute(audit.delete().where(audit.c.document_id.in_(some), audit.c.action != PURGED))


def forget_holdings(db: Connection, ids: Sequence[str]) -> None:
    """Their parses and cuts are then kept only for the sake of other documents."""
    for some in batched(ids):
        db.execute(holdings.delete().where(holdings.c.document_id.in_(some)))


def forget_purges(db: Connection, source: str) -> None:
    db.execute(purged.delete().where(purged.c.source == source))


def forget_runs(db: Connection, before: float) -> None:
    """Backups stay on record, because a backup file is replaced only by a ledger that knows its run."""
    db.execute(runs.delete().where(runs.c.started_at < before, runs.c.operation != BACKUP))


def blobs_of(db: Connection, ids: Sequence[str]) -> list[str]:
    """The cache entries that these documents ever used, and all made from those, unless one is in use now."""
    query = select(holdings.c.key)
    held = {key for some in batched(ids) for key in db.scalars(query.where(holdings.c.document_id.in_(some)))}
    unused = _unused(db, select(blobs.c.key))
    erased = held.intersection(unused)
    return [key for key in unused if not erased.isdisjoint(cache.lineage(key))]


def blobs_unused_since(db: Connection, moment: float) -> list[str]:
    """The cache entries that are not in use, and that no document has used since that moment."""
    recent = select(holdings.c.key).where(holdings.c.at > moment)
    return _unused(db, select(blobs.c.key).where(blobs.c.key.not_in(recent)))


def _unused(db: Connection, keys: Select[str]) -> list[str]:
    """Those of these entries that are not in use. An entry is in use while one that was made from it is."""
    named = _NAMED.subquery().c[0]
    derived = db.scalars(select(named).where(named.contains("/")))
    inputs = {key for last in derived for key in cache.lineage(last)[:-1]}
    return [key for key in db.scalars(keys.where(blobs.c.key.not_in(_NAMED))) if key not in inputs]


def remove_blobs(db: Connection, keys: Sequence[str]) -> None:
    """Their vectors lose their grace, so that `sweep_vectors` takes them even after a crash."""
    for some in batched(list(_text_hashes(db, keys))):
        db.execute(vectors.update().where(vectors.c.text_hash.in_(some)).values(created_at=0))
    for some in batched(keys):
        db.execute(blobs.delete().where(blobs.c.key.in_(some)))
        db.execute(holdings.delete().where(holdings.c.key.in_(some)))


def sweep_vectors(ledger: Ledger) -> int:
    """Removes the vectors that no stored cut names, or whose embedding version no generation has."""
    cuts = select(blobs.c.key).where(blobs.c.key.startswith(cache.CHUNKS_PREFIX))
    c = vectors.c
    with ledger.begin() as db:
        unnamed = set(db.scalars(select(c.text_hash).where(c.created_at < time.time() - _UNDER_WAY)))
        seen = set(db.scalars(cuts)) if unnamed else set()
        unnamed.difference_update(_text_hashes(db, list(seen)))
    with ledger.writing(), ledger.begin() as db:
        if unnamed:  # The slow part ran without the lock.
            unnamed.difference_update(_text_hashes(db, list(set(db.scalars(cuts)) - seen)))
        versions = {it.recipe.embedding.id for it in records.kept_generations(db)}
        gone = [c.embedding_version.not_in(versions), *map(c.text_hash.in_, batched(list(unnamed)))]
        return sum(db.execute(vectors.delete().where(it)).rowcount for it in gone)


def _text_hashes(db: Connection, keys: Sequence[str]) -> Iterable[str]:
    for some in batched([key for key in keys if key.startswith(cache.CHUNKS_PREFIX)], 100):
        for cut in cache.load_blobs(db, ChunkedDocument, some).values():
            yield from (cache.text_hash(child.embedded_text) for child in cut.chunks.children)
