"""A model's tokenizer, loaded once a process, with no padding and no truncation."""

import functools
import os
import sqlite3
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from ragline.pipeline.embed import cache, model_files
from ragline.schemas.base import digest
from ragline.schemas.errors import RaglineError

if TYPE_CHECKING:
    import tokenizers

_LOOKUP_CHARACTERS = 400_000  # Past this, loading the full tokenizer pays for itself.

_loading = threading.Lock()


class Tokenizer:
    """`before` and `after` are the special tokens that go around a text."""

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
            self.before, self.after = (
                marked.ids[: mask.index(0)],
                marked.ids[len(mask) - mask[::-1].index(0) :],
            )
            with suppress(OSError, sqlite3.Error):  # It only saves time.
                bpe_lookup.save(self.full, self.path, (self.before, self.after))

    @functools.cached_property
    def full(self) -> "tokenizers.Tokenizer":
        return _read(*self._source)

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Token ids, without special tokens."""
        return [it if isinstance(it, list) else it.ids for it in self._encode(texts)]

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
        return list(full.encode_batch_fast(texts, add_special_tokens=False))  # Threads do this side by side.


def load_tokenizer(model: str, revision: str) -> Tokenizer:
    with _loading:
        return _load(model, revision)


def count_with(source: tuple[str, str] | None, texts: Sequence[str]) -> list[int]:
    """By the tokenizer of this model and revision, or else by estimate."""
    if source:
        return load_tokenizer(*source).count(texts)
    from ragline.pipeline.chunk.token_counts import estimate

    return [estimate(text) for text in texts]


def prompt_overhead(tokenizer: Tokenizer, *prompts: str) -> int:
    """The part of the window that is not for the text."""
    return len(tokenizer.before) + len(tokenizer.after) + max(map(len, tokenizer.encode(prompts)))


@functools.cache
def _load(model: str, revision: str) -> Tokenizer:
    return Tokenizer(model, revision)


def _read(model: str, revision: str) -> "tokenizers.Tokenizer":
    from tokenizers import Tokenizer, normalizers

    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")  # Our own threads fill the cores.
    model_files.check_unchanged(model, revision)
    folder = model_files.modules(model_files.description(model, revision))[0]["folder"]
    path = folder / "tokenizer.json"
    converted = None if path.exists() else _convert(model, revision)
    try:
        full = Tokenizer.from_str(converted) if converted else Tokenizer.from_file(str(path))
    except Exception as error:  # tokenizers raises nothing narrower.
        raise model_files.unreadable(path, error) from error
    full.no_padding()
    full.no_truncation()
    if model_files.read_json(folder / "sentence_bert_config.json").get("do_lower_case"):
        full.normalizer = normalizers.Sequence([normalizers.Lowercase(), *filter(None, [full.normalizer])])
    return full


def _convert(model: str, revision: str) -> str:
    """The tokenizer of a model that has no tokenizer.json, as transformers builds it."""
    from ragline.pipeline.embed import torch

    tokenizer = getattr(torch.open_model(model, revision), "tokenizer", None)
    tokenizer = getattr(tokenizer, "backend_tokenizer", tokenizer)
    if tokenizer is None or not hasattr(tokenizer, "to_str"):
        raise RaglineError(
            f"{model} has no Hugging Face tokenizer to size chunks with. Choose another model."
        )
    return str(tokenizer.to_str())
