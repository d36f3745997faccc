"""Runs an exported graph on ONNX Runtime. Each core embeds one unpadded text at a time."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from ragline.pipeline.embed import vectors
from ragline.pipeline.embed.tokenizer import load_tokenizer
from ragline.pipeline.embed.vectors import Vectors
from ragline.pipeline.system import machine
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

ENGINE: str = onnxruntime.__version__
GRAPH = "model.onnx"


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


class TunedEmbedder:
    def __init__(self, version: EmbeddingVersion, folder: Path, runtime: str) -> None:
        self.runtime = runtime
        self._version = version
        self._tokenizer = load_tokenizer(version.model, version.revision)
        self._session = open_session(folder / GRAPH)
        self._pool = ThreadPoolExecutor(machine.cores(), "embed")

    def embed_documents(self, texts: Sequence[str]) -> Vectors:
        encoded = vectors.document_ids(self._version, texts)
        # Longest first, so that the cores finish together. An interrupt cancels the texts not yet begun.
        order = sorted(range(len(encoded)), key=lambda i: -len(encoded[i]))
        rows = np.empty((len(encoded), self._version.dimension), np.float32)
        for i, row in zip(order, self._pool.map(self._run, [encoded[i] for i in order]), strict=True):
            rows[i] = row
        return rows

    def embed_query(self, text: str) -> Vectors:
        [ids] = self._tokenizer.encode([self._version.query_prompt + text])
        return self._run(ids[: min(vectors.window(self._version), vectors.LONGEST_QUERY)])

    def _run(self, ids: list[int]) -> Vectors:
        batch = np.array([self._tokenizer.before + ids + self._tokenizer.after or [0]], np.int64)
        return vectors.unit(self._version, self._session.run(None, {"ids": batch})[0]).ravel()
