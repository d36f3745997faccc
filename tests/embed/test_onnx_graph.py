"""The rewrites of an exported graph, on small models with random weights."""

from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import pytest
import torch
from sentence_transformers.sentence_transformer.modules import Pooling
from transformers import AutoConfig, AutoModel

from ragline.pipeline.embed.onnx import export, runtime
from ragline.pipeline.embed.onnx.graph import Editor, without_copies, without_waste
from ragline.pipeline.embed.vectors import Vectors

TEXTS = [np.random.default_rng(0).integers(3, 100, size).tolist() for size in (41, 1, 2, 6, 20)]
SIZES = {"vocab_size": 100, "hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 4}
MODELS: dict[str, tuple[str, dict[str, Any]]] = {
    "modernbert": ("cls", {"num_hidden_layers": 3, "local_attention": 8}),
    "bert": ("cls", {"num_hidden_layers": 2}),
    "qwen3": ("mean", {"num_hidden_layers": 1, "num_key_value_heads": 2, "head_dim": 16, "use_cache": False}),
}


class Encoder(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, features: dict[str, Any]) -> dict[str, Any]:
        return {"token_embeddings": self.model(**features).last_hidden_state}


class Exported(NamedTuple):
    kind: str
    model: onnx.ModelProto
    peaks: dict[str, Vectors]
    expected: Vectors


@pytest.fixture(scope="module", params=MODELS)
def exported(request: pytest.FixtureRequest) -> Exported:
    mode, sizes = MODELS[request.param]
    torch.manual_seed(0)
    config = AutoConfig.for_model(request.param, pad_token_id=0, **SIZES, **sizes)
    encoder = Encoder(AutoModel.from_config(config)).eval()  # type: ignore[no-untyped-call]
    with torch.no_grad():
        for weight in encoder.parameters():
            weight.add_(0.1 * torch.randn_like(weight))  # Or biases would be 0, and attention nearly even.
        states = [encoder({"input_ids": torch.tensor([ids])})["token_embeddings"][0] for ids in TEXTS]
    expected = np.array([(state[0] if mode == "cls" else state.mean(0)).numpy() for state in states])
    return Exported(request.param, *export.export([encoder, Pooling(64, mode)], TEXTS), expected)


def embed(path: Path) -> Vectors:
    session = runtime.open_session(path)
    return np.vstack([session.run(None, {"ids": np.array([ids])})[0] for ids in TEXTS])


def test_the_attention_rewrites_change_no_result(exported: Exported, tmp_path: Path) -> None:
    model = onnx.load_from_string(exported.model.SerializeToString())
    Editor(model.graph, "layout").rewrite(without_copies)
    Editor(model.graph, "attention").rewrite(without_waste)
    onnx.save(model, tmp_path / runtime.GRAPH)
    assert np.allclose(embed(tmp_path / runtime.GRAPH), exported.expected, atol=1e-4)


@pytest.mark.parametrize("form", ["int8", "uint8"])
def test_an_integer_form_is_close_and_lean(exported: Exported, form: str, tmp_path: Path) -> None:
    (tmp_path / "out").mkdir()
    export.save(exported.model, exported.peaks, form, tmp_path / runtime.GRAPH)
    runtime.open_session(tmp_path / runtime.GRAPH, optimise_into=tmp_path / "out")
    errors = np.linalg.norm(embed(tmp_path / "out" / runtime.GRAPH) - exported.expected, axis=1)
    assert (errors / np.linalg.norm(exported.expected, axis=1)).max() < 0.06
    nodes = onnx.load(tmp_path / "out" / runtime.GRAPH).graph.node
    counts = Counter(node.op_type for node in nodes)
    assert not counts["SkipLayerNormalization"]
    if exported.kind != "qwen3":
        assert not {"MatMul", "Split", "Transpose"} & set(counts)
        assert any(node.op_type == "Attention" and not any(node.input[3:]) for node in nodes)
        # ModernBERT: one global layer, one in blocks, and the last from its first token.
        assert counts["Attention"] == {"modernbert": 7, "bert": 2}[exported.kind]
