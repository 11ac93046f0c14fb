"""The scores that every target reports by itself on dev and test data, beside plain baselines.

They follow from a model's heads and need nothing in its graph, so models that were saved without them have them too.
"""

from rgm.metrics.targets.baselines import training_priors
from rgm.metrics.targets.formulas import LOSSES
from rgm.metrics.targets.scorecard import Scorecard, Scorecards, score_names
from rgm.metrics.targets.target import Target, targets_of, warn_of_leaks

__all__ = [
    "LOSSES",
    "Scorecard",
    "Scorecards",
    "Target",
    "score_names",
    "targets_of",
    "training_priors",
    "warn_of_leaks",
]
