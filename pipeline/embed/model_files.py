"""Finds, reads and loads a model: a folder of the user's, or a snapshot in the Hugging Face cache."""

import hashlib
import json
import logging
import os
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ragline.pipeline.embed import cache
from ragline.pipeline.system import children, machine
from ragline.schemas.base import digest
from ragline.schemas.errors import RaglineError
from ragline.schemas.settings import EmbeddingSettings

_DESCRIPTION = ["*.json", "*vocab.txt", "*merges.txt", "*.model", "*.jinja"]
_TOKENIZER = ["tokenizer.json", "*vocab.txt", "*merges.txt", "*.model"]
_NOT_NEEDED = ["onnx/*", "openvino/*", "coreml/*"]  # Exports for other runtimes.
UNLIMITED = 1_000_000  # A window of this many tokens stands for one that has no limit.
_loading = threading.Lock()  # transformers changes global state while it loads a model.


def is_folder(model: str) -> bool:
    return os.path.isabs(model)


def pin(model: str, revision: str | None) -> str:
    """The exact revision of a model: its commit on the hub, or a hash of its folder's content."""
    if is_folder(model):
        return _hash_folder(Path(model))
    revision = revision or "main"
    if re.fullmatch("[0-9a-f]{40}", revision):
        return revision
    from huggingface_hub.constants import HF_HUB_CACHE

    with suppress(OSError):
        repository = Path(HF_HUB_CACHE, f"models--{model.replace('/', '--')}")
        if commit := (repository / "refs" / revision).read_text().strip():
            return commit
    return _fetch(model, revision, _DESCRIPTION).name


def check_unchanged(model: str, revision: str) -> None:
    if is_folder(model) and _hash_folder(Path(model)) != revision:
        raise RaglineError(
            f"The model in {model} has changed since the index was built, so nothing was embedded.\n"
            "Put the old files back, and keep a new model in a folder of its own."
        )


def description(model: str, revision: str) -> Path:
    """The model's folder, after downloading its settings and tokenizer if they are missing."""
    return Path(model) if is_folder(model) else _fetch(model, revision, _DESCRIPTION)


def weights(model: str, revision: str) -> Path:
    """The model's folder, after downloading all that sentence-transformers reads."""
    folder = description(model, revision)
    if is_folder(model):
        return folder
    _fetch(model, revision, ["*.safetensors"])
    for module in modules(folder):  # Older models have some or all weights in PyTorch's format only.
        if module["kind"] not in ("Pooling", "Normalize") and not any(module["folder"].glob("*.safetensors")):
            _fetch(model, revision, [Path(module["path"], "*pytorch_model*.bin").as_posix()])
    return folder


def tokenizer_file(model: str, revision: str) -> Path:
    return Path(modules(description(model, revision))[0]["folder"], "tokenizer.json")


def modules(folder: Path) -> list[dict[str, Any]]:
    """The model's sentence-transformers modules, in order. A plain transformers model has one."""
    listed = read_json(folder / "modules.json") or [{"path": "", "type": "Transformer"}]
    return [{**m, "kind": m["type"].rpartition(".")[2], "folder": folder / m["path"]} for m in listed]


def read_json(path: Path) -> Any:
    """Reads one of a model's JSON files. A missing file gives an empty dict."""
    with reading(path, OSError, ValueError):
        return json.loads(path.read_bytes()) if path.exists() else {}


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
    first = modules(folder)[0]["folder"]
    window = read_json(first / "sentence_bert_config.json").get("max_seq_length") or min(
        read_json(first / "tokenizer_config.json").get("model_max_length") or UNLIMITED,
        read_json(first / "config.json").get("max_position_embeddings") or UNLIMITED,
    )
    return window if 0 < window < UNLIMITED else None


def read_dimension(folder: Path) -> int | None:
    """The dimension of an ordinary model: a transformer, pooling, and any dense layers. Else None."""
    first, *rest = modules(folder)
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
    return dimension


def takes_prompts(folder: Path) -> bool:
    """False where sentence-transformers would leave the CLS token out of pooling along with the prompt."""
    configs = [read_json(m["folder"] / "config.json") for m in modules(folder) if m["kind"] == "Pooling"]
    return all(config.get("include_prompt", True) for config in configs if "cls" in _pooling_modes(config))


def _pooling_modes(config: dict[str, Any]) -> list[str]:
    """A pooling module's modes. Older models have a flag for each, such as `pooling_mode_cls_token`."""
    flags = [key for key in config if key.startswith("pooling_mode_") and config[key]]
    modes = config.get("pooling_mode") or [key.split("_")[2] for key in flags]
    return [modes] if isinstance(modes, str) else modes


def start_torch() -> Any:
    """Imports torch. Its thread count is set only if nobody has imported it before."""
    first = "torch" not in sys.modules
    import torch

    if first:
        torch.set_num_threads(machine.cores())  # Its default ignores a container's CPU quota.
    return torch


def open_folder(model_class: Any, folder: Path, **options: Any) -> Any:
    """Loads a SentenceTransformer or CrossEncoder offline and silently, and restores a host app's logging."""
    from transformers.utils import logging as output

    with _loading:
        level, hook = output.get_verbosity(), output.set_tqdm_hook(_hidden_bar)
        output.set_verbosity(logging.ERROR)
        try:
            with reading(folder, Exception):  # Each module and file format has its own errors.
                return model_class(str(folder), local_files_only=True, **options)
        finally:
            output.set_verbosity(level)
            output.set_tqdm_hook(hook)


def open_model(model: str, revision: str) -> Any:
    """Loads an embedding model in fp32, on the best device."""
    folder, torch = weights(model, revision), start_torch()
    from sentence_transformers import SentenceTransformer

    return open_folder(SentenceTransformer, folder, model_kwargs={"dtype": torch.float32}).float().eval()


def _hidden_bar(make_bar: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return make_bar(*args, **kwargs | {"disable": True})


@contextmanager
def reading(path: Path, *errors: type[Exception]) -> Iterator[None]:
    """Reports these errors as a model that cannot be loaded."""
    try:
        yield
    except errors as error:
        raise RaglineError(
            f"The model at {path} cannot be loaded: {first_line(error)}\n"
            "Check that it is a sentence-transformers model. If it is a damaged download, delete its folder."
        ) from error


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def _fetch(model: str, revision: str, patterns: list[str]) -> Path:
    """The snapshot's folder in the hub's cache, after downloading any matching file that it lacks."""
    import huggingface_hub as hub
    from huggingface_hub.errors import CachedRepoTreeNotFoundError

    files: dict[str, Any] = {"revision": revision, "allow_patterns": patterns, "ignore_patterns": _NOT_NEEDED}
    cached = None
    with suppress(OSError, ValueError, CachedRepoTreeNotFoundError):
        cached = Path(hub.snapshot_download(model, local_files_only=True, **files))
        # Without the hub's list of files, a snapshot looks complete even if it holds only one of them.
        hub.get_cached_repo_tree(model, revision=revision)
        return cached
    try:
        if hub.is_offline_mode():
            raise OSError("HF_HUB_OFFLINE is set")
        part = "tokenizer" if patterns == _DESCRIPTION else "weights"
        logging.getLogger("ragline").info("Downloading the %s of %s (once).", part, model)
        # Only process-wide settings turn the hub's telemetry and output off, so a child process downloads.
        files |= {"cache_dir": hub.constants.HF_HUB_CACHE, "endpoint": hub.constants.ENDPOINT}
        return Path(children.call("huggingface_hub:snapshot_download", model, **files))
    except OSError as error:
        if cached and any(any(cached.rglob(name)) for name in _TOKENIZER):
            return cached  # A cache that was copied to a machine with no network may have no list of files.
        raise RaglineError(
            f"The model {model} could not be downloaded: {first_line(error)}\n"
            "Check its name, the network and the free disk space, or name a folder that holds it."
        ) from error


def _hash_folder(folder: Path) -> str:
    if not folder.is_dir():
        raise RaglineError(f"The embedding model's folder {folder} is missing. Check embedding.model.")
    names = sorted(
        name.as_posix()
        for name in (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
        if name.suffix != ".md" and not any(part.startswith(".") for part in name.parts)
    )

    def hash_file(name: str) -> str:
        with (folder / name).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    with reading(folder, OSError):
        stats = [(s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in ((folder / n).stat() for n in names)]
        key = digest(str(folder), names, stats)
        found = cache.remember(key, lambda: json.dumps(digest(names, [*map(hash_file, names)])), json.loads)
    return str(found)
