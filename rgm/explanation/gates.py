"""A model's graph with a gate on each value of its inputs, which fades that value out.

At 0, a number is 0, which for a scaled field is the training data's average, and an id or a set adds nothing
where it is embedded or counted. The lengths of sequences stay as they are, and so do masks.
"""

from dataclasses import dataclass, replace
from functools import partial

from rgm import ops
from rgm.graph.nodes import Graph, Node
from rgm.passes.rewrite import HasOneUse, derived_node, rewrite
from rgm.ragged import InputType

CHOICE, OUTPUT = "#choice", "#explained"


@dataclass(frozen=True)
class Gated:
    """A graph whose cost, `OUTPUT`, is the last row of one layer times the input `CHOICE`. None of its weights learns.

    Attributes:
        graph: The graph.
        gates: By field, the input and layer that holds its gates, which is nested as the field is. A row of
            numbers has a gate for each, and an id or a set has one.
        ungated: By field, a layer that reads its ids in another way than by embedding them, which no gate can fade.
    """

    graph: Graph
    gates: dict[str, str]
    ungated: dict[str, str]


def with_gates(graph: Graph, layer: str) -> Gated:
    """Put gates on the inputs that the dense layer `layer` depends on."""
    fields = graph.inputs_needed_by([layer])
    gates, ungated = {name: f"#gate of {name}" for name in fields}, dict[str, str]()
    types = {gate: _gate_type(graph.inputs[name]) for name, gate in gates.items()}
    types[CHOICE] = InputType("dense", graph.layers[layer].width)
    inputs = {
        name: derived_node(graph.layers[layer], ops.Input(name, "dense", each.size, each.depth))
        for name, each in types.items()
    }
    # Ids and sets cannot be scaled, so their gates follow their rows until a layer makes numbers of them.
    pending: dict[Node, tuple[str, Node]] = {}  # for each node of ids or sets, its field and its gates

    def rule(node: Node, _: HasOneUse) -> Node:
        add = partial(derived_node, node)
        if (name := node.op.input_name) in gates:
            if node.type.kind == "dense":
                return add(ops.Multiply(), node, inputs[gates[name]])
            pending[node] = name, inputs[gates[name]]
            return node
        read = [each for at, each in enumerate(node.inputs) if each in pending and at not in node.op.shape_inputs]
        if not read or isinstance(node.op, ops.Steps) or (isinstance(node.op, ops.Densify) and node.op.is_mask):
            return node
        field, gate = pending[read[0]]
        if isinstance(node.op, ops.Lookup | ops.Densify | ops.SparseProduct):
            return add(ops.Scale(), node, gate)
        if _only_moves(node, read[0]):
            at = node.inputs.index(read[0])
            pending[node] = field, add(node.op, *node.inputs[:at], gate, *node.inputs[at + 1 :])
        else:
            ungated.update({pending[each][0]: node.layer for each in read})
        return node

    gated = rewrite(replace(graph, layers={layer: graph.layers[layer]}), rule)
    last = gated.layers[layer]
    add = partial(derived_node, last)
    if last.type.depth:
        last = add(ops.FirstOrLast(True, last.type.depth), last)
    output = add(ops.Reduce(1), add(ops.Multiply(), last, inputs[CHOICE]))
    frozen = {name: replace(each, is_static=True) for name, each in graph.parameters.items()}
    whole = Graph(
        {**inputs, OUTPUT: output}, gated.memories, frozen, {**graph.inputs, **types}, (OUTPUT,), (OUTPUT,), ()
    )
    return Gated(whole, gates, ungated)


def _gate_type(field: InputType) -> InputType:
    return field if field.kind == "dense" else InputType("dense", 1, field.depth)


def _only_moves(node: Node, source: Node) -> bool:
    """Whether all of a node's rows are rows of `source`."""
    values = [
        each for at, each in enumerate(node.inputs) if each.type.kind != "steps" and at not in node.op.shape_inputs
    ]
    return node.op.moves_rows and values == [source] and not isinstance(node.op, ops.Memory)
