"""Evaluators: figures that are gathered over a pass, and printers that show each batch.

A `weight` is a layer of size 1 that says how much each row counts. Rows of weight 0, such as steps that have no
label, are left out.
"""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

from rgm.errors import suggest
from rgm.layers.base.layer import Layer, Meaning
from rgm.layers.base.network import current, require
from rgm.metrics.sequences import SCHEMES

__all__ = [
    "accuracy_evaluator",
    "auc_evaluator",
    "chunk_evaluator",
    "classification_error_evaluator",
    "classification_error_printer_evaluator",
    "column_sum_evaluator",
    "ctc_error_evaluator",
    "gradient_printer_evaluator",
    "mae_evaluator",
    "maxframe_printer_evaluator",
    "maxid_printer_evaluator",
    "multi_label_f1_evaluator",
    "perplexity_evaluator",
    "pnpair_evaluator",
    "precision_recall_evaluator",
    "recall_at_k_evaluator",
    "rmse_evaluator",
    "seqtext_printer_evaluator",
    "sequence_error_evaluator",
    "sum_evaluator",
    "value_printer_evaluator",
]

Layers = Layer | Sequence[Layer]


def classification_error_evaluator(
    input: Layer, label: Layer, name: str | None = None, weight: Layer | None = None, threshold: float | None = None
) -> None:
    """The share of rows whose best class is not the label.

    With several labels in a row, or a single score, a class is chosen if its score reaches `threshold` (0.5).
    """
    _add("classification_error", name, {"threshold": _number("threshold", threshold)}, input, weight, label=label)


def accuracy_evaluator(input: Layer, label: Layer, name: str | None = None, weight: Layer | None = None) -> None:
    """The share of rows that are right. `input` holds scores, or ids such as a CRF's best path."""
    _add("accuracy", name or "accuracy", {}, input, weight, label=label)


def perplexity_evaluator(input: Layer, label: Layer, name: str | None = None, weight: Layer | None = None) -> None:
    """exp of the mean of -log p[label]."""
    _add("perplexity", name or "perplexity", {}, input, weight, label=label)


def recall_at_k_evaluator(
    input: Layer, label: Layer, k: int = 10, name: str | None = None, weight: Layer | None = None
) -> None:
    """The share of a row's labels, one or several, that are among its `k` best classes."""
    _add("recall_at_k", name or f"recall@{k}", {"k": _whole("k", k, 1)}, input, weight, label=label)


def mae_evaluator(
    input: Layer, label: Layer, name: str | None = None, weight: Layer | None = None, scale: float = 1.0
) -> None:
    """The mean absolute error of each number, times `scale`."""
    _add("mae", name or "mae", {"scale": _number("scale", scale)}, input, weight, label=label)


def rmse_evaluator(
    input: Layer, label: Layer, name: str | None = None, weight: Layer | None = None, scale: float = 1.0
) -> None:
    """The root of the mean squared error of each number, times `scale`."""
    _add("rmse", name or "rmse", {"scale": _number("scale", scale)}, input, weight, label=label)


def multi_label_f1_evaluator(
    input: Layer, label: Layer, name: str | None = None, weight: Layer | None = None, threshold: float = 0.5
) -> None:
    """F1, precision and recall over all classes together, where a row may have several labels."""
    _add("multi_label_f1", name or "f1", {"threshold": _number("threshold", threshold)}, input, weight, label=label)


def sequence_error_evaluator(
    input: Layer, label: Layer, name: str | None = None, ignore_ids: int | Sequence[int] = ()
) -> None:
    """The share of sequences that are not exactly right, and the edits that they need for each token of the labels.

    Of a beam's results, the best is judged. `ignore_ids`, such as the end mark, are dropped from both sides.
    """
    ignored = [_whole("each of ignore_ids", each, 0) for each in _listed(ignore_ids)]
    _add("sequence_error", name or "sequence_error", {"ignore_ids": ignored}, input, label=label)


def auc_evaluator(input: Layer, label: Layer, name: str | None = None, weight: Layer | None = None) -> None:
    """The area under the ROC curve of the last column. Label 0 is the negative class."""
    _add("auc", name, {}, input, weight, label=label)


def pnpair_evaluator(
    input: Layer, label: Layer, info: Layer, name: str | None = None, weight: Layer | None = None
) -> None:
    """Concordant over discordant pairs, among rows that share an id in `info`."""
    _add("pnpair", name, {}, input, weight, label=label, info=info)


def precision_recall_evaluator(
    input: Layer, label: Layer, positive_label: int | None = None, weight: Layer | None = None, name: str | None = None
) -> None:
    """Precision, recall and F1 of one class, or else their averages over all classes."""
    positive = None if positive_label in (None, -1) else _whole("positive_label", positive_label, 0)
    _add("precision_recall", name, {"positive_label": positive}, input, weight, label=label)


def ctc_error_evaluator(input: Layer, label: Layer, name: str | None = None) -> None:
    """The edit distance from the best path, without repeats and blanks, to the label, over the longer length."""
    _add("ctc_error", name, {}, input, label=label)


def chunk_evaluator(
    input: Sequence[Layer], name: str | None = None, chunk_scheme: str | None = None, num_chunk_types: int | None = None
) -> None:
    """F1 of the chunks that match exactly. `input` is the predicted tags and the true ones."""
    require(len(_listed(input)) == 2, "chunk_evaluator: input must be two layers, [predicted tags, true tags]")
    scheme = str(chunk_scheme)
    require(scheme in SCHEMES, f"there is no chunk_scheme {chunk_scheme!r}. {suggest(scheme, SCHEMES)}")
    options = {"chunk_scheme": scheme, "num_chunk_types": _whole("num_chunk_types", num_chunk_types, 1)}
    _add("chunk", name, options, input[0], label=input[1])


def sum_evaluator(input: Layer, name: str | None = None, weight: Layer | None = None) -> None:
    """The sum of all values over the number of rows."""
    _add("sum", name, {}, input, weight)


def column_sum_evaluator(input: Layer, name: str | None = None, weight: Layer | None = None) -> None:
    """The mean of the last column."""
    _add("column_sum", name, {}, input, weight)


def value_printer_evaluator(input: Layers, name: str | None = None) -> None:
    """Log every value of each batch. `print_layer` is easier to read."""
    _add_printers("value_printer", name, {}, input)


def gradient_printer_evaluator(input: Layers, name: str | None = None) -> None:
    """Log the gradient of each training batch."""
    _add_printers("gradient_printer", name, {}, input)


def maxid_printer_evaluator(input: Layers, num_results: int | None = None, name: str | None = None) -> None:
    """Log the best ids of each row, with their scores."""
    _add_printers("maxid_printer", name, _results(num_results), input)


def maxframe_printer_evaluator(input: Layers, num_results: int | None = None, name: str | None = None) -> None:
    """Log the best positions of each sequence of single numbers, with their scores."""
    _add_printers("maxframe_printer", name, _results(num_results), input)


def classification_error_printer_evaluator(
    input: Layer, label: Layer, threshold: float = 0.5, name: str | None = None
) -> None:
    """Log each row's classification error."""
    _add("classification_error_printer", name, {"threshold": _number("threshold", threshold)}, input, label=label)


def seqtext_printer_evaluator(
    input: Layer,
    result_file: str | os.PathLike[str],
    id_input: Layer | None = None,
    dict_file: str | os.PathLike[str] | None = None,
    delimited: bool | None = None,
    name: str | None = None,
) -> None:
    """Write sequences of ids to a file, or with `dict_file` the lines of it that they stand for."""
    paths = {"result_file": result_file, **({} if dict_file is None else {"dict_file": dict_file})}
    for key, path in paths.items():
        require(isinstance(path, str | os.PathLike) and path, f"{key} must be a file's name, not {path!r}")
    options = {
        **{key: os.fspath(path) for key, path in paths.items()},
        "delimited": delimited is None or bool(delimited),
    }
    _add("seqtext_printer", name, options, input, **({} if id_input is None else {"id": id_input}))


def _add(
    kind: str, name: str | None, options: dict[str, Any], input: Layer, weight: Layer | None = None, /, **others: Layer
) -> None:
    layers = {}
    for role, given in {"input": input, **others, **({} if weight is None else {"weight": weight})}.items():
        layers[role], *more = _listed(given) or [None]
        is_layer = isinstance(layers[role], Layer) and not more
        require(is_layer, f"{kind}_evaluator: {role} must be one layer, not {given!r}")
    if "label" in layers:
        layers["input"].meanings.append(Meaning("scored", layers["label"]))
    stated = {key: option for key, option in options.items() if option is not None}
    current().add_evaluator(kind, current().name(name, f"{kind}_evaluator"), layers, stated)


def _add_printers(kind: str, name: str | None, options: dict[str, Any], layers: Layers) -> None:
    name = current().name(name, f"{kind}_evaluator")
    for layer in _listed(layers):
        _add(kind, name, options, layer)


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [given]


def _results(count: int | None) -> dict[str, int]:
    return {"num_results": 1 if count is None else _whole("num_results", count, 1)}


def _whole(key: str, given: Any, least: int) -> int:
    require(
        isinstance(given, Integral) and int(given) >= least, f"{key} must be a whole number from {least}, not {given!r}"
    )
    return int(given)


def _number(key: str, given: Any) -> float | None:
    require(
        given is None or (isinstance(given, Real) and math.isfinite(given)), f"{key} must be a number, not {given!r}"
    )
    return None if given is None else float(given)
