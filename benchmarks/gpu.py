"""The GPU runtime beside sentence-transformers in fp32: `python -m benchmarks.gpu DOCS`.

DOCS is a folder of Markdown. RAGLINE_EMBEDDING__MODEL chooses another model.
"""

import json
import os
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch

from benchmarks.measure import RAGLINE, measure, points_of, table
from ragline.pipeline.config import load_project
from ragline.pipeline.embed import embedder
from ragline.pipeline.system import machine


def main() -> None:
    if not torch.cuda.is_available():
        print("There is no GPU here.")
        return
    settings = load_project().config.embedding
    version, rows, vectors = embedder.resolve(settings), [], []
    for runtime in ("sentence-transformers", "auto"):
        model = embedder.load(version, settings.model_copy(update={"runtime": runtime}))
        with (
            tempfile.TemporaryDirectory() as folder,
            patch.dict(os.environ, RAGLINE_EMBEDDING__RUNTIME=runtime),
        ):
            sync = measure([*RAGLINE, "sync", Path(sys.argv[1]).resolve(), "--json"], Path(folder))
            texts = [point.payload["text"] for point in points_of(Path(folder))]
        for _ in range(2):  # The first pass meets each shape of batch for the first time.
            started = time.perf_counter()
            made = np.vstack(
                [model.embed_documents(texts[at : at + 512]) for at in range(0, len(texts), 512)]
            )
            seconds = time.perf_counter() - started
        vectors.append(made)
        cosines, chunks = (made * vectors[0]).sum(axis=1), json.loads(sync.output)["chunks"]["embedded"]
        alone = np.vstack([model.embed_documents([text]) for text in texts[:100]])
        rows.append(
            [
                model.runtime,
                f"{sum(embedder.count_tokens(version, texts)) / seconds:,.0f}",
                f"{cosines.mean():.5f} / {cosines.min():.5f}",
                f"{np.abs(alone - made[:100]).max():.1e}",
                f"{sync.seconds:.1f} s for {chunks:,} chunks",
            ]
        )
    print(f"{torch.cuda.get_device_name()}, {machine.cores()} cores.\n")
    table(["Runtime", "Tokens a second", "Cosine, mean / least", "Alone or in a batch", "First sync"], rows)


if __name__ == "__main__":
    main()
