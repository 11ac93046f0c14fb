"""Evaluators: metrics that are gathered over a pass, and printers that show each batch.

A `weight` is a layer of size 1 that says how much each row counts. Rows of weight 0, such as steps that have no
label, are left out. Where two metrics would have one name, the later gets its evaluator's name in front, or a number.
"""

import os
from collections.abc import Sequence
from typing import Any

from rgm.errors import suggest
from rgm.layers.base.arguments import Layers, listed, whole
from rgm.layers.base.attributes import check_number
from rgm.layers.base.layer import Layer, Meaning
from rgm.layers.base.network import current, refuse, require
from rgm.metrics.tags import SCHEMES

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


def classification_error_evaluator(
    input: Layer, label: Layer, name: str | None = None, weight: Layer | None = None, threshold: float | None = None
) -> None:
    """Report the error rate: the share of rows whose best class is not the label.

    With several labels in a row, each class is a decision of its own, and it is the share of those that are wrong.

    Args:
        input: A score for each class, one score for class 1 of two, or predicted ids.
        label: The true class of each row, as an id; or for several labels, a dense or sparse row of 0 and 1.
        name: The name under which it is reported. By default one is made up.
        weight: A layer of size 1 that says how much each row counts. By default each counts 1.
        threshold: The cut-off for choosing a class, where there is a single score or several labels. By default 0.5.
    """
    _add("classification_error", name, _number("threshold", threshold), input, label=label, weight=weight)


def accuracy_evaluator(input: Layer, label: Layer, name: str | None = None, weight: Layer | None = None) -> None:
    """Report the accuracy: the share of rows whose predicted class is the label.

    Args:
        input: A score for each class, one score for class 1 of two, or predicted ids.
        label: The true class of each row, as an id.
        name: The name under which it is reported. By default 'accuracy'.
        weight: A layer of size 1 that says how much each row counts. By default each counts 1.
    """
    _add("accuracy", name or "accuracy", {}, input, label=label, weight=weight)


def perplexity_evaluator(input: Layer, label: Layer, name: str | None = None, weight: Layer | None = None) -> None:
    """Report the perplexity: `exp` of the mean of `-log p[label]` over the rows.

    Args:
        input: A probability for each class.
        label: The true class of each row, as an id.
        name: The name under which it is reported. By default 'perplexity'.
        weight: A layer of size 1 that says how much each row counts. By default each counts 1.
    """
    _add("perplexity", name or "perplexity", {}, input, label=label, weight=weight)


def recall_at_k_evaluator(
    input: Layer, label: Layer, k: int = 10, name: str | None = None, weight: Layer | None = None
) -> None:
    """Report recall at k: the share of a row's labels that are among its `k` best classes.

    It is the mean over the rows that have labels. With one label for each row, it is the top-k accuracy.

    Args:
        input: A score for each class.
        label: The true class of each row, as an id; or for several labels, a dense or sparse row of 0 and 1.
        k: How many of the best classes count.
        name: The name under which it is reported. By default as in 'recall@10'.
        weight: A layer of size 1 that says how much each row counts. By default each counts 1.
    """
    k = whole("k", k)
    _add("recall_at_k", name or f"recall@{k}", {"k": k}, input, label=label, weight=weight)


def mae_evaluator(
    input: Layer, label: Layer, name: str | None = None, weight: Layer | None = None, scale: float = 1.0
) -> None:
    """Report the mean absolute error, over all rows and columns.

    Args:
        input: The predicted values.
        label: The true values, of the same size.
        name: The name under which it is reported. By default 'mae'.
        weight: A layer of size 1 that says how much each row counts. By default each counts 1.
        scale: Multiplies the result, to bring it back to the units of the data.
    """
    _add("mae", name or "mae", _number("scale", scale), input, label=label, weight=weight)


def rmse_evaluator(
    input: Layer, label: Layer, name: str | None = None, weight: Layer | None = None, scale: float = 1.0
) -> None:
    """Report the root mean squared error, over all rows and columns.

    Args:
        input: The predicted values.
        label: The true values, of the same size.
        name: The name under which it is reported. By default 'rmse'.
        weight: A layer of size 1 that says how much each row counts. By default each counts 1.
        scale: Multiplies the result, to bring it back to the units of the data.
    """
    _add("rmse", name or "rmse", _number("scale", scale), input, label=label, weight=weight)


def multi_label_f1_evaluator(
    input: Layer, label: Layer, name: str | None = None, weight: Layer | None = None, threshold: float = 0.5
) -> None:
    """Report the micro-averaged F1 of rows that may have several labels, with `NAME.precision` and `NAME.recall`.

    Args:
        input: A score for each class.
        label: A dense or sparse row of 0 and 1, of the same size.
        name: The name under which it is reported. By default 'f1'.
        weight: A layer of size 1 that says how much each row counts. By default each counts 1.
        threshold: A class is chosen if its score is at least this.
    """
    _add("multi_label_f1", name or "f1", _number("threshold", threshold), input, label=label, weight=weight)


def sequence_error_evaluator(
    input: Layer, label: Layer, name: str | None = None, ignore_ids: int | Sequence[int] = ()
) -> None:
    """Report the share of sequences that are not exactly right. It is not computed on training batches.

    `NAME.edits_per_token` is the total edit distance over the total length of the labels.

    Args:
        input: Sequences of ids, or of scores for each class. Of the results of a `beam_search`, the best is judged.
        label: The true sequences of ids.
        name: The name under which it is reported. By default 'sequence_error'.
        ignore_ids: One id or several, such as the end mark, to drop from both sides.
    """
    ignored = [whole("each of ignore_ids", each, 0) for each in listed(ignore_ids)]
    _add("sequence_error", name or "sequence_error", {"ignore_ids": ignored}, input, label=label)


def auc_evaluator(input: Layer, label: Layer, name: str | None = None, weight: Layer | None = None) -> None:
    """Report the area under the ROC curve of a binary classifier.

    Args:
        input: Its last column is the probability of the positive class.
        label: An id or one number: 0 for the negative class, and above 0 for the positive one.
        name: The name under which it is reported. By default one is made up.
        weight: A layer of size 1 that says how much each row counts. By default each counts 1.
    """
    _add("auc", name, {}, input, label=label, weight=weight)


def pnpair_evaluator(
    input: Layer, label: Layer, info: Layer, name: str | None = None, weight: Layer | None = None
) -> None:
    """Report the ratio of concordant to discordant pairs, among the rows of each query.

    A pair is concordant if its scores are in the order of its labels. It counts by the mean of its rows' weights.

    Args:
        input: Its last column is the score.
        label: The true relevance, as an id or one number.
        info: The query of each row, as an id.
        name: The name under which it is reported. By default one is made up.
        weight: A layer of size 1 that says how much each row counts. By default each counts 1.
    """
    _add("pnpair", name, {}, input, label=label, info=info, weight=weight)


def precision_recall_evaluator(
    input: Layer, label: Layer, positive_label: int | None = None, weight: Layer | None = None, name: str | None = None
) -> None:
    """Report precision, recall and F1: of one class, or else averaged over all classes.

    These are the original trainer's formulas, in which 0/0 is 1. The usual macro F1 is reported too, as `macro_f1`.

    Args:
        input: A score for each class, one score for class 1 of two, or predicted ids.
        label: The true class of each row, as an id; or for several labels, a dense or sparse row of 0 and 1.
        positive_label: The class to report. With None or -1, the macro and micro averages are reported.
        weight: A layer of size 1 that says how much each row counts. By default each counts 1.
        name: The evaluator's name, which goes before that of a metric if another evaluator has taken it.
    """
    options = {} if positive_label in (None, -1) else {"positive_label": whole("positive_label", positive_label, 0)}
    _add("precision_recall", name, options, input, label=label, weight=weight)


def ctc_error_evaluator(input: Layer, label: Layer, name: str | None = None) -> None:
    """Report the mean edit distance from a CTC model's greedy decoding to the label, over the longer length.

    The decoding is the best class of each row, without repeats and blanks. Deletions, insertions, substitutions and the
    share of wrong sequences are reported too.

    Args:
        input: A sequence of scores for each class. The last class is the blank.
        label: The true sequence of ids.
        name: The name under which it is reported. By default one is made up.
    """
    _add("ctc_error", name, {}, input, label=label)


def chunk_evaluator(
    input: Sequence[Layer], name: str | None = None, chunk_scheme: str | None = None, num_chunk_types: int | None = None
) -> None:
    """Report the F1 of chunks, such as named entities, whose span and type are exactly right.

    Labels that readers name as tags, such as B-PER, are read by their names. Of other labels, with n tags in the
    scheme, a token's id is `type * n + tag`, and `num_chunk_types * n` is outside any chunk.

    Args:
        input: Two sequences: [the predicted tags or their scores, the true tags].
        name: The name under which it is reported. By default one is made up.
        chunk_scheme: 'plain', 'IOB', 'IOE' or 'IOBES'. The tags count from 0 in the order B, I, E, S, of those that the
            scheme has. Named tags need none.
        num_chunk_types: The number of types of chunk. Named tags need none.
    """
    is_pair = isinstance(input, Sequence) and len(input) == 2
    require(is_pair, "chunk_evaluator: input must be two layers, [predicted tags, true tags]")
    options: dict[str, Any] = {}
    if chunk_scheme is not None or num_chunk_types is not None:
        scheme = str(chunk_scheme)
        require(scheme in SCHEMES, f"there is no chunk_scheme {chunk_scheme!r}. {suggest(scheme, SCHEMES)}")
        options = {"chunk_scheme": scheme, "num_chunk_types": whole("num_chunk_types", num_chunk_types)}
    _add("chunk", name, options, input[0], label=input[1])


def sum_evaluator(input: Layer, name: str | None = None, weight: Layer | None = None) -> None:
    """Report the mean over the rows of each row's sum.

    Args:
        input: Dense rows or ids. Of a `crf_decoding_layer` with a label, its errors are summed, which gives the error
            rate.
        name: The name under which it is reported. By default one is made up.
        weight: A layer of size 1 that says how much each row counts. By default each counts 1.
    """
    _add("sum", name, {}, input, weight=weight)


def column_sum_evaluator(input: Layer, name: str | None = None, weight: Layer | None = None) -> None:
    """Report the mean of a layer's last column.

    Args:
        input: A dense layer.
        name: The name under which it is reported. By default one is made up.
        weight: A layer of size 1 that says how much each row counts. By default each counts 1.
    """
    _add("column_sum", name, {}, input, weight=weight)


def value_printer_evaluator(input: Layers, name: str | None = None) -> None:
    """Log every value of some layers at each batch. `print_layer` is easier to read.

    Args:
        input: A layer, or a list of them.
        name: The evaluator's name. By default one is made up.
    """
    _add_printers("value_printer", name, {}, input)


def gradient_printer_evaluator(input: Layers, name: str | None = None) -> None:
    """Log the gradient of the cost with respect to some layers, at each training batch.

    Args:
        input: A layer, or a list of them.
        name: The evaluator's name. By default one is made up.
    """
    _add_printers("gradient_printer", name, {}, input)


def maxid_printer_evaluator(input: Layers, num_results: int | None = None, name: str | None = None) -> None:
    """Log the best ids of each row, with their scores, at each batch.

    Args:
        input: A layer with a score for each id, or a list of such layers.
        num_results: How many ids to show for a row. By default 1.
        name: The evaluator's name. By default one is made up.
    """
    _add_printers("maxid_printer", name, _num_results(num_results), input)


def maxframe_printer_evaluator(input: Layers, num_results: int | None = None, name: str | None = None) -> None:
    """Log the best positions of each sequence, with their scores, at each batch.

    Args:
        input: A sequence of size 1, or a list of such layers.
        num_results: How many positions to show for a sequence. By default 1.
        name: The evaluator's name. By default one is made up.
    """
    _add_printers("maxframe_printer", name, _num_results(num_results), input)


def classification_error_printer_evaluator(
    input: Layer, label: Layer, threshold: float = 0.5, name: str | None = None
) -> None:
    """Log each row's classification error at each batch: 1 or 0, or with several labels the share that is wrong.

    Args:
        input: A score for each class, one score for class 1 of two, or predicted ids.
        label: The true class of each row, as an id; or for several labels, a dense or sparse row of 0 and 1.
        threshold: The cut-off for choosing a class, where there is a single score or several labels.
        name: The evaluator's name. By default one is made up.
    """
    _add("classification_error_printer", name, _number("threshold", threshold), input, label=label)


def seqtext_printer_evaluator(
    input: Layer,
    result_file: str | os.PathLike[str],
    id_input: Layer | None = None,
    dict_file: str | os.PathLike[str] | None = None,
    delimited: bool | None = None,
    name: str | None = None,
) -> None:
    """Write sequences of ids to a text file, with their scores if they come from a beam.

    Each sample starts with its id. A greedy search's tokens follow after a tab, and inside a group each step's do, on a
    line of their own. A wider beam gives a line of rank, score and tokens for each result, with tabs between them. A
    sample of several lines ends with an empty one.

    Args:
        input: Sequences of ids, such as the result of `beam_search`.
        result_file: The file to write. An earlier one is replaced when the test has ended.
        id_input: An id that numbers each sample in the file. By default its place in its batch.
        dict_file: A file with one word a line. With it, each id is written as the word on that line, counted from 0.
        delimited: Whether a space goes before each token. By default it does.
        name: The evaluator's name. By default one is made up.
    """
    options = {"result_file": _path("result_file", result_file), "delimited": delimited is None or bool(delimited)}
    if dict_file is not None:
        options["dict_file"] = _path("dict_file", dict_file)
    _add("seqtext_printer", name, options, input, id=id_input)


def _add(kind: str, name: str | None, options: dict[str, Any], input: Layer, **others: Layer | None) -> None:
    """Add an evaluator that reads `input`, and `others` by role. Each may be a list of one layer."""
    layers = {}
    for role, given in {"input": input, **others}.items():
        match listed(given):
            case [Layer() as layer]:
                layers[role] = layer
            case [None] if role in ("weight", "id"):
                pass
            case _:
                refuse(f"{kind}_evaluator: {role} must be one layer, not {given!r}")
    if "label" in layers:
        layers["input"].meanings.append(Meaning("scored", layers["label"]))
    current().add_evaluator(kind, current().name(name, f"{kind}_evaluator"), layers, options)


def _add_printers(kind: str, name: str | None, options: dict[str, Any], layers: Layers) -> None:
    name = current().name(name, f"{kind}_evaluator")
    for layer in listed(layers):
        _add(kind, name, options, layer)


def _num_results(count: int | None) -> dict[str, int]:
    return {"num_results": 1 if count is None else whole("num_results", count)}


def _number(key: str, given: float | None) -> dict[str, float]:
    """A numeric option. None leaves it to the metric's default."""
    return {} if given is None else {key: check_number(key, given)}


def _path(key: str, given: str | os.PathLike[str]) -> str:
    require(isinstance(given, str | os.PathLike) and given, f"{key} must be a file's name, not {given!r}")
    return os.fspath(given)
