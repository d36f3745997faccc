"""Embeds a run's new texts beside its other stages, each text once."""

import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from typing import NamedTuple

from pipeline.embed import dense
from pipeline.index.work import Run
from pipeline.ledger import cache
from pipeline.ledger.database import batched
from schemas.recipe import EmbeddingVersion
from schemas.settings import EmbeddingSettings

_TEXTS_A_CORE = 32
_FEWEST, _MOST = 96, 512

Vectors = dict[str, bytes]  # By text hash.


class Order(NamedTuple):
    """The vectors of one batch."""

    stored: Vectors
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

    def order(self, texts: Mapping[str, str]) -> Order:
        with self._mutex:
            shared = {self._under_way[key] for key in texts if key in self._under_way}
            others = [key for key in texts if key not in self._under_way]
            with self._run.base.ledger.begin() as db:
                order = Order(cache.load_vectors(db, self._version.id, others), [], shared)
            for keys in batched([key for key in others if key not in order.stored], self._size):
                future = self._pool.submit(copy_context().run, self._make, {key: texts[key] for key in keys})
                self._under_way |= dict.fromkeys(keys, future)
                order.own.append(future)
        return order

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

    def _make(self, texts: Mapping[str, str]) -> Vectors:
        base = self._run.base
        made = self._run.executor.run("embed", embed, [*texts.values()], self._version, base.config.embedding)
        vectors = dict(zip(texts, made, strict=True))
        with base.ledger.begin() as db:  # At once, so that a run that is stopped keeps them.
            cache.save_vectors(db, self._version.id, vectors)
        with self._mutex:
            for key in texts:
                del self._under_way[key]
        return vectors


def embed(texts: Sequence[str], version: EmbeddingVersion, settings: EmbeddingSettings) -> list[bytes]:
    return [vector.astype("<f4").tobytes() for vector in dense.load(version, settings).embed_documents(texts)]
