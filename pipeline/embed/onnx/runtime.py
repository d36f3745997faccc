"""Runs a model on ONNX Runtime, from the cache. A child process builds it once for each kind of machine."""

import json
import logging
import os
import shutil
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from ragline.pipeline.embed import cache, check, model_files
from ragline.pipeline.embed.reference import ReferenceEmbedder
from ragline.pipeline.embed.tokenizer import load_tokenizer
from ragline.pipeline.embed.vectors import LONGEST_QUERY, LocalEmbedder, Vectors
from ragline.pipeline.system import children, machine
from ragline.schemas.base import digest
from ragline.schemas.errors import RaglineError
from ragline.schemas.recipe import EmbeddingVersion

# ONNX Runtime reads this variable once, during its import. Its API can stop telemetry only after the first
# event was sent. `os.environ` stays as it is, and the variable is put back for the host app's own children.
os.putenv("ORT_DISABLE_TELEMETRY", "1")
try:
    import onnxruntime
finally:
    os.unsetenv("ORT_DISABLE_TELEMETRY")
    if "ORT_DISABLE_TELEMETRY" in os.environ:
        os.putenv("ORT_DISABLE_TELEMETRY", os.environ["ORT_DISABLE_TELEMETRY"])
onnxruntime.disable_telemetry_events()  # The host app may have imported it first.

GRAPH = "model.onnx"
FORMAT = 4  # Raise this when the export or the check changes.
REPORT = "report.json"
_FULL_DISK = 64 << 20
_log = logging.getLogger("ragline")


class Damaged(Exception):
    """The prepared model is missing, or is not what was checked."""


def open_session(graph: Path, optimise_into: Path | None = None) -> onnxruntime.InferenceSession:
    """Opens a graph as it is, or optimises it and saves the result. Saved weights are memory-mapped."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    options.enable_mem_pattern = False  # The pattern would suit only one input length.
    if optimise_into:
        options.optimized_model_filepath = str(optimise_into / GRAPH)
        options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "weights")
    else:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    # The CPU's SkipLayerNormalization takes six times as long as the two operators that it stands for.
    return onnxruntime.InferenceSession(
        str(graph), options, providers=["CPUExecutionProvider"], disabled_optimizers=["SkipLayerNormFusion"]
    )


class TunedEmbedder(LocalEmbedder):
    """Each core embeds one unpadded text at a time."""

    def __init__(self, version: EmbeddingVersion, folder: Path, runtime: str) -> None:
        super().__init__(version)
        self.runtime = runtime
        self._session = open_session(folder / GRAPH)
        self._pool = ThreadPoolExecutor(machine.cores(), "embed")

    def embed_documents(self, texts: Sequence[str]) -> Vectors:
        encoded = self.document_ids(texts)
        # Longest first, so that the cores finish together. An interrupt cancels the texts not yet begun.
        order = sorted(range(len(encoded)), key=lambda i: -len(encoded[i]))
        rows = np.empty((len(encoded), self.version.dimension), np.float32)
        for i, row in zip(order, self._pool.map(self._run, [encoded[i] for i in order]), strict=True):
            rows[i] = row
        return rows

    def embed_query(self, text: str) -> Vectors:
        [ids] = self.tokenizer.encode([self.version.query_prompt + text])
        return self._run(self.tokenizer.with_special(ids[: min(self.window, LONGEST_QUERY)]))

    def _run(self, ids: list[int]) -> Vectors:
        return self.unit(self._session.run(None, {"ids": np.array([ids or [0]], np.int64)})[0]).ravel()


def location(version: EmbeddingVersion) -> Path:
    platform = digest(FORMAT, onnxruntime.__version__, machine.fingerprint())[:16]
    return cache.root() / "models" / f"{version.id}-{platform}"


def load(version: EmbeddingVersion) -> TunedEmbedder | None:
    """The model's ONNX embedder, or None if the model must run on sentence-transformers."""
    folder = location(version)
    load_tokenizer(version.model, version.revision)  # Here, so that its errors are not taken for damage.
    with suppress(Damaged):
        return _open(version, folder)
    import filelock

    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        model_files.weights(version.model, version.revision)
        _log.info("Preparing %s for this machine (once; about a minute).", version.model)
        with filelock.FileLock(folder.with_suffix(".lock")):
            with suppress(Damaged):
                return _open(version, folder)  # Another process may have made it while we waited.
            _prepare(version, folder)
            return _open(version, folder)
    except (OSError, Damaged) as error:
        raise RaglineError(
            f"{version.model} could not be prepared in {cache.root()}: {model_files.first_line(error)}\n"
            "Nothing was embedded. Free some disk space or memory, or set RAGLINE_CACHE to another folder."
        ) from error


def _open(version: EmbeddingVersion, folder: Path) -> TunedEmbedder | None:
    try:
        report = json.loads((folder / REPORT).read_bytes())
        if report["runtime"] == ReferenceEmbedder.runtime:
            return None
        if all((folder / name).stat().st_size == size for name, size in report["sizes"].items()):
            embedder = TunedEmbedder(version, folder, report["runtime"])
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
        report = children.call(f"{__name__}:build", version, draft)
        (draft / REPORT).write_text(json.dumps(report))
        for path in draft.iterdir():
            with path.open("r+b") as file:
                os.fsync(file.fileno())
        draft.rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def build(version: EmbeddingVersion, folder: Path) -> dict[str, Any]:
    """Writes into `folder` the fastest form that passes the check. Returns a report of each form's result."""
    checks: dict[str, object] = {}
    report = {"model": version.model, "runtime": ReferenceEmbedder.runtime, "checks": checks}
    original = ReferenceEmbedder(version)
    if original.model.device.type != "cpu":
        return report
    from ragline.pipeline.embed.onnx import export

    documents = list(map(original.fit, check.CHECK))
    expected = _vectors(original, documents)
    samples = original.document_ids(list(map(original.fit, check.CALIBRATION)))
    with TemporaryDirectory(dir=folder) as work, _recording_failure(checks, "export", folder):
        graph, peaks = export.export(original.model, samples)
        del original
        for form in export.FORMS:
            with _recording_failure(checks, form, folder):
                export.save(graph, peaks, form, Path(work, GRAPH))
                open_session(Path(work, GRAPH), optimise_into=folder)
                candidate = TunedEmbedder(version, folder, f"onnx-{form}")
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


def _vectors(embedder: ReferenceEmbedder | TunedEmbedder, documents: list[str]) -> Vectors:
    return np.vstack([embedder.embed_documents(documents), *map(embedder.embed_query, check.QUERIES)])
