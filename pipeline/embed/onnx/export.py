"""Exports a sentence-transformers model as an ONNX graph, and quantises its linear layers to 8 bits."""

import ast
import functools
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from onnx import helper

from ragline.pipeline.embed.onnx.graph import Editor, Input, attributes, ints, without_copies, without_waste
from ragline.pipeline.embed.vectors import Vectors

FORMS = ("int8", "uint8", "fp32")  # Fastest first.
_SCALE_AND_BIAS = {"LayerNormalization": (1, 2), "MatMulIntegerToFloat": (3, 6)}  # Positions of inputs.


class _OneText(torch.nn.Module):
    """Maps one text's token ids to its vector."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.steps = torch.nn.ModuleList(model)

    def forward(self, ids: torch.Tensor) -> Any:
        first, *rest = self.steps
        features = first({"input_ids": ids})
        features["attention_mask"] = torch.ones_like(ids)
        for step in rest:
            features = step(features)
        return features["sentence_embedding"]


def export(model: Any, samples: list[list[int]]) -> tuple[onnx.ModelProto, dict[str, Vectors]]:
    """Returns the graph, and each linear layer's peaks: the largest input of each channel over `samples`."""
    whole = _OneText(model).eval()
    _skip_discarded_tokens(whole)
    _halve_token_table(whole)
    with torch.no_grad():
        peaks = _calibrate(whole, samples)
        program = torch.onnx.export(
            whole,
            (torch.tensor([samples[0]]),),
            input_names=["ids"],
            dynamic_shapes=({1: torch.export.Dim.DYNAMIC},),
            opset_version=23,
            dynamo=True,
            verbose=False,
        )
    assert program
    return program.model_proto, peaks


def _skip_discarded_tokens(whole: _OneText) -> None:
    """With CLS pooling, drops all tokens but the first after the last attention, since only that is read."""
    if not any(getattr(step, "pooling_mode", None) == "cls" for step in whole.steps):
        return
    for names in ((".attn.Wo", ".attention.output.dense"), (".mlp", ".intermediate")):
        if blocks := [module for name, module in whole.named_modules() if name.endswith(names)]:
            blocks[-1].register_forward_pre_hook(lambda _, inputs: (inputs[0][:, :1], *inputs[1:]))


def _halve_token_table(whole: _OneText) -> None:
    """Stores the token embeddings in fp16. They are most of a multilingual model, and lose very little."""
    for module in whole.modules():
        if isinstance(module, torch.nn.Embedding) and module.num_embeddings > 10_000:
            module.half().register_forward_hook(lambda _module, _inputs, rows: rows.float())


def _calibrate(whole: _OneText, samples: list[list[int]]) -> dict[str, Vectors]:
    names = {module: name for name, module in whole.named_modules() if isinstance(module, torch.nn.Linear)}
    peaks: dict[str, torch.Tensor] = {}

    def record(module: Any, inputs: tuple[torch.Tensor, ...]) -> None:
        peak = inputs[0].abs().flatten(end_dim=-2).amax(dim=0)
        peaks[names[module]] = torch.maximum(peak, peaks.get(names[module], peak))

    hooks = [module.register_forward_pre_hook(record) for module in names]
    for ids in samples:
        whole(torch.tensor([ids]))
    for hook in hooks:
        hook.remove()
    return {name: peak.numpy() for name, peak in peaks.items()}


def save(exported: onnx.ModelProto, peaks: dict[str, Vectors], form: str, path: Path) -> None:
    model = onnx.ModelProto()
    model.CopyFrom(exported)
    if form != "fp32":
        Editor(model.graph, "layout").rewrite(without_copies)
        _to_integers(model.graph, peaks, form)
        Editor(model.graph, "fold").rewrite(_into_constants)
        Editor(model.graph, "attention").rewrite(without_waste)
    if not any(opset.domain == "com.microsoft" for opset in model.opset_import):
        model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    path.with_name("weights").unlink(missing_ok=True)  # onnx would append to it.
    onnx.save(model, path, save_as_external_data=True, location="weights")


def _to_integers(graph: onnx.GraphProto, peaks: dict[str, Vectors], form: str) -> None:
    """Replaces each linear layer with an integer product. The parts of a split layer share one input."""
    editor = Editor(graph, "integer")
    parts: dict[tuple[str, str], list[Vectors]] = defaultdict(list)
    for node in graph.node:
        if (weight := editor.weight(node)) is not None and _layer(node) in peaks:
            parts[_layer(node), node.input[0]].append(weight)

    @functools.cache
    def quantised(layer: str, name: str) -> tuple[Vectors, list[str], str | None]:
        """Returns each channel's divisor, the quantised input with its scale and zero, and token scales."""
        add, weight = editor.add, np.hstack(parts[layer, name])
        # SmoothQuant: move half of each input channel's outliers into the weights, which have room.
        smoothing = np.sqrt(peaks[layer].clip(1e-5) / np.abs(weight).max(axis=1).clip(1e-5))
        x, size = add("Mul", name, 1 / smoothing), None
        if weight.shape[0] > weight.shape[1]:
            # Before a layer that narrows, a few tokens dwarf the rest: give each token its own scale.
            most, least = add("ReduceMax", x, ints(-1)), add("ReduceMin", x, ints(-1))
            size = add("Max", most, add("Neg", least), np.array(1e-12, np.float32))
            x = add("Mul", x, add("Reciprocal", size))
        return smoothing, editor.add_with_outputs(3, "DynamicQuantizeLinear", x), size

    def replace(edit: Editor, node: onnx.NodeProto) -> list[str] | None:
        bias = None
        if node.op_type == "Add":  # A bias, which the product can add as it writes its output.
            bias, node = edit.constant(node.input[1]), edit.producer(node.input[0])
            if bias is None:
                return None
        if (weight := edit.weight(node)) is None or _layer(node) not in peaks:
            return None
        smoothing, (x, x_scale, x_zero), size = quantised(_layer(node), node.input[0])
        if bias is not None and (size or bias.shape != weight.shape[1:]):
            return None
        integers, scale, zero = integer_weights(weight * smoothing[:, None], form)
        inputs = (x, integers, x_scale, scale, x_zero, zero, "" if bias is None else bias)
        product = edit.add("MatMulIntegerToFloat", *inputs, domain="com.microsoft")
        return [edit.add("Mul", product, size) if size else product]

    editor.rewrite(replace)


def _layer(node: onnx.NodeProto) -> str:
    """The torch module that a node came from."""
    scopes = [entry.value for entry in node.metadata_props if entry.key == "pkg.torch.onnx.name_scopes"]
    return str(["", "", *ast.literal_eval(scopes[0])][-2]) if scopes else ""


def integer_weights(weight: Vectors, form: str) -> list[NDArray[Any]]:
    """The integer weights, with a scale for each output channel, and their zero point."""
    peak = np.abs(weight).max(axis=0)
    if form == "int8":
        # x86 without VNNI adds neighbouring products in 16 bits, and saturates on some texts only, which a
        # check can miss. It cannot if each pair of weights sums to 128 at most: that costs half a bit.
        pairs = np.add.reduceat(weight, np.arange(0, len(weight), 2))
        peak = np.maximum(peak, np.abs(pairs).max(axis=0))
    scale = (peak.clip(1e-12) / 127).astype(np.float32)
    zero = 128 if form == "uint8" else 0
    return [(np.rint(weight / scale) + zero).astype(form), scale, np.array(zero, form)]


def _into_constants(edit: Editor, node: onnx.NodeProto) -> list[str] | None:
    """Folds a multiplication by a constant into the constants of the nodes before it."""
    factor = edit.constant(node.input[1]) if node.op_type == "Mul" else None
    scaled = _scaled(edit, node.input[0], factor) if factor is not None and factor.ndim == 1 else None
    return [scaled] if scaled else None


def _scaled(edit: Editor, name: str, factor: Vectors) -> str | None:
    """The value times `factor`, if that takes no more work than the value alone."""
    node = edit.producer(name)
    if not edit.read_once(name) or len(node.output) != 1:
        return None
    if node.op_type in _SCALE_AND_BIAS:
        changed: dict[int, Input] = {}
        for i, given in enumerate(node.input):
            if given and i in _SCALE_AND_BIAS[node.op_type]:
                if (constant := edit.constant(given)) is None or constant.shape != factor.shape:
                    return None
                changed[i] = constant * factor
        return edit.copy(node, changed)
    if node.op_type == "Mul":  # A gate.
        position = 1
    elif node.op_type == "Attention" and "q_num_heads" in attributes(node):  # A weighted sum of values.
        position = 2
    else:
        return None
    scaled = _scaled(edit, node.input[position], factor)
    return scaled and edit.copy(node, {position: scaled})
