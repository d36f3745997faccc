"""Loads sentence-transformers models, and leaves a host app's settings of torch and transformers alone."""

import logging
import sys
import threading
from pathlib import Path
from typing import Any

from ragline.pipeline.embed import model_files
from ragline.pipeline.system import machine

_loading = threading.Lock()  # transformers changes global state while it loads a model.


def start_torch() -> Any:
    """Imports torch. Its thread count is set only if nobody has imported it before."""
    first = "torch" not in sys.modules
    import torch

    if first:
        torch.set_num_threads(machine.cores())  # Its default ignores a container's CPU quota.
    return torch


def open_folder(model_class: Any, folder: Path, **options: Any) -> Any:
    """Loads a SentenceTransformer or a CrossEncoder, with no network, progress bar or warning."""
    from transformers.utils import logging as output

    with _loading:
        level, hook = output.get_verbosity(), output.set_tqdm_hook(_hidden_bar)
        output.set_verbosity(logging.ERROR)
        try:
            with model_files.reading(folder, Exception):  # Each module and file format has its own errors.
                return model_class(str(folder), local_files_only=True, **options)
        finally:
            output.set_verbosity(level)
            output.set_tqdm_hook(hook)


def open_model(model: str, revision: str) -> Any:
    """Loads an embedding model in fp32, on the best device."""
    folder, torch = model_files.weights(model, revision), start_torch()
    from sentence_transformers import SentenceTransformer

    return open_folder(SentenceTransformer, folder, model_kwargs={"dtype": torch.float32}).float().eval()


def _hidden_bar(make_bar: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return make_bar(*args, **kwargs | {"disable": True})
