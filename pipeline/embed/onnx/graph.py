"""An editor of ONNX graphs, and the rewrites that make attention faster and leave its result the same."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

Input = str | NDArray[Any]

_BLOCKS = 5
_TOKENS = np.array([-2], np.int64)  # The axis of the tokens, whether or not there is an axis for heads.


def attributes(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def ints(*values: int) -> NDArray[np.int64]:
    return np.array(values, np.int64)


class Editor:
    """One rewriting pass over a graph. Its look-up methods describe the graph as it was before the pass."""

    def __init__(self, graph: onnx.GraphProto, name: str) -> None:
        self._graph, self._name = graph, name
        self._constants = {tensor.name: tensor for tensor in graph.initializer}
        self._producers = {name: node for node in graph.node for name in node.output}
        self._shapes = {value.name: value.type.tensor_type.shape for value in graph.value_info}
        read = [name for node in graph.node if node.op_type != "Identity" for name in node.input]
        self._reads = Counter(map(self._skip_identities, [*read, *(output.name for output in graph.output)]))
        self._nested = any(attribute.HasField("g") for node in graph.node for attribute in node.attribute)
        self._nodes: list[onnx.NodeProto] = []

    def constant(self, name: str) -> NDArray[Any] | None:
        return numpy_helper.to_array(self._constants[name]) if name in self._constants else None

    def weight(self, node: onnx.NodeProto) -> NDArray[Any] | None:
        """The weights of a linear layer, or None for any other node."""
        return self.constant(node.input[1]) if node.op_type == "MatMul" else None

    def shape(self, name: str) -> list[int]:
        """A value's shape as the exporter recorded it, with 0 for a size that varies. Empty if unknown."""
        return [size.dim_value for size in self._shapes[name].dim] if name in self._shapes else []

    def producer(self, name: str) -> onnx.NodeProto:
        """The node that makes a value. For an input or a constant, it is an empty node."""
        return self._producers.get(self._skip_identities(name)) or onnx.NodeProto()

    def read_once(self, name: str) -> bool:
        return self._reads[self._skip_identities(name)] == 1 and not self._nested

    def _skip_identities(self, name: str) -> str:
        node = self._producers.get(name)
        return self._skip_identities(node.input[0]) if node and node.op_type == "Identity" else name

    def add(self, operator: str, *inputs: Input, **attributes: Any) -> str:
        """Appends a node and returns the name of its output. Arrays among the inputs become constants."""
        return self.add_with_outputs(1, operator, *inputs, **attributes)[0]

    def add_with_outputs(self, count: int, operator: str, *inputs: Input, **attributes: Any) -> list[str]:
        node = f"{self._name}_{len(self._nodes)}"
        names = [given if isinstance(given, str) else f"{node}_in{i}" for i, given in enumerate(inputs)]
        for name, given in zip(names, inputs, strict=True):
            if not isinstance(given, str):
                self._graph.initializer.append(numpy_helper.from_array(given, name))
        outputs = [f"{node}_out{i}" for i in range(count)]
        self._nodes.append(helper.make_node(operator, names, outputs, **attributes))
        return outputs

    def copy(self, node: onnx.NodeProto, changed: dict[int, Input], **more: Any) -> str:
        """Appends a node like this one, with other inputs at some positions."""
        inputs = [changed.get(i, name) for i, name in enumerate(node.input)]
        output = self.add(node.op_type, *inputs, domain=node.domain, **attributes(node) | more)
        self._nodes[-1].metadata_props.extend(node.metadata_props)
        return output

    def rewrite(self, replace: Callable[["Editor", onnx.NodeProto], list[str] | None]) -> None:
        """Calls `replace` for each node, then removes the nodes and constants that nothing reads.

        `replace` returns the names of new values for the node's outputs, or None to keep the node.
        """
        for node in self._graph.node:
            if outputs := replace(self, node):
                pairs = zip(outputs, node.output, strict=True)
                self._nodes += [helper.make_node("Identity", [new], [old]) for new, old in pairs]
            else:
                self._nodes.append(node)
        used, live = {output.name for output in self._graph.output}, []
        for node in reversed(self._nodes):
            if any(attribute.HasField("g") for attribute in node.attribute):
                used.update(self._constants, self._producers)  # A subgraph may read any outer value.
            if used.intersection(node.output):
                used.update(node.input)
                live.append(node)
        del self._graph.node[:]
        self._graph.node.extend(reversed(live))
        for i in reversed(range(len(self._graph.initializer))):
            if self._graph.initializer[i].name not in used:
                del self._graph.initializer[i]


def without_waste(edit: Editor, node: onnx.NodeProto) -> list[str] | None:
    """Skips the attention scores that are masked or never read, and drops a mask that hides nothing."""
    if node.op_type == "Slice":
        return _first_query(edit, node)
    if not _is_masked_attention(node):
        return None
    if _allows_all(edit, node.input[3]):
        return [edit.copy(node, {3: ""})]
    reach = _reach(edit, node.input[3])
    return None if reach is None else [_in_blocks(edit, node, reach)]


def _is_masked_attention(node: onnx.NodeProto) -> bool:
    plain = node.op_type == "Attention" and len(node.input) == 4 and len(node.output) == 1
    return plain and not attributes(node).get("is_causal")


def _first_query(edit: Editor, cut: onnx.NodeProto) -> list[str] | None:
    """Where only the first token's result is kept, attends from that token alone."""
    node = edit.producer(cut.input[0])
    bounds = [np.asarray(edit.constant(name)).tolist() for name in cut.input[1:4]]
    if bounds != [[0], [1], [1]] or not _is_masked_attention(node) or "q_num_heads" not in attributes(node):
        return None

    def first(name: str) -> str:
        return edit.add("Slice", name, ints(0), ints(1), _TOKENS)

    layer = edit.producer(node.input[0])
    linear = layer.op_type == "MatMulIntegerToFloat"
    query = edit.copy(layer, {0: first(layer.input[0])}) if linear else first(node.input[0])
    return [edit.copy(node, {0: query, 3: first(node.input[3])})]


def _in_blocks(edit: Editor, node: onnx.NodeProto, reach: int) -> str:
    """Attends from each block of queries to the keys within its reach only."""
    query, key, value, mask = node.input
    add = edit.add
    length = add("Shape", "ids", start=1)
    size = add("Div", add("Add", length, ints(_BLOCKS - 1)), ints(_BLOCKS))
    blocks = []
    for i in range(_BLOCKS):
        # No block may be empty: in a very short text the last ones repeat a token, which is cut off below.
        start = add("Min", add("Mul", size, ints(i)), add("Sub", length, ints(1)))
        end = add("Add", start, size)
        first, last = add("Max", add("Sub", start, ints(reach)), ints(0)), add("Add", end, ints(reach))
        corners = add("Concat", start, first, axis=0), add("Concat", end, last, axis=0)
        near = [add("Slice", whole, first, last, _TOKENS) for whole in (key, value)]
        queries = add("Slice", query, start, end, _TOKENS)
        # Attention would turn booleans into these numbers on each call. This way the layers share them.
        allowed = add("Slice", mask, *corners, ints(-2, -1))
        penalty = add("Where", allowed, np.array(0, np.float32), np.array(np.finfo(np.float32).min))
        blocks.append(add("Attention", queries, *near, penalty, **attributes(node)))
    return add("Slice", add("Concat", *blocks, axis=-2), ints(0), length, _TOKENS)


def _allows_all(edit: Editor, mask: str) -> bool:
    """Whether a mask is `position >= 0`, which transformers writes for an unpadded text."""
    node = _before_broadcast(edit, mask)
    positions = _before_broadcast(edit, node.input[0]) if node.op_type == "GreaterOrEqual" else None
    if positions is None or positions.op_type != "Range":
        return False
    least, start, step = map(edit.constant, (node.input[1], positions.input[0], positions.input[2]))
    return [np.asarray(value).tolist() for value in (least, start, step)] == [0, 0, 1]


def _before_broadcast(edit: Editor, name: str) -> onnx.NodeProto:
    node = edit.producer(name)
    return _before_broadcast(edit, node.input[0]) if node.op_type in ("Expand", "Unsqueeze") else node


def _reach(edit: Editor, mask: str) -> int | None:
    """The `reach` of a mask of the form `... and abs(query - key) <= reach`."""
    node = edit.producer(mask)
    if node.op_type == "And":
        return next(filter(None, (_reach(edit, name) for name in node.input)), None)
    if node.op_type == "LessOrEqual" and edit.producer(node.input[0]).op_type == "Abs":
        limit = edit.constant(node.input[1])
        return None if limit is None else int(limit.max())
    return None


def without_copies(edit: Editor, node: onnx.NodeProto) -> list[str] | None:
    """Removes the splits and transposes between linear layers and what reads them, which copy data."""
    if node.op_type == "Split" and len(node.input) == 1 and attributes(node).get("axis") in (-1, 2):
        return _products(edit, node.input[0], len(node.output))  # A gated layer.
    if node.op_type != "Reshape" or not (heads := _swapped(edit, node.input[0])):
        return None
    attention = edit.producer(heads)
    plain = attention.op_type == "Attention" and len(attention.input) <= 4
    if not plain or not _joins(edit, node.output[0], heads):
        return None
    # Attention and RotaryEmbedding also take (1, tokens, heads * width), which is what linear layers give.
    flat = [_flat(edit, name) for name in attention.input[:3]]
    if not all(flat):
        return None
    queries, keys = (edit.shape(name)[1] for name in attention.input[:2])
    return [edit.copy(attention, dict(enumerate(filter(None, flat))), q_num_heads=queries, kv_num_heads=keys)]


def _flat(edit: Editor, heads: str) -> str | None:
    """For a value of shape (1, heads, tokens, width), the same data as (1, tokens, heads * width)."""
    node = edit.producer(heads)
    if node.op_type == "RotaryEmbedding" and (flat := _flat(edit, node.input[0])):
        return edit.copy(node, {0: flat}, num_heads=edit.shape(node.input[0])[1])
    node = edit.producer(_swapped(edit, heads))
    if node.op_type == "Reshape" and _joins(edit, node.input[0], heads):
        return str(node.input[0])
    # One layer may give query, key and value together, as (1, tokens, 3, heads, width). This is one of the 3.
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
    swaps = node.op_type == "Transpose" and attributes(node).get("perm") == [0, 2, 1, 3]
    return node.input[0] if swaps else ""


def _joins(edit: Editor, flat: str, heads: str, times: int = 1) -> bool:
    """Whether `flat` has the shape of `heads` with its heads joined, `times` over."""
    shape = edit.shape(heads)
    return len(shape) == 4 and edit.shape(flat) == [1, 0, times * shape[1] * shape[3]] and all(shape[1::2])


def _products(edit: Editor, name: str, parts: int) -> list[str] | None:
    """Splits a linear layer into equal parts, each with its own matrix product, and names their outputs."""
    node = edit.producer(name)
    if (weight := edit.weight(node)) is None or weight.ndim != 2 or weight.shape[1] % parts:
        return None
    return [edit.copy(node, {1: part}) for part in np.split(weight, parts, axis=1)]
