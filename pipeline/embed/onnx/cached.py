"""Opens a model's ONNX form from the cache. A child process builds it once for each kind of machine."""

import json
import logging
import os
import shutil
from pathlib import Path

from ragline.pipeline.embed import cache, check, model_files, reference
from ragline.pipeline.embed.onnx import runtime
from ragline.pipeline.embed.tokenizer import load_tokenizer
from ragline.pipeline.system import children, machine
from ragline.schemas.base import digest
from ragline.schemas.errors import RaglineError
from ragline.schemas.recipe import EmbeddingVersion

FORMAT = 4  # Raise this when the export or the check changes.
REPORT = "report.json"


class Damaged(Exception):
    """The prepared model is missing, or is not what was checked."""


def location(version: EmbeddingVersion) -> Path:
    platform = digest(FORMAT, runtime.ENGINE, machine.fingerprint())[:16]
    return cache.root() / "models" / f"{version.id}-{platform}"


def load(version: EmbeddingVersion) -> runtime.TunedEmbedder | None:
    """The model's ONNX embedder, or None if the model must run on sentence-transformers."""
    folder = location(version)
    load_tokenizer(version.model, version.revision)  # Here, so that its errors are not taken for damage.
    try:
        return _open(version, folder)
    except Damaged:
        pass
    import filelock

    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        model_files.weights(version.model, version.revision)
        logging.getLogger("ragline").info(
            "Preparing %s for this machine (once; about a minute).", version.model
        )
        with filelock.FileLock(folder.with_suffix(".lock")):
            try:
                return _open(version, folder)  # Another process may have made it while we waited.
            except Damaged:
                _prepare(version, folder)
                return _open(version, folder)
    except (OSError, Damaged) as error:
        raise RaglineError(
            f"{version.model} could not be prepared in {cache.root()}: {model_files.first_line(error)}\n"
            "Nothing was embedded. Free some disk space or memory, or set RAGLINE_CACHE to another folder."
        ) from error


def _open(version: EmbeddingVersion, folder: Path) -> runtime.TunedEmbedder | None:
    try:
        report = json.loads((folder / REPORT).read_bytes())
        if report["runtime"] == reference.RUNTIME:
            return None
        if all((folder / name).stat().st_size == size for name, size in report["sizes"].items()):
            embedder = runtime.TunedEmbedder(version, folder, report["runtime"])
            if embedder.embed_query(check.CANARY) @ report["canary"] > 0.9999:
                return embedder
    except Exception as error:  # ONNX Runtime's errors share no narrower base.
        raise Damaged(model_files.first_line(error)) from error
    raise Damaged("its files are not those that were written")


def _prepare(version: EmbeddingVersion, folder: Path) -> None:
    """Builds the model into `folder`. The caller holds the lock, so any older draft was left by a crash."""
    for old in (folder, *folder.parent.glob(f"{folder.name}.*.draft")):
        shutil.rmtree(old, ignore_errors=True)
    draft = folder.with_suffix(f".{os.getpid()}.draft")
    draft.mkdir()
    try:
        report = children.call("ragline.pipeline.embed.onnx.build:prepare", version, draft)
        (draft / REPORT).write_text(json.dumps(report))
        for path in draft.iterdir():
            with path.open("r+b") as file:
                os.fsync(file.fileno())
        draft.rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
