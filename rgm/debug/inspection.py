"""Facts about a model and its data: what each layer owns, what each field holds, and how a batch becomes frames."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from rgm import ops
from rgm.debug.frames import frames_of
from rgm.frames.groups import Group
from rgm.graph.nodes import Graph, Node
from rgm.machine import RecurrentGradientMachine
from rgm.machine.search.split import generates, split
from rgm.passes.vectorise import Request, vectorise
from rgm.ragged import InputType, Ragged, Sparse
from rgm.ragged.value import Array


@dataclass(frozen=True)
class Part:
    """A graph that runs as one program."""

    title: str
    graph: Graph
    request: Request


def parts_of(graph: Graph) -> Iterator[Part]:
    """What training runs, or else prediction. A search runs one program before it, and another at each step."""
    request = Request(costs=graph.costs, training=True, backward=True) if graph.costs else Request(graph.outputs)
    if not generates(graph, request):
        yield Part("", graph, request)
    while generates(graph, request):
        cut = split(graph, request)
        for title, part in (("before", cut.before), ("each step of", cut.step)):
            yield Part(f" ({title} search '{cut.search.group.name}')", part, Request(tuple(part.layers)))
        graph = cut.after


def fields_by_level(graph: Graph, layer: str) -> list[str]:
    """For each level of a layer's nesting, from the outermost, the input that gives it its lengths, or else ''."""
    request, kind = Request((layer,)), graph.layers[layer].type
    if generates(graph, request):
        return [""] * (len(kind.scope.chain) + kind.depth)
    (value,) = vectorise(graph, request).layers.values()
    return [level.field for level in value.space.levels[1:]]


@dataclass
class Spread:
    """Of all the numbers that were added."""

    count: int = 0
    zeros: int = 0
    total: float = 0.0
    low: float = np.inf
    high: float = -np.inf

    def add(self, numbers: Array) -> None:
        if numbers.size:
            self.count += numbers.size
            self.zeros += numbers.size - int(np.count_nonzero(numbers))
            self.total += float(numbers.sum(dtype=np.float64))
            self.low, self.high = min(self.low, float(numbers.min())), max(self.high, float(numbers.max()))

    @property
    def mean(self) -> float:
        return self.total / self.count


class FieldStatistics:
    """Lengths at each level from the outermost, and how often each id occurs or how the numbers spread."""

    def __init__(self, input_type: InputType) -> None:
        self.type = input_type
        self.lengths = [Spread() for _ in range(input_type.depth)]
        self.numbers = Spread()
        self.occurrences = np.zeros(0 if input_type.kind == "dense" else input_type.size, np.int64)

    def add(self, value: Ragged) -> None:
        for spread, offsets in zip(self.lengths, value.offsets, strict=True):
            spread.add(np.diff(offsets))
        if self.type.kind == "dense":
            self.numbers.add(value.array)
        else:
            np.add.at(self.occurrences, value.rows.ids if isinstance(value.rows, Sparse) else value.rows, 1)

    def commonest(self, count: int) -> list[tuple[int, float]]:
        """Ids, and the share of all occurrences that each has."""
        ids = np.argsort(-self.occurrences, kind="stable")[:count]
        return [(int(id), self.occurrences[id] / self.occurrences.sum()) for id in ids if self.occurrences[id]]


@dataclass(frozen=True)
class Sorting:
    """How a group runs on one batch. It has several runs where it must wait for each frame of a group around it."""

    group: Group
    within: tuple[Group, ...]
    runs: list[Array]  # for each, the lengths of its sequences, in the order in which they come

    @property
    def frame_count(self) -> int:
        return sum(int(lengths.max(initial=0)) for lengths in self.runs)


def sortings(graph: Graph, flat: Graph, batch: Mapping[str, Ragged]) -> list[Sorting]:
    """One for each group of a model that keeps a loop in `flat`, which is its graph after the passes."""
    nests = dict.fromkeys(
        tuple(loop.group for loop in node.loops[:depth])
        for node in flat.nodes
        for depth in range(1, len(node.loops) + 1)
    )
    stepped: dict[Group, Node] = {
        node.op.group: node.inputs[0] for node in graph.nodes if isinstance(node.op, ops.Steps)
    }
    layers = {f"#{number}": stepped[nest[-1]] for number, nest in enumerate(nests)}
    if not layers:
        return []
    values = RecurrentGradientMachine(replace(graph, layers={**graph.layers, **layers}), threads=1).forward(
        batch, layers
    )
    return [
        Sorting(nest[-1], nest[:-1], list(_runs(values.values[name], nest[-1].chain, nest)))
        for name, nest in zip(layers, nests, strict=True)
    ]


def _runs(value: Ragged, chain: Sequence[Group], looping: Sequence[Group]) -> Iterator[Array]:
    starts, items = value.offsets[0], Ragged.trusted(value.rows, value.offsets[1:])
    if len(chain) == 1:
        yield np.diff(starts)
    elif chain[0] not in looping:
        yield from _runs(items, chain[1:], looping)
    else:
        for running, positions in frames_of(np.diff(starts), chain[0].reverse):
            yield from _runs(items.take(starts[running] + positions), chain[1:], looping)
