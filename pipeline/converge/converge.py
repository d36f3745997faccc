"""The one way to change a generation: make it hold what the ledger says of some documents."""

import threading
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextvars import copy_context
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from ragline.pipeline.converge.batch import Batch, Preparer
from ragline.pipeline.converge.generations import is_refilling, point_alias
from ragline.pipeline.converge.write import fence, write
from ragline.pipeline.embed import embedder
from ragline.pipeline.ledger import cache, documents, placements
from ragline.pipeline.ledger.engine.database import batched
from ragline.pipeline.plan.work import Delete, Ingest, Place, Relabel, Work
from ragline.pipeline.run import Results, Run
from ragline.pipeline.system import machine
from ragline.schemas.document import Chunk
from ragline.schemas.errors import DocumentError, RaglineError
from ragline.schemas.ledger import DocumentRow, Generation
from ragline.schemas.recipe import EmbeddingVersion
from ragline.schemas.settings import EmbeddingSettings

_BATCH_DOCUMENTS = 400
_BATCH_BYTES = 256 * 1024
_MOST_AHEAD = 64
_TEXTS_A_CORE = 32
_FEWEST_TEXTS, _MOST_TEXTS = 96, 512  # In one call of the embedder.
_LAST_REPLY_SECONDS = 5

Texts = Mapping[str, tuple[Chunk, str]]  # By text hash, a chunk and the name of its document.
Vectors = dict[str, bytes | DocumentError]  # By text hash. An error says why the embedder refused the text.


class PendingVectors(NamedTuple):
    """The vectors of one batch: those that the ledger has, and those that are being made."""

    stored: dict[str, bytes]
    own: list[Future[Vectors]]
    shared: set[Future[Vectors]]  # An earlier batch has asked for some of the same texts.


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
    embedding = _Embedding(run, generation.recipe.embedding, cores)

    def start(works: Sequence[Work]) -> tuple[Batch, PendingVectors]:
        batch = preparer.prepare(works)
        return batch, embedding.request(_children(batch), embed)

    ahead: deque[tuple[Future[tuple[Batch, PendingVectors]], int]] = deque()  # Each with its bytes.
    try:
        for some in chain([first], batches, [[]]):  # The empty last batch makes it wait for the rest.
            size = sum(work.size for work in some)
            spare = room - size
            while ahead and (not some or len(ahead) > threads or sum(taken for _, taken in ahead) > spare):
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
        if work.after.labels and (closed := work.before.narrowed(work.after.labels)) != work.before:
            urgent.append(Relabel(work.before, replace(closed, listing_key=None), work.source))
    results, rows = Results(), dict[str, DocumentRow]()
    for some in batched([*urgent, *deletions]):
        with run.kb.ledger.writing(), run.kb.ledger.begin() as db:
            passed = [(work.before, work.after) for work in fence(db, some, results)]
            rows |= {row.id: row for row in results.commit(db, passed)}
    left = (replace(work, before=row) if (row := rows.get(work.before.id)) else work for work in changes)
    return list(left), results


def _place(run: Run, generation: Generation, ids: Sequence[str], embed: bool) -> Results:
    results = Results(placed=set(ids))
    for some in batched(ids):
        found = run.kb.ledger.query(documents.by_id, some)
        rows = [found.get(id) or DocumentRow(id, "", "") for id in some]  # A crashed first write left no row.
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


def _children(batch: Batch) -> Texts:
    return {
        key: (child, batch.works[id].after.name)
        for id, content in batch.contents.items()
        for key, child in zip(content.text_hashes, content.chunked.chunks.children, strict=True)
    }


def _finish(
    run: Run, generation: Generation, batch: Batch, pending: PendingVectors, size: int, results: Results
) -> bool:
    """Waits for the batch's vectors and writes it. Returns what `write` does."""
    children, embedded = _children(batch), 0
    for future in pending.own:
        made = [key for key, vector in future.result().items() if isinstance(vector, bytes)]
        embedded += len(made)
        run.chunks.embedded += len(made)
        run.tokens += sum(children[key][0].tokens for key in made)
        run.progress.advance(0, size / len(pending.own), len(made))
    vectors: Vectors = {**pending.stored}
    for future in (*pending.own, *pending.shared):
        vectors |= future.result()
    _take_vectors(batch, vectors)
    reused = max(0, sum(len(content.text_hashes) for content in batch.contents.values()) - embedded)
    names = [work.after.name for work in batch.works.values()]
    written = run.executor.run("upsert", names, write, run, generation, batch, results)
    run.chunks.reused += reused
    run.progress.advance(len(batch.works) - len(batch.postponed), 0 if embedded else size, reused)
    return written


def _take_vectors(batch: Batch, vectors: Vectors) -> None:
    """Fails each document with a text that the embedder refused. Postpones one that lacks a vector."""
    batch.vectors = {key: vector for key, vector in vectors.items() if isinstance(vector, bytes)}
    refused = {key: error for key, error in vectors.items() if isinstance(error, DocumentError)}
    for id, content in list(batch.contents.items()):
        if error := next((refused[key] for key in content.text_hashes if key in refused), None):
            batch.fail(id, error)
        elif not all(key in vectors for key in content.text_hashes):
            del batch.contents[id]
            batch.postponed.add(id)


class _Embedding:
    """The embed stage. It runs beside the other stages, and embeds each text once."""

    def __init__(self, run: Run, version: EmbeddingVersion, cores: Sequence[int]) -> None:
        self._run, self._version = run, version
        self._size = min(max(_TEXTS_A_CORE * max(cores), _FEWEST_TEXTS), _MOST_TEXTS)
        # Two calls for each model, so that one has its texts ready when the other ends.
        self._pool = ThreadPoolExecutor(2 * len(cores), "embed-stage")
        self._mutex = threading.Lock()
        self._under_way: dict[str, Future[Vectors]] = {}
        self._closed = False
        self._error: RaglineError | None = None  # What stopped the embedder.

    def request(self, texts: Texts, embed: bool) -> PendingVectors:
        """Starts on the texts that have no vector yet, if `embed`."""
        with self._mutex:
            shared = {self._under_way[key] for key in texts if key in self._under_way}
            others = [key for key in texts if key not in self._under_way]
            stored, own = self._run.kb.ledger.query(cache.load_vectors, self._version.id, others), []
            for keys in batched([key for key in others if embed and key not in stored], self._size):
                future = self._pool.submit(copy_context().run, self._make, {key: texts[key] for key in keys})
                self._under_way |= dict.fromkeys(keys, future)
                own.append(future)
        return PendingVectors(stored, own, shared)

    def close(self) -> None:
        self._closed = True
        self._pool.shutdown(wait=False, cancel_futures=True)
        # Another thread's reply may be on its way from the service, and has been paid for.
        if self._error and self._version.service:
            with self._mutex:
                running = {future for future in self._under_way.values() if future.running()}
            wait(running, _LAST_REPLY_SECONDS)

    def _make(self, texts: Texts) -> Vectors:
        keys = {chunk.embedded_text: key for key, (chunk, _) in texts.items()}
        vectors: Vectors = {}
        try:
            for some in embedder.requests(self._version, self._run.kb.config.embedding, [*keys]):
                vectors |= self._embed_and_save({keys[text]: texts[keys[text]] for text in some})
        except RaglineError as error:
            self._error = error
            raise
        with self._mutex:
            for key, vector in vectors.items():
                if isinstance(vector, bytes):  # A refused text stays, so that later batches share its error.
                    del self._under_way[key]
        return vectors

    def _embed_and_save(self, texts: Texts) -> Vectors:
        """A group that the embedder refuses is halved until each refused text stands alone."""
        if self._error or self._closed:
            raise self._error or CancelledError
        kb, names = self._run.kb, list(dict.fromkeys(name for _, name in texts.values()))
        words = [chunk.embedded_text for chunk, _ in texts.values()]
        made = self._run.executor.run("embed", names, embed_all, words, self._version, kb.config.embedding)
        if isinstance(made, DocumentError):
            if len(texts) == 1:
                return dict.fromkeys(texts, made)
            pairs, half = [*texts.items()], len(texts) // 2
            return self._embed_and_save(dict(pairs[:half])) | self._embed_and_save(dict(pairs[half:]))
        vectors = dict(zip(texts, made, strict=True))
        kb.ledger.query(cache.save_vectors, self._version.id, vectors)  # So that a stopped run keeps them.
        return {**vectors}


def embed_all(
    texts: Sequence[str], version: EmbeddingVersion, settings: EmbeddingSettings
) -> list[bytes] | DocumentError:
    """A refusal is returned, not raised, so that Prefect and Dask do not record a failed task."""
    try:
        vectors = embedder.load(version, settings).embed_documents(texts)
    except DocumentError as error:
        return error
    return [vector.astype("<f4").tobytes() for vector in vectors]
