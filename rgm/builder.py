"""Building a graph one op at a time, with every type checked as it is added."""

from collections.abc import Mapping, Sequence

from rgm import ops
from rgm.errors import ConfigError, suggest
from rgm.frames.groups import Group
from rgm.graph import limits
from rgm.graph.nodes import Graph, Node, Parameter
from rgm.graph.op import require
from rgm.ragged import InputType


class Builder:
    """Builds a model graph. A mistake raises a `ConfigError` that says what is wrong; the caller adds where.

    Args:
        inputs: The type of each field of the data.

    Example:
        builder = Builder({"x": InputType("dense", 4, 0)})
        weights = builder.weights(Parameter("w", 4, 2))
        builder.name("y", builder.add(ops.Linear(), builder.input("x"), weights))
        graph = builder.finish(outputs=["y"])
    """

    def __init__(self, inputs: Mapping[str, InputType]) -> None:
        self.inputs = dict(inputs)
        self.parameters: dict[str, Parameter] = {}
        self.layers: dict[str, Node] = {}
        self.layer = ""  # the layer that new nodes belong to
        self._memories: dict[Node, Node | None] = {}
        self._steps: dict[Group, Node] = {}
        self._shared: dict[tuple[ops.Op, tuple[Node, ...]], Node] = {}

    def add(self, op: ops.Op, *inputs: Node) -> Node:
        """Add a node, and check its type.

        Args:
            op: What it computes.
            inputs: Its inputs. Those from enclosing scopes are brought into the innermost one as static inputs.
        """
        if not op.crosses_scopes and inputs:
            scope = max((node.type.scope for node in inputs), key=lambda group: len(group.chain))
            inputs = tuple(self.bring(node, scope) for node in inputs)
        if (op, inputs) in self._shared:
            return self._shared[op, inputs]
        node = Node(op, inputs, op.check(*(each.type for each in inputs)), self.layer)
        limits.check_value(node.type)
        if isinstance(op, ops.Steps):
            if self._steps.setdefault(op.group, node) is not node:
                raise ConfigError(f"group '{op.group.name}' is opened twice")
        elif isinstance(op, ops.Memory):
            self._memories[node] = None
        elif op.is_shared:
            self._check_source(op)
            self._shared[op, inputs] = node
        return node

    def input(self, name: str) -> Node:
        """The node for the field `name` of the data."""
        if name not in self.inputs:
            raise ConfigError(f"the data has no field '{name}'. {suggest(name, self.inputs)}")
        given = self.inputs[name]
        return self.add(ops.Input(name, given.kind, given.size, given.depth))

    def weights(self, parameter: Parameter) -> Node:
        """The node for the whole of `parameter`. Equal names share one, whose first use fixes its settings."""
        limits.check_parameter(parameter)
        known = self.parameters.setdefault(parameter.name, parameter)
        if known.size != parameter.size:
            raise ConfigError(
                f"parameter '{parameter.name}' is {known.height} x {known.width} where it is first used,"
                f" but {parameter.height} x {parameter.width} here"
            )
        return self.add(ops.Weights(parameter.name, parameter.height, parameter.width))

    def part(self, weights: Node, offset: int, height: int, width: int) -> Node:
        """The node for a row-major matrix within some weights.

        Args:
            weights: A node of weights.
            offset: The element of those at which the matrix starts.
            height: Its rows.
            width: Its columns.
        """
        assert isinstance(weights.op, ops.Weights)
        return self.add(ops.Weights(weights.op.name, height, width, weights.op.offset + offset))

    def steps(self, group: Group) -> Node:
        """The node that opened `group`."""
        return self._steps[group]

    def bring(self, node: Node, scope: Group) -> Node:
        """A node's value as a static input of a group.

        Args:
            node: Any node. Weights are returned as they are.
            scope: The node's own scope, or a group at any depth within that.
        """
        if node.is_weights or node.type.scope is scope:
            return node
        if scope.parent is None or not node.type.scope.encloses(scope):
            raise ConfigError(
                f"'{node.layer}' belongs to group '{node.type.scope.name}' and is used outside it."
                " Return it from the step function, and use what the group returns."
            )
        return self.add(ops.Static(), self._steps[scope], self.bring(node, scope.parent))

    def remember(self, memory: Node, source: Node) -> None:
        """Close a recurrence.

        Args:
            memory: A `Memory` node.
            source: The node of the same group whose previous value it holds, from the second step on.
        """
        held, given = memory.type, source.type
        if not isinstance(memory.op, ops.Memory) or given.scope is not held.scope:
            raise ConfigError(f"'{memory.layer}' is not a memory in the group of '{source.layer}'")
        fits = given.width <= held.width if held.kind == "ids" else given.width == held.width
        if not fits or (given.kind, given.depth) != (held.kind, held.depth):
            raise ConfigError(f"the memory holds {held}, but '{source.layer}' gives it {given}")
        self._memories[memory] = source

    def memories_of(self, source: Node) -> list[Node]:
        """The memories that remember `source`."""
        return [memory for memory, remembered in self._memories.items() if remembered is source]

    def name(self, name: str, node: Node) -> Node:
        """Make a node a layer, which can be asked for by name, and return it.

        Args:
            name: The layer's name.
            node: A value, not weights or steps.
        """
        if node.type.kind in ("weights", "steps"):
            raise ConfigError(f"'{name}' is not a value, so it cannot be a layer")
        self.layers[name] = node
        return node

    def finish(self, costs: Sequence[str] = (), outputs: Sequence[str] = (), prints: Sequence[str] = ()) -> Graph:
        """The finished graph. Every memory must have been given its source.

        Args:
            costs: The layers whose sum is minimised, which must be dense.
            outputs: The layers that are computed by default.
            prints: The layers that are printed in training.
        """
        memories = {memory: source for memory, source in self._memories.items() if source}
        layers, parameters, inputs = dict(self.layers), dict(self.parameters), dict(self.inputs)
        graph = Graph(layers, memories, parameters, inputs, tuple(costs), tuple(outputs), tuple(prints))
        for name in (*costs, *outputs, *prints):
            graph.layer(name)
        for name in costs:
            given = self.layers[name].type
            require(given.kind == "dense", f"'{name}' holds {given}, so it cannot be a cost")
        for memory in self._memories:
            require(memory in memories, f"memory '{memory.layer}' has nothing to remember")
        return graph

    def _check_source(self, op: ops.Op) -> None:
        """Raise a `ConfigError` if an op reads a field or a parameter otherwise than it was declared."""
        if isinstance(op, ops.Input) and self.inputs.get(op.name) != InputType(op.kind, op.size, op.depth):
            raise ConfigError(f"input '{op.name}' is not declared as it is used")
        if isinstance(op, ops.Weights):
            known = self.parameters.get(op.name)
            if known is None or op.offset + op.height * op.width > known.size:
                raise ConfigError(f"parameter '{op.name}' does not hold the {op.height} x {op.width} that is read")
