"""Metrics and printers, which follow a model over many batches. A new one is a `Metric` with a key in `KINDS`."""

from rgm.metrics.scores import KINDS, Scores, add_derived_layers

__all__ = ["KINDS", "Scores", "add_derived_layers"]
