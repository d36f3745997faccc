"""Makes one ranking of several. docs/retrieval.md has the measurements behind the constants."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from ragline.pipeline.store import Found

_K = 2
_LIFT = 0.3
_RARE = 10
_ABOVE_ALL = 2.0


def fuse(rankings: Sequence[list[Found]], holders: Sequence[Found]) -> list[Found]:
    """Reciprocal rank fusion. The last ranking decides ties, and a single one keeps its own scores."""
    if len(rankings) == 1:
        return _best_first(rankings[0])
    scores: dict[str, float] = defaultdict(float)
    for ranking in reversed(rankings):
        for rank, found in enumerate(_best_first(ranking)):
            scores[found.id] += reciprocal_rank(rank) / len(rankings)
    candidates = {found.id: found for ranking in rankings for found in ranking}
    return settle([replace(candidates[id], score=it) for id, it in scores.items()], holders)


def reciprocal_rank(rank: int) -> float:
    """1 for the best, whose rank is 0."""
    return _K / (_K + rank)


def settle(ranking: Sequence[Found], holders: Sequence[Found]) -> list[Found]:
    """Puts scores from 0 to 1 in their final order."""
    return _promote(_with_neighbours(ranking), holders)


def _promote(ranking: Sequence[Found], holders: Sequence[Found]) -> list[Found]:
    """An identifier that few chunks hold is what the query is about, and no model tells E1027 from E1072."""
    candidates = {found.id: found for found in ranking}
    for holder in holders if len({it.payload["text"] for it in holders}) <= _RARE else ():
        score = candidates[holder.id].score if holder.id in candidates else 0
        candidates[holder.id] = replace(holder, score=score + _ABOVE_ALL)
    return sorted(candidates.values(), key=lambda found: -found.score)


def _best_first(ranking: Iterable[Found]) -> list[Found]:
    return sorted(ranking, key=lambda found: (-found.score, found.id))


def _with_neighbours(ranking: Sequence[Found]) -> list[Found]:
    """An answer often runs over a chunk's border, so a chunk moves up towards a better one beside it."""
    scores = {(it.payload["parent_id"], it.payload["position"]): it.score for it in ranking}

    def lifted(found: Found) -> Found:
        parent, position = found.payload["parent_id"], found.payload["position"]
        best = max(scores.get((parent, position + step), 0) for step in (-1, 0, 1))
        return replace(found, score=found.score + _LIFT * (best - found.score))

    return [lifted(it) for it in ranking]
