"""The reference evaluator, which defines what a graph means: one sample at a time, in float64, with no passes.

It is the oracle for the machine. A value is nested lists, whose leaves are vectors or ids. Gradients are finite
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
    """The context of an evaluation: one sample, or one step of a group within it. `at(node)` is a node's value there.

    Args:
        graph: The model.
        parameters: The values of its parameters, in float64.
        sample: The sample's fields, as nested lists.
        training: Whether dropout is on.
        key: The key of its random numbers (see `rgm.frames.keys`).
        outer: For a step, the place that its group was opened in.
        position: For a step, its position in the sequence.
    """

    graph: Graph
    parameters: Mapping[str, Array]
    sample: Mapping[str, Any]
    training: bool
    key: int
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
        """`outer`, of a place that is known to be a step."""
        assert self.outer is not None
        return self.outer

    def steps(self, opening: Node) -> list[Place]:
        """The places of the steps of the group that the node `opening` opens here, by position."""
        if opening not in self._values:
            count, shared = len(self(opening.inputs[0])), (self.graph, self.parameters, self.sample, self.training)
            self._values[opening] = [Place(*shared, plain_mix(self.key, at), self, at) for at in range(count)]
        return list(self._values[opening])

    def gathered(self, node: Node, within: tuple[Node, ...]) -> Any:
        """The values of a node at all steps of some nested groups, by position. They are evaluated in order of time.

        Args:
            node: A node in the innermost of the groups.
            within: The nodes that open the groups, outermost first.
        """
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
    """Compute some layers with the reference.

    Args:
        graph: A model graph.
        parameters: The values of its parameters, by name.
        batch: Its input fields, by name.
        layers: The names of the layers.
        training: Whether dropout is on.
        seed: The seed of random ops.

    Returns:
        By layer, a list of each sample's value. A layer inside a group has one more level for each group around it.
    """
    exact = {name: np.asarray(values, np.float64) for name, values in parameters.items()}
    results: dict[str, list[Any]] = {name: [] for name in layers}
    with _recursion_for(graph):
        for number, fields in enumerate(zip(*(value.tolist() for value in batch.values()), strict=True)):
            place = Place(graph, exact, dict(zip(batch, fields, strict=True)), training, plain_mix(seed, number))
            for name, values in results.items():
                node = graph.layers[name]
                values.append(place.gathered(node, tuple(graph.openings[group] for group in node.type.scope.chain)))
    return results


def cost(graph: Graph, parameters: Mapping[str, Array], batch: Mapping[str, Ragged], *, seed: int = 0) -> float:
    """The sum of all rows of the graph's costs, with dropout on.

    Args:
        graph: A model graph.
        parameters: The values of its parameters, by name.
        batch: Its input fields, by name.
        seed: The seed of random ops.
    """
    total = 0.0
    for name, values in evaluate(graph, parameters, batch, graph.costs, training=True, seed=seed).items():
        total += float(np.sum(leaves(values, 1 + graph.layers[name].type.levels)))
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
    """The directional derivative of `cost`, by central differences.

    Args:
        graph: A model graph.
        parameters: The values of its parameters, by name.
        batch: Its input fields, by name.
        direction: The direction in some of the parameters, by name.
        seed: The seed of random ops.
        step: The multiple of the direction by which to move each way.
    """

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
