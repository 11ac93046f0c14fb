"""The parts of a graph.

A model graph says what happens to one sample. Vectorising it (`rgm.passes.unroll`) gives a flat graph of the same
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
from rgm.ragged import InputType

if TYPE_CHECKING:
    from rgm.graph.op import Op

Item = TypeVar("Item")
Kind = Literal["dense", "ids", "sparse", "weights", "steps"]


class Loop(NamedTuple):
    """One run through a group's frames. A group has several when its recurrences can run one after another."""

    group: Group
    number: int = 0


@dataclass(frozen=True)
class Type:
    """`width` counts columns, or for ids the values that they can take. `depth` counts levels within one step."""

    kind: Kind
    width: int
    depth: int = 0
    scope: Group = ROOT
    height: int = 0  # of weights
    field: str = ""  # the input that holds sparse rows
    ranked: bool = False

    def __str__(self) -> str:
        if self.kind == "weights":
            return f"{self.height} x {self.width} weights"
        row = f"ids below {self.width}" if self.kind == "ids" else f"{self.kind} rows of size {self.width}"
        return f"{row} at depth {self.depth}"


@dataclass(frozen=True)
class Quantization:
    """How a frozen parameter is held as small integers and scales (see `rgm.quantization`)."""

    bits: int
    group_size: int = -1  # rows that share a scale in each column, or -1 for all
    by_row: bool = False  # for a table: the same, with rows and columns exchanged
    widths: tuple[int, ...] = ()  # where it is several matrices one after another, as a GRU's is


@dataclass(frozen=True)
class Parameter:
    """A matrix that is learnt: its shape, how it starts, and where its update differs from the optimiser's."""

    name: str
    height: int
    width: int
    initial_mean: float = 0.0
    initial_std: float | None = None  # 1 / sqrt(height) when None
    initial_range: tuple[float, float] | None = None  # uniform, in place of the normal
    is_static: bool = False
    learning_rate: float = 1.0
    momentum: float | None = None
    l1_rate: float | None = None
    l2_rate: float | None = None
    sparse_update: bool = False
    quantization: Quantization | None = None  # only with is_static

    @property
    def size(self) -> int:
        return self.height * self.width


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    op: Op
    inputs: tuple[Node, ...]
    type: Type
    layer: str = ""  # the layer that it is part of, for messages and profiles
    # In flat graphs only:
    rows: Space | None = None
    plans: tuple[IndexExpr[Any], ...] = ()  # indexes and offsets that its kernels read
    loops: tuple[Loop, ...] = ()  # outermost first
    deferred: bool = False  # its weights' gradient is taken over many frames at once

    @property
    def space(self) -> Space:
        assert self.rows is not None, f"{self} has no rows"
        return self.rows

    @property
    def indexes(self) -> tuple[Index, ...]:
        """The plans of an op that has only indexes, as a gather does."""
        return cast("tuple[Index, ...]", self.plans)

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
    """A model. Layers are the nodes that can be asked for by name; `costs`, `outputs` and `prints` name some."""

    layers: Mapping[str, Node]
    memories: Mapping[Node, Node]  # each memory, and the node whose previous step it holds
    parameters: Mapping[str, Parameter]
    inputs: Mapping[str, InputType]
    costs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    prints: tuple[str, ...] = ()
    checks: tuple[IndexExpr[None], ...] = field(default=(), repr=False)  # flat graphs: what a batch must satisfy

    @cached_property
    def nodes(self) -> list[Node]:
        """All nodes, each after its inputs."""
        return self.needed_by(self.layers.values())

    def layer(self, name: str) -> Node:
        """The node of the layer `name`. If there is none, raises a `ConfigError` that suggests the nearest name."""
        if name not in self.layers:
            known = (each for each in self.layers if not each.startswith("#"))
            raise ConfigError(f"there is no layer '{name}'. {suggest(name, known)}")
        return self.layers[name]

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
        """The nodes that these depend on, through memories too, each after its inputs."""
        return in_order(reachable(roots, self.sources), lambda node: node.inputs)

    def sources(self, node: Node) -> tuple[Node, ...]:
        """The inputs of a node, and last, for a memory, the node that it remembers."""
        return (*node.inputs, self.memories[node]) if node in self.memories else node.inputs


def in_order(roots: Iterable[Item], before: Callable[[Item], Iterable[Item]]) -> list[Item]:
    """Depth first, each item after those that must come before it. A cycle is cut where it is met again."""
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
