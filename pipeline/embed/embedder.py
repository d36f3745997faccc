"""Dense vectors. Importing this loads no numerical library."""

import functools
import logging
import threading
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, ParamSpec, Protocol, TypeVar

from ragline.pipeline.embed import model_files
from ragline.pipeline.embed.tokenizer import count_with
from ragline.pipeline.embed.version import resolve
from ragline.schemas.errors import TransientError
from ragline.schemas.recipe import EmbeddingVersion
from ragline.schemas.settings import EmbeddingSettings

P = ParamSpec("P")
T = TypeVar("T")

_WAITS = (5, 20, 45)  # Together they outlast a quota that is counted per minute.


class QuotaError(TransientError):
    """The embedding service answered 429 to the last attempt."""


def wait_for_quota(call: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    for wait in _WAITS:
        try:
            return call(*args, **kwargs)
        except QuotaError:
            logging.getLogger("ragline").warning(
                "The embedding quota is used up. Trying again in %d s.", wait
            )
            time.sleep(wait)
    return call(*args, **kwargs)


if TYPE_CHECKING:
    from ragline.pipeline.embed.vectors import Vectors

__all__ = ["Embedder", "count_tokens", "load", "requests", "resolve"]

_loading = threading.Lock()


class Embedder(Protocol):
    """Gives finite unit vectors, with the version's prompts applied. Threads may share one."""

    runtime: str

    def embed_documents(self, texts: Sequence[str]) -> "Vectors":
        """One row a text. Raises DocumentError if it refuses any of them, as it does one that is too long."""
        ...

    def embed_query(self, text: str) -> "Vectors":
        """An over-long query is cut."""
        ...


def count_tokens(version: EmbeddingVersion, texts: Sequence[str]) -> list[int]:
    """Each text's length in the model's tokens, without special tokens or prompt."""
    if version.service:
        return count_with(version.service.tokenizer, texts)
    return count_with((version.model, version.revision), texts)


def load(version: EmbeddingVersion, settings: EmbeddingSettings) -> Embedder:
    """The embedder for `version`. `settings` gives only the runtime, or a service's key and limits."""
    if version.service:
        from ragline.pipeline.embed.service import ServiceEmbedder

        return ServiceEmbedder(version, version.service, settings)
    with _loading:
        return _load(version, settings.runtime)


def requests(version: EmbeddingVersion, settings: EmbeddingSettings, texts: Sequence[str]) -> list[list[str]]:
    """Splits the texts into groups that are embedded in one step. For a service, that is one request."""
    if version.service:
        from ragline.pipeline.embed.service import ServiceEmbedder

        return ServiceEmbedder(version, version.service, settings).requests(texts)
    return [list(texts)]


@functools.cache
def _load(version: EmbeddingVersion, runtime: str) -> Embedder:
    from ragline.pipeline.embed import torch
    from ragline.pipeline.embed.onnx import cached

    model_files.check_unchanged(version.model, version.revision)
    if runtime == "auto" and (tuned := cached.load(version)):
        return tuned
    original = torch.ReferenceEmbedder(version)
    if runtime != "auto" or original.model.device.type == "cpu":
        return original
    from ragline.pipeline.embed import gpu

    return gpu.checked(version, original) or original
