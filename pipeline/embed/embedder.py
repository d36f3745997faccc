"""Resolves an embedding model and loads its embedder. Importing this loads no numerical library."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, ParamSpec, Protocol, TypeVar

from ragline.pipeline.embed import cache, model_files
from ragline.pipeline.embed.tokenizer import count_with
from ragline.pipeline.embed.version import resolve_local
from ragline.pipeline.system.retries import Backoff, QuotaError
from ragline.schemas.recipe import EmbeddingVersion
from ragline.schemas.settings import EmbeddingSettings

if TYPE_CHECKING:
    from ragline.pipeline.embed.vectors import Vectors

P = ParamSpec("P")
T = TypeVar("T")

_QUOTA_PAUSES = (5, 20, 45)  # Together they outlast a quota that is counted per minute.


class Embedder(Protocol):
    """Turns texts into finite unit vectors, with the version's prompts applied. Threads may share one."""

    runtime: str

    def embed_documents(self, texts: Sequence[str]) -> "Vectors":
        """Returns a row for each text. Raises DocumentError if any text is too long or is refused."""

    def embed_query(self, text: str) -> "Vectors":
        """Returns one vector. A query that is too long is shortened."""


def resolve(settings: EmbeddingSettings, known: Sequence[EmbeddingVersion] = ()) -> EmbeddingVersion:
    """Pins the model that `settings` names. A service's model may turn out to be one of `known`."""
    if settings.url:
        from ragline.pipeline.embed import service

        return service.resolve(settings, settings.url, known)
    return resolve_local(settings)


def count_tokens(version: EmbeddingVersion, texts: Sequence[str]) -> list[int]:
    """Each text's length in the model's tokens, without special tokens or prompt."""
    source = version.service.tokenizer if version.service else (version.model, version.revision)
    return count_with(source, texts)


def load(version: EmbeddingVersion, settings: EmbeddingSettings) -> Embedder:
    """The embedder for `version`. `settings` gives only the runtime, or a service's key and limits."""
    if version.service:
        from ragline.pipeline.embed.service import ServiceEmbedder

        return ServiceEmbedder(version, version.service, settings)
    return _load_local(version, settings.runtime)


def requests(version: EmbeddingVersion, settings: EmbeddingSettings, texts: Sequence[str]) -> list[list[str]]:
    """Splits the texts into groups that are embedded in one step. For a service, that is one request."""
    if version.service:
        from ragline.pipeline.embed.service import ServiceEmbedder

        embedder = ServiceEmbedder(version, version.service, settings)
        return list(embedder.batches(texts, count_tokens(version, texts)))
    return [list(texts)]


def wait_for_quota(call: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Repeats a call that embeds a query while the service's quota is used up. For unattended work."""
    backoff = Backoff(_QUOTA_PAUSES)
    while True:
        try:
            return call(*args, **kwargs)
        except QuotaError:
            if not backoff.wait(warning="The embedding quota is used up."):
                raise


@cache.load_once
def _load_local(version: EmbeddingVersion, runtime: str) -> Embedder:
    from ragline.pipeline.embed.onnx import cached
    from ragline.pipeline.embed.reference import ReferenceEmbedder

    model_files.check_unchanged(version.model, version.revision)
    if runtime == "auto" and (tuned := cached.load(version)):
        return tuned
    original = ReferenceEmbedder(version)
    if runtime != "auto" or original.model.device.type == "cpu":
        return original
    from ragline.pipeline.embed import gpu

    return gpu.checked(version, original) or original
