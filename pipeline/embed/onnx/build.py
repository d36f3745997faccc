"""The child process that exports a model and keeps the fastest form that passes the check."""

import json
import os
import shutil
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ragline.pipeline.embed import check, model_files, torch
from ragline.pipeline.embed.embedder import Embedder
from ragline.pipeline.embed.onnx import cached, runtime
from ragline.pipeline.embed.tokenizer import load_tokenizer
from ragline.pipeline.embed.vectors import Vectors
from ragline.pipeline.system import children
from ragline.schemas.errors import RaglineError
from ragline.schemas.recipe import EmbeddingVersion

_FULL_DISK = 64 << 20


def prepare(version: EmbeddingVersion, folder: Path) -> dict[str, Any]:
    """Leave the chosen graph in `folder`, and report each form that was tried."""
    checks: dict[str, object] = {}
    report: dict[str, Any] = {"model": version.model, "runtime": torch.RUNTIME, "checks": checks}
    original = torch.ReferenceEmbedder(version)
    if original.model.device.type != "cpu":
        return report
    from ragline.pipeline.embed.onnx import export, quantise

    documents = check.documents(version)
    expected = _answers(original, documents)
    tokenizer = load_tokenizer(version.model, version.revision)
    samples = tokenizer.encode(
        [version.document_prompt + text for text in check.documents(version, check.CALIBRATION)]
    )
    work = folder / "work"
    work.mkdir()
    graph = None
    try:
        with _noting(checks, "export", folder):
            marked = [tokenizer.before + ids + tokenizer.after for ids in samples]
            graph, peaks = export.export(original.model, marked)
        del original
        for form in quantise.FORMS if graph else ():
            with _noting(checks, form, folder):
                assert graph
                quantise.save(graph, peaks, form, work / runtime.GRAPH)
                runtime.open_session(work / runtime.GRAPH, optimise_into=folder)
                candidate = runtime.TunedEmbedder(version, folder, f"onnx-{form}")
                # One probe is enough to turn down a form that saturates.
                cosines = candidate.embed_documents(documents[:1]) @ expected[0]
                if cosines.min() >= check.LEAST_COSINE:
                    cosines = (_answers(candidate, documents) * expected).sum(axis=1)
                checks[form] = {"mean": float(cosines.mean()), "least": float(cosines.min())}
                if check.passes(cosines):
                    sizes = {path.name: path.stat().st_size for path in folder.iterdir() if path.is_file()}
                    canary = candidate.embed_query(check.CANARY).tolist()
                    return {**report, "runtime": candidate.runtime, "sizes": sizes, "canary": canary}
                del candidate
    finally:
        shutil.rmtree(work)
    for path in folder.iterdir():
        path.unlink()
    return report


@contextmanager
def _noting(checks: dict[str, object], step: str, folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, MemoryError):
        raise  # The machine's trouble must not be recorded as the model's.
    except Exception as error:  # A model can fail to export in any way at all.
        if shutil.disk_usage(folder).free < _FULL_DISK:
            raise OSError("No space left on device") from error
        checks[step] = model_files.first_line(error)


def _answers(embedder: Embedder, documents: list[str]) -> Vectors:
    return np.vstack([embedder.embed_documents(documents), *map(embedder.embed_query, check.QUERIES)])


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    children.follow_parent()
    version, folder = EmbeddingVersion.model_validate_json(sys.argv[1]), Path(sys.argv[2])
    try:
        (folder / cached.REPORT).write_text(json.dumps(prepare(version, folder)))
    except RaglineError as error:
        print(f"\n{json.dumps(str(error))}", flush=True)
        os._exit(cached.REFUSED)
    os._exit(0)  # Unloading torch takes a second.


if __name__ == "__main__":
    main()
