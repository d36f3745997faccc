"""The child process that optimises a shard. Its arguments are the folder and the vectors' dimension."""

import os
import signal
import sys
from contextlib import closing, suppress
from pathlib import Path

import qdrant_edge as edge

from ragline.pipeline.store.edge.shard_files import make_durable
from ragline.pipeline.store.edge.upkeep import write_tally
from ragline.pipeline.system import children
from ragline.schemas.payload import DENSE

# Where a filter leaves no more points than this in a segment, Qdrant compares them all.
_EXACT_POINTS = 20_000


def optimise(folder: str, dimension: int) -> None:
    config = edge.EdgeConfig(
        vectors={DENSE: edge.EdgeVectorParams(dimension, edge.Distance.Cosine)},
        hnsw_config=edge.HnswIndexConfig(
            m=16, ef_construct=32, full_scan_threshold=_EXACT_POINTS * dimension * 4 // 1024, payload_m=0
        ),
        # The caller has decided that upkeep is due, so a segment of any size is indexed.
        optimizers=edge.EdgeOptimizersConfig(
            deleted_threshold=0.1,
            vacuum_min_vector_number=100,
            default_segment_number=4,
            indexing_threshold=1,
        ),
    )
    with closing(edge.EdgeShard.load(folder, config)) as shard:
        shard.optimize()
        shard.flush()
        write_tally(Path(folder), shard.info().points_count, 0)
    make_durable(Path(folder))


def main() -> None:
    """Edge holds the GIL while it optimises, so a forked worker does that while this follows the parent."""
    if not (worker := os.fork()):
        optimise(sys.argv[1], int(sys.argv[2]))
        return

    def stop_worker() -> None:
        with suppress(ProcessLookupError):
            os.kill(worker, signal.SIGKILL)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    children.follow_parent(stop_worker)
    os._exit(bool(os.waitpid(worker, 0)[1]))


if __name__ == "__main__":
    main()
