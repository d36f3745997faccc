"""A cross-encoder reads the question together with each candidate. Slower than the indexes, and finer."""

import functools
import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ragline.pipeline.chunk.context import embedded_text
from ragline.pipeline.embed import model_files
from ragline.pipeline.search.fusion import reciprocal_rank
from ragline.pipeline.store import Found
from ragline.schemas.errors import RaglineError
from ragline.schemas.settings import SearchSettings

_RANK = 0.25  # The share of a score that comes from the rank before.
_lock = threading.Lock()  # transformers reconfigures its tokenizer on each call.


def rerank(query: str, ranking: Sequence[Found], settings: SearchSettings) -> list[Found]:
    """Scores from 0 to 1. Rank decides among those that the model finds alike, or has not read."""
    from ragline.pipeline.embed.vectors import encodable

    texts: dict[str, str] = {}  # Equal texts are read once.
    for found in ranking:
        if len(texts) < settings.rerank_candidates:
            texts.setdefault(found.payload["text"], _in_context(found))
    with _lock:
        model = _load(settings.rerank_model)
        batch = 1 if model.device.type == "cpu" else 64  # Padding only slows a CPU.
        pairs = [(encodable(query), text) for text in texts.values()]
        scores = dict(
            zip(texts, model.predict(pairs, batch_size=batch, show_progress_bar=False), strict=True)
        )
    by_model = [float(scores.get(it.payload["text"], 0)) for it in ranking]
    return [
        replace(it, score=(1 - _RANK) * by_model[rank] + _RANK * reciprocal_rank(rank))
        for rank, it in enumerate(ranking)
    ]


def _in_context(found: Found) -> str:
    payload = found.payload
    return embedded_text(" > ".join(dict.fromkeys([payload["title"], *payload["section"]])), payload["text"])


@functools.cache
def _load(name: str) -> Any:
    from ragline.pipeline.embed.torch import start_torch

    folder = model_files.weights(name, model_files.pin(name, None))
    architectures = model_files.read_json(folder / "config.json").get("architectures", [])
    # Any other model would get a scoring layer with random weights.
    if not any(it.endswith(("ForSequenceClassification", "ForCausalLM")) for it in architectures):
        raise RaglineError(f"{name} is not a cross-encoder. Check search.rerank_model.")
    torch = start_torch()
    from sentence_transformers import CrossEncoder

    try:
        model = CrossEncoder(str(folder), local_files_only=True, activation_fn=torch.nn.Sigmoid())
    except Exception as error:  # Each file format has errors of its own.
        raise model_files.unreadable(folder, error) from error
    if model.num_labels != 1:
        raise RaglineError(f"{name} gives {model.num_labels} scores, not one. Check search.rerank_model.")
    return model
