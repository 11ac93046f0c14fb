"""Generating sequences: a group that feeds on its own choices."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from rgm import ops
from rgm.builder import Builder
from rgm.frames.groups import ROOT
from rgm.graph.nodes import Node
from rgm.layers.base.attributes import ParamAttr, check_number, salt
from rgm.layers.base.layer import Layer, Meaning, part_name
from rgm.layers.base.network import current, here, require
from rgm.layers.base.parts import expect_size, listed, usable, whole
from rgm.layers.groups import StaticInput, open_group, static_link
from rgm.layers.linear import embedding_layer

__all__ = ["GeneratedInput", "beam_search"]

PREDICTION = "__beam_search_predict__"  # the original's name for the result


@dataclass(frozen=True)
class GeneratedInput:
    """The id chosen at the step before, one of `size`, as its row of the parameter `embedding_name`."""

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
    """Generate ids, from `step`'s probabilities for the next one, until `eos_id` or `max_length`.

    Beam 1, and any search inside a group, gives one sequence; a wider beam gives a list of them, best first. Their
    scores, in `NAME.score`, are log-probabilities over `length ** length_penalty`. With a `temperature`, `beam_size`
    sequences are drawn at random instead.
    """
    network = current()
    name, outer = network.name(name, "beam_search"), network.scope
    inputs: list[Any] = listed(input)
    kind = f"beam_search '{name}'"
    require(callable(step), f"{kind}: step must be a function, not {step!r}")
    generated = _generated_input(kind, inputs)
    beam = whole(f"{kind}: beam_size", beam_size)
    wanted = (
        beam if num_results_per_sample is None else whole(f"{kind}: num_results_per_sample", num_results_per_sample)
    )
    check_number(f"{kind}: length_penalty", length_penalty, 0)
    check_number(f"{kind}: temperature", temperature, 0)
    rules = (
        whole(f"{kind}: bos_id", bos_id, 0),
        whole(f"{kind}: eos_id", eos_id, 0),
        beam,
        whole(f"{kind}: max_length", max_length),
        min(wanted, beam) if beam > 1 and outer is ROOT else 0,
        float(length_penalty),
        float(temperature),
    )

    def opening(builder: Builder, *statics: Node) -> Node:
        samples = builder.bring(builder.add(ops.ConstantId(0, 1)), outer)
        return builder.add(ops.Search(group, generated.size, *rules, salt(builder)), samples)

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
    result.meanings.append(Meaning("generated", end_id=rules[1]))
    network.aliases[PREDICTION] = network.add(result)
    return result


def _generated_input(kind: str, inputs: Sequence[SearchInput]) -> GeneratedInput:
    for each in inputs:
        require(isinstance(each, SearchInput), f"{kind} cannot step over {each!r}. Pass a layer as StaticInput(layer).")
    generated = [each for each in inputs if isinstance(each, GeneratedInput)]
    require(len(generated) == 1, f"{kind} needs exactly one GeneratedInput, but has {len(generated)}")
    return generated[0]


def _previous(given: GeneratedInput) -> Layer:
    network = current()
    group = network.scope

    def build(builder: Builder) -> Node:
        return builder.add(ops.PreviousId(), builder.steps(group))

    word = network.add(Layer("GeneratedInput", "__previous_id__", given.size, (), group, here(), build, is_link=True))
    return embedding_layer(word, given.embedding_size, param_attr=ParamAttr(name=given.embedding_name))
