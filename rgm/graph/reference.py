"""What a graph means: one sample at a time, in float64, with no sorting and no passes.

This is the oracle for the machine. A value is nested lists, whose leaves are vectors or ids. Gradients come from
differences of the cost, so they share no code with any backward rule.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rgm.frames.keys import plain_mix
from rgm.graph.nodes import Graph, Node
from rgm.ragged import Ragged
from rgm.ragged.nested import leaves
from rgm.ragged.value import Array


@dataclass
class Place:
    """A sample, or one step of a group within it. Calling it gives a node's value there."""

    graph: Graph
    parameters: Mapping[str, Array]
    sample: Mapping[str, Any]
    training: bool
    key: int  # of random numbers
    outer: Place | None = None
    position: int = 0
    _values: dict[Node, Any] = field(default_factory=dict)

    def __call__(self, node: Node) -> Any:
        if self.outer is not None and node.is_weights:
            return self.outer(node)
        if node not in self._values:
            self._values[node] = node.op.reference(node, self)
        return self._values[node]

    @property
    def around(self) -> Place:
        assert self.outer is not None
        return self.outer

    def steps(self, opening: Node) -> list[Place]:
        """The places of a group that is opened here, by position."""
        if opening not in self._values:
            count, shared = len(self(opening.inputs[0])), (self.graph, self.parameters, self.sample, self.training)
            self._values[opening] = [Place(*shared, plain_mix(self.key, at), self, at) for at in range(count)]
        return list(self._values[opening])

    def gathered(self, node: Node, within: tuple[Node, ...]) -> Any:
        """The values of a node at all steps of some nested groups, evaluated in the order of time."""
        if not within:
            return self(node)
        direction = -1 if within[0].type.scope.reverse else 1
        return [step.gathered(node, within[1:]) for step in self.steps(within[0])[::direction]][::direction]


def evaluate(
    graph: Graph,
    parameters: Mapping[str, Array],
    batch: Mapping[str, Ragged],
    layers: Iterable[str],
    *,
    training: bool = False,
    seed: int = 0,
) -> dict[str, list[Any]]:
    """The values of some layers, by sample. A layer inside a group has one more level for each group around it."""
    exact = {name: np.asarray(values, np.float64) for name, values in parameters.items()}
    openings = {node.type.scope: node for node in graph.nodes if node.type.kind == "steps"}
    results: dict[str, list[Any]] = {name: [] for name in layers}
    with _recursion_for(graph):
        for number, fields in enumerate(zip(*(value.tolist() for value in batch.values()), strict=True)):
            place = Place(graph, exact, dict(zip(batch, fields, strict=True)), training, plain_mix(seed, number))
            for name, values in results.items():
                node = graph.layers[name]
                values.append(place.gathered(node, tuple(openings[group] for group in node.type.scope.chain)))
    return results


def cost(graph: Graph, parameters: Mapping[str, Array], batch: Mapping[str, Ragged], *, seed: int = 0) -> float:
    """The sum of all rows of the graph's costs, as in training."""
    total = 0.0
    for name, values in evaluate(graph, parameters, batch, graph.costs, training=True, seed=seed).items():
        kind = graph.layers[name].type
        total += float(np.sum(leaves(values, 1 + len(kind.scope.chain) + kind.depth)))
    return total


def slope(
    graph: Graph,
    parameters: Mapping[str, Array],
    batch: Mapping[str, Ragged],
    direction: Mapping[str, Array],
    *,
    seed: int = 0,
    step: float = 1e-6,
) -> float:
    """The derivative of the cost along a direction in some parameters, by central differences."""

    def moved(by: float) -> float:
        changed = {name: parameters[name].astype(np.float64) + by * way for name, way in direction.items()}
        return cost(graph, {**parameters, **changed}, batch, seed=seed)

    return (moved(step) - moved(-step)) / (2 * step)


@contextmanager
def _recursion_for(graph: Graph) -> Iterator[None]:
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit + 10 * len(graph.nodes))
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)
