"""Generation: a group whose steps come from its own choices, and what it finds. `rgm.machine.search` runs these."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from rgm.errors import ConfigError
from rgm.frames.keys import plain_mix
from rgm.graph.nodes import Node, Type
from rgm.graph.reference import Place
from rgm.graph.vectoriser import Vectoriser
from rgm.ops.base import Op, expect, expect_value, require
from rgm.ops.drawing import plain_draw
from rgm.ops.groups import Memory, Steps
from rgm.ragged.value import Array

MAX_BEAM = 2**16
CHANCE_BITS = 24
GENERATES = "it generates sequences, by a search that only rgm runs"


class Search(Steps, stored_as="Search"):
    """The opening of a group that generates ids, by beam search or by sampling.

    There is one search for each sample or step of its input, whose values it does not read. A path scores the sum of
    its log-probabilities, over its length to the power `length_penalty`.

    Args:
        group: The scope that it opens, which cannot be reversed.
        size: The number of ids to choose from.
        bos_id: The previous id at the first step.
        eos_id: The id that ends a path.
        beam_size: How many of the best paths are kept at each step, or with a temperature how many are drawn.
        max_length: The most ids in a path.
        results: How many paths are returned, best first. With 0, the best alone, which is then not in a list.
        length_penalty: From 0 to 10.
        temperature: Above 0 to sample; 0 for beam search.
        salt: Tells this search's random numbers from those of others.
    """

    size: int
    bos_id: int
    eos_id: int
    beam_size: int = 1
    max_length: int = 500
    results: int = 0
    length_penalty: float = 0.0
    temperature: float = 0.0
    salt: int = 0
    is_random = True
    onnx_refusal = GENERATES

    def infer(self, sequence: Type) -> Type:
        expect_value(sequence)
        require(sequence.scope is self.group.parent, "a search's inputs must come from the scope around it")
        require(not self.group.reverse, "a search cannot run in reverse")
        for name, low, high in (
            ("bos_id", 0, self.size - 1),
            ("eos_id", 0, self.size - 1),
            ("beam_size", 1, MAX_BEAM),
            ("max_length", 1, 2**31 - 1),
            ("results", 0, self.beam_size),
            ("salt", 0, 2**62),
        ):
            given = getattr(self, name)
            fits = isinstance(given, int) and low <= given <= high
            require(fits, f"{name} must be a whole number from {low} to {high}, not {given!r}")
        require(0 <= self.length_penalty <= 10, f"length_penalty must be from 0 to 10, not {self.length_penalty}")
        usable = self.temperature == 0 or 1e-30 <= self.temperature <= 1e30
        require(usable, f"a temperature must be 0, or a finite number above it, not {self.temperature}")
        return Type("steps", self.size, scope=self.group, ranked=self.results > 0)

    def vectorise(self, flat: Vectoriser, node: Node, *inputs: Node) -> Node:
        raise ConfigError(
            f"search '{self.group.name}' can only be run forward on whole samples, for its ids and scores;"
            " the layers of its step cannot be read or printed"
        )


class PreviousId(Op, stored_as="PreviousId"):
    """The id that a search chose at the previous step, or at the first its `bos_id`. Its input is the `Search`."""

    crosses_scopes = True
    onnx_refusal = GENERATES

    def infer(self, steps: Type) -> Type:
        expect(steps, "steps")
        return Type("ids", steps.width, scope=steps.scope)

    def vectorise(self, flat: Vectoriser, node: Node, *inputs: Node) -> Node:
        raise ConfigError(f"'{node.layer}' is the previous id of a group that is not a search")


class _Path(NamedTuple):
    """A hypothesis of the reference's search, with the values of its memories and the key of its random numbers."""

    score: float
    ids: list[int]
    memories: dict[Node, Any]
    key: int


class Generated(Op, stored_as="Generated"):
    """The result of a search: the ids of its best paths. Inputs: the `Search`, and its step's probabilities.

    Args:
        scores: Give the paths' scores instead.
    """

    scores: bool = False
    crosses_scopes = True
    onnx_refusal = GENERATES

    def infer(self, steps: Type, probabilities: Type) -> Type:
        expect(steps, "steps")
        expect(probabilities, "dense", steps.width, "the result of a search's step")
        require(probabilities.scope is steps.scope, "a step must return a layer of its own group")
        require(not probabilities.depth, f"a search's step must return one row, not {probabilities}")
        assert steps.scope.parent is not None
        depth = 1 if steps.ranked else 0
        if self.scores:
            return Type("dense", 1, depth, steps.scope.parent)
        return Type("ids", steps.width, depth + 1, steps.scope.parent)

    def vectorise(self, flat: Vectoriser, node: Node, *inputs: Node) -> Node:
        raise ConfigError(f"'{node.layer}' is the result of a group that is not a search")

    def reference(self, node: Node, at: Place) -> Any:
        search = node.inputs[0].op
        assert isinstance(search, Search)
        best = _best(_finished_paths(search, node, at), search.results or 1)
        found = [np.array([path.score]) if self.scores else path.ids for path in best]
        return found if search.results else found[0]


def _best(paths: list[_Path], count: int) -> list[_Path]:
    return sorted(paths, key=lambda path: -path.score)[:count]


def _finished_paths(search: Search, node: Node, at: Place) -> list[_Path]:
    """Every path that ends, with its final score. Unlike the machine, this prunes none for being hopeless."""
    opening, probabilities = node.inputs
    inside = [each for each in at.graph.needed_by([probabilities]) if opening in each.inputs]
    boots = {each: each.op.initial_value(each, at) for each in inside if isinstance(each.op, Memory)}
    draws = range(search.beam_size if search.temperature else 1)
    live = [_Path(0.0, [], boots, plain_mix(plain_mix(at.key, search.salt), draw)) for draw in draws]
    ended: list[_Path] = []
    for position in range(search.max_length):
        extended: list[_Path] = []
        for path in live:
            previous = {each: [search.bos_id, *path.ids][-1] for each in inside if isinstance(each.op, PreviousId)}
            known = path.memories | previous
            step = replace(at, key=plain_mix(position, at.key), outer=at, position=position, _values=known)
            row, memories = step(probabilities), {memory: step(at.graph.memories[memory]) for memory in boots}
            for word in _proposals(search, row, plain_mix(path.key, position)):
                longer = _Path(path.score + math.log(row[word]), [*path.ids, word], memories, path.key)
                if word == search.eos_id or position + 1 == search.max_length:
                    ended.append(longer._replace(score=longer.score / len(longer.ids) ** search.length_penalty))
                else:
                    extended.append(longer)
        live = _best(extended, search.beam_size)
    return ended


def _proposals(search: Search, row: Array, key: int) -> list[int]:
    """The ids that may extend a path: a drawn one, or the `beam_size` most probable."""
    if search.temperature:
        return [plain_draw((row / row.max()) ** (1 / search.temperature), key % 2**CHANCE_BITS / 2**CHANCE_BITS)]
    return [int(word) for word in np.argsort(-row, kind="stable")[: search.beam_size] if row[word] > 0]
