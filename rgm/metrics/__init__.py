"""Metrics and printers that follow a model over many batches."""

from rgm.metrics.metric import is_internal
from rgm.metrics.scores import Scores, add_ctc_watch, add_implied_accuracy, add_tallies

__all__ = ["Scores", "add_ctc_watch", "add_implied_accuracy", "add_tallies", "is_internal"]
