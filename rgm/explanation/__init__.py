"""Explaining predictions: how much each of a sample's values moved one, and which fields matter over a data set.

`gates` makes a graph in which each value can be faded out, `integration` sums gradients as they fade in, `places` says
where each value is in the user's data, and `Explanation` holds the result.
"""

from rgm.explanation.explainer import Explainer
from rgm.explanation.result import Explanation

__all__ = ["Explainer", "Explanation"]
