"""The write order. Every step is safe to repeat, and a crash between any two loses nothing."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, islice

from sqlalchemy import Connection

from ragline.pipeline.converge.points import build_points, checksum
from ragline.pipeline.converge.prepare import Batch, Content
from ragline.pipeline.ledger import cache, documents, placements, records
from ragline.pipeline.plan.work import Work
from ragline.pipeline.run import Run
from ragline.schemas.errors import DocumentError
from ragline.schemas.ledger import DocumentRow, Generation, Placement, action_between, point_ids
from ragline.schemas.urls import source_type

_PAGE = 500


def write(run: Run, generation: Generation, batch: Batch) -> bool:
    """False if the generation is no longer what it was, so that later batches would be in vain too."""
    kb, ledger, store = run.kb, run.kb.ledger, run.kb.store(generation)
    with ledger.writing():
        kb.check_owner(generation)
        with ledger.begin() as db:
            if not any(
                (it.id, it.state) == (generation.id, generation.state) for it in records.generations(db)
            ):
                run.fenced.update(work.before.id for work in batch.works)
                return False
            works = _whole(run, db, fence(run, db, batch.works), batch)
            types = {name: source_type(source.settings.url) for name, source in records.sources(db).items()}
            rows = {work.after.id: work.after for work in works}
            old = placements.by_document(db, generation.id, list(rows))
            contents = {id: content for id, content in batch.contents.items() if id in rows}
            new = [it for id, row in rows.items() if (it := _next_placement(row, batch, old[id]))]
            intents = [replace(old[it.document_id], intended=it.intended, finished=False) for it in new]
            placements.save(db, generation.id, intents)
            mark = records.next_commit(db) if new else None
        if mark:
            store.mark(mark)

        checksums: defaultdict[str, bytearray] = defaultdict(bytearray)
        points = chain.from_iterable(
            build_points(generation, types[rows[id].source], rows[id], content, batch.vectors)
            for id, content in contents.items()
        )
        while page := list(islice(points, _PAGE)):
            store.upsert(page)
            for point in page:
                checksums[point.payload["document_id"]] += checksum(point)
        new = [replace(it, checksums=bytes(checksums.get(it.document_id, it.checksums))) for it in new]

        with ledger.begin() as db:  # The instant at which search changes.
            used = {key for content in contents.values() for key in (content.parse_key, content.chunks_key)}
            cache.save_blobs(db, {key: data for key, data in batch.blobs.items() if key in used})
            cache.hold(db, [*new, *(old[it.document_id] for it in new)])
            placements.save(db, generation.id, new)
            commit(run, db, [(work.before, work.after) for work in works if work.after != work.before])
        run.unplaced.update(it.document_id for it in new if it.reason is not None)

        strays = [
            id
            for placement in new
            for digest, count in placement.intended.items()
            if digest != placement.digest
            for id in point_ids(digest, count)
        ]
        store.delete(strays)
        run.chunks.deleted += len(strays)
        with ledger.begin() as db:
            placements.save(db, generation.id, [replace(it, intended={}, finished=True) for it in new])
    return True


def _whole(run: Run, db: Connection, works: list[Work], batch: Batch) -> list[Work]:
    """Drops the works whose stored parse or cut was erased after they loaded it."""
    needs = {id: {it.parse_key, it.chunks_key} - batch.blobs.keys() for id, it in batch.contents.items()}
    stored = cache.stored(db, [key for keys in needs.values() for key in keys])
    robbed = {id for id, keys in needs.items() if not keys <= stored}
    run.fenced |= robbed
    return [work for work in works if work.after.id not in robbed]


def fence(run: Run, db: Connection, works: Sequence[Work]) -> list[Work]:
    """Keeps the works whose row and rules are still as they were when their bytes were read."""
    revisions = documents.revisions(db, [work.before.id for work in works])
    sources = records.sources(db)
    passed = []
    for work in works:
        same_rules = not work.source or sources.get(work.source.name) == work.source
        if same_rules and revisions.get(work.before.id, 0) == work.before.revision:
            passed.append(work)
        else:
            run.fenced.add(work.before.id)
    return passed


def commit(run: Run, db: Connection, changes: Sequence[tuple[DocumentRow, DocumentRow]]) -> list[DocumentRow]:
    rows = documents.commit(db, changes)
    run.actions.update(
        (after.id, action) for before, after in changes if (action := action_between(before, after))
    )
    return rows


def _next_placement(row: DocumentRow, batch: Batch, old: Placement) -> Placement | None:
    """What the generation is to hold of the document, or None if that stays as it is."""
    if content := batch.contents.get(row.id):
        return _placement(row, content, old)
    if error := batch.left_out.get(row.id):
        settled = old.finished and old.points_key == row.points_key  # By another writer, meanwhile.
        return None if settled else _left_out(row, error, old)
    # A refill ends without a document that needs the model. It is then behind, like a new one.
    if (old.lost and row.id in batch.postponed) or (not row.labels and old != Placement(row.id)):
        return _placement(row, None, old)
    return None


def _left_out(row: DocumentRow, error: DocumentError, old: Placement) -> Placement:
    """Records the failure. Outdated points are removed, since they may have wider access than the row."""
    current = old.points_key == row.points_key and not old.lost and not old.intended
    return replace(
        old if current else _placement(row, None, old),
        points_key=row.points_key,
        version=row.version,
        stage=error.stage,
        reason=error.reason,
        retryable=error.retryable,
        acknowledged=old.acknowledged and (old.version, old.reason) == (row.version, error.reason),
    )


def _placement(row: DocumentRow, content: Content | None, old: Placement) -> Placement:
    intended = old.intended | ({old.digest: old.points} if old.digest else {})
    if not content:
        return Placement(row.id, intended=intended, finished=False)
    digest, points = content.digest, len(content.cut.chunks.children)
    return Placement(
        document_id=row.id,
        points_key=row.points_key,
        version=row.version,
        parse_key=content.parse_key,
        chunks_key=content.chunks_key,
        digest=digest,
        points=points,
        intended=intended | {digest: points},
        finished=False,
    )
