"""From a model's name to its embedding version."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ragline.pipeline.embed import cache, model_files
from ragline.pipeline.embed.tokenizer import load_tokenizer, prompt_overhead
from ragline.schemas.base import digest
from ragline.schemas.errors import RaglineError
from ragline.schemas.recipe import EmbeddingVersion
from ragline.schemas.settings import EmbeddingSettings

_UNLIMITED = 1_000_000


def resolve(settings: EmbeddingSettings, known: Sequence[EmbeddingVersion] = ()) -> EmbeddingVersion:
    """Pin the model that `settings` names. One that runs here downloads only what is not cached."""
    if settings.url:
        from ragline.pipeline.embed import service

        return service.resolve(settings, settings.url, known)
    revision = model_files.pin(settings.model, settings.revision)
    if settings.query_prompt or settings.document_prompt:
        _check_takes_prompts(settings.model, revision)
    return cache.remember(
        digest("version", settings.model, revision, settings.query_prompt, settings.document_prompt),
        lambda: _describe(settings, revision).model_dump_json(),
        EmbeddingVersion.model_validate_json,
    )


def _check_takes_prompts(model: str, revision: str) -> None:
    """sentence-transformers counts the CLS token as part of the prompt, and may leave it out with it."""
    for module in model_files.modules(model_files.description(model, revision)):
        config = (
            model_files.read_json(module["folder"] / "config.json") if module["kind"] == "Pooling" else {}
        )
        if "cls" in _pooling_modes(config) and not config.get("include_prompt", True):
            raise RaglineError(
                f"{model} takes no prompt: it pools the CLS token and has include_prompt off, so the first "
                "token after the prompt would be pooled instead, which gives poor vectors.\n"
                "Remove embedding.query_prompt and embedding.document_prompt, or choose another model."
            )


def _pooling_modes(config: dict[str, Any]) -> list[str]:
    """Older models have a flag for each mode, such as `pooling_mode_cls_token`."""
    flags = [key for key in config if key.startswith("pooling_mode_") and config[key]]
    modes = config.get("pooling_mode") or [key.split("_")[2] for key in flags]
    return [modes] if isinstance(modes, str) else modes


def _describe(settings: EmbeddingSettings, revision: str) -> EmbeddingVersion:
    folder = model_files.description(settings.model, revision)
    config = model_files.read_json(folder / "config_sentence_transformers.json")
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
    """The query's and the document's: as configured, else the model's own."""
    config = model_files.read_json(folder / "config_sentence_transformers.json") if folder else {}
    prompts = config.get("prompts") or {}

    def prompt(chosen: str | None, *names: str) -> str:
        own = (prompts[name] for name in (*names, config.get("default_prompt_name")) if prompts.get(name))
        return next(own, "") if chosen is None else chosen

    return prompt(settings.query_prompt, "query"), prompt(
        settings.document_prompt, "document", "passage", "corpus"
    )


def read_window(folder: Path) -> int | None:
    first = model_files.modules(folder)[0]
    window = model_files.read_json(first["folder"] / "sentence_bert_config.json").get(
        "max_seq_length"
    ) or min(
        model_files.read_json(first["folder"] / "tokenizer_config.json").get("model_max_length")
        or _UNLIMITED,
        model_files.read_json(first["folder"] / "config.json").get("max_position_embeddings") or _UNLIMITED,
    )
    return window if 0 < window < _UNLIMITED else None


def _read_shape(folder: Path) -> tuple[int, int] | None:
    """The dimension and window of an ordinary model: a transformer, pooling, and any dense layers."""
    first, *rest = model_files.modules(folder)
    if first["kind"] != "Transformer" or any(
        m["kind"] not in ("Pooling", "Dense", "Normalize") for m in rest
    ):
        return None
    dimension = None
    for module in rest:
        config = model_files.read_json(module["folder"] / "config.json")
        if module["kind"] == "Dense":
            dimension = config.get("out_features")
        elif module["kind"] == "Pooling":
            width = config.get("embedding_dimension") or config.get("word_embedding_dimension", 0)
            dimension = width * len(_pooling_modes(config))
    window = read_window(folder)
    return (dimension, window) if dimension and window else None


def _ask_shape(model: str, revision: str) -> tuple[int, int]:
    from ragline.pipeline.embed import torch

    loaded = torch.open_model(model, revision)
    return len(loaded.encode_document("a")), int(min(loaded.max_seq_length or _UNLIMITED, _UNLIMITED))
