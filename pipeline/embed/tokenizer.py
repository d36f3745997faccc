"""A model's tokenizer, loaded once in each process, with no padding and no truncation.

Parsing a large vocabulary takes a second, which would be most of a search or of a sync of one edit.
So a run that tokenises little looks a byte-level BPE vocabulary up in SQLite instead.
"""

import functools
import json
import re
import sqlite3
import sys
import threading
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ragline.pipeline.embed import cache, model_files
from ragline.schemas.base import digest
from ragline.schemas.errors import RaglineError

if TYPE_CHECKING:
    import tokenizers

_LOOKUP_CHARACTERS = 400_000  # Past this, loading the full tokenizer pays for itself.
_NEVER = sys.maxsize  # The rank of a pair that does not merge, and the id of an unknown token.
_LONGEST_WORD = 2000  # The lookup's merging is quadratic.
_UNSUPPORTED = ("dropout", "byte_fallback", "continuing_subword_prefix", "end_of_word_suffix")


class Tokenizer:
    """Starts with the quick SQLite lookup, and loads the full tokenizer when that is needed or faster."""

    def __init__(self, model: str, revision: str) -> None:
        self._source = (model, revision)
        self.path = cache.root() / "tokenizers" / f"{digest(model, revision)}.db"
        self._lock = threading.Lock()
        self._characters = 0
        self._lookup: Lookup | None = None
        try:
            self._lookup = Lookup(self.path)
            self._before, self._after = self._lookup.special
        except (sqlite3.Error, ValueError):
            marked = self.full.encode("a")
            mask = marked.special_tokens_mask
            self._before = marked.ids[: mask.index(0)]
            self._after = marked.ids[len(mask) - mask[::-1].index(0) :]
            with suppress(OSError, sqlite3.Error):  # The file is only a cache.
                self._save_lookup()

    @functools.cached_property
    def full(self) -> "tokenizers.Tokenizer":
        from tokenizers import Tokenizer, normalizers

        model_files.check_unchanged(*self._source)
        path = model_files.tokenizer_file(*self._source)
        converted = None if path.exists() else _convert(*self._source)
        with model_files.reading(path, Exception):  # tokenizers raises nothing narrower.
            full = Tokenizer.from_str(converted) if converted else Tokenizer.from_file(str(path))
        full.no_padding()
        full.no_truncation()
        if model_files.read_json(path.with_name("sentence_bert_config.json")).get("do_lower_case"):
            own = [full.normalizer] if full.normalizer else []
            full.normalizer = normalizers.Sequence([normalizers.Lowercase(), *own])
        return full

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Token ids, without special tokens."""
        return [tokens if isinstance(tokens, list) else tokens.ids for tokens in self._encode(texts)]

    def count(self, texts: Sequence[str]) -> list[int]:
        return list(map(len, self._encode(texts)))

    def with_special(self, ids: list[int]) -> list[int]:
        """Adds the special tokens that go around a text."""
        return [*self._before, *ids, *self._after]

    def overhead(self, *prompts: str) -> int:
        """The tokens of the window that the special tokens and the longest prompt take."""
        return len(self.with_special([])) + max(self.count(prompts))

    def _encode(self, texts: Sequence[str]) -> "Sequence[list[int] | tokenizers.Encoding]":
        with self._lock:
            self._characters += sum(map(len, texts))
            if self._lookup and self._characters < _LOOKUP_CHARACTERS:
                try:
                    encoded = [ids for ids in map(self._lookup.encode, texts) if ids is not None]
                    if len(encoded) == len(texts):
                        return encoded
                except sqlite3.Error:
                    with suppress(OSError):
                        self.path.unlink()  # The next process writes it again.
            self._lookup, full = None, self.full
        return list(full.encode_batch_fast(texts, add_special_tokens=False))  # Outside the lock, in parallel.

    def _save_lookup(self) -> None:
        """Writes the SQLite file, if this is a kind of tokenizer that `Lookup` reproduces."""
        from tokenizers.models import BPE

        if not isinstance(self.full.model, BPE):
            return
        spec = json.loads(self.full.to_str())
        model = spec["model"]
        if "ByteLevel" not in str(spec["pre_tokenizer"]) or any(map(model.get, _UNSUPPORTED)):
            return
        bare = {**spec, "model": {**model, "vocab": {}, "merges": []}}
        merges = sorted((*pair, rank) for rank, pair in enumerate(model["merges"]))
        with cache.writing(self.path) as draft, closing(sqlite3.connect(draft)) as db, db:
            db.execute("CREATE TABLE head (json TEXT)")
            db.execute("CREATE TABLE vocab (token TEXT PRIMARY KEY, id INT) WITHOUT ROWID")
            db.execute("CREATE TABLE merges (a TEXT, b TEXT, rank INT, PRIMARY KEY (a, b)) WITHOUT ROWID")
            db.execute("INSERT INTO head VALUES (?)", [json.dumps([bare, [self._before, self._after]])])
            db.executemany("INSERT INTO vocab VALUES (?, ?)", sorted(model["vocab"].items()))
            db.executemany("REPLACE INTO merges VALUES (?, ?, ?)", merges)


load_tokenizer = cache.load_once(Tokenizer)


def count_with(source: tuple[str, str] | None, texts: Sequence[str]) -> list[int]:
    """Counts each text's tokens with the tokenizer of a model and revision. Without one, it estimates."""
    if source:
        return load_tokenizer(*source).count(texts)
    from ragline.pipeline.chunk.token_counts import estimate

    return [estimate(text) for text in texts]


def _convert(model: str, revision: str) -> str:
    """The tokenizer of a model that has no tokenizer.json, as transformers builds it."""
    tokenizer: Any = getattr(model_files.open_model(model, revision), "tokenizer", None)
    tokenizer = getattr(tokenizer, "backend_tokenizer", tokenizer)
    if not hasattr(tokenizer, "to_str"):
        raise RaglineError(
            f"{model} has no Hugging Face tokenizer to size chunks with. Choose another model."
        )
    return str(tokenizer.to_str())


class Lookup:
    """Tokenises from the file, for one thread at a time. A missing or damaged file raises sqlite3.Error."""

    def __init__(self, path: Path) -> None:
        import tokenizers

        self._db = sqlite3.connect(f"{path.as_uri()}?mode=ro&immutable=1", uri=True, check_same_thread=False)
        bare, self.special = json.loads(self._db.execute("SELECT json FROM head").fetchone()[0])
        splitter = tokenizers.Tokenizer.from_str(json.dumps(bare))
        self._normalise = splitter.normalizer.normalize_str if splitter.normalizer else str
        self._split: Any = splitter.pre_tokenizer
        self._whole_words = bare["model"].get("ignore_merges")
        added = [token["content"] for token in bare["added_tokens"]]
        self._added = re.compile("|".join(map(re.escape, [*added, *map(self._normalise, added)])) or "(?!)")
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
