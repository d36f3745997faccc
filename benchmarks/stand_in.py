"""The `ragline` command with the real tokenizer, and vectors that cost next to nothing."""

import sys
import zlib
from collections.abc import Sequence
from typing import Any

from ragline.pipeline.embed import embedder
from ragline.schemas.recipe import EmbeddingVersion


class StandIn:
    """Each vector lies near two of a few hundred topics, since HNSW is slowest on pure noise."""

    runtime = "stand-in"

    def __init__(self, version: EmbeddingVersion) -> None:
        import numpy as np

        self._topics = np.random.default_rng(0).standard_normal((256, version.dimension), np.float32)

    def embed_documents(self, texts: Sequence[str]) -> Any:
        import numpy as np

        picks = np.array([zlib.crc32(text.encode()) for text in texts], np.uint32).view(np.uint8)
        rows = np.float32([1, 0.6, 0.3, 0.2]) @ self._topics[picks.reshape(-1, 4)]
        return rows / np.linalg.norm(rows, axis=1, keepdims=True)

    def embed_query(self, text: str) -> Any:
        return self.embed_documents([text])[0]


if __name__ == "__main__":
    from functools import cache

    from ragline.cli import main

    load = cache(StandIn)
    embedder.load = lambda version, _: load(version)  # type: ignore[assignment]
    if sys.argv[1] == "--no-points":
        from ragline.pipeline.store.edge.store import EdgeStore

        del sys.argv[1]
        EdgeStore.upsert = lambda *_: None  # type: ignore[method-assign]
    main()
