"""The runtime that calls sentence-transformers itself. The faster runtimes are checked against it."""

import threading
from collections.abc import Sequence

import numpy as np

from ragline.pipeline.embed import torch, vectors
from ragline.pipeline.embed.tokenizer import load_tokenizer
from ragline.pipeline.embed.vectors import Vectors
from ragline.schemas.recipe import EmbeddingVersion

RUNTIME = "sentence-transformers"


class ReferenceEmbedder:
    runtime = RUNTIME

    def __init__(self, version: EmbeddingVersion) -> None:
        self.model = torch.open_model(version.model, version.revision)
        self._version = version
        self._batch = 1 if self.model.device.type == "cpu" else 32  # Padding only slows a CPU.
        self._lock = threading.Lock()  # transformers reconfigures its tokenizer on each call.

    def embed_documents(self, texts: Sequence[str]) -> Vectors:
        if not vectors.document_ids(self._version, texts):
            return np.empty((0, self._version.dimension), np.float32)
        with self._lock:
            rows = self.model.encode_document(
                list(texts),
                prompt=self._version.document_prompt,
                batch_size=self._batch,
                show_progress_bar=False,
            )
        return vectors.unit(self._version, rows)

    def embed_query(self, text: str) -> Vectors:
        tokenizer = load_tokenizer(self._version.model, self._version.revision)
        text = vectors.shorten(text, vectors.LONGEST_QUERY, tokenizer.count)
        with self._lock:  # sentence-transformers shortens it further to the model's window.
            row = self.model.encode_query(text, prompt=self._version.query_prompt, show_progress_bar=False)
        return vectors.unit(self._version, row).ravel()
