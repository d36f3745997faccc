"""Counts tokens: a cheap estimate to propose boundaries, and the model's tokenizer to confirm them."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache

Count = Callable[[Sequence[str]], list[int]]  # Gives the model's token count for each text.

_BATCH = 256


@cache
def _token() -> re.Pattern[str]:
    word = r"[A-Za-z\xc0-\u024f\u1e00-\u1eff]{1,10}|[\u0370-\u0eff]{1,3}"
    return re.compile(rf" ?(?:{word}|[0-9]{{1,3}}|[!-/:-@\[-`{{-~]{{1,3}}|\S)|\n+")


def estimate(text: str) -> int:
    """Returns about what a multilingual subword tokenizer would count."""
    return _token().subn("", text)[1]


def count_all(texts: Iterable[str], count: Count) -> list[int]:
    """Returns exact counts, made in batches so that the tokenizer's memory stays flat."""
    listed = list(texts)
    return [size for at in range(0, len(listed), _BATCH) for size in count(listed[at : at + _BATCH])]
