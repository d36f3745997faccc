"""Scores one query's hits: recall, MRR, nDCG and evidence recall."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import NamedTuple

from ragline.schemas.evaluation import Relevant, Scores, normal_path
from ragline.schemas.search import Hit

_EVIDENCE_CHARACTERS = 4000
# In Thai, Lao, Japanese and Chinese, which have no spaces, each character stands for a word.
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+")


class _Place(NamedTuple):
    source: str | None
    path: str
    page: int | None

    def holds(self, other: "_Place") -> bool:
        """Says whether `other` is in this place. A source or page of None matches any."""
        same_document = self.path == other.path and self.source in (None, other.source)
        return same_document and self.page in (None, other.page)


def measure(relevant: Sequence[Relevant], hits: Sequence[Hit], top_k: int) -> Scores:
    """Scores recall and evidence on `top_k` hits, and MRR and nDCG on `top_k` documents or pages."""
    wanted = {_Place(label.source, label.doc, label.page) for label in relevant}
    paged = any(label.page for label in relevant)
    by_hit = [_places(hit, paged) for hit in hits]
    # A hit that is in several places counts as its labelled place, if it has one.
    places = [max(own, key=lambda place: any(label.holds(place) for label in wanted)) for own in by_hit]
    left, ranks = set(wanted), []
    for rank, place in enumerate(list(dict.fromkeys(places))[:top_k], 1):
        if found := {label for label in left if label.holds(place)}:
            left -= found
            ranks.append(rank)
    # A page that is labelled also answers a label of its whole document, and one rank serves both.
    distinct = [label for label in wanted if not any(map(label.holds, wanted - {label}))]
    return Scores(
        recall=fmean(any(label.holds(place) for own in by_hit[:top_k] for place in own) for label in wanted),
        mrr=1 / ranks[0] if ranks else 0,
        ndcg=min(1, _gain(ranks) / _gain(range(1, min(len(distinct), top_k) + 1))),
        evidence_recall=_mean(_evidence(label, hits[:top_k]) for label in relevant),
    )


def _places(hit: Hit, paged: bool) -> list[_Place]:
    places = (hit, *hit.also_in)
    return [_Place(place.source, normal_path(place.path), place.page if paged else None) for place in places]


def average(scores: Sequence[Scores]) -> Scores:
    means = {name: _mean(getattr(query, name) for query in scores) for name in Scores.model_fields}
    return Scores.model_validate(means)


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def _gain(ranks: Iterable[int]) -> float:
    return sum(1 / math.log2(rank + 1) for rank in ranks)


def _evidence(label: Relevant, hits: Sequence[Hit]) -> float | None:
    """Returns the share of the label's word trigrams that are in the hits' first characters.

    Hits from other documents use up those characters too, as they would in a prompt.
    """
    if not (words := _words(label.text or "")):
        return None
    size, room = min(3, len(words)), _EVIDENCE_CHARACTERS
    wanted = _grams(words, size)
    found: set[tuple[str, ...]] = set()
    for hit in hits:
        if any(map(_Place(label.source, label.doc, None).holds, _places(hit, paged=False))):
            found |= _grams(_words(hit.text[:room]), size)
        room = max(0, room - len(hit.text))
    return len(wanted & found) / len(wanted)


def _words(text: str) -> list[str]:
    return _WORD.findall(unicodedata.normalize("NFKC", text).casefold())


def _grams(words: Sequence[str], size: int) -> set[tuple[str, ...]]:
    return {tuple(words[at : at + size]) for at in range(len(words) - size + 1)}
