"""The result of running a batch, and joining the results of its parts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from rgm.ragged import Ragged
from rgm.ragged.value import Array


class LayerTotal(NamedTuple):
    """The total of a layer over a batch.

    Args:
        sum: The sum of all its elements.
        rows: Its number of rows.
    """

    sum: float
    rows: int


@dataclass
class Result:
    """What `RecurrentGradientMachine.forward` and `backward` return.

    Values and gradients are copies, with the samples in the order of the batch. A layer inside groups has a level of
    nesting for each group around it.

    Args:
        cost: The sum of all rows of all costs, or 0 if no cost was computed.
        totals: The sum and the number of rows of each cost, and of each layer named in `totals`.
        values: The value of each layer named in `values`.
        gradients: The gradient of the cost for each layer named in `gradients`, or None where none reaches it.
    """

    cost: float = 0.0
    totals: dict[str, LayerTotal] = field(default_factory=dict)
    values: dict[str, Ragged] = field(default_factory=dict)
    gradients: dict[str, Ragged | None] = field(default_factory=dict)


def combine(results: Sequence[Result], join: Callable[[list[Ragged]], Ragged]) -> Result:
    """Merge the results of a batch's parts, or of a sample's windows: add the sums, and `join` the values."""
    first = results[0]
    whole = Result(sum(result.cost for result in results))
    for name in first.totals:
        totals = [result.totals[name] for result in results]
        whole.totals[name] = LayerTotal(sum(each.sum for each in totals), sum(each.rows for each in totals))
    for name in first.values:
        whole.values[name] = join([result.values[name] for result in results])
    for name in first.gradients:
        parts = [gradient for result in results if (gradient := result.gradients[name]) is not None]
        whole.gradients[name] = join(parts) if len(parts) == len(results) else None
    return whole


def in_sample_order(values: Sequence[Ragged], parts: Sequence[Array]) -> Ragged:
    """Join the values of a batch's parts. `parts[k]` holds the positions in the batch of the samples of `values[k]`."""
    return Ragged.concatenate(values).take(np.argsort(np.concatenate(parts))) if len(values) > 1 else values[0]
