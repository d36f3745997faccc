"""Finds and removes the rows, blobs and vectors that purge and gc erase."""

import time
from collections.abc import Iterable, Sequence

from sqlalchemy import Connection, Select, select, union

from ragline.pipeline.ledger import cache, jobs, records, tables
from ragline.pipeline.ledger.engine.database import Ledger, batched, execute_in, select_in, upsert
from ragline.pipeline.ledger.engine.sqlite import BACKUP
from ragline.pipeline.ledger.tables import audit, blobs, documents, holdings, placements, vectors
from ragline.schemas.document import ChunkedDocument
from ragline.schemas.ledger import PURGED

_GRACE_SECONDS = 24 * 3600  # A newer unused vector is kept, since its batch may not be committed yet.
_NAMED = union(  # The keys that a searchable document or a placement names.
    select(documents.c.parse_key).where(documents.c.points_key.is_not(None)),
    *(select(key).where(key.is_not(None)) for key in (placements.c.parse_key, placements.c.chunks_key)),
)


def withdrawn_before(db: Connection, moment: float) -> list[str]:
    deleted = select(documents.c.id).where(documents.c.state == "deleted")
    return list(db.scalars(deleted.where(documents.c.updated_at <= moment)))


def replaced_before(db: Connection, generation: int, moment: float) -> list[str]:
    """The documents whose version in this generation had been replaced by a newer one at that moment."""
    p, a = placements.c, audit.c
    newer = select(a.id).where(a.document_id == p.document_id, a.version > p.version, a.at <= moment)
    query = select(p.document_id).where(p.generation == generation, p.parse_key.is_not(None), newer.exists())
    return list(db.scalars(query))


def related(db: Connection, ids: Sequence[str]) -> list[str]:
    """The documents that ever shared a parse with these: copies, and former names, however far back."""
    found, last = set(ids), list(ids)
    withdrawn = select(documents.c.id).where(documents.c.points_key.is_(None))
    while last:
        keys = _keys_held_by(db, last)
        holders = {id for (id,) in select_in(db, select(holdings.c.document_id), holdings.c.key, keys)}
        last = [id for (id,) in select_in(db, withdrawn, documents.c.id, holders - found)]
        found |= holders
    return list(found - set(ids))


def _keys_held_by(db: Connection, ids: Sequence[str]) -> set[str]:
    return {key for (key,) in select_in(db, select(holdings.c.key), holdings.c.document_id, ids)}


def record_purge(db: Connection, source: str, ids: Sequence[str], barred: Iterable[tuple[str, str]]) -> None:
    """Replaces each document's audit trail by one entry, and bars these (content hash, path) pairs."""
    entry = {"at": time.time(), "action": PURGED, "version": 0, "content_hash": "", "detail": ""}
    for batch in batched(ids):
        db.execute(audit.delete().where(audit.c.document_id.in_(batch)))
        db.execute(audit.insert(), [entry | {"document_id": id} for id in batch])
    rows = [{"source": source, "content_hash": content_hash, "path": path} for content_hash, path in barred]
    upsert(db, tables.purged, rows, overwrite=False)


def forget_documents(db: Connection, ids: Sequence[str]) -> None:
    execute_in(db, documents.delete(), documents.c.id, ids)
    execute_in(db, audit.delete().where(audit.c.action != PURGED), audit.c.document_id, ids)


def forget_holdings(db: Connection, ids: Sequence[str]) -> None:
    """Forgets which blobs these documents used, so that gc keeps only those that other documents need."""
    execute_in(db, holdings.delete(), holdings.c.document_id, ids)


def forget_source(db: Connection, source: str) -> None:
    records.forget_source(db, source)
    jobs.forget(db, tables.jobs.c.source == source)
    for table in (tables.purged, tables.pushed):
        db.execute(table.delete().where(table.c.source == source))


def forget_runs_and_jobs(db: Connection, before: float) -> None:
    """Removes those that are old and over, except backups: `records.has_history_of` needs those."""
    run, job = tables.runs.c, tables.jobs.c
    db.execute(tables.runs.delete().where(run.started_at < before, run.operation != BACKUP))
    jobs.forget(db, job.state.in_(["done", "dead"]) & (job.due_at < before))


def blobs_of(db: Connection, ids: Sequence[str]) -> list[str]:
    """The cache entries that these documents ever used, and all made from those, unless one is in use now."""
    unused = _unused(db, select(blobs.c.key))
    erased = _keys_held_by(db, ids).intersection(unused)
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
    """Removes blobs. Their vectors are backdated, so that any later `sweep_vectors` removes them at once."""
    execute_in(db, vectors.update().values(created_at=0), vectors.c.text_hash, list(_text_hashes(db, keys)))
    execute_in(db, blobs.delete(), blobs.c.key, keys)
    execute_in(db, holdings.delete(), holdings.c.key, keys)


def sweep_vectors(ledger: Ledger) -> int:
    """Removes the vectors that no stored chunk uses, or whose embedding version no generation has."""
    chunks_keys = select(blobs.c.key).where(blobs.c.key.startswith(cache.CHUNKS_PREFIX))
    old = select(vectors.c.text_hash).where(vectors.c.created_at < time.time() - _GRACE_SECONDS)
    with ledger.begin() as db:  # Reading all chunks is slow, so it is done without the write lock.
        unused = set(db.scalars(old))
        seen = set(db.scalars(chunks_keys)) if unused else set()
        unused.difference_update(_text_hashes(db, seen))
    with ledger.writing(), ledger.begin() as db:
        if unused:  # Chunks that were stored meanwhile may use some of them.
            unused.difference_update(_text_hashes(db, set(db.scalars(chunks_keys)) - seen))
        versions = {generation.recipe.embedding.id for generation in records.kept_generations(db)}
        outdated = db.execute(vectors.delete().where(vectors.c.embedding_version.not_in(versions))).rowcount
        return outdated + execute_in(db, vectors.delete(), vectors.c.text_hash, unused)


def _text_hashes(db: Connection, keys: Iterable[str]) -> Iterable[str]:
    """Yields the keys of the vectors that the chunked documents among these blobs use."""
    for batch in batched([key for key in keys if key.startswith(cache.CHUNKS_PREFIX)], 100):
        for chunked in cache.load_blobs(db, ChunkedDocument, batch).values():
            yield from (cache.text_hash(child.embedded_text) for child in chunked.chunks.children)
