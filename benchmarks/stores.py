"""Qdrant Edge beside qdrant-client's local mode, on the same points: `python -m benchmarks.stores DOCS`."""

import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from qdrant_client import QdrantClient

from benchmarks.measure import STAND_IN, measure, points_of, table
from ragline.pipeline.embed import bm25, embedder
from ragline.pipeline.store import Point, Query, Where
from ragline.pipeline.store.edge.store import EdgeStore
from ragline.pipeline.store.server import client
from ragline.schemas.config import Config
from ragline.schemas.ledger import OwnerMark


def seconds(work: Callable[..., object], *arguments: object) -> float:
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def row(
    points: Sequence[Point], write: Callable[[], object], search: Callable[[list[Query]], object]
) -> list[str]:
    where = Where([("tenant", ["default"]), ("acl", ["*"])])
    vectors = [
        (point.dense, bm25.query_vector(point.payload["title"])) for point in points[:: len(points) // 10]
    ]
    rate = len(points) / seconds(write)
    took = statistics.median(
        seconds(search, [Query(vector, where, where, 50) for vector in pair]) for pair in vectors
    )
    return [f"{rate:,.0f}", f"{1000 * took:,.0f} ms"]


def main() -> None:
    config = Config()
    version = embedder.resolve(config.embedding)
    with tempfile.TemporaryDirectory() as temporary:
        measure([*STAND_IN, "sync", Path(sys.argv[1]).resolve()], folder := Path(temporary))
        points, edge = points_of(folder), EdgeStore(folder / "edge", version)
        edge.create(OwnerMark("", 0))
        local = QdrantClient(path=str(folder / "local"))
        local.create_collection("points", **client.collection(config.qdrant, version.dimension))
        figures = {
            "Qdrant Edge": row(points, lambda: edge.upsert(points), edge.search),
            "Local mode": row(
                points,
                lambda: [local.upsert("points", batch) for batch in client.batches(points)],
                lambda queries: local.query_batch_points("points", list(map(client.request, queries))),
            ),
        }
        edge.close()
        local.close()
    print(f"{len(points):,} points.\n")
    table(
        ["", "Upserts a second", "A dense and a BM25 query"],
        [[name, *cells] for name, cells in figures.items()],
    )


if __name__ == "__main__":
    main()
