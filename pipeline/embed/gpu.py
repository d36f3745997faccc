"""The GPU runtime: half precision, in batches of a fixed number of tokens."""

import copy
import threading
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ragline.pipeline.embed import check, vectors
from ragline.pipeline.embed.reference import ReferenceEmbedder
from ragline.pipeline.embed.tokenizer import load_tokenizer
from ragline.pipeline.embed.vectors import Vectors
from ragline.schemas.recipe import EmbeddingVersion

_BATCH_TOKENS = 16_384
_STEP = 64


def checked(version: EmbeddingVersion, original: ReferenceEmbedder) -> "HalfEmbedder | None":
    """The half-precision embedder, or None if its vectors differ too much from the original's."""
    documents = check.documents(version)
    try:
        candidate = HalfEmbedder(version, original)
        cosines = (candidate.embed_documents(documents) * original.embed_documents(documents)).sum(axis=1)
    except Exception:  # A model that takes other inputs, as a static one does, fails in any way at all.
        return None
    return candidate if check.passes(cosines) else None


class HalfEmbedder:
    """A text's length alone decides its batch's shape, so its vector does not depend on the other texts."""

    runtime = "torch-fp16"

    def __init__(self, version: EmbeddingVersion, original: ReferenceEmbedder) -> None:
        self._version, self._original = version, original
        self._model = copy.deepcopy(original.model).half()
        self._tokenizer = load_tokenizer(version.model, version.revision)
        self._longest = vectors.window(version) + len(self._tokenizer.before + self._tokenizer.after)
        self._lock = threading.Lock()  # Other threads tokenise meanwhile.

    def embed_documents(self, texts: Sequence[str]) -> Vectors:
        before, after = self._tokenizer.before, self._tokenizer.after
        encoded = [before + ids + after for ids in vectors.document_ids(self._version, texts)]
        by_width = defaultdict(list)
        for at, ids in enumerate(encoded):
            # Every text gets at least one pad token, since a batch with none may run on another kernel.
            by_width[min((len(ids) // _STEP + 1) * _STEP, self._longest)].append(at)
        rows = np.empty((len(texts), self._version.dimension), np.float32)
        with self._lock, torch.inference_mode():
            started = [
                (some, self._start([encoded[at] for at in some], height, width))
                for width, places in by_width.items()
                for height in [max(1, _BATCH_TOKENS // width)]
                for some in (places[start : start + height] for start in range(0, len(places), height))
            ]
            for some, made in started:
                rows[some] = made[: len(some), : self._version.dimension].float().cpu().numpy()
        if overflowed := np.flatnonzero(~np.isfinite(rows).all(axis=1)).tolist():
            rows[overflowed] = self._original.embed_documents([texts[at] for at in overflowed])
        return vectors.unit(self._version, rows)

    def embed_query(self, text: str) -> Vectors:
        return self._original.embed_query(text)

    def _start(self, encoded: Sequence[list[int]], height: int, width: int) -> Any:
        """Queues one padded batch on the device. Reading the returned tensor waits for the result."""
        ids = np.full((height, width), self._model.tokenizer.pad_token_id or 0, np.int64)
        mask = np.zeros_like(ids)
        mask[:, 0] = 1  # The spare rows too must have something to attend to.
        for row, text in enumerate(encoded):
            ids[row, : len(text)], mask[row, : len(text)] = text, 1
        arrays = {"input_ids": ids, "attention_mask": mask}
        features = {name: torch.from_numpy(array).to(self._model.device) for name, array in arrays.items()}
        return self._model(features)["sentence_embedding"]
