"""From a model graph to symbolic tensors.

This translates the model's own graph and not a flat one, so the ops that only passes make need no translation.

A node is computed for all samples and steps at once, in the order in which the caller has them. Only a recurrence, the
nodes on the cycles through some memories, becomes a `Loop`. Its sequences are sorted by length, so those that are live
at a step come first, and nothing is computed for the others. A loop is nested in another only if it is on that one's
cycle, as an inner group that starts from the outer memory is.

ONNX's own LSTM and GRU are not used. They compute on padding, and they lack the ceiling of rgm's sigmoid.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce

import numpy as np

from rgm.frames.groups import ROOT, Group
from rgm.graph.nodes import Graph, Node, in_order, reachable
from rgm.graph.op import untranslated
from rgm.ops import Static
from rgm.ragged.value import Array
from rgm.tracing.loops import Step, joining_loop, loop
from rgm.tracing.nested import Entries, Nested, Padding, differs, lengths_of, offsets_of, owners, positions, tally
from rgm.tracing.tensors import Tensor, arange, call, failure_if, full, largest, scatter

Values = dict[Node, Nested]


def needed_nodes(graph: Graph) -> list[Node]:
    """The nodes that a graph's file computes. Raises a `ConfigError` that names the layer of any that it cannot."""
    nodes = reachable(map(graph.layer, graph.outputs), lambda node: _sources(graph, node))
    for node in reversed(nodes):
        if node.op.onnx_refusal:
            raise untranslated(node)
    return nodes


def needed_fields(graph: Graph) -> list[str]:
    """The fields that a graph's file reads, in the order in which the graph declares them."""
    read = {node.op.input_name for node in needed_nodes(graph)}
    return [name for name in graph.inputs if name in read]


def _sources(graph: Graph, node: Node) -> tuple[Node, ...]:
    """The nodes that a node's translation reads, and last, for a memory, the node that it remembers."""
    return (*node.op.onnx_inputs(node), *graph.sources(node)[len(node.inputs) :])


@dataclass(frozen=True)
class Translator:
    """The `Exporter` for the main graph, or for the body of one loop.

    Attributes:
        graph: The model.
        parameters, fields, entries: As in `Exporter`.
        scope: The group whose live steps are the outermost items of values here. At the root they are the samples.
        checks: Scalars that are 0, and whose computation fails on a bad batch.
    """

    graph: Graph
    parameters: Mapping[str, Array]
    fields: Mapping[str, Nested]
    entries: Mapping[str, Entries]
    scope: Group = ROOT
    checks: dict[Tensor, None] = field(default_factory=dict)

    @property
    def sample_count(self) -> Tensor:
        return next(iter(self.fields.values())).count()

    def refuse(self, is_wrong: Tensor, problem: str) -> None:
        self.checks[failure_if(is_wrong, problem)] = None

    def align(self, node: Node, first: tuple[Tensor, ...], second: tuple[Tensor, ...]) -> None:
        if len(first) != len(second):
            groups = len(node.type.scope.chain) - len(self.scope.chain)
            first, second = (_in_rows(first[groups:], second[groups:]),), (_in_rows(second[groups:], first[groups:]),)
        for ours, theirs in zip(first, second, strict=True):
            if ours != theirs:
                self.refuse(differs(ours, theirs), f"the inputs of '{node.layer}' must have equal lengths")

    def outputs(self) -> dict[str, Nested]:
        """The values of the graph's outputs, by name."""
        nodes = {name: self.graph.layer(name) for name in self.graph.outputs}
        values = self._translate(needed_nodes(self.graph), {}, set(nodes.values()))
        return {name: values[node] for name, node in nodes.items()}

    def _translate(self, nodes: Sequence[Node], known: Values, wanted: Collection[Node]) -> Values:
        """The values of at least those `nodes` that are `wanted`, given all else that they read."""
        values, members = dict(known), set(nodes)
        sources = {node: [each for each in _sources(self.graph, node) if each in members] for node in nodes}
        for part in _components(sources):
            if any(node in self.graph.memories for node in part):
                read = {each for node in members.difference(part) for each in sources[node]}
                values |= self._recurrence(part, values, [node for node in part if node in read or node in wanted])
            else:
                (node,) = part
                values[node] = node.op.to_onnx(self, node, *(values[each] for each in node.op.onnx_inputs(node)))
        return values

    def _recurrence(self, part: Sequence[Node], values: Values, wanted: Sequence[Node]) -> Values:
        """The values of the `wanted` nodes of a recurrence, from a loop over the steps of its outermost group."""
        remembered = {node: self.graph.memories[node] for node in part if node in self.graph.memories}
        group = min((node.type.scope for node in remembered), key=lambda scope: len(scope.chain))
        remembered = {memory: source for memory, source in remembered.items() if memory.type.scope is group}
        levels = values[self.graph.openings[group]].offsets
        frames, inner = _Frames(levels[-1], group.reverse), replace(self, scope=group, checks={})
        nodes = [node for node in part if node not in remembered]
        read = [*remembered.values(), *(each for node in nodes for each in _sources(self.graph, node))]

        def from_outside(node: Node) -> Nested:
            """A value from outside the group, with its items in the order of the loop's sequences."""
            return values[node].items(node.type.depth).take(frames.order)

        def enter(node: Node, position: Tensor) -> Nested:
            """What one step sees of a value that is computed before the loop."""
            if node.is_weights:
                return values[node]
            if isinstance(node.op, Static) and node.type.scope is group and node.inputs[1] in values:
                # Taken from outside the group, it is never repeated for all steps at once.
                return from_outside(node.inputs[1]).head(frames.live[position])
            return values[node].items(node.type.levels - len(group.chain)).take(frames.rows_at(position))

        def step(position: Tensor, *states: Tensor) -> Step:
            given = iter(states)
            known = {node: enter(node, position) for node in read if node not in part}
            known |= {node: _next_value(given, node.type.depth).head(frames.live[position]) for node in remembered}
            here = inner._translate(nodes, known, {*wanted, *remembered.values()})
            results = [here[node] for node in wanted]
            stacked = [frames.filled(each.rows, position) for each in results if not each.offsets]
            joined = [x for each in results if each.offsets for x in (each.rows, *map(lengths_of, each.offsets))]
            carried = _tensors([here[source] for source in remembered.values()])
            return Step(carried, [*stacked, *inner.checks], joined)

        boots = [
            from_outside(memory.inputs[1]) if len(memory.inputs) > 1 else _blank_state(memory, frames.count)
            for memory in remembered
        ]
        repeat = joining_loop if any(node.type.levels > len(group.chain) for node in wanted) else loop
        whole, results = repeat(frames.steps, _tensors(boots), step), {}
        stacked, joined = iter(whole.stacked), iter(whole.joined)
        for node in wanted:
            if depth := node.type.levels - len(group.chain):
                results[node] = _next_value(joined, depth, offsets_of).take(frames.places).within(levels)
            else:
                results[node] = Nested(frames.unfilled(next(stacked), *row_shape(node)), levels)
        self.checks.update((each.sum(0), None) for each in stacked)
        return results


def row_shape(node: Node) -> tuple[int, ...]:
    """The shape of one of a node's rows in a `Nested`."""
    return (node.width,) if node.type.kind == "dense" else ()


class _Frames(Padding):
    """The sequences of a loop, longest first, with the rows that are live at each step."""

    def __init__(self, offsets: Tensor, reverse: bool) -> None:
        super().__init__(offsets, reverse)
        self.order = largest(self.lengths[None], self.count)[0]
        self._steps = positions(offsets, reverse)
        self._ranks = scatter(full([self.count], 0, np.int64), self.order, arange(self.count))[owners(offsets)]
        self.live = tally(self._steps, self.steps)
        self.places = offsets_of(self.live)[self._steps] + self._ranks  # of each row, among the frames' live rows

    def rows_at(self, position: Tensor) -> Tensor:
        """The row of each live sequence at a step."""
        if self.reverse:
            return (self.offsets[1:] - 1)[self.order][: self.live[position]] - position
        return self.offsets[self.order][: self.live[position]] + position

    def filled(self, rows: Tensor, position: Tensor) -> Tensor:
        """The live rows at a step, and zeros for the sequences that have ended."""
        margins = (self.count - self.live)[:, None] * [0, 1]
        return call("Pad", rows, margins[position], None, [0])

    def unfilled(self, frames: Tensor, *row_shape: int) -> Tensor:
        """The live rows of all `filled` frames, in the caller's order."""
        return frames.reshape(-1, *row_shape)[self._steps * self.count + self._ranks]


def _components(sources: Mapping[Node, Sequence[Node]]) -> Iterator[list[Node]]:
    """The strongly connected components of a graph, each after those that it reads, by Kosaraju's algorithm."""
    readers: dict[Node, list[Node]] = {node: [] for node in sources}
    for node, read in sources.items():
        for each in read:
            readers[each].append(node)
    done: set[Node] = set()
    for node in reversed(in_order(sources, readers.__getitem__)):
        if node not in done:
            part = reachable([node], lambda each: (source for source in sources[each] if source not in done))
            done.update(part)
            yield part


def _in_rows(levels: Sequence[Tensor], others: Sequence[Tensor]) -> Tensor:
    """Where each sample or step starts, in rows. With no levels it has one, and `others` say how many there are."""
    return reduce(lambda starts, inner: inner[starts], levels) if levels else arange(others[0].count)


def _blank_state(memory: Node, count: Tensor) -> Nested:
    """The first value of a memory that has no boot layer: zeros, missing ids or empty sequences."""
    depth, is_dense = memory.type.depth, memory.type.kind == "dense"
    shape = [0 if depth else count, *row_shape(memory)]
    levels = tuple(full([1 if level else count + 1], 0, np.int64) for level in range(depth))
    return Nested(full(shape, 0) if is_dense else full(shape, -1, np.int64), levels)


def _tensors(values: Sequence[Nested]) -> list[Tensor]:
    return [each for value in values for each in (value.rows, *value.offsets)]


def _next_value(tensors: Iterator[Tensor], depth: int, as_offsets: Callable[[Tensor], Tensor] = lambda x: x) -> Nested:
    """The inverse of `_tensors`, for one value."""
    return Nested(next(tensors), tuple(as_offsets(next(tensors)) for _ in range(depth)))
