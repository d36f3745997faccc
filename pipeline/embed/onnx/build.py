"""Exports a model and keeps its fastest form that passes the check. This runs in a child process."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ragline.pipeline.embed import check, model_files, reference
from ragline.pipeline.embed.onnx import runtime
from ragline.pipeline.embed.tokenizer import load_tokenizer
from ragline.pipeline.embed.vectors import Vectors
from ragline.schemas.recipe import EmbeddingVersion

_FULL_DISK = 64 << 20


def prepare(version: EmbeddingVersion, folder: Path) -> dict[str, Any]:
    """Writes the chosen graph into `folder`. Returns a report: the runtime, and each form's result."""
    checks: dict[str, object] = {}
    report: dict[str, Any] = {"model": version.model, "runtime": reference.RUNTIME, "checks": checks}
    original = reference.ReferenceEmbedder(version)
    if original.model.device.type != "cpu":
        return report
    from ragline.pipeline.embed.onnx import export, quantise

    documents = check.documents(version)
    expected = _vectors(original, documents)
    tokenizer = load_tokenizer(version.model, version.revision)
    samples = tokenizer.encode(
        [version.document_prompt + text for text in check.documents(version, check.CALIBRATION)]
    )
    work = folder / "work"
    work.mkdir()
    graph = None
    try:
        with _recording_failure(checks, "export", folder):
            marked = [tokenizer.before + ids + tokenizer.after for ids in samples]
            graph, peaks = export.export(original.model, marked)
        del original
        for form in quantise.FORMS if graph else ():
            with _recording_failure(checks, form, folder):
                assert graph
                quantise.save(graph, peaks, form, work / runtime.GRAPH)
                runtime.open_session(work / runtime.GRAPH, optimise_into=folder)
                candidate = runtime.TunedEmbedder(version, folder, f"onnx-{form}")
                # One text is enough to reject a form whose integers saturate.
                cosines = candidate.embed_documents(documents[:1]) @ expected[0]
                if cosines.min() >= check.LEAST_COSINE:
                    cosines = (_vectors(candidate, documents) * expected).sum(axis=1)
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
def _recording_failure(checks: dict[str, object], step: str, folder: Path) -> Iterator[None]:
    """Records a failed step in `checks` and goes on, unless the machine is at fault."""
    try:
        yield
    except (OSError, MemoryError):
        raise  # The report is cached, so it must not blame the model for this.
    except Exception as error:  # A model can fail to export in any way at all.
        if shutil.disk_usage(folder).free < _FULL_DISK:
            raise OSError("No space left on device") from error
        checks[step] = model_files.first_line(error)


def _vectors(embedder: reference.ReferenceEmbedder | runtime.TunedEmbedder, documents: list[str]) -> Vectors:
    return np.vstack([embedder.embed_documents(documents), *map(embedder.embed_query, check.QUERIES)])
