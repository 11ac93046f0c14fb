"""The evaluators of a TOML config's [targets], which follow each batch of training.

The fuller scores of dev and test data need none: `rgm.metrics.targets` takes them from the model's heads. A run can be
resumed only with the evaluators that it began with, so a target of an existing kind must keep its own.
"""

import numpy as np

from rgm import layers
from rgm.layers.base.layer import Layer, Meaning
from rgm.layers.base.network import current
from rgm.layers.config.toml_file import Table
from rgm.layers.statements.read_data import Data
from rgm.ragged import Ragged

_USUAL_CUTOFFS = (5, 10)


def add_scores(table: Table, data: Data, prediction: Layer, prefix: str, *, in_training: bool = True) -> None:
    """Add the evaluators that suit a target's kind.

    Args:
        table: The target's table.
        data: The config's data.
        prediction: The layer that predicts it.
        prefix: What the evaluators' names start with.
        in_training: Whether training batches are scored too, which means computing every class's score for them.
    """
    field, label, known = data.encoding.field(table.name), data.layer(table.name), data.known(table.name)
    cutoffs = _cutoffs(table, data)
    if not in_training:
        prediction.meanings.append(Meaning("scored", label))
        roles = {"input": prediction, "label": label} | ({"weight": known} if known else {})
        for k in cutoffs:
            current().add_evaluator("recall_at_k", f"{prefix}recall@{k}", roles, {"k": k, "in_training": False})
        return
    if field.kind == "category":
        layers.accuracy_evaluator(prediction, label, f"{prefix}accuracy", known)
        if field.next_step:
            layers.perplexity_evaluator(prediction, label, f"{prefix}perplexity", known)
    elif field.kind == "categories":
        layers.multi_label_f1_evaluator(prediction, label, f"{prefix}f1", known)
    else:
        _add_errors(table.name, data, prediction, prefix)
    for k in cutoffs:
        layers.recall_at_k_evaluator(prediction, label, k, f"{prefix}recall@{k}", known)


def _add_errors(name: str, data: Data, prediction: Layer, prefix: str) -> None:
    """Add the MAE and RMSE of a target of numbers."""
    field, label, known = data.encoding.field(name), data.layer(name), data.known(name)
    unit = 1.0
    if label.size == 1 and (field.kind, field.scale) == ("numbers", "standard"):
        # Only then can the graph's errors be in the file's own unit.
        unit = float(np.ptp(data.encoding.decode(name, Ragged(np.array([[0.0], [1.0]])))))
    elif field.scale != "none":
        prefix += "scaled_"
    layers.mae_evaluator(prediction, label, f"{prefix}mae", known, unit)
    layers.rmse_evaluator(prediction, label, f"{prefix}rmse", known, unit)


def _cutoffs(table: Table, data: Data) -> list[int]:
    """Each k for which recall@k is reported: by default 5 and 10, when predicting the next class."""
    field = data.encoding.field(table.name)
    is_ranked = field.has_words and not table.get("crf", bool, default=False)
    usual = [k for k in _USUAL_CUTOFFS if k < data.size(table.name) and field.next_step and is_ranked]
    given = table.get("recall_at", int | list[int], default=usual)
    cutoffs = given if isinstance(given, list) else [given]
    if not all(k > 0 for k in cutoffs) or (cutoffs and not is_ranked):
        table.refuse("recall_at", "recall_at lists whole numbers from 1, for classes that no CRF predicts")
    return list(dict.fromkeys(cutoffs))
