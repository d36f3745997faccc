"""The write order. Every step is safe to repeat, and a crash between any two loses nothing."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, islice

from sqlalchemy import Connection

from ragline.pipeline.converge.batch import Batch, Content
from ragline.pipeline.converge.points import build_points, checksum
from ragline.pipeline.ledger import cache, documents, placements, records
from ragline.pipeline.plan.work import Work
from ragline.pipeline.run import Results, Run
from ragline.schemas.errors import DocumentError
from ragline.schemas.ledger import DocumentRow, Generation, Placement, point_ids

_PAGE = 500


def write(run: Run, generation: Generation, batch: Batch, results: Results) -> bool:
    """Writes a batch. Returns False if the generation has changed state, so later batches need not try."""
    kb, ledger, store = run.kb, run.kb.ledger, run.kb.store(generation)
    with ledger.writing():
        kb.check_owner(generation)
        # 1 and 2: fence, and record the point ids that are about to be written.
        with ledger.begin() as db:
            if {now.id: now.state for now in records.generations(db)}.get(generation.id) != generation.state:
                results.fenced.update(batch.works)
                return False
            works = _still_stored(db, fence(db, list(batch.works.values()), results), batch, results)
            types = {name: source.settings.kind for name, source in records.sources(db).items()}
            rows = {work.after.id: work.after for work in works}
            old = placements.by_document(db, generation.id, list(rows))
            contents = {id: content for id, content in batch.contents.items() if id in rows}
            new = {id: due for id, row in rows.items() if (due := _next_placement(row, batch, old[id]))}
            intents = [replace(old[id], intended=new[id].intended, finished=False) for id in new]
            placements.save(db, generation.id, intents)
            mark = records.next_commit(db) if new else None
        if mark:
            store.mark(mark)

        # 3: upsert.
        checksums: defaultdict[str, bytearray] = defaultdict(bytearray)
        points = chain.from_iterable(
            build_points(generation, types[rows[id].source], rows[id], content, batch.vectors)
            for id, content in contents.items()
        )
        while page := list(islice(points, _PAGE)):
            store.upsert(page)
            for point in page:
                checksums[point.payload["document_id"]] += checksum(point)
        placed = [replace(new[id], checksums=bytes(checksums.get(id, new[id].checksums))) for id in new]

        # 4: commit. This is the instant at which search changes.
        with ledger.begin() as db:
            changed = [(work.before, work.after) for work in works if work.after != work.before]
            holders = [*placed, *(old[id] for id in new)]
            # A row's parse may be another than its placement's, if the generation has another parser.
            holders += [
                Placement(row.id, parse_key=row.parse_key)
                for _, row in changed
                if row.labels and (row.id not in contents or contents[row.id].parse_key != row.parse_key)
            ]
            last = {key for holder in holders for key in (holder.parse_key, holder.chunks_key) if key}
            used = {key for newest in last for key in cache.lineage(newest)}
            cache.save_blobs(db, {key: data for key, data in batch.blobs.items() if key in used})
            cache.hold(db, holders)
            placements.save(db, generation.id, placed)
            results.commit(db, changed)
        results.left_out.update(id for id in new if new[id].reason is not None)

        # 5 and 6: delete every recorded id that was not committed, and mark the placements finished.
        strays = [
            id
            for placement in placed
            for digest, count in placement.intended.items()
            if digest != placement.digest
            for id in point_ids(digest, count)
        ]
        store.delete(strays)
        run.chunks.deleted += len(strays)
        finished = [replace(placement, intended={}, finished=True) for placement in placed]
        ledger.query(placements.save, generation.id, finished)
    return True


def fence(db: Connection, works: Sequence[Work], results: Results) -> list[Work]:
    """Returns the works whose row and rules are still as they were when their file was read."""
    revisions = documents.revisions(db, [work.before.id for work in works])
    sources = records.sources(db)
    passed = []
    for work in works:
        same_rules = not work.source or sources.get(work.source.name) == work.source
        if same_rules and revisions.get(work.before.id, 0) == work.before.revision:
            passed.append(work)
        else:
            results.fenced.add(work.before.id)
    return passed


def _still_stored(db: Connection, works: list[Work], batch: Batch, results: Results) -> list[Work]:
    """Fences out the works whose stored parse or chunks were erased after the batch loaded them."""
    needs = [(id, key) for id, made in batch.contents.items() for key in (made.parse_key, made.chunks_key)]
    stored = cache.stored(db, [key for _, key in needs if key not in batch.blobs])
    erased = {id for id, key in needs if key not in batch.blobs and key not in stored}
    results.fenced |= erased
    return [work for work in works if work.after.id not in erased]


def _next_placement(row: DocumentRow, batch: Batch, old: Placement) -> Placement | None:
    """What the generation is to hold of the document, or None if that stays as it is."""
    if content := batch.contents.get(row.id):
        return _placement(row, content, old)
    if error := batch.left_out.get(row.id):
        settled = old.finished and old.points_key == row.points_key  # By another writer, meanwhile.
        return None if settled else _left_out(row, error, old)
    # A refill does not wait for a document that needs the model. That one counts as behind, like a new one.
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
    digest, points = content.digest, len(content.chunked.chunks.children)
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
