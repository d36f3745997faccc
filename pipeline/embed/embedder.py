"""Resolves an embedding model and loads its embedder. Importing this loads no numerical library."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, ParamSpec, Protocol, TypeVar

from ragline.pipeline.embed import cache, model_files
from ragline.pipeline.embed.tokenizer import count_with, load_tokenizer
from ragline.pipeline.system.retries import Backoff, QuotaError
from ragline.schemas.base import digest
from ragline.schemas.errors import RaglineError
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
    model, prompts = settings.model, (settings.query_prompt, settings.document_prompt)
    revision = model_files.pin(model, settings.revision)
    if any(prompts) and not model_files.takes_prompts(model_files.description(model, revision)):
        raise RaglineError(
            f"{model} takes no prompt: it pools the CLS token and has include_prompt off, so the first "
            "token after the prompt would be pooled instead, which gives poor vectors.\n"
            "Remove embedding.query_prompt and embedding.document_prompt, or choose another model."
        )
    key = digest("version", model, revision, *prompts)
    return cache.remember(key, lambda: _describe(settings, revision), EmbeddingVersion.model_validate_json)


def _describe(settings: EmbeddingSettings, revision: str) -> str:
    """A local model's version, as JSON. The model is loaded only if its files do not give its shape."""
    folder = model_files.description(settings.model, revision)
    config = model_files.read_json(folder / "config_sentence_transformers.json")
    query, document = model_files.read_prompts(settings, folder)
    dimension = model_files.read_dimension(folder)
    if not dimension or not (window := model_files.read_window(folder)):
        loaded, limit = model_files.open_model(settings.model, revision), model_files.UNLIMITED
        dimension, window = len(loaded.encode_document("a")), int(min(loaded.max_seq_length or limit, limit))
    return EmbeddingVersion(
        model=settings.model,
        revision=revision,
        query_prompt=query,
        document_prompt=document,
        dimension=min(dimension, config.get("truncate_dim") or dimension),
        max_tokens=window - load_tokenizer(settings.model, revision).overhead(query, document),
    ).model_dump_json()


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

        return ServiceEmbedder(version, version.service, settings).batches(texts)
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
    from ragline.pipeline.embed import reference
    from ragline.pipeline.embed.onnx.runtime import load as load_tuned

    model_files.check_unchanged(version.model, version.revision)
    if runtime == "auto" and (tuned := load_tuned(version)):
        return tuned
    original = reference.ReferenceEmbedder(version)
    on_gpu = runtime == "auto" and original.model.device.type != "cpu"
    return (reference.in_half_precision(original) if on_gpu else None) or original
