"""Replays a history of commits, and compares the end with a fresh build.

The folder holds base.tar.gz and, for each commit, steps/N.json with its `modified` and `deleted` paths and
steps/N.tar.gz with the files that it wrote.
"""

import argparse
import json
import sys
import tarfile
import tempfile
from pathlib import Path

from benchmarks.measure import RAGLINE, STAND_IN, chunks_of, measure, points_of

HISTORY = ("version", "created_at", "updated_at")


def unpack(archive: Path, docs: Path) -> int:
    with tarfile.open(archive) as files:
        files.extractall(docs, filter="data")
        return sum(member.size for member in files)


def chunks(folder: Path) -> dict[str, str]:
    """Each text that was embedded, and the part of it that is not heading context."""
    return {chunk.embedded_text: chunk.text for chunk in chunks_of(folder)}


def content(folder: Path) -> dict[str, object]:
    return {
        point.id: (point.dense, point.bm25, {k: v for k, v in point.payload.items() if k not in HISTORY})
        for point in points_of(folder)
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("history", type=Path)
    parser.add_argument("--every", type=int, default=1, help="of the files that no commit touches, every Nth")
    parser.add_argument("--stand-in", action="store_true", help="the real tokenizer, with free vectors")
    options = parser.parse_args()
    history, steps = options.history, sorted(options.history.glob("steps/*.json"))
    commits = [json.loads(step.read_text()) for step in steps]
    touched = {path for commit in commits for path in commit["modified"] + commit["deleted"]}
    with tempfile.TemporaryDirectory() as temporary:
        docs, replayed, fresh = (Path(temporary, name) for name in ("docs", "replayed", "fresh"))
        for folder in (docs, replayed, fresh):
            folder.mkdir()
        sync = [*(STAND_IN if options.stand_in else RAGLINE), "sync", docs, "--json"]
        unpack(history / "base.tar.gz", docs)
        for number, file in enumerate(sorted(docs.rglob("*.md"))):
            if number % options.every and file.relative_to(docs).as_posix() not in touched:
                file.unlink()
        first = measure(sync, replayed)
        print(f"First sync: {first.seconds:.0f} s, {first.peak_mb:.0f} MB at the peak.")
        seen = set(chunks(replayed))
        changed, new, seconds = 0, 0, 0.0
        for step, commit in zip(steps, commits, strict=True):
            for path in commit["deleted"]:
                (docs / path).unlink()
            changed += unpack(step.with_suffix(".tar.gz"), docs)
            seconds += measure(sync, replayed).seconds
            arrived = {key: text for key, text in chunks(replayed).items() if key not in seen}
            new += sum(len(text.encode()) for text in arrived.values())
            seen.update(arrived)
        print(
            f"{len(steps)} commits: {seconds / len(steps):.1f} s each. The text embedded, heading context "
            f"aside, is {new / changed:.1%} of the changed files' {changed:,} bytes."
        )
        measure(sync, fresh)
        same = (ours := content(replayed)) == content(fresh)
        print(f"The {len(ours):,} points {'equal' if same else 'DIFFER FROM'} those of a fresh build.")
        sys.exit(not same)


if __name__ == "__main__":
    main()
