"""Moves a product by one constant for each channel into the constants of an earlier step."""

import onnx

from pipeline.embed.graph import Editor, Input, attributes
from pipeline.embed.vectors import Vectors

_SCALE_AND_BIAS = {"LayerNormalization": (1, 2), "MatMulIntegerToFloat": (3, 6)}  # Positions of inputs.


def into_constants(edit: Editor, node: onnx.NodeProto) -> list[str] | None:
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
