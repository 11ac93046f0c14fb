"""Building ONNX's `Loop` from a Python function, which is traced once as its body."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from rgm.tracing.tensors import Call, Tensor, call, maximum, new_call

BLOCK = 128  # the steps whose results are joined at once
_NUMBERS = itertools.count(1)  # 0 stands for the main graph


class Step(NamedTuple):
    """What one step of a loop gives, and what the whole loop does.

    Args:
        states: What the next step gets. Their shapes may change. The loop gives the last.
        stacked: Results with one shape at all steps. The loop gives each with a new first axis, for the steps.
        joined: Results whose first axis may change. A `joining_loop` gives each concatenated along it.
    """

    states: Sequence[Tensor] = ()
    stacked: Sequence[Tensor] = ()
    joined: Sequence[Tensor] = ()


@dataclass(frozen=True)
class Body:
    """The attribute of a `Loop`: the loop's number, and its graph's inputs and outputs in ONNX's order."""

    number: int
    variables: Sequence[Tensor] = field(repr=False)
    results: Sequence[Tensor] = field(repr=False)


def loop(count: Tensor, states: Sequence[Tensor], step: Callable[..., Step]) -> Step:
    """Repeat a step. It is taken at least once, since without one the results would have no shapes.

    Args:
        count: How often, as a scalar.
        states: What the first step gets.
        step: Takes the step's number and each state.
    """
    number, places = next(_NUMBERS), itertools.count()

    def variable(dtype: DTypeLike) -> Tensor:
        made = Call("Variable", (), {"loop": number, "place": next(places)}, frozenset({number}))
        return Tensor(made, np.dtype(dtype))

    position, goes_on, given = variable(np.int64), variable(bool), [variable(each.dtype) for each in states]
    taken = step(position, *given)
    lists = [variable(each.dtype) for each in taken.joined]
    empty_lists = [Tensor(new_call("SequenceEmpty", [], {"dtype": each.dtype}), each.dtype) for each in lists]
    longer_lists = [call("SequenceInsert", *pair) for pair in zip(lists, taken.joined, strict=True)]
    results = [*taken.states, *longer_lists, *taken.stacked]
    body = Body(number, [position, goes_on, *given, *lists], [goes_on, *results])
    made = new_call("Loop", [maximum(count, 1), True, *states, *empty_lists], {"body": body}, len(results))
    made = replace(made, loops=made.loops.union(*(each.call.loops for each in results)) - {number})
    outputs = (Tensor(made, each.dtype, output) for output, each in enumerate(results))
    last = [next(outputs) for _ in states]
    joined = [call("ConcatFromSequence", next(outputs), axis=0) for _ in lists]
    return Step(last, list(outputs), joined)


def joining_loop(count: Tensor, states: Sequence[Tensor], step: Callable[..., Step]) -> Step:
    """`loop` for a step that has `joined` results.

    Those gather in a sequence, which ONNX Runtime copies at each step. So that the time does not grow as the square of
    their number, this is a loop over blocks of steps.
    """
    stacked: list[Tensor] = []

    def block(number: Tensor, *given: Tensor) -> Step:
        first = number * BLOCK
        part = loop(call("Min", count - first, BLOCK), given, lambda position, *each: step(first + position, *each))
        stacked.extend(part.stacked)
        return Step(part.states, joined=[*part.stacked, *part.joined])

    whole = loop((count + (BLOCK - 1)) / BLOCK, states, block)
    return Step(whole.states, whole.joined[: len(stacked)], whole.joined[len(stacked) :])
