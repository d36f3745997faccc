"""Reranks candidates with a cross-encoder, which is slower than the indexes and more exact."""

import functools
import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ragline.pipeline.chunk.context import embedded_text
from ragline.pipeline.embed import model_files
from ragline.pipeline.embed.torch import open_folder, start_torch
from ragline.pipeline.search.fusion import reciprocal_rank
from ragline.pipeline.store import Found
from ragline.schemas.errors import RaglineError
from ragline.schemas.settings import SearchSettings

_RANK = 0.25  # The share of a score that comes from the rank before reranking.
_lock = threading.Lock()  # transformers reconfigures its tokenizer on each call.


def rerank(query: str, ranking: Sequence[Found], settings: SearchSettings) -> list[Found]:
    """Scores each chunk from 0 to 1. The earlier rank orders those that the model ties or has not read."""
    texts: dict[str, str] = {}  # Equal texts are read once.
    for found in ranking:
        if len(texts) < settings.rerank_candidates:
            texts.setdefault(found.payload["text"], _in_context(found))
    with _lock:
        model = _load(settings.rerank_model)
        batch = 1 if model.device.type == "cpu" else 64  # Padding only slows a CPU.
        pairs = [(query, text) for text in texts.values()]
        scores = dict(
            zip(texts, model.predict(pairs, batch_size=batch, show_progress_bar=False), strict=True)
        )
    by_model = [float(scores.get(found.payload["text"], 0)) for found in ranking]
    return [
        replace(found, score=(1 - _RANK) * by_model[rank] + _RANK * reciprocal_rank(rank))
        for rank, found in enumerate(ranking)
    ]


def _in_context(found: Found) -> str:
    payload = found.payload
    return embedded_text(" > ".join(dict.fromkeys([payload["title"], *payload["section"]])), payload["text"])


@functools.cache
def _load(name: str) -> Any:
    folder = model_files.weights(name, model_files.pin(name, None))
    architectures = model_files.read_json(folder / "config.json").get("architectures", [])
    # Any other model would get a scoring layer with random weights.
    if not any(kind.endswith(("ForSequenceClassification", "ForCausalLM")) for kind in architectures):
        raise RaglineError(f"{name} is not a cross-encoder. Check search.rerank_model.")
    torch = start_torch()
    from sentence_transformers import CrossEncoder

    model = open_folder(CrossEncoder, folder, activation_fn=torch.nn.Sigmoid())
    if model.num_labels != 1:
        raise RaglineError(f"{name} gives {model.num_labels} scores, not one. Check search.rerank_model.")
    return model
