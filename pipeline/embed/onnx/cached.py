"""Models prepared for this machine: made once by a child process, then opened from the cache."""

import json
import logging
import os
import shutil
import signal
import subprocess
from pathlib import Path

from ragline.pipeline.embed import cache, check, model_files, torch
from ragline.pipeline.embed.onnx import runtime
from ragline.pipeline.embed.tokenizer import load_tokenizer
from ragline.pipeline.system import children, machine
from ragline.schemas.base import digest
from ragline.schemas.errors import RaglineError
from ragline.schemas.recipe import EmbeddingVersion

FORMAT = 4  # Raise this when the export or the check changes.
REPORT = "report.json"
REFUSED = 3  # The child's exit status for a RaglineError, whose message is its last line, as JSON.


class Damaged(Exception):
    """The prepared model is missing, or is not what was checked."""


def location(version: EmbeddingVersion) -> Path:
    return (
        cache.root() / "models" / f"{version.id}-{digest(FORMAT, runtime.ENGINE, machine.fingerprint())[:16]}"
    )


def load(version: EmbeddingVersion) -> runtime.TunedEmbedder | None:
    """None where sentence-transformers is the runtime to use."""
    folder = location(version)
    load_tokenizer(version.model, version.revision)  # Its faults are not the prepared model's.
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
        if report["runtime"] == torch.RUNTIME:
            return None
        if all((folder / name).stat().st_size == size for name, size in report["sizes"].items()):
            embedder = runtime.TunedEmbedder(version, folder, report["runtime"])
            if embedder.embed_query(check.CANARY) @ report["canary"] > 0.9999:
                return embedder
    except Exception as error:  # ONNX Runtime's errors share no narrower base.
        raise Damaged(model_files.first_line(error)) from error
    raise Damaged("its files are not those that were written")


def _prepare(version: EmbeddingVersion, folder: Path) -> None:
    """Call this with the lock held, so that any draft is a dead process's."""
    for old in (folder, *folder.parent.glob(f"{folder.name}.*.draft")):
        shutil.rmtree(old, ignore_errors=True)
    draft = folder.with_suffix(f".{os.getpid()}.draft")
    draft.mkdir()
    try:
        _run_child(version, draft)
        for path in draft.iterdir():
            with path.open("r+b") as file:
                os.fsync(file.fileno())
        draft.rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _run_child(version: EmbeddingVersion, draft: Path) -> None:
    program = ("ragline.pipeline.embed.onnx.build", version.model_dump_json(), str(draft))
    with children.start(*program, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as child:
        assert child.stdout
        try:
            output = child.stdout.read().decode(errors="replace").strip()
            status = child.wait()
        finally:
            child.kill()
            child.wait()
    if status == -signal.SIGINT:
        raise KeyboardInterrupt
    if status < 0:
        raise ChildProcessError(f"the export was stopped by signal {-status}")
    if status == REFUSED:
        raise RaglineError(json.loads(output.rpartition("\n")[2]))
    if status:
        raise ChildProcessError(output.rpartition("\n")[2])
