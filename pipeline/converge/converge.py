"""The one operation: makes a generation hold what the ledger says of some documents."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import replace
from functools import partial
from itertools import chain

from ragline.pipeline.converge.embedding import Embedding, Order
from ragline.pipeline.converge.generations import is_refilling, point_alias
from ragline.pipeline.converge.prepare import Batch, prepare
from ragline.pipeline.converge.write import commit, fence, write
from ragline.pipeline.ledger import cache, documents, placements
from ragline.pipeline.ledger.engine.database import batched
from ragline.pipeline.plan.work import Work
from ragline.pipeline.run import Run
from ragline.pipeline.system import machine
from ragline.schemas.document import Chunk
from ragline.schemas.errors import DocumentError
from ragline.schemas.ledger import DocumentRow, Generation

_BATCH_DOCUMENTS = 400
_BATCH_BYTES = 256 * 1024
_MOST_AHEAD = 64


def converge(run: Run, generation: Generation, works: Iterable[Work], embed: bool = True) -> None:
    """While one batch is written, a few more are prepared and embedded.

    Without `embed`, a document is written only if the ledger has all its vectors.
    """
    batches = _batches(works)
    if not (first := next(batches, None)):
        return
    from ragline.pipeline.converge.copies import (
        CopyCheck,  # It loads numpy, which an idle sync does not need.
    )

    cores, prepared = run.executor.cores(), partial(prepare, run, generation, copies=CopyCheck(run))
    lanes = min(sum(cores), _MOST_AHEAD)
    room = machine.memory() // 40  # A file takes some twenty times its size on its way through.
    pool, embedding = ThreadPoolExecutor(lanes, "prepare"), Embedding(run, generation.recipe.embedding, cores)
    order = embedding.order if embed else partial(_stored_only, run, generation)
    ahead: deque[tuple[Future[tuple[Batch, Order]], int]] = deque()
    try:
        for some in chain([first], batches, [[]]):
            size = sum(map(weight, some))
            while ahead and (not some or len(ahead) > lanes or size + sum(it for _, it in ahead) > room):
                future, done = ahead.popleft()
                if not _finish(run, generation, *future.result(), done):
                    return
            if some:
                ahead.append((pool.submit(copy_context().run, _start, prepared, order, some), size))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        embedding.close()


def catch_up(run: Run, generation: Generation, ids: Sequence[str] | None = None) -> int:
    """Converges the placements, of all documents or of these, that are unfinished or behind their rows."""
    with run.kb.ledger.begin() as db:
        ids = placements.stale(db, generation.id, ids)
        run.progress.expect(count := len(ids), documents.size_of(db, ids))
    if ids and generation.state == "live":
        write_stored(run, generation, ids)
        with run.kb.ledger.begin() as db:
            ids = placements.stale(db, generation.id, ids)
    _converge_rows(run, generation, ids, embed=True)
    return count


def write_stored(run: Run, live: Generation, ids: Sequence[str]) -> None:
    """Converges the documents among `ids` that need no model, so that its outage does not hold them up."""
    refilling = is_refilling(run.kb, live)
    _converge_rows(run, live, ids, embed=False)
    if refilling and not run.kb.adopting:
        point_alias(run.kb)


def _converge_rows(run: Run, generation: Generation, ids: Sequence[str], embed: bool) -> None:
    for some in batched(ids):
        with run.kb.ledger.begin() as db:
            found = documents.by_id(db, some)
        # A first write that crashed leaves a placement with no row.
        rows = [found.get(id) or DocumentRow(id, "", "") for id in some]
        converge(run, generation, [Work(row, row) for row in rows], embed)


def withdraw(run: Run, deletions: Sequence[Work], changes: Sequence[Work]) -> list[Work]:
    """Commits deletions and narrower access, which need neither Qdrant nor a model. Returns what is left."""
    urgent = []
    for work in changes:
        before, after = work.before, work.after
        closed = before.narrowed(after.labels) if after.labels else before
        if closed != before:
            urgent.append(replace(work, after=replace(closed, listing_key=None)))
    urgent += deletions
    rows: dict[str, DocumentRow] = {}
    for some in batched(urgent):
        with run.kb.ledger.writing(), run.kb.ledger.begin() as db:
            passed = fence(run, db, some)
            rows |= {row.id: row for row in commit(run, db, [(it.before, it.after) for it in passed])}
    return [
        replace(work, before=rows[work.before.id]) if work.before.id in rows else work for work in changes
    ]


def weight(work: Work) -> int:
    return work.unread.size if work.unread else work.after.size * bool(work.after.labels)


def _batches(works: Iterable[Work]) -> Iterator[list[Work]]:
    some: list[Work] = []
    size = 0
    for work in works:
        if some and (len(some) == _BATCH_DOCUMENTS or size + weight(work) > _BATCH_BYTES):
            yield some
            some, size = [], 0
        some.append(work)
        size += weight(work)
    if some:
        yield some


def _start(
    prepared: Callable[[Sequence[Work]], Batch],
    order: Callable[[Mapping[str, str]], Order],
    works: Sequence[Work],
) -> tuple[Batch, Order]:
    batch = prepared(works)
    return batch, order({key: child.embedded_text for key, child in _children(batch)})


def _stored_only(run: Run, generation: Generation, texts: Mapping[str, str]) -> Order:
    with run.kb.ledger.begin() as db:
        return Order(cache.load_vectors(db, generation.recipe.embedding.id, list(texts)), [], set())


def _children(batch: Batch) -> list[tuple[str, Chunk]]:
    return [
        pair
        for content in batch.contents.values()
        for pair in zip(content.text_hashes, content.cut.chunks.children, strict=True)
    ]


def _finish(run: Run, generation: Generation, batch: Batch, order: Order, size: int) -> bool:
    tokens = {key: child.tokens for key, child in _children(batch)}
    made: dict[str, bytes | DocumentError] = {}
    embedded = 0
    for future in order.own:
        made |= future.result()
        vectors = [key for key, vector in future.result().items() if isinstance(vector, bytes)]
        embedded += len(vectors)
        run.chunks.embedded += len(vectors)
        run.tokens += sum(map(tokens.__getitem__, vectors))
        run.progress.advance(0, size / len(order.own), len(vectors))
    for future in order.shared:
        made |= future.result()
    _take_vectors(batch, {**order.stored, **made})
    reused = max(0, len(_children(batch)) - embedded)
    written = run.executor.run("upsert", (), write, run, generation, batch)
    run.chunks.reused += reused
    run.progress.advance(len(batch.works) - len(batch.postponed), 0 if embedded else size, reused)
    return written


def _take_vectors(batch: Batch, vectors: Mapping[str, bytes | DocumentError]) -> None:
    """Fails each document with a text that the embedder refused. Postpones one that lacks a vector."""
    batch.vectors = {key: vector for key, vector in vectors.items() if isinstance(vector, bytes)}
    refused = {key: error for key, error in vectors.items() if isinstance(error, DocumentError)}
    for id, content in list(batch.contents.items()):
        if error := next((refused[key] for key in content.text_hashes if key in refused), None):
            batch.fail(id, error)
        elif not all(key in vectors for key in content.text_hashes):
            del batch.contents[id]
            batch.postponed.add(id)
