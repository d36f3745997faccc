"""Fits hits into a reader's token budget."""

from collections.abc import Sequence
from itertools import accumulate

from ragline.pipeline.chunk.token_counts import Count
from ragline.schemas.search import Hit


def fit(hits: Sequence[Hit], chunks: Sequence[str], budget: int, count: Count) -> list[Hit]:
    """Returns the hits that fit the budget, each with as much text as fits.

    `chunks`, the best chunk of each hit, are fitted first. The tokens that remain widen the hits to their
    `text`, and then to their parents.
    """
    sizes = count(chunks)
    if sizes and sizes[0] > budget:
        text = _opening(chunks[0], sizes[0], budget, count)
        return [_narrowed(hits[0], text)] if text else []
    fitting = sum(total <= budget for total in accumulate(sizes))
    hits, budget = hits[:fitting], budget - sum(sizes[:fitting])
    kept = list(map(_narrowed, hits, chunks))
    for wider in [_narrowed(hit, hit.text) for hit in hits], hits:
        for at, size in enumerate(count([hit.parent_text for hit in wider])):
            if size - sizes[at] <= budget:
                kept[at], budget, sizes[at] = wider[at], budget - (size - sizes[at]), size
    return kept


def _narrowed(hit: Hit, text: str) -> Hit:
    return hit.model_copy(update={"text": text, "parent_text": text})


def _opening(text: str, size: int, budget: int, count: Count) -> str:
    """Returns the start of a text of `size` tokens, cut at a word to fit the budget."""
    while text and size > budget:
        text = text[: len(text) * budget // (size + 1)]
        text = text.rpartition(" ")[0] or text
        [size] = count([f"{text} …"])
    return text and f"{text} …"
