"""gc erases what retention has let go. Purge erases a document or a source now."""

import hashlib
import shutil
import time
from collections.abc import Sequence
from contextlib import suppress

from ragline.pipeline.converge import generations
from ragline.pipeline.converge.converge import catch_up
from ragline.pipeline.converge.drift import remove_documents
from ragline.pipeline.knowledge_base import KnowledgeBase
from ragline.pipeline.ledger import documents, erasure, placements, pushed, records, texts
from ragline.pipeline.plan import recorded_sources
from ragline.pipeline.run import Run
from ragline.pipeline.sources.registry import cache_folder
from ragline.pipeline.store.edge import shard_files
from ragline.schemas.errors import CollectionLost, RaglineError
from ragline.schemas.ledger import DocumentRow, Generation, Source
from ragline.schemas.upkeep import ErasureReport, GcRequest, PurgeRequest

_DAY = 24 * 3600


def gc(run: Run, request: GcRequest) -> ErasureReport:
    kb, report, now = run.kb, ErasureReport(), time.time()
    ledger, retention = kb.ledger, kb.config.retention
    kb.check_owner()
    with ledger.writing():
        kept = _kept(kb)
        if live := next((generation for generation in kept if generation.state == "live"), None):
            generations.ensure_collection(kb, live)
            generations.point_alias(
                kb
            )  # After a crash in a swap, it may still be on one that is about to go.
        for generation in kept:
            expired = generation.changed_at <= now - retention.generation_days * _DAY
            if generation.state != "live" and expired and not generations.is_running(kb, generation):
                run.executor.run("drop", (), generations.drop_generation, kb, generation)
                report.generations.append(generation.id)
    _remove_points(run)
    cutoff = time.time() - retention.deleted_days * _DAY
    unscrubbed = kb.state / "unscrubbed"  # While it exists, erased text may still lie in some file.
    with ledger.writing():
        # A generation that is not live misses edits. A rollback or promotion writes the new text there.
        for generation in (other for other in _kept(kb) if other.state != "live"):
            if outdated := ledger.query(erasure.replaced_before, generation.id, cutoff):
                unscrubbed.touch()
                run.chunks.deleted += remove_documents(kb, generation, outdated)
    with ledger.writing(), ledger.begin() as db:
        ids = erasure.withdrawn_before(db, cutoff)
        sources = {row.source for row in documents.by_id(db, ids).values()}
        erasure.forget_holdings(db, ids)
        erasure.forget_documents(db, ids)
        erasure.remove_blobs(db, keys := erasure.blobs_unused_since(db, cutoff))
        texts.forget(db)
        erasure.forget_runs_and_jobs(db, cutoff)
        if ids or keys:
            unscrubbed.touch()
        for name in sources:
            shutil.rmtree(cache_folder(kb.project, name), ignore_errors=True)
    report.documents, report.parses, report.points = len(ids), len(keys), run.chunks.deleted
    report.vectors = run.executor.run("sweep", (), erasure.sweep_vectors, ledger)
    if unscrubbed.exists():
        with ledger.writing():
            _remove_points(run, scrub=True)
            if ledger.file:  # On PostgreSQL, it would block every search meanwhile.
                ledger.scrub()
            unscrubbed.unlink(missing_ok=True)
        if live := ledger.query(records.live_generation):  # A scrubbed shard has no graph.
            kb.store(live).optimise()
    return report


def _kept(kb: KnowledgeBase) -> list[Generation]:
    return kb.ledger.query(records.kept_generations)


def _remove_points(run: Run, scrub: bool = False) -> None:
    """Takes withdrawn documents out of every generation. That needs no model."""
    kb = run.kb
    with kb.ledger.writing():  # So that none of them comes back meanwhile.
        for generation in _kept(kb):
            try:
                _remove_from(run, generation, scrub, damaged=not kb.store(generation).exists())
            except CollectionLost:
                _remove_from(run, generation, scrub, damaged=True)
        # A restored ledger does not know the shards that came after it, and a move leaves all behind.
        known = {generation.location for generation in _kept(kb)}
        if kb.ledger.file and known:
            shard_files.remove_others(kb.shards, () if kb.config.qdrant.url else known)


def _remove_from(run: Run, generation: Generation, scrub: bool, damaged: bool) -> None:
    ready = generations.ensure_collection(run.kb, generation, damaged)
    if ready.state == "live" and generations.is_refilling(run.kb, ready):
        catch_up(run, ready)  # Searches are refused until then.
        generations.point_alias(run.kb)
    catch_up(run, ready, run.kb.ledger.query(placements.unwanted, ready.id))
    if scrub:
        run.kb.store(ready).scrub()


def purge(run: Run, request: PurgeRequest) -> ErasureReport:
    """Erases from every generation and cache. To finish a purge that was stopped, run it again."""
    kb, ledger = run.kb, run.kb.ledger
    with ledger.writing():
        with ledger.begin() as db:
            source = recorded_sources.find_source(records.sources(db), request.source)
            if request.path is None:
                rows = list(documents.rows_of(db, source.name, with_deleted=True))
            elif not (rows := documents.spelt_like(db, source.name, request.path)):
                raise RaglineError(
                    f"The ledger has no document {request.path} in {source.name}. Nothing was erased."
                )
        ids = [row.id for row in rows]
        stays = request.path is not None or source.name in kb.config.sources
        hashes = _hashes(kb, source, rows) if stays else set()
        with ledger.begin() as db:  # From here on, search shows none of it.
            documents.commit(db, [(row, row.purged()) for row in rows])
            related = documents.by_id(db, erasure.related(db, ids)).values()
            twins = [row for row in related if row.labels]
            # Bytes that another document of the source has too are kept out under this name only.
            shared = {row.content_hash for row in twins if row.source == source.name}
            barred = {(key, path if key in shared else "") for key, path in hashes}
            erasure.record_purge(db, source.name, ids, barred)
            pushed.erase(db, source.name, [row.path for row in rows])
    shutil.rmtree(cache_folder(kb.project, source.name), ignore_errors=True)
    _remove_points(run, scrub=True)
    with ledger.writing(), ledger.begin() as db:
        keys = erasure.blobs_of(db, ids + [row.id for row in related if not row.labels])
        erasure.remove_blobs(db, keys)
        texts.forget(db, ids)
        if not stays:
            documents.commit(db, [(row, row.deleted()) for row in documents.rows_of(db, source.name)])
            erasure.forget_documents(db, ids)
            erasure.forget_source(db, source.name)
    vectors = erasure.sweep_vectors(ledger)
    with ledger.writing():
        ledger.scrub()
    report = ErasureReport(documents=len(rows), points=run.chunks.deleted, parses=len(keys), vectors=vectors)
    report.notices = [f"{row.name} has, or once had, the same text. It was not purged." for row in twins]
    return report


def _hashes(kb: KnowledgeBase, source: Source, rows: Sequence[DocumentRow]) -> set[tuple[str, str]]:
    """The hashes of the bytes that were indexed and of those in the source now, each with its path."""
    connector, limit = kb.connector(source), kb.config.parsing.max_file_mb * 2**20
    hashes = {(row.content_hash, row.path) for row in rows if row.content_hash}
    for row in rows:
        with suppress(OSError):
            hashes.add((hashlib.sha256(connector.read(row.path, limit)).hexdigest(), row.path))
    return hashes
