"""The result of a pass over some data."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Report:
    """The cost and the scores of a pass (an epoch) over one data set, or of some of its batches.

    Args:
        data: Which data: 'train', 'dev' or 'test'.
        pass_number: The pass, counted from 0.
        batches: The number of batches.
        samples: The number of samples.
        cost: The mean cost of a sample.
        evaluators: Every evaluator's figures, by name.
        line: The evaluators as the original trainer's log has them after `Eval: `.
        seconds: How long it took.
        model: The checkpoint that was tested, if any.
        peak_memory: After a whole pass, the most bytes that a batch took.
        memory_budget: After a whole pass, the bytes that a batch was allowed.
    """

    data: str
    pass_number: int
    batches: int
    samples: int
    cost: float
    evaluators: Mapping[str, float]
    line: str
    seconds: float
    model: Path | None = None
    peak_memory: int = 0
    memory_budget: int = 0


def finite_or_none(figures: Mapping[str, float]) -> dict[str, float | None]:
    """Replace each NaN and infinity with None, since JSON cannot hold them."""
    return {name: figure if math.isfinite(figure) else None for name, figure in figures.items()}
