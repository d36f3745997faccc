"""Token counts: a cheap estimate proposes the cuts, and the model's tokenizer confirms them."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import islice

Count = Callable[[Sequence[str]], list[int]]

_BATCH = 256


@cache
def _token() -> re.Pattern[str]:
    word = r"[A-Za-z\xc0-\u024f\u1e00-\u1eff]{1,10}|[\u0370-\u0eff]{1,3}"
    return re.compile(rf" ?(?:{word}|[0-9]{{1,3}}|[!-/:-@\[-`{{-~]{{1,3}}|\S)|\n+")


def estimate(text: str) -> int:
    """About what a multilingual subword tokenizer would count."""
    return _token().subn("", text)[1]


def count_all(texts: Iterable[str], count: Count) -> list[int]:
    """Exact counts, in batches that keep the tokenizer's memory flat."""
    rest = iter(texts)
    counts: list[int] = []
    while batch := list(islice(rest, _BATCH)):
        counts += count(batch)
    return counts
