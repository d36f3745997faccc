"""The CPU time of each step of a sync but embedding, called alone: `python -m benchmarks.steps DOCS`."""

import gc
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from benchmarks.measure import STAND_IN, measure, points_of, table
from ragline.pipeline import chunk, parse
from ragline.pipeline.converge.points import checksum
from ragline.pipeline.embed import bm25, embedder
from ragline.pipeline.embed.tokenizer import load_tokenizer
from ragline.pipeline.parse.text.front_matter import read_front_matter
from ragline.pipeline.store.edge.store import EdgeStore
from ragline.schemas.config import Config
from ragline.schemas.ledger import OwnerMark


def main() -> None:
    docs, config, rows = Path(sys.argv[1]).resolve(), Config(), []
    files, version = [file.read_bytes() for file in docs.rglob("*.md")], embedder.resolve(config.embedding)
    gc.set_threshold(50_000)  # As the command does.

    @contextmanager
    def step(name: str) -> Iterator[None]:
        started = time.process_time()
        yield
        rows.append([name, f"{time.process_time() - started:.1f}"])

    with step("Read front matter, parse, clean and enrich"):
        for data in files:
            read_front_matter(data, ".md")
        documents = [parse.parse_document(data, ".md", config.parsing) for data in files]
    with step("Load the tokenizer"):
        assert load_tokenizer(version.model, version.revision).full
    with step("Chunk, counting tokens"):
        count = partial(embedder.count_tokens, version)
        cuts = [
            chunk.chunk_document(document, config.chunking, count, version.max_tokens)
            for document in documents
        ]
    with step("BM25"):
        for child in (child for cut in cuts for child in cut.children):
            bm25.document_vector(child.embedded_text, bm25.AVERAGE_LENGTH)
    with tempfile.TemporaryDirectory() as temporary:
        measure([*STAND_IN, "sync", docs], Path(temporary))
        points, store = points_of(Path(temporary)), EdgeStore(Path(temporary, "shard"), version)
        with step("Seal the points for reconcile"):
            list(map(checksum, points))
        with step("Write them to Qdrant Edge"):
            store.create(OwnerMark("", 0))
            store.upsert(points)
            store.close()
    table(["Step", "CPU seconds"], rows)


if __name__ == "__main__":
    main()
