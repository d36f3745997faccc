"""sentence-transformers itself: the reference, and the last resort."""

import logging
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from ragline.pipeline.embed import model_files, vectors
from ragline.pipeline.embed.tokenizer import load_tokenizer
from ragline.pipeline.embed.vectors import Vectors
from ragline.pipeline.system import machine
from ragline.schemas.recipe import EmbeddingVersion

RUNTIME = "sentence-transformers"


def start_torch() -> Any:
    """torch, quiet and on the cores that we have."""
    import torch
    import transformers

    transformers.logging.set_verbosity(logging.ERROR)
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    torch.set_num_threads(machine.cores())
    return torch


def open_model(model: str, revision: str) -> Any:
    """The model in fp32, on the best device."""
    folder, torch = model_files.weights(model, revision), start_torch()
    from sentence_transformers import SentenceTransformer

    try:
        loaded = SentenceTransformer(
            str(folder), local_files_only=True, model_kwargs={"dtype": torch.float32}
        )
    except Exception as error:  # Each module and file format has errors of its own.
        raise model_files.unreadable(folder, error) from error
    return loaded.float().eval()


class ReferenceEmbedder:
    runtime = RUNTIME

    def __init__(self, version: EmbeddingVersion) -> None:
        self.model = open_model(version.model, version.revision)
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
        text = vectors.encodable(text)
        while (length := len(tokenizer.encode([text])[0])) > vectors.LONGEST_QUERY:
            text = text[: len(text) * vectors.LONGEST_QUERY // length]
        with self._lock:  # sentence-transformers cuts it to the window.
            row = self.model.encode_query(text, prompt=self._version.query_prompt, show_progress_bar=False)
        return vectors.unit(self._version, row).ravel()
