"""Fits hits into a reader's token budget."""

from collections.abc import Sequence

from pipeline.chunk.tokens import Count
from schemas.search import Hit


def fit(hits: Sequence[Hit], budget: int, count: Count) -> list[Hit]:
    """What matched comes first, best hit first. What is left of the budget widens them to their parents."""
    kept: list[tuple[Hit, int]] = []
    for hit, size in zip(hits, count([it.text for it in hits]), strict=True):
        if size > budget:
            if not kept:
                text = _opening(hit.text, size, budget, count)
                return [hit.model_copy(update={"text": text, "parent_text": text})] if text else []
            break
        kept.append((hit, size))
        budget -= size
    fitted = []
    for (hit, size), whole in zip(kept, count([it.parent_text for it, _ in kept]), strict=True):
        if whole - size <= budget:
            fitted.append(hit)
            budget -= whole - size
        else:
            fitted.append(hit.model_copy(update={"parent_text": hit.text}))
    return fitted


def _opening(text: str, size: int, budget: int, count: Count) -> str:
    while text and size > budget:
        text = text[: len(text) * budget // (size + 1)]
        text = text.rpartition(" ")[0] or text
        [size] = count([f"{text} …"])
    return text and f"{text} …"
