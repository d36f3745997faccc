"""A byte-level BPE tokenizer that looks its vocabulary up in SQLite, for runs that tokenise little.

Parsing a large vocabulary takes a second, which would be most of a search or of a sync of one edit.
"""

import functools
import json
import re
import sqlite3
import sys
from contextlib import closing
from pathlib import Path
from typing import Any

import tokenizers

from ragline.pipeline.embed import cache

_NEVER = sys.maxsize  # The rank of a pair that does not merge, and the id of an unknown token.
_LONGEST_WORD = 2000  # Merging here is quadratic.
_UNSUPPORTED = ("dropout", "byte_fallback", "continuing_subword_prefix", "end_of_word_suffix")


def save(full: tokenizers.Tokenizer, path: Path, special: tuple[list[int], list[int]]) -> None:
    """Writes the SQLite file, if this is a kind of tokenizer that `Lookup` reproduces."""
    if not isinstance(full.model, tokenizers.models.BPE):
        return
    spec = json.loads(full.to_str())
    model = spec["model"]
    if "ByteLevel" not in str(spec["pre_tokenizer"]) or any(map(model.get, _UNSUPPORTED)):
        return
    bare = {**spec, "model": {**model, "vocab": {}, "merges": []}}
    with cache.writing(path) as draft, closing(sqlite3.connect(draft)) as db, db:
        db.execute("CREATE TABLE head (json TEXT)")
        db.execute("CREATE TABLE vocab (token TEXT PRIMARY KEY, id INT) WITHOUT ROWID")
        db.execute("CREATE TABLE merges (a TEXT, b TEXT, rank INT, PRIMARY KEY (a, b)) WITHOUT ROWID")
        db.execute("INSERT INTO head VALUES (?)", [json.dumps([bare, special])])
        db.executemany("INSERT INTO vocab VALUES (?, ?)", sorted(model["vocab"].items()))
        db.executemany(
            "REPLACE INTO merges VALUES (?, ?, ?)", sorted((*p, i) for i, p in enumerate(model["merges"]))
        )


class Lookup:
    """Tokenises from the file, for one thread at a time. A missing or damaged file raises sqlite3.Error."""

    def __init__(self, path: Path) -> None:
        self._db = sqlite3.connect(f"{path.as_uri()}?mode=ro&immutable=1", uri=True, check_same_thread=False)
        bare, self.special = json.loads(self._db.execute("SELECT json FROM head").fetchone()[0])
        splitter = tokenizers.Tokenizer.from_str(json.dumps(bare))
        self._normalise = splitter.normalizer.normalize_str if splitter.normalizer else str
        self._split: Any = splitter.pre_tokenizer
        self._whole_words = bare["model"].get("ignore_merges")
        added = [
            form
            for token in bare["added_tokens"]
            for form in (token["content"], self._normalise(token["content"]))
        ]
        self._added = re.compile("|".join(map(re.escape, added)) or "(?!)")
        self._word = functools.cache(self._merge)

    def encode(self, text: str) -> list[int] | None:
        """The text's token ids, or None for a text that only the full tokenizer gets right."""
        normal = self._normalise(text)
        if self._added.search(text) or self._added.search(normal):
            return None
        ids: list[int] = []
        for word, _ in self._split.pre_tokenize_str(normal):
            if len(word) > _LONGEST_WORD or _NEVER in (pieces := self._word(word)):
                return None
            ids += pieces
        return ids

    def _merge(self, word: str) -> list[int]:
        if self._whole_words and (whole := self._id(word)) != _NEVER:
            return [whole]
        parts = list(word)
        ranks = [self._rank(parts, i) for i in range(len(parts))]
        while (best := min(ranks, default=_NEVER)) != _NEVER:
            i = ranks.index(best)
            parts[i : i + 2] = [parts[i] + parts[i + 1]]
            ranks[i : i + 2] = [self._rank(parts, i)]
            if i:
                ranks[i - 1] = self._rank(parts, i - 1)
        return [self._id(part) for part in parts]

    def _id(self, token: str) -> int:
        return self._find("SELECT id FROM vocab WHERE token = ?", [token])

    def _rank(self, parts: list[str], i: int) -> int:
        pair = parts[i : i + 2]
        return self._find("SELECT rank FROM merges WHERE a = ? AND b = ?", pair) if len(pair) == 2 else _NEVER

    def _find(self, query: str, key: list[str]) -> int:
        row = self._db.execute(query, key).fetchone()
        return int(row[0]) if row else _NEVER
