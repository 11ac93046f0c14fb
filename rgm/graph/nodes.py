"""The parts of a graph.

A model graph says what happens to one sample. Vectorising it (`rgm.passes.vectorise`) gives a flat graph of the same
classes, in which a node is one matrix for a whole batch and all its steps, and groups have become gathers.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar, cast

from rgm.errors import ConfigError, suggest
from rgm.frames.groups import ROOT, Group
from rgm.frames.spaces import Index, IndexExpr, Space
from rgm.frames.tiles import RowTiles
from rgm.ragged import InputType

if TYPE_CHECKING:
    from rgm.graph.op import Op

Item = TypeVar("Item")
Kind = Literal["dense", "ids", "sparse", "weights", "steps"]


class Loop(NamedTuple):
    """One loop over a group's frames. A group has several when its recurrences can run one after another.

    Args:
        group: The group.
        number: Which of its loops this is.
        tiles: What it steps over in place of frames, if the `tile` pass made it. The group is then `ROOT`.
        runs_backward: Whether each tile's backward pass follows its forward pass at once, in the same loop.
    """

    group: Group
    number: int = 0
    tiles: RowTiles | None = None
    runs_backward: bool = False


@dataclass(frozen=True)
class Type:
    """The static type of a node.

    Args:
        kind: Dense rows, ids or sparse rows, which are values; or weights; or the steps of a group.
        width: The number of columns, or for ids and a search's steps the number of different ids.
        depth: The levels of nesting within one sample or step.
        scope: The group at each step of which it has a value.
        height: For weights, the number of rows.
        field: For sparse rows, the input that holds them.
        ranked: For a search's steps, whether it returns a list of its best paths, and not one path.
    """

    kind: Kind
    width: int
    depth: int = 0
    scope: Group = ROOT
    height: int = 0
    field: str = ""
    ranked: bool = False

    @property
    def levels(self) -> int:
        """The depth of nesting within a sample, with a level for each group around it."""
        return len(self.scope.chain) + self.depth

    def __str__(self) -> str:
        if self.kind == "weights":
            return f"{self.height} x {self.width} weights"
        row = f"ids below {self.width}" if self.kind == "ids" else f"{self.kind} rows of size {self.width}"
        return f"{row} at depth {self.depth}"


@dataclass(frozen=True)
class Quantization:
    """The form in which a frozen parameter is held as small integers and scales (see `rgm.quantization`).

    Args:
        bits: 8 or 4.
        group_size: The rows that share a scale in each column, or -1 for all.
        by_row: Exchange rows and columns in that, as for an embedding table.
        widths: If the parameter is several matrices one after another, as a GRU's is, their widths.
        activations: What it is multiplied by: 'float32', or inputs rounded to 'int8'.
    """

    bits: int
    group_size: int = -1
    by_row: bool = False
    widths: tuple[int, ...] = ()
    activations: str = "float32"


@dataclass(frozen=True)
class Parameter:
    """The specification of a learnt matrix: its shape, its initialisation, and its own optimiser settings.

    Args:
        name: Layers that use one name share the parameter.
        height: Its rows.
        width: Its columns.
        initial_mean: The mean of its normal initial values.
        initial_std: Their standard deviation. None means 1 / sqrt(height).
        initial_range: The bounds of uniform initial values, in place of normal ones.
        is_static: Whether it is frozen.
        learning_rate: A factor on the optimiser's learning rate.
        momentum: In place of the optimiser's, unless None.
        l1_rate: Its L1 regularisation. None means none.
        l2_rate: Its L2 regularisation, in place of the settings', unless None.
        sparse_update: Whether the optimiser updates only the rows that a batch used.
        quantization: Its quantised form, which only a static parameter can have.
    """

    name: str
    height: int
    width: int
    initial_mean: float = 0.0
    initial_std: float | None = None
    initial_range: tuple[float, float] | None = None
    is_static: bool = False
    learning_rate: float = 1.0
    momentum: float | None = None
    l1_rate: float | None = None
    l2_rate: float | None = None
    sparse_update: bool = False
    quantization: Quantization | None = None

    @property
    def size(self) -> int:
        """The number of elements."""
        return self.height * self.width


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """An op applied to inputs. Nodes are immutable, and compare by identity.

    Only the nodes of a flat graph have the last four arguments.

    Args:
        op: What it computes.
        inputs: The nodes that it computes that from.
        type: The type of the result.
        layer: The layer that it is part of, for messages and profiles.
        rows: The rows of its result. Weights have none.
        plans: The indexes and offsets that its kernels read.
        loops: The loops that it runs in, outermost first.
        deferred: Whether the gradient of its weights is taken over many frames at once.
    """

    op: Op
    inputs: tuple[Node, ...]
    type: Type
    layer: str = ""
    rows: Space | None = None
    plans: tuple[IndexExpr[Any], ...] = ()
    loops: tuple[Loop, ...] = ()
    deferred: bool = False

    @property
    def space(self) -> Space:
        """`rows`, of a node that is known to have them."""
        assert self.rows is not None, f"{self} has no rows"
        return self.rows

    @property
    def indexes(self) -> tuple[Index, ...]:
        """`plans`, of a node that has only indexes among them, as a gather does."""
        return cast("tuple[Index, ...]", self.plans)

    @property
    def recurrences(self) -> tuple[Loop, ...]:
        """Those of its `loops` that step over a group's frames."""
        return tuple(loop for loop in self.loops if not loop.tiles)

    @property
    def width(self) -> int:
        return self.type.width

    @property
    def is_weights(self) -> bool:
        return self.type.kind == "weights"

    def __repr__(self) -> str:
        return f"<{self.op} of '{self.layer}'>"


@dataclass(frozen=True, eq=False)
class Graph:
    """A model: the nodes that its named layers depend on. `rgm.builder.Builder` makes one.

    Args:
        layers: The nodes that can be asked for, by name. Names that start with '#' are for internal use.
        memories: Each memory, and the node whose value at the previous step it holds.
        parameters: The parameters' specifications, by name.
        inputs: The type of each field of a batch.
        costs: The layers whose sum is minimised.
        outputs: The layers that are computed by default.
        prints: The layers that are printed in training.
        checks: In a flat graph, what each batch must satisfy.
    """

    layers: Mapping[str, Node]
    memories: Mapping[Node, Node]
    parameters: Mapping[str, Parameter]
    inputs: Mapping[str, InputType]
    costs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    prints: tuple[str, ...] = ()
    checks: tuple[IndexExpr[None], ...] = field(default=(), repr=False)

    @cached_property
    def nodes(self) -> list[Node]:
        """All nodes, each after its inputs."""
        return self.needed_by(self.layers.values())

    @cached_property
    def openings(self) -> dict[Group, Node]:
        """The node that opens each group."""
        return {node.type.scope: node for node in self.nodes if node.type.kind == "steps"}

    def layer(self, name: str) -> Node:
        """The node of the layer `name`. If there is none, raises a `ConfigError` that suggests the nearest name."""
        if name not in self.layers:
            raise ConfigError(f"there is no layer '{name}'. {suggest(name, self.visible_layers)}")
        return self.layers[name]

    @property
    def visible_layers(self) -> dict[str, Node]:
        """The layers that the config made. Those that rgm adds for its own use have names that start with '#'."""
        return {name: node for name, node in self.layers.items() if not name.startswith("#")}

    def inputs_needed_by(self, layer_names: Iterable[str]) -> list[str]:
        """The input fields that the layers `layer_names` depend on, in the order of their nodes."""
        nodes = self.needed_by(map(self.layer, layer_names))
        return [node.op.input_name for node in nodes if node.op.input_name is not None]

    def parameters_by_layer(self) -> dict[str, list[str]]:
        """The names of the parameters that each layer reads. Layers that read none are left out."""
        read: dict[str, list[str]] = {}
        for node in self.nodes:
            for name in (each.op.parameter_name for each in node.inputs):
                if name is not None and name not in read.setdefault(node.layer, []):
                    read[node.layer].append(name)
        return read

    def needed_by(self, roots: Iterable[Node]) -> list[Node]:
        """The nodes `roots` and all that they depend on, through memories too, each after its inputs."""
        return in_order(reachable(roots, self.sources), lambda node: node.inputs)

    def sources(self, node: Node) -> tuple[Node, ...]:
        """The inputs of `node`, and last, for a memory, the node that it remembers."""
        return (*node.inputs, self.memories[node]) if node in self.memories else node.inputs


def in_order(roots: Iterable[Item], before: Callable[[Item], Iterable[Item]]) -> list[Item]:
    """A topological order, found depth first. A cycle is cut where it is met again.

    Args:
        roots: The items to start from.
        before: Gives the items that must come before an item.

    Returns:
        The roots, and all that `before` reaches from them.
    """
    order: list[Item] = []
    seen: set[Item] = set()
    stack: list[tuple[Any, Any]] = [(None, iter(roots))]
    while stack:
        for item in stack[-1][1]:
            if item not in seen:
                seen.add(item)
                stack.append((item, iter(before(item))))
                break
        else:
            order.append(stack.pop()[0])
    return order[:-1]


reachable = in_order  # the same walk, where only the set matters
