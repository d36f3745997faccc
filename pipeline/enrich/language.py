"""Detects a document's language, as an ISO 639-1 code."""

import re
from collections import Counter
from collections.abc import Sequence

from ragline.schemas.document import Block

_MIN_LETTERS = 30
_MIN_LETTERS_IN_TABLES = 150  # Cells are mostly names, which say little of the language.
_VOTES = 7
_WORDS_A_VOTE = 150
_ADDRESS = re.compile(r"://\S+")
_WORD = re.compile(r"[^\s\d!-&(-/:-@\[-`{-~]+")  # `\w` would split words at the vowel signs of Indic scripts.


def language_code(tag: str) -> str | None:
    """Returns `vi` for `vi`, `VI` or `vi-VN`."""
    match = re.fullmatch(r"([a-z]{2})([-_].+)?", tag.lower())
    return match[1] if match else None


def detect_language(blocks: Sequence[Block]) -> str | None:
    """Returns the language of most of the prose, or None if that is unsure.

    chardet's language models load in a fraction of the time that a dedicated detector takes. They
    give no confidence, so parts of the text vote, and two thirds must agree.
    """
    import chardet

    prose = " ".join(block.text for block in blocks if block.kind != "code")
    step = max(len(prose) // _VOTES, 1)
    windows = [prose[start : start + 2000] for start in range(0, len(prose), max(step, 2000))]
    words = _WORD.findall(_ADDRESS.sub(" ", " ".join(windows)))
    tabular = all(block.kind in ("table", "heading") for block in blocks)
    if sum(map(len, words)) < (_MIN_LETTERS_IN_TABLES if tabular else _MIN_LETTERS):
        return None
    count = max(1, min(_VOTES, len(words) // 25))
    starts = (len(words) * part // count for part in range(count))
    parts = (" ".join(words[start : start + min(_WORDS_A_VOTE, len(words) // count)]) for start in starts)
    votes: Counter[str | None] = Counter()
    for part in parts:
        votes[language := chardet.detect(part.lower().encode())["language"]] += 1
        if 3 * votes[language] >= 2 * count:
            return language_code(language or "")
    return None
