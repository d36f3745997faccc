"""Orders candidates by rank fusion or a cross-encoder. docs/retrieval.md has the constants' measurements."""

import functools
import threading
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from ragline.pipeline.chunk.spans import embedded_text
from ragline.pipeline.embed import model_files
from ragline.pipeline.store import Found
from ragline.schemas.errors import RaglineError
from ragline.schemas.settings import SearchSettings

_K = 2  # The constant of reciprocal rank fusion.
_LIFT = 0.3  # How far a chunk moves up towards a better neighbour.
_RARE = 10  # An identifier is rare if at most this many texts have it.
_ABOVE_ALL = 2.0  # Added to a score, it outranks every score from 0 to 1.
_RANK = 0.25  # The share of a score that comes from the rank before reranking.
_lock = threading.Lock()  # transformers reconfigures its tokenizer on each call.


def fuse(rankings: Sequence[list[Found]], with_identifier: Sequence[Found]) -> list[Found]:
    """Applies reciprocal rank fusion. The last ranking decides ties, and a single one keeps its own scores.

    `with_identifier` are the chunks that contain an identifier from the query, such as an error code.
    """
    if len(rankings) == 1:
        return _best_first(rankings[0])
    scores: dict[str, float] = defaultdict(float)
    for ranking in reversed(rankings):
        for rank, found in enumerate(_best_first(ranking)):
            scores[found.id] += _reciprocal_rank(rank) / len(rankings)
    candidates = {found.id: found for ranking in rankings for found in ranking}
    return settle([replace(candidates[id], score=score) for id, score in scores.items()], with_identifier)


def _reciprocal_rank(rank: int) -> float:
    """Returns the score of a rank. The best rank is 0, and scores 1."""
    return _K / (_K + rank)


def settle(ranking: Sequence[Found], with_identifier: Sequence[Found]) -> list[Found]:
    """Puts a ranking whose scores run from 0 to 1 in its final order."""
    # A chunk moves up towards a better one beside it, because answers run over chunk borders.
    scores = {(found.payload["parent_id"], found.payload["position"]): found.score for found in ranking}
    candidates = {}
    for found in ranking:
        parent, position = found.payload["parent_id"], found.payload["position"]
        best = max(scores.get((parent, position + step), 0) for step in (-1, 0, 1))
        candidates[found.id] = replace(found, score=found.score + _LIFT * (best - found.score))
    # The chunks with a rare identifier come first, because no model tells E1027 from E1072.
    if len({found.payload["text"] for found in with_identifier}) <= _RARE:
        for found in with_identifier:
            score = candidates[found.id].score if found.id in candidates else 0
            candidates[found.id] = replace(found, score=score + _ABOVE_ALL)
    return sorted(candidates.values(), key=lambda found: -found.score)


def _best_first(ranking: Iterable[Found]) -> list[Found]:
    return sorted(ranking, key=lambda found: (-found.score, found.id))


def rerank(query: str, ranking: Sequence[Found], settings: SearchSettings) -> list[Found]:
    """Scores each chunk from 0 to 1. The earlier rank orders those that the model ties or has not read."""
    texts: dict[str, str] = {}  # Equal texts are read once.
    for found in ranking:
        if len(texts) < settings.rerank_candidates:
            headings = " > ".join(dict.fromkeys([found.payload["title"], *found.payload["section"]]))
            texts.setdefault(found.payload["text"], embedded_text(headings, found.payload["text"]))
    with _lock:
        model = _load(settings.rerank_model)
        batch = 1 if model.device.type == "cpu" else 64  # Padding only slows a CPU.
        pairs = [(query, text) for text in texts.values()]
        predicted = model.predict(pairs, batch_size=batch, show_progress_bar=False)
    scores = dict(zip(texts, predicted, strict=True))
    by_model = [float(scores.get(found.payload["text"], 0)) for found in ranking]
    return [
        replace(found, score=(1 - _RANK) * by_model[rank] + _RANK * _reciprocal_rank(rank))
        for rank, found in enumerate(ranking)
    ]


@functools.cache
def _load(name: str) -> Any:
    folder = model_files.weights(name, model_files.pin(name, None))
    architectures = model_files.read_json(folder / "config.json").get("architectures", [])
    # Any other model would get a scoring layer with random weights.
    if not any(kind.endswith(("ForSequenceClassification", "ForCausalLM")) for kind in architectures):
        raise RaglineError(f"{name} is not a cross-encoder. Check search.rerank_model.")
    torch = model_files.start_torch()
    from sentence_transformers import CrossEncoder

    model = model_files.open_folder(CrossEncoder, folder, activation_fn=torch.nn.Sigmoid())
    if model.num_labels != 1:
        raise RaglineError(f"{name} gives {model.num_labels} scores, not one. Check search.rerank_model.")
    return model
