"""How fast reconcile checks points on Qdrant Edge, and in how much memory. The embedder is a stand-in."""

import argparse
import json
import os
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

from benchmarks.measure import measure, opened, table
from ragline.pipeline.converge.drift import find_drift
from ragline.pipeline.converge.generations import require_live
from ragline.pipeline.run import Run
from tests.kit import prose

STAND_IN = [sys.executable, "-m", "tests.with_fake_model"]


def comparison(folder: Path) -> tuple[float, float]:
    """Its seconds, and Ragline's own peak in MB. The embedded Qdrant's memory grows with its points."""
    with opened(folder) as kb:
        live = require_live(kb)
        kb.store(live).page(None)
        started = time.perf_counter()
        find_drift(Run(kb), live)
        seconds = time.perf_counter() - started
        tracemalloc.start()
        find_drift(Run(kb), live)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    return seconds, peak / 2**20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("documents", type=int, nargs="*", default=[300, 1200])
    os.environ.update(PYTHONPATH=str(Path(__file__).parents[1]), FAKE_DIMENSION="384")
    rows = []
    with tempfile.TemporaryDirectory() as temporary:
        (docs := Path(temporary, "docs")).mkdir()
        for documents in sorted(parser.parse_args().documents):
            for number in range(documents):
                (docs / f"{number}.md").write_text(prose(number, 60))
            measure([*STAND_IN, "sync", "docs"], docs.parent)
            run = measure([*STAND_IN, "reconcile", "--json"], docs.parent)
            points = json.loads(run.output)["checked"]
            seconds, heap = comparison(docs.parent)
            rows.append([f"{value:,.0f}" for value in (points, points / seconds, points / run.seconds, heap)])
    table(["Points", "Compared a second", "A second of the whole process", "Python heap, MB"], rows)


if __name__ == "__main__":
    main()
