"""Removes the copies that split a layer's output and move its heads. The result is the same."""

import numpy as np
import onnx

from pipeline.embed.graph import Editor, attributes


def without_copies(edit: Editor, node: onnx.NodeProto) -> list[str] | None:
    if node.op_type == "Split" and len(node.input) == 1 and attributes(node).get("axis") in (-1, 2):
        return _products(edit, node.input[0], len(node.output))  # A gated layer.
    if node.op_type != "Reshape" or not (heads := _swapped(edit, node.input[0])):
        return None
    attention = edit.producer(heads)
    if (
        attention.op_type != "Attention"
        or len(attention.input) > 4
        or not _joins(edit, node.output[0], heads)
    ):
        return None
    # Attention and RotaryEmbedding also take (1, tokens, heads * width), which is what linear layers give.
    flat = [_flat(edit, name) for name in attention.input[:3]]
    if not all(flat):
        return None
    queries, keys = (edit.shape(name)[1] for name in attention.input[:2])
    return [edit.copy(attention, dict(enumerate(filter(None, flat))), q_num_heads=queries, kv_num_heads=keys)]


def _flat(edit: Editor, heads: str) -> str | None:
    """A value of shape (1, heads, tokens, width), as (1, tokens, heads * width)."""
    node = edit.producer(heads)
    if node.op_type == "RotaryEmbedding" and (flat := _flat(edit, node.input[0])):
        return edit.copy(node, {0: flat}, num_heads=edit.shape(node.input[0])[1])
    node = edit.producer(_swapped(edit, heads))
    if node.op_type == "Reshape" and _joins(edit, node.input[0], heads):
        return str(node.input[0])
    # One layer for all three: its output is seen as (1, tokens, 3, heads, width), and one of the 3 is taken.
    if node.op_type != "Squeeze" or (part := edit.producer(node.input[0])).op_type != "Slice":
        return None
    whole, start = edit.producer(part.input[0]), edit.constant(part.input[1])
    if whole.op_type != "Reshape" or start is None or len(shape := edit.shape(heads)) != 4:
        return None
    if edit.shape(part.input[0]) != [1, 0, 3, shape[1], shape[3]] or edit.shape(part.output[0])[2:3] != [1]:
        return None
    products = _products(edit, whole.input[0], 3)
    return products[start.item()] if products and _joins(edit, whole.input[0], heads, 3) else None


def _swapped(edit: Editor, name: str) -> str:
    """The value from which this one was made by swapping heads and tokens, if any."""
    node = edit.producer(name)
    return (
        node.input[0] if node.op_type == "Transpose" and attributes(node).get("perm") == [0, 2, 1, 3] else ""
    )


def _joins(edit: Editor, flat: str, heads: str, times: int = 1) -> bool:
    shape = edit.shape(heads)
    return len(shape) == 4 and edit.shape(flat) == [1, 0, times * shape[1] * shape[3]] and all(shape[1::2])


def _products(edit: Editor, name: str, parts: int) -> list[str] | None:
    """A linear layer's output in equal parts, each from a product of its own."""
    node = edit.producer(name)
    weight = edit.constant(node.input[1]) if node.op_type == "MatMul" else None
    if weight is None or weight.ndim != 2 or weight.shape[1] % parts:
        return None
    return [edit.copy(node, {1: part}) for part in np.split(weight, parts, axis=1)]
