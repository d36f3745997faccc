"""Ragline beside its peers, as whole processes on one model.

`markdown` times a first sync, no change and one edit. `documents` times a first sync of PDF and Office files.
"""

import argparse
import json
import random
import shutil
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from benchmarks import documents
from benchmarks.chart import FIGURES, TIMES
from benchmarks.measure import RAGLINE, ROOT, attempt, chunks_of, measure, opened, table
from benchmarks.systems import MODEL, PEERS, Systems, faster_dtype, indexed
from ragline.pipeline.ledger import cache, records

Figures = dict[str, dict[str, float]]  # By system, then by column.
COLUMNS = dict.fromkeys(TIMES, "{:.2f} s") | {
    "Peak memory": "{:,.0f} MB",
    "Files indexed": "{:,}",
    "Chunk text": "{:,.0f} KB",
}
AGAINST = {
    "the fastest peer": ("LlamaIndex", "LangChain", "CocoIndex"),
    "the faster of LlamaIndex and LangChain": ("LlamaIndex", "LangChain"),
    "CocoIndex": ("CocoIndex",),
}


def runs(systems: Systems, name: str, folder: Path, repeats: int) -> Iterator[tuple[str, float]]:
    first = systems.sync(name, folder)
    yield "First sync", first.seconds
    yield "Peak memory", first.peak_mb
    if repeats:
        yield "No change", statistics.median(systems.sync(name, folder).seconds for _ in range(repeats))
        edits, files = [], sorted((folder / "docs").iterdir())
        for file in random.Random(0).sample(files, min(repeats, len(files))):
            text = file.read_text()
            middle = text.find(". ", len(text) // 2) + 1 or len(text)
            file.write_text(f"{text[:middle]} This sentence was added to the document later.{text[middle:]}")
            edits.append(systems.sync(name, folder).seconds)
        yield "One edit", statistics.median(edits)
    count, size = indexed(name, folder, first)
    yield "Files indexed", count
    yield "Chunk text", size / 1000


def report(figures: Figures) -> None:
    columns = [column for column in COLUMNS if any(column in found for found in figures.values())]

    def ratio(peers: tuple[str, ...], column: str) -> str:
        ours, *theirs = (figures.get(name, {}).get(column, 0) for name in ("Ragline", *peers))
        return f"{min(theirs) / ours:.2f}x" if column in TIMES and ours and all(theirs) else ""

    rows = [
        [
            name,
            *(COLUMNS[column].format(found[column]) if column in found else "failed" for column in columns),
        ]
        for name, found in figures.items()
    ]
    ratios = [
        [f"Against {label}", *(ratio(peers, name) for name in columns)] for label, peers in AGAINST.items()
    ]
    print()
    table(["", *columns], rows + [row for row in ratios if any(row[1:])])


def fidelity(folder: Path, sample: int = 200) -> str:
    """A sample of the stored vectors against sentence-transformers in fp32."""
    import numpy as np
    from sentence_transformers import SentenceTransformer

    every = sorted({chunk.embedded_text for chunk in chunks_of(folder)})
    texts = random.Random(0).sample(every, min(sample, len(every)))
    keys = [cache.text_hash(text) for text in texts]
    with opened(folder) as kb, kb.ledger.begin() as db:
        live = records.live_generation(db)
        assert live
        stored = cache.load_vectors(db, live.recipe.embedding.id, keys)
    model = SentenceTransformer(MODEL, model_kwargs={"dtype": "float32"})
    reference = model.encode_document(texts, batch_size=4, normalize_embeddings=True)
    cosines = (np.stack([np.frombuffer(stored[key], "<f4") for key in keys]) * reference).sum(axis=1)
    return (
        f"Cosine to fp32 over {len(texts)} of {len(every):,} texts: "
        f"mean {cosines.mean():.4f}, least {cosines.min():.4f}."
    )


def afterwards(work: Path, direct: float, failed: list[str]) -> None:
    with attempt("Rebuild", failed):
        rebuild = measure([*RAGLINE, "rebuild", "--json"], work / "Ragline")
        embedded, share = json.loads(rebuild.output)["chunks"]["embedded"], rebuild.seconds / direct
        print(f"Rebuild: {rebuild.seconds:.1f} s, {share:.0%} of the first sync; {embedded} embedded.")
    with attempt("Fidelity", failed):
        print(fidelity(work / "Ragline"), end="\n\n", flush=True)
    with attempt("Tracked", failed):
        from benchmarks import tracked

        table(tracked.HEADER, tracked.run(work / "unedited" / "docs", direct))


def compare(options: argparse.Namespace, work: Path, failed: list[str]) -> None:
    python = options.peers and options.peers.absolute()
    dtype = options.dtype or (faster_dtype(python) if python else "")
    systems = Systems(python, dtype, options.limit, options.only or PEERS)
    if markdown := options.case == "markdown":
        files = sorted(options.docs.rglob("*.md"))[:: options.every]
    else:
        files = documents.choose(options.docs, options.text_kb * 1000, python, failed)
    if not files:
        sys.exit(f"{options.docs} holds no files for this case.")
    types = ", ".join(
        f"{n} {suffix[1:].upper()}" for suffix, n in Counter(file.suffix for file in files).items()
    )
    title = f"{len(files)} files ({types}), {sum(file.stat().st_size for file in files) / 1e6:.2f} MB"
    print(f"{title}.", f"The peers run the model in {systems.dtype}." if python else "", flush=True)
    for name in (*systems.names, "unedited"):
        (work / name / "docs").mkdir(parents=True)
        for number, file in enumerate(files):
            shutil.copyfile(file, work / name / "docs" / f"{number}-{file.name}")
    with attempt("Preparing the model", failed):
        measure([*RAGLINE, "sync", ROOT / "data/sample"], work)
    time.sleep(2)  # Files as fresh as these would be hashed again by the next sync.
    options.figures.mkdir(parents=True, exist_ok=True)
    figures: Figures = {name: {} for name in systems.names}
    for name in systems.names:
        with attempt(name, failed):
            for column, value in runs(systems, name, work / name, options.repeats if markdown else 0):
                print(f"{name}, {column.lower()}: {COLUMNS[column].format(value)}", flush=True)
                figures[name][column] = value
                saved = json.dumps({"files": title, "systems": figures}, indent=2)
                (options.figures / f"{options.case}.json").write_text(saved)
    report(figures)
    if markdown and figures["Ragline"]:
        afterwards(work, figures["Ragline"]["First sync"], failed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=["markdown", "documents"])
    parser.add_argument("docs", type=Path, help="a folder of files, or an archive of one")
    parser.add_argument("--peers", type=Path, help="the Python that has benchmarks/peers/requirements.txt")
    parser.add_argument("--only", choices=PEERS, action="append", help="run this peer; by default all")
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], help="the peers'; by default the faster")
    parser.add_argument("--every", type=int, default=1, help="take every Nth Markdown file")
    parser.add_argument("--text-kb", type=int, default=250, help="how much text the documents hold in all")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--limit", type=float, default=1800, help="the most seconds that one sync may take")
    parser.add_argument("--figures", type=Path, default=FIGURES, help="the folder for CASE.json")
    options = parser.parse_args()
    failed: list[str] = []
    with tempfile.TemporaryDirectory() as temporary:
        if options.docs.is_file():
            shutil.unpack_archive(options.docs, unpacked := Path(temporary, "unpacked"))
            options.docs = unpacked
        compare(options, Path(temporary), failed)
    sys.exit(f"Failed: {', '.join(failed)}." if failed else 0)


if __name__ == "__main__":
    main()
