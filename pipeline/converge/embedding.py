"""The embed stage. It runs beside the other stages, and embeds each text once."""

import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextvars import copy_context
from typing import NamedTuple

from ragline.pipeline.embed import embedder
from ragline.pipeline.ledger import cache
from ragline.pipeline.ledger.engine.database import batched
from ragline.pipeline.run import Run
from ragline.schemas.document import Chunk
from ragline.schemas.errors import DocumentError, RaglineError
from ragline.schemas.recipe import EmbeddingVersion
from ragline.schemas.settings import EmbeddingSettings

_TEXTS_A_CORE = 32
_FEWEST, _MOST = 96, 512  # Texts in one call of the embedder.
_LAST_REPLY_SECONDS = 5

Texts = Mapping[str, tuple[Chunk, str]]  # By text hash, a chunk and the name of its document.
Vectors = dict[str, bytes | DocumentError]  # By text hash. An error says why the embedder refused the text.


class PendingVectors(NamedTuple):
    """The vectors of one batch: those that the ledger has, and those that are being made."""

    stored: dict[str, bytes]
    own: list[Future[Vectors]]
    shared: set[Future[Vectors]]  # An earlier batch has asked for some of the same texts.


class Embedding:
    def __init__(self, run: Run, version: EmbeddingVersion, cores: Sequence[int]) -> None:
        self._run, self._version = run, version
        self._size = min(max(_TEXTS_A_CORE * max(cores), _FEWEST), _MOST)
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
            with self._run.kb.ledger.begin() as db:
                pending = PendingVectors(cache.load_vectors(db, self._version.id, others), [], shared)
            for keys in batched([key for key in others if embed and key not in pending.stored], self._size):
                future = self._pool.submit(copy_context().run, self._make, {key: texts[key] for key in keys})
                self._under_way |= dict.fromkeys(keys, future)
                pending.own.append(future)
        return pending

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
        made = self._run.executor.run("embed", names, embed, words, self._version, kb.config.embedding)
        if isinstance(made, DocumentError):
            if len(texts) == 1:
                return dict.fromkeys(texts, made)
            pairs, half = [*texts.items()], len(texts) // 2
            return self._embed_and_save(dict(pairs[:half])) | self._embed_and_save(dict(pairs[half:]))
        vectors = dict(zip(texts, made, strict=True))
        with kb.ledger.begin() as db:  # At once, so that a run that is stopped keeps them.
            cache.save_vectors(db, self._version.id, vectors)
        return {**vectors}


def embed(
    texts: Sequence[str], version: EmbeddingVersion, settings: EmbeddingSettings
) -> list[bytes] | DocumentError:
    """A refusal is returned, not raised, so that Prefect and Dask do not record a failed task."""
    try:
        vectors = embedder.load(version, settings).embed_documents(texts)
    except DocumentError as error:
        return error
    return [vector.astype("<f4").tobytes() for vector in vectors]
