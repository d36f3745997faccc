"""The one way to change a generation: make it hold what the ledger says of some documents."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import replace
from itertools import chain

from ragline.pipeline.converge.batch import Batch, Preparer
from ragline.pipeline.converge.embedding import Embedding, PendingVectors
from ragline.pipeline.converge.generations import is_refilling, point_alias
from ragline.pipeline.converge.write import fence, write
from ragline.pipeline.ledger import documents, placements
from ragline.pipeline.ledger.engine.database import batched
from ragline.pipeline.plan.work import Delete, Ingest, Place, Relabel, Work
from ragline.pipeline.run import Results, Run
from ragline.pipeline.system import machine
from ragline.schemas.document import Chunk
from ragline.schemas.errors import DocumentError
from ragline.schemas.ledger import DocumentRow, Generation

_BATCH_DOCUMENTS = 400
_BATCH_BYTES = 256 * 1024
_MOST_AHEAD = 64


def converge(run: Run, generation: Generation, works: Iterable[Work], embed: bool = True) -> Results:
    """Does the work in batches. While one is written, the next few are prepared and embedded.

    Without `embed`, a document is written only if the ledger has all its vectors.
    """
    results, batches = Results(), _batches(works)
    if not (first := next(batches, None)):
        return results
    cores, preparer = run.executor.cores(), Preparer(run, generation, results)
    threads = min(sum(cores), _MOST_AHEAD)
    room = machine.memory() // 40  # A file takes some twenty times its size on its way through.
    pool = ThreadPoolExecutor(threads, "prepare")
    embedding = Embedding(run, generation.recipe.embedding, cores)

    def start(works: Sequence[Work]) -> tuple[Batch, PendingVectors]:
        batch = preparer.prepare(works)
        return batch, embedding.request(_children(batch), embed)

    ahead: deque[tuple[Future[tuple[Batch, PendingVectors]], int]] = deque()  # Each with its bytes.
    try:
        for some in chain([first], batches, [[]]):  # The empty one has all the others finished.
            size = sum(work.size for work in some)
            while ahead and (
                not some or len(ahead) > threads or size + sum(taken for _, taken in ahead) > room
            ):
                future, taken = ahead.popleft()
                if not _finish(run, generation, *future.result(), taken, results):
                    return results
            if some:  # Prefect finds a task's flow run in the context.
                ahead.append((pool.submit(copy_context().run, start, some), size))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        embedding.close()
    return results


def catch_up(run: Run, generation: Generation, ids: Sequence[str] | None = None) -> Results:
    """Writes the documents, all or these, whose placement is unfinished or behind their row."""
    with run.kb.ledger.begin() as db:
        ids = placements.stale(db, generation.id, ids)
        run.progress.expect(len(ids), documents.size_of(db, ids))
    results = Results()
    if ids and generation.state == "live":
        results = write_stored(run, generation, ids)
        ids = run.kb.ledger.query(placements.stale, generation.id, ids)
    results |= _place(run, generation, ids, embed=True)
    return results


def write_stored(run: Run, live: Generation, ids: Sequence[str]) -> Results:
    """Writes the documents among `ids` that need no model, so that its outage does not hold them up."""
    refilling = is_refilling(run.kb, live)
    results = _place(run, live, ids, embed=False)
    if refilling and not run.kb.adopting:
        point_alias(run.kb)
    return results


def withdraw(
    run: Run, deletions: Sequence[Delete], changes: Sequence[Relabel | Ingest]
) -> tuple[list[Work], Results]:
    """Commits deletions and narrower access at once, since they need neither Qdrant nor a model.

    Returns the changes that are left for `converge`, and what it has done.
    """
    urgent: list[Work] = []
    for work in changes:
        before, after = work.before, work.after
        closed = before.narrowed(after.labels) if after.labels else before
        if closed != before:
            urgent.append(Relabel(before, replace(closed, listing_key=None), work.source))
    results, rows = Results(), dict[str, DocumentRow]()
    for some in batched([*urgent, *deletions]):
        with run.kb.ledger.writing(), run.kb.ledger.begin() as db:
            passed = [(work.before, work.after) for work in fence(db, some, results)]
            rows |= {row.id: row for row in results.commit(db, passed)}
    left = [
        replace(work, before=rows[work.before.id]) if work.before.id in rows else work for work in changes
    ]
    return [*left], results


def _place(run: Run, generation: Generation, ids: Sequence[str], embed: bool) -> Results:
    results = Results(placed=set(ids))
    for some in batched(ids):
        found = run.kb.ledger.query(documents.by_id, some)
        # A first write that crashed leaves a placement with no row.
        rows = [found.get(id) or DocumentRow(id, "", "") for id in some]
        results |= converge(run, generation, [Place(row, row) for row in rows], embed)
    return results


def _batches(works: Iterable[Work]) -> Iterator[list[Work]]:
    some: list[Work] = []
    size = 0
    for work in works:
        if some and (len(some) == _BATCH_DOCUMENTS or size + work.size > _BATCH_BYTES):
            yield some
            some, size = [], 0
        some.append(work)
        size += work.size
    if some:
        yield some


def _children(batch: Batch) -> dict[str, tuple[Chunk, str]]:
    """By the hash of its text, each child chunk of the batch and the name of its document."""
    return {
        key: (child, batch.works[id].after.name)
        for id, content in batch.contents.items()
        for key, child in zip(content.text_hashes, content.chunked.chunks.children, strict=True)
    }


def _finish(
    run: Run, generation: Generation, batch: Batch, pending: PendingVectors, size: int, results: Results
) -> bool:
    """Waits for the batch's vectors and writes it. Returns what `write` does."""
    children = _children(batch)
    made: dict[str, bytes | DocumentError] = {}
    embedded = 0
    for future in pending.own:
        made |= future.result()
        vectors = [key for key, vector in future.result().items() if isinstance(vector, bytes)]
        embedded += len(vectors)
        run.chunks.embedded += len(vectors)
        run.tokens += sum(children[key][0].tokens for key in vectors)
        run.progress.advance(0, size / len(pending.own), len(vectors))
    for future in pending.shared:
        made |= future.result()
    _take_vectors(batch, {**pending.stored, **made})
    reused = max(0, sum(len(content.text_hashes) for content in batch.contents.values()) - embedded)
    names = [work.after.name for work in batch.works.values()]
    written = run.executor.run("upsert", names, write, run, generation, batch, results)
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
