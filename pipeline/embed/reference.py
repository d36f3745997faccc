"""The runtimes on torch: sentence-transformers as it is, and in half precision for a GPU."""

import copy
import threading
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from ragline.pipeline.embed import check
from ragline.pipeline.embed.model_files import open_model, start_torch
from ragline.pipeline.embed.vectors import LONGEST_QUERY, LocalEmbedder, Vectors, shorten
from ragline.schemas.recipe import EmbeddingVersion

_BATCH_TOKENS = 16_384
_STEP = 64


class ReferenceEmbedder(LocalEmbedder):
    """Calls sentence-transformers itself. The faster runtimes are checked against it."""

    runtime = "sentence-transformers"

    def __init__(self, version: EmbeddingVersion) -> None:
        self.model = open_model(version.model, version.revision)
        super().__init__(version)
        batch = 1 if self.model.device.type == "cpu" else 32  # Padding only slows a CPU.
        self._options = {"batch_size": batch, "show_progress_bar": False}
        self._lock = threading.Lock()  # transformers reconfigures its tokenizer on each call.

    def embed_documents(self, texts: Sequence[str]) -> Vectors:
        if not self.document_ids(texts):
            return np.empty((0, self.version.dimension), np.float32)
        with self._lock:
            rows = self.model.encode_document([*texts], prompt=self.version.document_prompt, **self._options)
        return self.unit(rows)

    def embed_query(self, text: str) -> Vectors:
        text = shorten(text, LONGEST_QUERY, self.tokenizer.count)
        with self._lock:  # sentence-transformers shortens it further to the model's window.
            row = self.model.encode_query(text, prompt=self.version.query_prompt, **self._options)
        return self.unit(row).ravel()


def in_half_precision(original: ReferenceEmbedder) -> "HalfEmbedder | None":
    """The half-precision embedder, or None if its vectors differ too much from the original's."""
    documents = list(map(original.fit, check.CHECK))
    try:
        candidate = HalfEmbedder(original)
        cosines = (candidate.embed_documents(documents) * original.embed_documents(documents)).sum(axis=1)
    except Exception:  # A model that takes other inputs, as a static one does, fails in any way at all.
        return None
    return candidate if check.passes(cosines) else None


class HalfEmbedder(LocalEmbedder):
    """A text's length alone decides its batch's shape, so its vector does not depend on the other texts."""

    runtime = "torch-fp16"

    def __init__(self, original: ReferenceEmbedder) -> None:
        super().__init__(original.version)
        self._original, self._torch = original, start_torch()
        self._model = copy.deepcopy(original.model).half()
        self._longest = self.window + len(self.tokenizer.with_special([]))
        self._lock = threading.Lock()  # Other threads tokenise meanwhile.

    def embed_documents(self, texts: Sequence[str]) -> Vectors:
        encoded = self.document_ids(texts)
        by_width = defaultdict(list)
        for at, ids in enumerate(encoded):
            # Every text gets at least one pad token, since a batch with none may run on another kernel.
            by_width[min((len(ids) // _STEP + 1) * _STEP, self._longest)].append(at)
        rows = np.empty((len(texts), self.version.dimension), np.float32)
        with self._lock, self._torch.inference_mode():
            started = [
                (some, self._start([encoded[at] for at in some], height, width))
                for width, places in by_width.items()
                for height in [max(1, _BATCH_TOKENS // width)]
                for some in (places[start : start + height] for start in range(0, len(places), height))
            ]
            for some, made in started:
                rows[some] = made[: len(some), : self.version.dimension].float().cpu().numpy()
        if overflowed := np.flatnonzero(~np.isfinite(rows).all(axis=1)).tolist():
            rows[overflowed] = self._original.embed_documents([texts[at] for at in overflowed])
        return self.unit(rows)

    def embed_query(self, text: str) -> Vectors:
        return self._original.embed_query(text)

    def _start(self, encoded: Sequence[list[int]], height: int, width: int) -> Any:
        """Queues one padded batch on the device. Reading the returned tensor waits for the result."""
        ids = np.full((height, width), self._model.tokenizer.pad_token_id or 0, np.int64)
        mask = np.zeros_like(ids)
        mask[:, 0] = 1  # The spare rows too must have something to attend to.
        for row, text in enumerate(encoded):
            ids[row, : len(text)], mask[row, : len(text)] = text, 1
        ids, mask = (self._torch.from_numpy(array).to(self._model.device) for array in (ids, mask))
        return self._model({"input_ids": ids, "attention_mask": mask})["sentence_embedding"]
