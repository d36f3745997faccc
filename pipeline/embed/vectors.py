"""What the runtimes share: the limits on a text's length, and the scaling of vectors."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ragline.pipeline.embed.tokenizer import load_tokenizer
from ragline.schemas.errors import DocumentError, RaglineError
from ragline.schemas.recipe import EmbeddingVersion

Vectors = NDArray[np.float32]

# Attention's memory grows with the square of the length: a query that filled a 32k window would take 50 GB.
LONGEST_QUERY = 512


def check_lengths(model: str, counts: Iterable[int], limit: int) -> None:
    if (longest := max(counts, default=0)) > limit:
        raise DocumentError("embed", f"a chunk has {longest} tokens, and {model} reads {limit}")


def shorten(text: str, limit: int, count: Callable[[Sequence[str]], list[int]]) -> str:
    """Cuts the end off a text until `count` finds at most `limit` tokens in it."""
    while (tokens := count([text])[0]) > limit:
        text = text[: len(text) * limit // tokens]
    return text


class LocalEmbedder:
    """The base of the runtimes on this machine."""

    def __init__(self, version: EmbeddingVersion) -> None:
        self.version = version
        self.tokenizer = load_tokenizer(version.model, version.revision)
        prompt = max(self.tokenizer.count([version.query_prompt, version.document_prompt]))
        self.window = version.max_tokens + prompt  # The most tokens that it reads, without special ones.

    def document_ids(self, texts: Sequence[str]) -> list[list[int]]:
        """Each text's token ids, with the prompt and special tokens. Raises if a text is too long."""
        encoded = self.tokenizer.encode([self.version.document_prompt + text for text in texts])
        check_lengths(self.version.model, map(len, encoded), self.window)
        return list(map(self.tokenizer.with_special, encoded))

    def fit(self, text: str) -> str:
        """Shortens one of the built-in texts of check.py until it fits the window."""
        while self.tokenizer.count([text])[0] >= self.version.max_tokens:
            text = text[: len(text) * 9 // 10]
        return text

    def unit(self, rows: ArrayLike) -> Vectors:
        """Truncates the model's output to the version's dimension, and scales each row to length 1."""
        model, vectors = self.version.model, np.array(rows, np.float32, ndmin=2)[:, : self.version.dimension]
        if not np.isfinite(vectors).all():
            raise RaglineError(f"{model} gave a vector that is not finite. Check the model's files.")
        # A static model gives zeros for a text with no known token, and zeros have no direction.
        vectors[~vectors.any(axis=1)] = 1
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        return vectors
