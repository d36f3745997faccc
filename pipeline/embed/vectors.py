"""What the runtimes share: the limits on a text's length, and the scaling of vectors."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ragline.pipeline.embed.tokenizer import load_tokenizer
from ragline.schemas.errors import DocumentError, RaglineError
from ragline.schemas.recipe import EmbeddingVersion

Vectors = NDArray[np.float32]

# Attention's memory grows with the square of the length: a query that filled a 32k window would take 50 GB.
LONGEST_QUERY = 512


def window(version: EmbeddingVersion) -> int:
    """The most tokens that the model reads, with the prompt and without special tokens."""
    tokenizer = load_tokenizer(version.model, version.revision)
    return version.max_tokens + max(tokenizer.count([version.query_prompt, version.document_prompt]))


def document_ids(version: EmbeddingVersion, texts: Sequence[str]) -> list[list[int]]:
    """The token ids of each text, with the prompt in front. Raises DocumentError if one is too long."""
    tokenizer = load_tokenizer(version.model, version.revision)
    encoded = tokenizer.encode([version.document_prompt + text for text in texts])
    longest, limit = max(map(len, encoded), default=0), window(version)
    if longest > limit:
        raise DocumentError("embed", f"a chunk has {longest} tokens, and {version.model} reads {limit}")
    return encoded


def shorten(text: str, limit: int, count: Callable[[Sequence[str]], list[int]]) -> str:
    """Cuts the end off a text until `count` finds at most `limit` tokens in it."""
    while (tokens := count([text])[0]) > limit:
        text = text[: len(text) * limit // tokens]
    return text


def unit(version: EmbeddingVersion, rows: ArrayLike) -> Vectors:
    """Truncates a model's output to the version's dimension, and scales each row to length 1."""
    vectors = np.array(rows, dtype=np.float32, ndmin=2)[:, : version.dimension]
    if not np.isfinite(vectors).all():
        raise RaglineError(f"{version.model} gave a vector that is not finite. Check the model's files.")
    # A static model gives zeros for a text with no known token, and zeros have no direction.
    vectors[~vectors.any(axis=1)] = 1
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors
