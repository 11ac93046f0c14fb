"""Generating sequences: a group whose input at each step is the id that it chose at the step before."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from rgm import ops
from rgm.builder import Builder
from rgm.frames.groups import ROOT
from rgm.graph.nodes import Node
from rgm.layers.base.arguments import expect_size, listed, usable, whole
from rgm.layers.base.attributes import ParamAttr, check_number, salt
from rgm.layers.base.layer import Layer, Meaning, part_name
from rgm.layers.base.network import current, here, require
from rgm.layers.groups import StaticInput, open_group, static_link
from rgm.layers.linear import embedding_layer

__all__ = ["GeneratedInput", "beam_search"]

PREDICTION = "__beam_search_predict__"  # the original's name for the result


@dataclass(frozen=True)
class GeneratedInput:
    """The input of `beam_search` through which a step gets the embedding of the id chosen at the step before.

    Args:
        size: The number of ids to choose from.
        embedding_name: The name of the embedding's table. Give the one that training used, as in `ParamAttr(name=...)`.
        embedding_size: The embedding's width.
    """

    size: int
    embedding_name: str
    embedding_size: int

    def __post_init__(self) -> None:
        for key in ("size", "embedding_size"):
            object.__setattr__(self, key, whole(f"GeneratedInput: {key}", getattr(self, key)))
        named = isinstance(self.embedding_name, str) and self.embedding_name
        require(named, f"GeneratedInput: embedding_name must be a parameter's name, not {self.embedding_name!r}")


SearchInput = StaticInput | GeneratedInput


def beam_search(
    step: Callable[..., Layer],
    input: SearchInput | Sequence[SearchInput],
    bos_id: int,
    eos_id: int,
    beam_size: int,
    max_length: int = 500,
    name: str | None = None,
    num_results_per_sample: int | None = None,
    *,
    length_penalty: float = 0.0,
    temperature: float = 0.0,
) -> Layer:
    """Generate sequences of ids from a step function: by beam search, greedily, or by sampling.

    A result's score is the sum of its log-probabilities, divided by `length ** length_penalty`. The layer `NAME.score`
    holds the scores. Results depend on neither the batch size nor the threads.

    At each step, every live path is extended by its `beam_size` likeliest ids, and the best `beam_size` extensions that
    have not ended live on. A path is dropped once it could not be among the results even at no further loss. With a
    `length_penalty` that takes longer to prove, so set `max_length` no higher than you need.

    These are refused: a gradient through a search, reading a layer of its step, a search within another's step, and one
    that depends on its own earlier results through an outer memory.

    Args:
        step: Takes one layer for each input, and returns the probabilities of the next id. It may use memories and
            inner groups.
        input: Exactly one `GeneratedInput`, alone or in a list with any number of `StaticInput`s.
        bos_id: The id before the first, which is no part of a result.
        eos_id: The id that ends a result, and is part of it.
        beam_size: How many paths are kept for each sample. 1 is greedy search.
        max_length: The most ids in a result.
        name: The name of the result and of the group. Give that of the `recurrent_group` that was trained, so that
            their parameters have the same names. By default one is made up.
        num_results_per_sample: How many results to return. By default, and at most, `beam_size`.
        length_penalty: From 0 to 10. With 1, a score is the mean log-probability of an id.
        temperature: Above 0, `beam_size` sequences are drawn independently, each id with a chance in proportion to
            `p ** (1 / temperature)`.

    Returns:
        For each sample, a list of sequences, best first. With `beam_size=1`, or inside a group, the best one alone.

    Example:
        def step(word):
            state = fc_layer([word, memory("state", size=32)], size=32, name="state")
            return fc_layer(state, size=1000, act=SoftmaxActivation(), name="next")

        previous = GeneratedInput(size=1000, embedding_name="words", embedding_size=16)
        sentences = beam_search(step, previous, bos_id=0, eos_id=1, beam_size=5, max_length=20)
    """
    network = current()
    name, outer = network.name(name, "beam_search"), network.scope
    inputs: list[Any] = listed(input)
    kind = f"beam_search '{name}'"
    require(callable(step), f"{kind}: step must be a function, not {step!r}")
    generated = _generated_input(kind, inputs)
    beam = whole(f"{kind}: beam_size", beam_size)
    wanted = beam if num_results_per_sample is None else num_results_per_sample
    results = min(whole(f"{kind}: num_results_per_sample", wanted), beam)
    end_id = whole(f"{kind}: eos_id", eos_id, 0)
    make_search = partial(
        ops.Search,
        size=generated.size,
        bos_id=whole(f"{kind}: bos_id", bos_id, 0),
        eos_id=end_id,
        beam_size=beam,
        max_length=whole(f"{kind}: max_length", max_length),
        results=results if beam > 1 and outer is ROOT else 0,
        length_penalty=check_number(f"{kind}: length_penalty", length_penalty, 0),
        temperature=check_number(f"{kind}: temperature", temperature, 0),
    )

    def opening(builder: Builder, *statics: Node) -> Node:
        samples = builder.bring(builder.add(ops.ConstantId(0, 1)), outer)
        return builder.add(make_search(group, salt=salt(builder)), samples)

    def build(builder: Builder, probabilities: Node) -> Node:
        search = builder.steps(group), builder.bring(probabilities, group)
        builder.name(part_name(builder.layer, "score"), builder.add(ops.Generated(scores=True), *search))
        return builder.add(ops.Generated(), *search)

    statics = [each.input for each in inputs if isinstance(each, StaticInput)]
    with open_group("beam_search", name, statics, opening) as group:
        returned = step(*(static_link(each) if isinstance(each, StaticInput) else _previous(each) for each in inputs))
        probabilities, *others = usable(f"the result of {kind}", returned)
        require(not others, f"{kind}: the step function must return one layer, the probabilities of the next id")
        expect_size(kind, "the result of its step", probabilities, generated.size)
    needs = (network.openings[group],)
    result = Layer(
        "beam_search", name, generated.size, (probabilities,), outer, here(), build, needs=needs, is_link=True
    )
    result.meanings.append(Meaning("generated", end_id=end_id))
    network.aliases[PREDICTION] = network.add(result)
    return result


def _generated_input(kind: str, inputs: Sequence[SearchInput]) -> GeneratedInput:
    for each in inputs:
        require(isinstance(each, SearchInput), f"{kind} cannot step over {each!r}. Pass a layer as StaticInput(layer).")
    generated = [each for each in inputs if isinstance(each, GeneratedInput)]
    require(len(generated) == 1, f"{kind} needs exactly one GeneratedInput, but has {len(generated)}")
    return generated[0]


def _previous(given: GeneratedInput) -> Layer:
    """What the step function gets for a `GeneratedInput`: the embedding of the previous id."""
    network = current()
    group = network.scope

    def build(builder: Builder) -> Node:
        return builder.add(ops.PreviousId(), builder.steps(group))

    word = network.add(Layer("GeneratedInput", "__previous_id__", given.size, (), group, here(), build, is_link=True))
    return embedding_layer(word, given.embedding_size, param_attr=ParamAttr(name=given.embedding_name))
