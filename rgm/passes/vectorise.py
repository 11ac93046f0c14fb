"""Vectorising: from a model graph to a flat one, where a node is one matrix and groups are only gathers and loops."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

from rgm.errors import ConfigError
from rgm.frames import checks, spaces
from rgm.frames.groups import ROOT
from rgm.frames.sorting import exit_index
from rgm.frames.spaces import Index, IndexExpr, Space, Use
from rgm.graph.nodes import Graph, Node
from rgm.ops import Op
from rgm.ops.borders import Cotangent
from rgm.ops.gather import Gather, Known
from rgm.ops.taps import Observe, Output, SumAll
from rgm.passes.rewrite import flat_node


@dataclass(frozen=True)
class Request:
    """What a run must compute, by layer name. Everything that it does not need is left out, inputs included.

    Args:
        values: The layers whose values the caller gets.
        totals: The layers of which it gets only the sum and the number of rows.
        costs: The same, and the backward pass starts from these.
        gradients: The layers whose gradients it gets.
        training: Whether dropout is on.
        backward: Whether there is a backward pass.
        truncate: Gradients stop at multiples of this many outermost steps.
        seeds: The layers whose gradient (cotangent) the caller supplies.
        frozen: Whether the backward pass leaves the parameters' gradients alone.
        precision: That of the factors in products with weights: 'float32' or 'bfloat16'.
    """

    values: tuple[str, ...] = ()
    totals: tuple[str, ...] = ()
    costs: tuple[str, ...] = ()
    gradients: tuple[str, ...] = ()
    training: bool = False
    backward: bool = False
    truncate: int | None = None
    seeds: tuple[str, ...] = ()
    frozen: bool = False
    precision: str = "float32"

    @property
    def layers(self) -> tuple[str, ...]:
        """All layers that must be computed."""
        return (*self.costs, *self.totals, *self.values, *self.seeds)

    @property
    def learns(self) -> bool:
        """Whether the run gives the parameters gradients."""
        return self.backward and not self.frozen


def vectorise(graph: Graph, request: Request) -> Graph:
    """The flat graph that computes a request for a whole batch.

    Args:
        graph: A model graph.
        request: What to compute.

    Returns:
        A graph whose layers are its sinks: "total of ...", "value of ..." and "seed of ...".
    """
    return GraphVectoriser(graph, request).run()


class GraphVectoriser:
    """The `Vectoriser` for one run of `vectorise`."""

    def __init__(self, graph: Graph, request: Request) -> None:
        self.training, self.truncate = request.training, request.truncate
        units = Space(ROOT, IndexExpr(lambda plan: plan.sample_count))
        self.samples = Index(units, Use.SELECTION, lambda plan: plan.samples)
        self._graph, self._request = graph, request
        self._flat: dict[Node, Node] = {}
        self._carried: dict[Node, Node] = {}
        self._checks: dict[tuple[Space, Space], IndexExpr[None]] = {}
        self._other_checks: list[IndexExpr[None]] = []
        self._current: Node

    def run(self) -> Graph:
        """Build the flat graph."""
        request = self._request
        observed: dict[Node, list[str]] = {}
        for name in request.gradients:
            observed.setdefault(self._graph.layer(name), []).append(name)
        for node in self._graph.needed_by(map(self._graph.layer, request.layers)):
            self._current = node
            flat = node.op.vectorise(self, node, *(self._flat[each] for each in node.inputs))
            if node in self._graph.memories:
                self._carried[node] = flat
            if node in observed and node.type.kind == "dense":
                flat = self.node(Observe(tuple(observed[node])), [flat], flat.space, _caller_order(flat.space))
            self._flat[node] = flat
        sinks = {f"total of {name}": self._total(name) for name in (*request.costs, *request.totals)}
        sinks |= {f"value of {name}": self._output(name) for name in request.values}
        sinks |= {f"seed of {name}": self._seed(name) for name in request.seeds}
        memories = {flat: self._flat[self._graph.memories[memory]] for memory, flat in self._carried.items()}
        return replace(
            self._graph, layers=sinks, memories=memories, checks=(*self._checks.values(), *self._other_checks)
        )

    def node(self, op: Op, inputs: Sequence[Node], space: Space, *plans: IndexExpr[Any]) -> Node:
        return flat_node(op, inputs, self._current.type, self._current.layer, space, plans)

    def known(self, ids: Index) -> Node:
        return self.node(Known(), (), ids.space, ids)

    def gather(self, sources: Sequence[Node], indexes: Sequence[Index]) -> Node:
        if len(sources) == 1 and isinstance(sources[0].op, Known):
            return self.known(spaces.compose(sources[0].indexes[0], indexes[0]))
        return self.node(Gather(), sources, indexes[0].space, *indexes)

    def source_space(self, memory: Node) -> Callable[[], Space]:
        return lambda: self._flat[self._graph.memories[memory]].space

    def align(self, first: Node, second: Node, depth: int | None = None, user: str = "") -> list[IndexExpr[None]]:
        ours, theirs = first.space.levels, second.space.levels
        if depth is None and len(ours) != len(theirs):
            pairs = [((ours[0], theirs[0]), (ours[-1], theirs[-1]))]
        else:
            pairs = list(pairwise(zip(ours, theirs, strict=False)))[:depth]
        names, user = (first.layer, second.layer), user or f"'{self._current.layer}'"
        return [
            self._checks.setdefault(inner, checks.same_lengths(outer, inner, names, user))
            for outer, inner in pairs
            if inner[0] is not inner[1]
        ]

    def require(self, check: IndexExpr[None]) -> None:
        self._other_checks.append(check)

    def below(self, ids: Node, limit: int) -> Node:
        if ids.width <= limit:
            return ids
        user = self._current.layer
        if not isinstance(ids.op, Known):
            raise ConfigError(f"'{ids.layer}' gives {ids.type}, but '{user}' takes only ids below {limit}")
        (index,) = ids.indexes
        return replace(ids, plans=(checks.within(index, limit, f"'{ids.layer}'", f", as '{user}' needs"),))

    def _visit(self, name: str) -> Node:
        """Make a layer the current node, and return its flat node."""
        self._current = self._graph.layer(name)
        return self._flat[self._current]

    def _total(self, name: str) -> Node:
        value = self._visit(name)
        if value.type.kind != "dense":
            raise ConfigError(f"'{name}' holds {value.type}, which cannot be summed")
        return self.node(SumAll(name, name in self._request.costs), [value], value.space)

    def _seed(self, name: str) -> Node:
        value = self._visit(name)
        return self.node(Cotangent(name), [value], value.space)

    def _output(self, name: str) -> Node:
        value = self._visit(name)
        if value.space.scope is not ROOT:
            value = self.gather([value], [_caller_order(value.space)])
        return self.node(Output(name), [value], value.space)


def _caller_order(space: Space) -> Index:
    """From the rows of a value as the caller sees them, with a level for each enclosing group, to its own."""
    index = spaces.identity(space) if space.scope is ROOT else exit_index(space)
    while index.space.scope is not ROOT:
        index = spaces.compose(index, exit_index(index.space))
    return index
