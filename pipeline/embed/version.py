"""Reads a local model's embedding version from its files: its prompts, dimension and window."""

from pathlib import Path
from typing import Any

from ragline.pipeline.embed import cache, model_files, torch
from ragline.pipeline.embed.model_files import read_json
from ragline.pipeline.embed.tokenizer import load_tokenizer, prompt_overhead
from ragline.schemas.base import digest
from ragline.schemas.errors import RaglineError
from ragline.schemas.recipe import EmbeddingVersion
from ragline.schemas.settings import EmbeddingSettings

_UNLIMITED = 1_000_000


def resolve_local(settings: EmbeddingSettings) -> EmbeddingVersion:
    """Pins a model that runs on this machine. It downloads only what is not cached."""
    revision = model_files.pin(settings.model, settings.revision)
    if settings.query_prompt or settings.document_prompt:
        _check_takes_prompts(settings.model, revision)
    return cache.remember(
        digest("version", settings.model, revision, settings.query_prompt, settings.document_prompt),
        lambda: _describe(settings, revision).model_dump_json(),
        EmbeddingVersion.model_validate_json,
    )


def _check_takes_prompts(model: str, revision: str) -> None:
    """Refuses a prompt where sentence-transformers would leave the CLS token out of pooling along with it."""
    for module in model_files.modules(model_files.description(model, revision)):
        config = read_json(module["folder"] / "config.json") if module["kind"] == "Pooling" else {}
        if "cls" in _pooling_modes(config) and not config.get("include_prompt", True):
            raise RaglineError(
                f"{model} takes no prompt: it pools the CLS token and has include_prompt off, so the first "
                "token after the prompt would be pooled instead, which gives poor vectors.\n"
                "Remove embedding.query_prompt and embedding.document_prompt, or choose another model."
            )


def _pooling_modes(config: dict[str, Any]) -> list[str]:
    """A pooling module's modes. Older models have a flag for each, such as `pooling_mode_cls_token`."""
    flags = [key for key in config if key.startswith("pooling_mode_") and config[key]]
    modes = config.get("pooling_mode") or [key.split("_")[2] for key in flags]
    return [modes] if isinstance(modes, str) else modes


def _describe(settings: EmbeddingSettings, revision: str) -> EmbeddingVersion:
    folder = model_files.description(settings.model, revision)
    config = read_json(folder / "config_sentence_transformers.json")
    query, document = read_prompts(settings, folder)
    dimension, window = _read_shape(folder) or _ask_shape(settings.model, revision)
    tokenizer = load_tokenizer(settings.model, revision)
    return EmbeddingVersion(
        model=settings.model,
        revision=revision,
        query_prompt=query,
        document_prompt=document,
        dimension=min(dimension, config.get("truncate_dim") or dimension),
        max_tokens=window - prompt_overhead(tokenizer, query, document),
    )


def read_prompts(settings: EmbeddingSettings, folder: Path | None) -> tuple[str, str]:
    """The query prompt and the document prompt: as configured, or else the model's own."""
    config = read_json(folder / "config_sentence_transformers.json") if folder else {}
    prompts = config.get("prompts") or {}

    def prompt(chosen: str | None, *names: str) -> str:
        own = (prompts[name] for name in (*names, config.get("default_prompt_name")) if prompts.get(name))
        return next(own, "") if chosen is None else chosen

    query = prompt(settings.query_prompt, "query")
    return query, prompt(settings.document_prompt, "document", "passage", "corpus")


def read_window(folder: Path) -> int | None:
    """The most tokens that the model reads, or None if its files do not say."""
    first = model_files.modules(folder)[0]["folder"]
    window = read_json(first / "sentence_bert_config.json").get("max_seq_length") or min(
        read_json(first / "tokenizer_config.json").get("model_max_length") or _UNLIMITED,
        read_json(first / "config.json").get("max_position_embeddings") or _UNLIMITED,
    )
    return window if 0 < window < _UNLIMITED else None


def _read_shape(folder: Path) -> tuple[int, int] | None:
    """The dimension and window of an ordinary model: a transformer, pooling, and any dense layers."""
    first, *rest = model_files.modules(folder)
    kinds = {module["kind"] for module in rest}
    if first["kind"] != "Transformer" or not kinds <= {"Pooling", "Dense", "Normalize"}:
        return None
    dimension = None
    for module in rest:
        config = read_json(module["folder"] / "config.json")
        if module["kind"] == "Dense":
            dimension = config.get("out_features")
        elif module["kind"] == "Pooling":
            width = config.get("embedding_dimension") or config.get("word_embedding_dimension", 0)
            dimension = width * len(_pooling_modes(config))
    window = read_window(folder)
    return (dimension, window) if dimension and window else None


def _ask_shape(model: str, revision: str) -> tuple[int, int]:
    """The dimension and window of any other model, found by loading it."""
    loaded = torch.open_model(model, revision)
    return len(loaded.encode_document("a")), int(min(loaded.max_seq_length or _UNLIMITED, _UNLIMITED))
