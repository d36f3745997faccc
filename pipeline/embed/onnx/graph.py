"""Replaces nodes of an ONNX graph."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

Input = str | NDArray[Any]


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
