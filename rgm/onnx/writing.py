"""From symbolic tensors to ONNX's protocol buffers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from rgm.errors import ConfigError
from rgm.graph.nodes import in_order
from rgm.onnx.ports import Port
from rgm.tracing.loops import Body
from rgm.tracing.tensors import Call, Tensor
from rgm.version import __version__

OPSETS, IR_VERSION = {"": 18, "ai.onnx.ml": 2}, 8
MAIN = 0  # in place of a loop's number


def write(inputs: Mapping[str, Port], outputs: Mapping[str, Port], metadata: Mapping[str, str]) -> bytes:
    """The content of an ONNX file that computes some outputs from some inputs, which are given by name."""
    writer = _Writer({port.tensor: name for name, port in inputs.items()})
    for call in in_order((port.tensor.call for port in outputs.values()), _needed_calls):
        writer.add(call)
    nodes = writer.nodes[MAIN]
    nodes += [helper.make_node("Identity", [writer.names[port.tensor]], [name]) for name, port in outputs.items()]
    if (size := sum(each.nbytes for each in writer.constants.values())) > onnx.checker.MAXIMUM_PROTOBUF:
        raise ConfigError(f"the model's weights take {size / 2**30:.1f} GB, and one ONNX file holds at most 2 GB")
    constants = [numpy_helper.from_array(value, name) for name, value in writer.constants.items()]
    model = helper.make_model(
        helper.make_graph(nodes, "model", _declared(inputs), _declared(outputs), constants),
        opset_imports=[helper.make_opsetid(domain, OPSETS[domain]) for domain in sorted(writer.domains)],
        ir_version=IR_VERSION,
        producer_name="rgm",
        producer_version=__version__,
    )
    helper.set_model_props(model, dict(metadata))
    return bytes(model.SerializeToString())


def _declared(ports: Mapping[str, Port]) -> list[onnx.ValueInfoProto]:
    return [
        helper.make_tensor_value_info(name, _type_code(tensor.dtype), [None, *row_shape])
        for name, (tensor, row_shape) in ports.items()
    ]


def _needed_calls(call: Call) -> Iterator[Call]:
    body = call.attributes.get("body")
    return (each.call for each in (*call.inputs, *((*body.variables, *body.results) if body else ())) if each)


def _type_code(dtype: np.dtype[Any]) -> int:
    return int(helper.np_dtype_to_tensor_dtype(dtype))


class _Writer:
    """Puts each call, after those that it needs, into the graph of the innermost loop that it depends on."""

    def __init__(self, inputs: Mapping[Tensor, str]) -> None:
        self.names = _Names({(tensor.call, 0): name for tensor, name in inputs.items()})
        self.nodes: dict[int, list[onnx.NodeProto]] = defaultdict(list)
        self.constants: dict[str, Any] = {}
        self.domains = {""}

    def add(self, call: Call) -> None:
        if call.operator == "Input":
            return
        outputs = self.names.new(call)
        if call.operator == "Constant":
            self.constants[outputs[0]] = call.attributes["value"]
        elif call.operator != "Variable":
            attributes = {key: self._attribute(value) for key, value in call.attributes.items()}
            attributes["name"] = f"{attributes.get('name', call.operator)} ({outputs[0]})"  # no two may be the same
            self.domains.add(attributes.get("domain", ""))
            inputs = [self.names[each] if each else "" for each in call.inputs]
            node = helper.make_node(call.operator, inputs, outputs, **attributes)
            self.nodes[max(call.loops, default=MAIN)].append(node)

    def _attribute(self, value: Any) -> Any:
        if isinstance(value, Body):
            return self._graph(value)
        if isinstance(value, np.ndarray):
            return numpy_helper.from_array(value)
        return _type_code(value) if isinstance(value, np.dtype) else value

    def _graph(self, body: Body) -> onnx.GraphProto:
        """A loop's body. Each output must be a result of one of its own nodes. Types follow from those outside."""
        nodes, outputs = self.nodes.pop(body.number, []), list[str]()
        made = {name for node in nodes for name in node.output}
        for place, name in enumerate(map(self.names.__getitem__, body.results)):
            outputs.append(name if name in made and name not in outputs else f"{self.names[body.variables[0]]}.{place}")
            if outputs[-1] != name:
                nodes.append(helper.make_node("Identity", [name], outputs[-1:]))
        scalars = [helper.make_tensor_value_info(self.names[x], _type_code(x.dtype), ()) for x in body.variables[:2]]
        states = _untyped([self.names[each] for each in body.variables[2:]])
        return helper.make_graph(nodes, "step", [*scalars, *states], _untyped(outputs))


def _untyped(names: Sequence[str]) -> list[onnx.ValueInfoProto]:
    return list(map(helper.make_empty_tensor_value_info, names))


class _Names:
    """The name of each tensor in the file. Those of rgm's own start with '#', as no field's or layer's does."""

    def __init__(self, known: dict[tuple[Call, int], str]) -> None:
        self._known = known

    def new(self, call: Call) -> list[str]:
        return [self._known.setdefault((call, output), f"#{len(self._known)}") for output in range(call.outputs)]

    def __getitem__(self, tensor: Tensor) -> str:
        return self._known[tensor.call, tensor.output]
