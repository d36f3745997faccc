"""Writes and searches on a Qdrant server: `python -m benchmarks.qdrant SERVER [--points N]`.

SERVER is the path of a `qdrant` program, which is started on loopback with its default tuning, or the URL
of a running server, whose key goes in RAGLINE_QDRANT__API_KEY. One collection is made there, and dropped.

The points are synthetic, ten to a document. A dense vector has 384 dimensions and is the sum of a part that
all share and a part each for its topic (of 500), its document and itself. As in a model's vectors, a few
directions hold most of the variance. A query is one more such vector, near one document. A BM25 vector has
about 100 terms, drawn by Zipf's law, and a payload has 2 KB.
"""

import argparse
import os
import secrets
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from uuid import UUID

import numpy as np

from benchmarks.measure import table
from ragline.pipeline.store import Point, Query, Sparse, Where
from ragline.pipeline.store.server.client import connect
from ragline.pipeline.store.server.store import ServerStore
from ragline.schemas.config import QdrantSettings
from ragline.schemas.ledger import OwnerMark
from ragline.schemas.recipe import EmbeddingVersion
from tests.store.nodes import Node

DIMENSION, TOPICS, CHUNKS, QUERIES, BATCH = 384, 500, 10, 200, 500
EMBEDDING = EmbeddingVersion(
    model="synthetic", revision="1", query_prompt="", document_prompt="", dimension=DIMENSION, max_tokens=512
)


class Corpus:
    def __init__(self, size: int) -> None:
        self._random = random = np.random.default_rng(0)
        self._rotation = np.linalg.qr(random.standard_normal((DIMENSION, DIMENSION)))[0]
        topics = random.integers(TOPICS, size=size // CHUNKS)
        documents = self._parts(1) + self._parts(TOPICS)[topics] + 0.8 * self._parts(len(topics))
        self.vectors = self._near(np.repeat(documents, CHUNKS, axis=0))
        self.queries = self._near(random.choice(documents, QUERIES))
        lots = random.random(len(topics))
        readers = {
            "Everything": lots < 1,
            "30% of the documents": lots < 0.3,
            "2% of the documents": lots < 0.02,
            "2% of the topics": topics < TOPICS * 0.02,
        }
        self.visible = {reader: np.repeat(seen, CHUNKS) for reader, seen in readers.items()}

    def batches(self) -> Iterator[list[Point]]:
        for start in range(0, len(self.vectors), BATCH):
            yield [self._point(number) for number in range(start, min(start + BATCH, len(self.vectors)))]

    def terms(self, count: int) -> Sparse:
        return dict.fromkeys((50_000 ** self._random.random(count)).astype(int).tolist(), 1.0)

    def nearest(self, reader: str) -> Any:
        """The ten nearest points to each query that this reader may see, by comparing them all."""
        scores = np.where(self.visible[reader], self.queries @ self.vectors.T, -np.inf)
        return np.argpartition(-scores, 10)[:, :10]

    def _parts(self, count: int) -> Any:
        spread = np.arange(1, DIMENSION + 1) ** -0.35
        return _unit((self._random.standard_normal((count, DIMENSION)) * spread) @ self._rotation)

    def _near(self, centres: Any) -> Any:
        return _unit(centres + 0.8 * self._parts(len(centres)))

    def _point(self, number: int) -> Point:
        document = number // CHUNKS
        payload = {
            "text": secrets.token_hex(250),
            "parent_text": secrets.token_hex(600),
            "tenant": "default",
            "acl": [reader for reader, seen in self.visible.items() if seen[number]],
            "document_acl": ["*"],
            "facets": ["source=docs", f"folder={document % 100}", f"path={document}.md"],
            "placement": str(UUID(int=document * CHUNKS)),
            "embedding_version": EMBEDDING.id,
            "updated_at": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(1.7e9 + 60 * document)),
        }
        return Point(str(UUID(int=number)), self.vectors[number].tolist(), self.terms(130), payload)


def _unit(rows: Any) -> Any:
    return (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float32)


def load(store: ServerStore, corpus: Corpus) -> float:
    """The seconds spent in writing."""
    seconds = 0.0
    for batch in corpus.batches():
        started = time.perf_counter()
        store.upsert(batch)
        seconds += time.perf_counter() - started
    return seconds


def index(store: ServerStore, settings: QdrantSettings) -> float:
    """The seconds until the server has built its graphs. It turns yellow only a moment after it is asked."""
    client, started = connect(settings), time.perf_counter()
    store.optimise()
    busy = started
    while time.perf_counter() - busy < 3:
        time.sleep(0.2)
        info = client.get_collection(store.location)
        if info.status == "red":
            raise SystemExit(f"Qdrant's optimiser failed: {info.optimizer_status}")
        if info.status != "green":
            busy = time.perf_counter()
    client.close()
    return busy - started


def search(store: ServerStore, corpus: Corpus, reader: str) -> list[str]:
    """As in Ragline's search, each query asks for 50 candidates with their payloads."""
    where = Where([("tenant", ["default"]), ("acl", [reader, "*"]), ("document_acl", [reader, "*"])])
    dense, hybrid, right = [], [], 0
    for vector, nearest in zip(corpus.queries, corpus.nearest(reader), strict=True):
        queries = [Query(query, where, where, 50) for query in (vector.tolist(), corpus.terms(6))]
        started = time.perf_counter()
        [hits] = store.search(queries[:1])
        dense.append((middle := time.perf_counter()) - started)
        store.search(queries)
        hybrid.append(time.perf_counter() - middle)
        right += len({UUID(hit.id).int for hit in hits[:10]} & set(nearest.tolist()))
    p95 = [f"{1000 * np.percentile(times, 95):,.0f} ms" for times in (dense, hybrid)]
    return [reader, *p95, f"{right / QUERIES / 10:.3f}"]


@contextmanager
def running(server: str) -> Iterator[str]:
    """Gives the server's URL."""
    if "://" in server:
        yield server
        return
    with tempfile.TemporaryDirectory() as folder:
        node = Node(Path(folder, "qdrant"), program=server)
        try:
            node.start()
            yield node.url
        finally:
            node.kill()


def run(settings: QdrantSettings, corpus: Corpus) -> None:
    store = ServerStore(settings, f"ragline-benchmark-{secrets.token_hex(4)}", EMBEDDING)
    try:
        store.create(OwnerMark("benchmark", 1))
        size = len(corpus.vectors)
        print(f"{size:,} points, written at {size / load(store, corpus):,.0f} a second.", flush=True)
        print(f"The server then built its graphs in {index(store, settings):,.0f} s.\n", flush=True)
        header = ["The reader sees", "Dense p95", "Dense and BM25 p95", "Dense recall@10"]
        table(header, (search(store, corpus, reader) for reader in corpus.visible))
    finally:
        store.drop()
        store.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("server")
    parser.add_argument("--points", type=int, default=100_000)
    parser.add_argument("--quantisation", choices=["none", "scalar"], default="none")
    options = parser.parse_args()
    key = os.environ.get("RAGLINE_QDRANT__API_KEY")
    with running(options.server) as url:
        run(QdrantSettings(url=url, api_key=key, quantisation=options.quantisation), Corpus(options.points))


if __name__ == "__main__":
    main()
