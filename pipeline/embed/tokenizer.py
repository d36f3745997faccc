"""A model's tokenizer, loaded once in each process, with no padding and no truncation."""

import functools
import sqlite3
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from ragline.pipeline.embed import cache, model_files, torch
from ragline.schemas.base import digest
from ragline.schemas.errors import RaglineError

if TYPE_CHECKING:
    import tokenizers

_LOOKUP_CHARACTERS = 400_000  # Past this, loading the full tokenizer pays for itself.


class Tokenizer:
    """Starts with the quick SQLite lookup, and loads the full tokenizer when that is needed or faster.

    `before` and `after` are the special tokens that go around a text.
    """

    before: list[int]
    after: list[int]

    def __init__(self, model: str, revision: str) -> None:
        from ragline.pipeline.embed import bpe_lookup

        self._source = (model, revision)
        self.path = cache.root() / "tokenizers" / f"{digest(model, revision)}.db"
        self._lock = threading.Lock()
        self._characters = 0
        self._lookup: bpe_lookup.Lookup | None = None
        try:
            self._lookup = bpe_lookup.Lookup(self.path)
            self.before, self.after = self._lookup.special
        except (sqlite3.Error, ValueError):
            marked = self.full.encode("a")
            mask = marked.special_tokens_mask
            self.before = marked.ids[: mask.index(0)]
            self.after = marked.ids[len(mask) - mask[::-1].index(0) :]
            with suppress(OSError, sqlite3.Error):  # The file is only a cache.
                bpe_lookup.save(self.full, self.path, (self.before, self.after))

    @functools.cached_property
    def full(self) -> "tokenizers.Tokenizer":
        return _read(*self._source)

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Token ids, without special tokens."""
        return [tokens if isinstance(tokens, list) else tokens.ids for tokens in self._encode(texts)]

    def count(self, texts: Sequence[str]) -> list[int]:
        return list(map(len, self._encode(texts)))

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


load_tokenizer = cache.load_once(Tokenizer)


def count_with(source: tuple[str, str] | None, texts: Sequence[str]) -> list[int]:
    """Counts each text's tokens with the tokenizer of a model and revision. Without one, it estimates."""
    if source:
        return load_tokenizer(*source).count(texts)
    from ragline.pipeline.chunk.token_counts import estimate

    return [estimate(text) for text in texts]


def prompt_overhead(tokenizer: Tokenizer, *prompts: str) -> int:
    """The tokens of the window that the special tokens and the longest prompt take."""
    return len(tokenizer.before) + len(tokenizer.after) + max(tokenizer.count(prompts))


def _read(model: str, revision: str) -> "tokenizers.Tokenizer":
    from tokenizers import Tokenizer, normalizers

    model_files.check_unchanged(model, revision)
    path = model_files.tokenizer_file(model, revision)
    converted = None if path.exists() else _convert(model, revision)
    try:
        full = Tokenizer.from_str(converted) if converted else Tokenizer.from_file(str(path))
    except Exception as error:  # tokenizers raises nothing narrower.
        raise model_files.unreadable(path, error) from error
    full.no_padding()
    full.no_truncation()
    if model_files.read_json(path.with_name("sentence_bert_config.json")).get("do_lower_case"):
        full.normalizer = normalizers.Sequence([normalizers.Lowercase(), *filter(None, [full.normalizer])])
    return full


def _convert(model: str, revision: str) -> str:
    """The tokenizer of a model that has no tokenizer.json, as transformers builds it."""
    tokenizer: Any = getattr(torch.open_model(model, revision), "tokenizer", None)
    tokenizer = getattr(tokenizer, "backend_tokenizer", tokenizer)
    if not hasattr(tokenizer, "to_str"):
        raise RaglineError(
            f"{model} has no Hugging Face tokenizer to size chunks with. Choose another model."
        )
    return str(tokenizer.to_str())
