"""One core's embedding speed, the prepared form's fidelity, and where its time goes.

The texts are excerpts of the Markdown files under DOCS. The two runtimes take turns on each text.
"""

import argparse
import json
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np

from benchmarks.measure import table
from ragline.pipeline.embed import embedder, model_files, reference
from ragline.pipeline.embed.onnx import runtime
from ragline.pipeline.embed.tokenizer import load_tokenizer
from ragline.schemas.settings import EmbeddingSettings

# isort: split
import onnxruntime  # After the modules above, which turn its telemetry off.

TEXTS = 30
CHARACTERS = 1200
KINDS = {
    "Integer products": ("DynamicQuantizeMatMul", "MatMulIntegerToFloat", "DynamicQuantizeLinear"),
    "Attention": ("Attention", "RotaryEmbedding"),
    "Activations": ("Gelu", "BiasGelu", "FastGelu", "QuickGelu"),
    "Norms and sums": ("LayerNormalization", "Add"),
    "Scaling and gates": ("Mul", "ReduceMax", "ReduceMin"),
}
REST = "Copies and the rest"


def excerpts(docs: Path) -> list[str]:
    texts = [path.read_text("utf-8", "replace") for path in sorted(docs.rglob("*.md"))]
    whole = [text[i - CHARACTERS : i] for text in texts for i in range(CHARACTERS, len(text), CHARACTERS)]
    return whole[:: max(1, len(whole) // TEXTS)][:TEXTS]


def shares(graph: Path, inputs: list[list[int]]) -> list[str]:
    """Each kind of operator's part of the time, by ONNX Runtime's profiler."""
    options = runtime.open_session(graph).get_session_options()
    with tempfile.TemporaryDirectory() as folder:
        options.enable_profiling, options.profile_file_prefix = True, f"{folder}/profile"
        session = onnxruntime.InferenceSession(str(graph), options, providers=["CPUExecutionProvider"])
        for ids in inputs:
            session.run(None, {"ids": np.array([ids])})
        events = json.loads(Path(session.end_profiling()).read_bytes())
    kinds = {operator: kind for kind, operators in KINDS.items() for operator in operators}
    spent: Counter[str] = Counter()
    for event in events:
        if event["cat"] == "Node":
            spent[kinds.get(event["args"]["op_name"], REST)] += event["dur"]
    return [f"{spent[kind] / spent.total():.0%}" for kind in (*KINDS, REST)]


def compare(model: str, texts: list[str]) -> tuple[list[object], list[str]]:
    """A row for each table."""
    version = embedder.resolve(EmbeddingSettings(model=model))
    if not (fast := runtime.load(version)):
        raise SystemExit(f"{model} does not run on ONNX Runtime here. Hide any GPU: CUDA_VISIBLE_DEVICES=-1")
    original, tokenizer = (
        reference.ReferenceEmbedder(version),
        load_tokenizer(version.model, version.revision),
    )
    model_files.start_torch().set_num_threads(1)
    # A query is embedded on the calling thread, and is cut to the model's window.
    encoded = tokenizer.encode([version.query_prompt + text for text in texts])
    inputs = [tokenizer.with_special(ids[: version.max_tokens]) for ids in encoded]
    seconds, cosines = np.zeros(2), []
    original.embed_query(texts[0]), fast.embed_query(texts[0])  # Warm up.
    for text in texts:
        started, expected = time.process_time(), original.embed_query(text)
        between, vector = time.process_time(), fast.embed_query(text)
        seconds += between - started, time.process_time() - between
        cosines.append(vector @ expected)
    count = sum(map(len, inputs))
    speeds = [f"{round(speed, -1):,.0f}" for speed in count / seconds]
    fidelity = f"{np.mean(cosines):.4f} / {min(cosines):.4f}"
    row: list[object] = [model, fast.runtime, f"{count:,}", *speeds, fidelity]
    return row, [model, *shares(runtime.location(version) / runtime.GRAPH, inputs)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("docs", type=Path, metavar="DOCS")
    parser.add_argument("models", nargs="*", metavar="MODEL", default=[EmbeddingSettings().model])
    given = parser.parse_args()
    if not (texts := excerpts(given.docs)):
        parser.error(f"{given.docs} has no Markdown file of over {CHARACTERS} characters")
    speeds, profiles = zip(*(compare(model, texts) for model in given.models), strict=True)
    rates = [f"{name}, tokens per CPU second" for name in ("sentence-transformers fp32", "Prepared")]
    table(["Model", "Form", "Tokens", *rates, "Cosine, mean / least"], speeds)
    table(["Model", *KINDS, REST], profiles)


if __name__ == "__main__":
    main()
