"""A graph for larger vocabularies: which widths and parameters follow a vocabulary, and where their new places lie.

An *axis* is the columns of a value, or the rows or columns of a parameter. Ops tie axes together, as a lookup ties its
ids to its table's rows. Growth spreads from the inputs along those ties, and through the ops that rearrange columns.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rgm import ops
from rgm.builder import Builder
from rgm.errors import ConfigError
from rgm.graph.nodes import Graph, Node
from rgm.ragged.value import Array

MEAN = -1  # in place of a source: the mean of all old places
ROWS, COLUMNS = 0, 1

Axis = Hashable  # a node, or a parameter's name with `ROWS` or `COLUMNS`

# Ops by which of their inputs have the columns of the result.
_OF_NUMBERS = (ops.Activate, ops.Affine, ops.Broadcast, ops.ClipGradient, ops.Power, ops.Scale, ops.Softmax)
_OF_IDS = (ops.Densify, ops.DrawId, ops.MaxId, ops.PreviousId)
_OF_SEQUENCES = (ops.Chunk, ops.Expand, ops.FirstOrLast, ops.Flatten, ops.Pool, ops.Regroup)
_LIKE_FIRST = _OF_NUMBERS + _OF_IDS + _OF_SEQUENCES
_LIKE_LAST = (ops.Enter, ops.Exit, ops.Static)
_LIKE_ALL = (ops.Add, ops.IfTraining, ops.Join, ops.Multiply, ops.Shift)
_LIKE_NONE = (ops.Constant, ops.ConstantId, ops.Input, ops.ItemList, ops.RepeatScores, ops.Steps, ops.Uniform)
_COMPARING = (ops.CrossEntropy, ops.Mismatch, ops.SetCrossEntropy)
_SIZED = (ops.ConstantId, ops.Densify, ops.Input, ops.Memory, ops.Search, ops.Uniform)  # their `size` is their width


@dataclass(frozen=True)
class Growth:
    """How an axis grows. Its old places keep their order.

    Args:
        sources: For each place, the old one whose weights it takes, or `MEAN`.
        is_new: Which places are new.
    """

    sources: Array
    is_new: Array

    @classmethod
    def appending(cls, size: int, added: int = 0, source: int = MEAN) -> Growth:
        """An axis whose new places follow the old ones, and all start from one `source`."""
        return cls(np.append(np.arange(size), np.full(added, source)), np.arange(size + added) >= size)

    @classmethod
    def joined(cls, parts: Sequence[Growth]) -> Growth:
        """Some axes side by side."""
        starts = np.cumsum([0, *(each.old_size for each in parts[:-1])])
        sources = [each.shifted(1, start) for each, start in zip(parts, starts, strict=True)]
        return cls(np.concatenate(sources), np.concatenate([each.is_new for each in parts]))

    def __len__(self) -> int:
        return len(self.sources)

    @property
    def old_size(self) -> int:
        return int(np.count_nonzero(~self.is_new))

    def repeated(self, times: int, each: bool) -> Growth:
        """The axis as `ops.Repeat` leaves it."""
        if not each:
            return Growth.joined([self] * times)
        return Growth(
            np.column_stack([self.shifted(times, k) for k in range(times)]).ravel(), self.is_new.repeat(times)
        )

    def shifted(self, stride: int, start: int) -> Array:
        """The sources, within a larger axis that has this one's old places at a stride."""
        return np.where(self.sources == MEAN, MEAN, self.sources * stride + start)

    def apply(self, values: Array, axis: int) -> Array:
        """Grow a matrix along one of its axes."""
        return np.concatenate([values, values.mean(axis, keepdims=True)], axis).take(self.sources, axis)


class GraphGrowth:
    """The growth of all of a graph's axes.

    Args:
        graph: The graph.
        inputs: The growth of each input that grows.
        targets: The inputs that are predicted. The columns that score their new classes start from the mean, which
            never is the highest score.

    Raises:
        ConfigError: A layer cannot follow.
    """

    def __init__(self, graph: Graph, inputs: Mapping[str, Growth], targets: Collection[str]) -> None:
        self._graph = graph
        self._parents: dict[Axis, Axis] = {}  # a union-find forest of the ties
        self._rules: list[tuple[Node, Axis, Callable[[], Growth]]] = []
        self._growths: dict[Axis, Growth] = {}
        unexplained = [node for node in graph.nodes if not self._relate(node)]
        sources = [node for node in graph.nodes if node.op.input_name in inputs]
        self._growths = {self._root(node): inputs[str(node.op.input_name)] for node in sources}
        self._predicted = {self._root(node) for node in sources if node.op.input_name in targets}
        self._spread()
        for node in sources:
            self._require_same(node, node, inputs[str(node.op.input_name)])
        for node in unexplained:
            if any(self._grows(axis) for each in (node, *node.inputs) for axis in self._axes(each)):
                raise _refusal(node)

    def grown_graph(self) -> Graph:
        """The same graph, built again with the new sizes."""
        graph = self._graph
        new: dict[Node, Node] = {}
        sizes = {node.op.input_name: self._size(node, node.width) for node in graph.nodes}
        builder = Builder({name: replace(each, size=sizes.get(name, each.size)) for name, each in graph.inputs.items()})
        for name, each in graph.parameters.items():
            height, width = self._size((name, ROWS), each.height), self._size((name, COLUMNS), each.width)
            builder.parameters[name] = replace(each, height=height, width=width)
        for node in graph.nodes:
            builder.layer = node.layer
            try:
                new[node] = builder.add(replace(node.op, **self._changes(node)), *(new[each] for each in node.inputs))
            except ConfigError:
                raise _refusal(node) from None
            if new[node].width != self._size(self._columns(node), node.width):
                raise _refusal(node)
        for memory in (node for node in graph.nodes if node in graph.memories):
            builder.remember(new[memory], new[graph.memories[memory]])
        for name, node in graph.layers.items():
            builder.name(name, new[node])
        return builder.finish(graph.costs, graph.outputs, graph.prints)

    def grown_values(self, parameters: Mapping[str, Array]) -> dict[str, Array]:
        """The new values of the parameters that grow. Every old weight is kept."""
        grown: dict[str, Array] = {}
        for name, each in self._graph.parameters.items():
            for side in (side for side in (ROWS, COLUMNS) if self._grows((name, side))):
                if each.quantization:
                    raise ConfigError(f"parameter '{name}' is quantised, so it cannot grow. Grow the float checkpoint.")
                growth = self._growths[root := self._root((name, side))]
                if growth.old_size != (each.height, each.width)[side]:
                    raise ConfigError(f"parameter '{name}' has another size than its vocabulary, so it cannot grow")
                if side == COLUMNS and root in self._predicted:
                    growth = replace(growth, sources=np.where(growth.is_new, MEAN, growth.sources))
                grown[name] = growth.apply(grown[name] if name in grown else parameters[name], side)
        return grown

    def _relate(self, node: Node) -> bool:
        """Note what a node's op says of its axes. Returns whether it is known how that op grows."""
        op, tie, rows = node.op, self._tie, self._rows
        own, given = self._columns(node), [self._columns(each) for each in node.inputs]
        match op:
            case ops.Weights():  # a parameter that is read in parts has no way to say which of them grow
                return rows(node) != (node, ROWS)
            case ops.Lookup() | ops.SparseProduct() | ops.Linear():
                inner, outer = rows(node.inputs[1]), given[1]
                inner, outer = (outer, inner) if isinstance(op, ops.Linear) and op.transposed else (inner, outer)
                tie(given[0], inner)
                tie(own, outer, *given[2:])
            case ops.Memory():
                tie(own, self._graph.memories[node], *given[1:])
            case ops.Concat():
                self._rules.append((node, own, lambda: Growth.joined([self._growth(each) for each in node.inputs])))
            case ops.Repeat(times=times, each=each):
                self._rules.append((node, own, lambda: self._growth(node.inputs[0]).repeated(times, each)))
            case ops.Reduce():
                return not op.each or op.size == 1
            case ops.RecentItems():
                tie((node, "items"), *node.inputs[1].inputs[:1])
            case ops.AddAtItems():
                tie(own, given[0], *map(rows, node.inputs[2].inputs[2:]))  # the table of `RepeatScores`
            case ops.SampledSoftmaxCost():
                tie(*node.inputs[1].inputs[:1], *map(rows, node.inputs[5:]))
            case ops.CrfCost() | ops.Viterbi():
                tie(*given, *([own] if isinstance(op, ops.Viterbi) else []))
                ends, (scores, *_, table) = Growth.appending(2), node.inputs  # two rows score the start and the end
                self._rules.append((node, rows(table), lambda: Growth.joined([ends, self._growth(scores)])))
            case ops.Generated():
                tie(*given, *([] if op.scores else [own]))
            case _ if isinstance(op, _COMPARING):
                tie(*given)
            case _ if isinstance(op, _LIKE_FIRST):
                tie(own, given[0])
            case _ if isinstance(op, _LIKE_LAST):
                tie(own, given[-1])
            case _ if isinstance(op, _LIKE_ALL):
                tie(own, *given)
            case _:
                return isinstance(op, _LIKE_NONE)
        return True

    def _changes(self, node: Node) -> dict[str, Any]:
        """The attributes of a node's op that follow its axes."""
        op, width = node.op, self._size(self._columns(node), node.width)
        match op:
            case ops.Weights():
                return {"height": self._size(self._rows(node), op.height), "width": width}
            case ops.Repeat():  # it may be repeated once for each id
                return {"times": width // len(self._growth(node.inputs[0]))}
            case ops.RecentItems():
                return {"size": self._size((node, "items"), op.size)}
            case ops.SampledSoftmaxCost():
                classes = self._size(self._rows(node.inputs[5]), op.classes)
                return {"classes": classes, "tickets": op.tickets + (1,) * (classes - op.classes)}
        return {"size": width} if isinstance(op, _SIZED) else {}

    def _spread(self) -> None:
        """Apply the rules until nothing more grows. A tie may lead back to an earlier one."""
        for _ in self._rules:
            before = {root: len(each) for root, each in self._growths.items()}
            for _, axis, rule in self._rules:
                if (growth := rule()).is_new.any():
                    self._growths[self._root(axis)] = growth
            if before == {root: len(each) for root, each in self._growths.items()}:
                break
        for node, axis, rule in self._rules:
            if (growth := rule()).is_new.any():
                self._require_same(node, axis, growth)

    def _require_same(self, node: Node, axis: Axis, growth: Growth) -> None:
        if not np.array_equal(self._growths[self._root(axis)].is_new, growth.is_new):
            raise _refusal(node)

    def _axes(self, node: Node) -> list[Axis]:
        if (name := node.op.parameter_name) is None:
            return [node]
        return [(name, ROWS), (name, COLUMNS), (node, ROWS), (node, COLUMNS)]

    def _rows(self, weights: Node) -> Axis:
        return self._side(weights, ROWS)

    def _columns(self, node: Node) -> Axis:
        return self._side(node, COLUMNS) if node.is_weights else node

    def _side(self, weights: Node, side: int) -> Axis:
        """An axis of some weights: the parameter's own where they are all of it, or a vector of it turned round."""
        whole, shape = self._graph.parameters[str(weights.op.parameter_name)], (weights.type.height, weights.width)
        if shape == (whole.height, whole.width):
            return whole.name, side
        return (whole.name, 1 - side) if 1 in shape and shape == (whole.width, whole.height) else (weights, side)

    def _tie(self, first: Axis, *others: Axis) -> None:
        for other in others:
            if (root := self._root(other)) != self._root(first):
                self._parents[root] = self._root(first)

    def _root(self, axis: Axis) -> Axis:
        while axis in self._parents:
            axis = self._parents[axis]
        return axis

    def _grows(self, axis: Axis) -> bool:
        return self._root(axis) in self._growths

    def _growth(self, node: Node) -> Growth:
        return self._growths.get(self._root(node)) or Growth.appending(node.width)

    def _size(self, axis: Axis, old: int) -> int:
        growth = self._growths.get(self._root(axis))
        return len(growth) if growth and growth.old_size == old else old


def _refusal(node: Node) -> ConfigError:
    return ConfigError(
        f"layer '{node.layer}' cannot grow with the vocabularies and keep what it has learnt."
        " Train without --grow, or train a new model."
    )
