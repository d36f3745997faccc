"""All but embedding, with a stand-in embedder: `python -m benchmarks.scale DOCS [--sizes N N]`.

DOCS is a folder of Markdown. It is synced as it is, and then cut into many small documents.
"""

import argparse
import json
import random
import shutil
import tempfile
import time
from pathlib import Path

from benchmarks.measure import STAND_IN, measure, table

SYNC = [*STAND_IN, "sync", "docs", "--json"]


def write_notes(docs: Path, folder: Path, count: int) -> None:
    """Each has a title and one real paragraph of 200 to 800 characters."""
    texts = (file.read_text() for file in sorted(docs.rglob("*.md")))
    paragraphs = [
        part for text in texts for part in text.split("\n\n") if 200 < len(part) < 800 and part[0].isalpha()
    ]
    choose = random.Random(0).choice
    for number in range(count):
        file = folder / "docs" / str(number // 1000) / f"{number}.md"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"# Note {number}\n\n{choose(paragraphs)}\n")
    time.sleep(2)  # Files as fresh as these would be hashed again by the next sync.


def own_peak_mb(folder: Path) -> float:
    """Qdrant runs inside the process, so its memory is left out by a run that stores no points."""
    shutil.rmtree(folder / ".ragline")
    return measure([*STAND_IN, "--no-points", "sync", "docs"], folder).peak_mb


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("docs", type=Path)
    parser.add_argument("--sizes", type=int, nargs="*", default=[10_000, 100_000])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        shutil.copytree(options.docs, Path(temporary, "docs"))
        run = measure(SYNC, Path(temporary))
        chunks = json.loads(run.output)["chunks"]["embedded"]
        print(
            f"{chunks:,} chunks in {run.seconds:.1f} s: {chunks / run.seconds:,.0f} a second.\n", flush=True
        )
    header = [
        "First sync",
        "No change",
        "One edit",
        "status",
        "search",
        "Peak",
        "Peak without Qdrant",
        "Disk",
    ]
    for size in options.sizes:
        with tempfile.TemporaryDirectory() as temporary:
            write_notes(options.docs, folder := Path(temporary), size)
            runs = [measure(SYNC, folder), measure(SYNC, folder)]
            (folder / "docs/0/0.md").write_text("# Note 0\n\nThis note has been rewritten.\n")
            runs += [
                measure(command, folder)
                for command in (SYNC, [*STAND_IN, "status"], [*STAND_IN, "search", "gas"])
            ]
            disk = sum(path.stat().st_blocks for path in (folder / ".ragline").rglob("*")) * 512 / 2**20
            megabytes = [f"{mb:,.0f} MB" for mb in (runs[0].peak_mb, own_peak_mb(folder), disk)]
        table(["Documents", *header], [[f"{size:,}", *(f"{run.seconds:.2f} s" for run in runs), *megabytes]])


if __name__ == "__main__":
    main()
