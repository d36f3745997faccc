"""Fuses several rankings into one. docs/retrieval.md has the measurements behind the constants."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from ragline.pipeline.store import Found

_K = 2  # The constant of reciprocal rank fusion.
_LIFT = 0.3  # How far a chunk moves up towards a better neighbour.
_RARE = 10  # An identifier is rare if at most this many texts have it.
_ABOVE_ALL = 2.0  # Added to a score, it outranks every score from 0 to 1.


def fuse(rankings: Sequence[list[Found]], with_identifier: Sequence[Found]) -> list[Found]:
    """Applies reciprocal rank fusion. The last ranking decides ties, and a single one keeps its own scores.

    `with_identifier` are the chunks that contain an identifier from the query, such as an error code.
    """
    if len(rankings) == 1:
        return _best_first(rankings[0])
    scores: dict[str, float] = defaultdict(float)
    for ranking in reversed(rankings):
        for rank, found in enumerate(_best_first(ranking)):
            scores[found.id] += reciprocal_rank(rank) / len(rankings)
    candidates = {found.id: found for ranking in rankings for found in ranking}
    return settle([replace(candidates[id], score=score) for id, score in scores.items()], with_identifier)


def reciprocal_rank(rank: int) -> float:
    """Returns the score of a rank. The best rank is 0, and scores 1."""
    return _K / (_K + rank)


def settle(ranking: Sequence[Found], with_identifier: Sequence[Found]) -> list[Found]:
    """Puts a ranking whose scores run from 0 to 1 in its final order."""
    return _promote(_with_neighbours(ranking), with_identifier)


def _promote(ranking: Sequence[Found], with_identifier: Sequence[Found]) -> list[Found]:
    """Puts the chunks with a rare identifier first, because no model tells E1027 from E1072."""
    candidates = {found.id: found for found in ranking}
    if len({found.payload["text"] for found in with_identifier}) <= _RARE:
        for found in with_identifier:
            score = candidates[found.id].score if found.id in candidates else 0
            candidates[found.id] = replace(found, score=score + _ABOVE_ALL)
    return sorted(candidates.values(), key=lambda found: -found.score)


def _best_first(ranking: Iterable[Found]) -> list[Found]:
    return sorted(ranking, key=lambda found: (-found.score, found.id))


def _with_neighbours(ranking: Sequence[Found]) -> list[Found]:
    """Moves each chunk up towards a better one beside it, because answers run over chunk borders."""
    scores = {(found.payload["parent_id"], found.payload["position"]): found.score for found in ranking}

    def lifted(found: Found) -> Found:
        parent, position = found.payload["parent_id"], found.payload["position"]
        best = max(scores.get((parent, position + step), 0) for step in (-1, 0, 1))
        return replace(found, score=found.score + _LIFT * (best - found.score))

    return [lifted(found) for found in ranking]
