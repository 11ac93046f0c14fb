"""Each evaluator against a plain float64 loop, over batches that are scored apart and then merged."""

import json
import logging
import math
from itertools import combinations, groupby

import numpy as np
import pytest

import rgm
from rgm import layers as L
from rgm.errors import ConfigError, DataError
from rgm.layers.base.network import Network
from rgm.machine import RecurrentGradientMachine
from rgm.metrics import Scores
from rgm.ragged import InputType, from_nested
from rgm.readers.source import Batch

CLASSES = 5
TYPES = {
    "scores": InputType("dense", CLASSES, 1),
    "numbers": InputType("dense", CLASSES, 1),
    "lone": InputType("dense", 1, 1),
    "weight": InputType("dense", 1, 1),
    "label": InputType("ids", CLASSES, 1),
    "guess": InputType("ids", CLASSES, 1),
    "binary": InputType("ids", 2, 1),
    "query": InputType("ids", 3, 1),
    "sets": InputType("binary", CLASSES, 1),
    "spelling": InputType("ids", CLASSES - 1, 1),
}


def make_samples():
    random = np.random.default_rng(0)
    samples = []
    for length in [0, 1, *random.integers(0, 9, 28)]:
        ids = {name: random.integers(0, kind.size, length) for name, kind in TYPES.items() if kind.kind == "ids"}
        ids["guess"] = np.where(random.random(length) < 0.7, ids["label"], ids["guess"])
        ids["spelling"] = random.integers(0, CLASSES - 1, random.integers(0, 6))
        samples.append(
            {
                **{name: each.tolist() for name, each in ids.items()},
                "scores": (random.integers(1, 8, (length, CLASSES)) / 8).tolist(),  # with many ties
                "numbers": random.standard_normal((length, CLASSES)).tolist(),
                "lone": random.random((length, 1)).tolist(),
                "weight": random.choice([0, 0.5, 2], (length, 1)).tolist(),
                "sets": [np.flatnonzero(random.random(CLASSES) < 0.4).tolist() for _ in range(length)],
            }
        )
    return samples


SAMPLES = make_samples()
ROWS = [
    {name: sample[name][step] for name in TYPES if name != "spelling"}
    for sample in SAMPLES
    for step in range(len(sample["label"]))
]


def model(define, types=TYPES):
    with Network() as network:
        data = type("Data", (), {name: L.data_layer(name, kind.size) for name, kind in types.items()})
        L.outputs(define(data) or getattr(data, next(iter(types))))
    job = network.build_job(types)
    return job.evaluators, job.graph


def scored(evaluators, graph, samples, backward=False):
    scores, machine = Scores(evaluators, graph), RecurrentGradientMachine(graph, threads=2)
    fields = {name: from_nested([each[name] for each in samples], kind) for name, kind in graph.inputs.items()}
    if backward:
        result = machine.backward(fields, scores.values, totals=scores.totals, gradients=scores.gradients)
    else:
        result = machine.forward(fields, scores.values, totals=scores.totals)
    with scores.whole_pass():
        scores.add(Batch(fields, "line {}".format), result)
    return scores


def report(define, samples=SAMPLES, types=TYPES):
    """Scored in three parts, which travel as JSON, and which must merge into what one batch gives."""
    evaluators, graph = model(define, types)
    total = Scores(evaluators, graph)
    for part in (samples[:1], samples[1:11], samples[11:]):
        carried = Scores(evaluators, graph)
        carried.restore(json.loads(json.dumps(scored(evaluators, graph, part).state())))
        total.merge(carried)
    assert total.report() == pytest.approx(scored(evaluators, graph, samples).report(), rel=1e-12)
    return total.report()


def mean(amount, rows=ROWS):
    return sum(row["weight"][0] * amount(row) for row in rows) / sum(row["weight"][0] for row in rows)


def best(row):
    return int(np.argmax(row["scores"]))


def chosen(row, threshold=0.5):
    return {column for column, score in enumerate(row["scores"]) if score >= threshold}


def test_means_over_rows():
    def define(data):
        weighted = {"weight": data.weight}
        L.classification_error_evaluator(data.scores, data.label, name="error", **weighted)
        L.classification_error_evaluator(data.lone, data.binary, name="lone", threshold=0.3, **weighted)
        L.accuracy_evaluator(data.guess, data.label, name="guessed")
        L.perplexity_evaluator(data.scores, data.label, **weighted)
        L.sum_evaluator(data.scores, name="sum", **weighted)
        L.sum_evaluator(data.label, name="ids", **weighted)
        L.column_sum_evaluator(data.scores, name="column", **weighted)
        L.mae_evaluator(data.scores, data.numbers, scale=3, **weighted)
        L.rmse_evaluator(data.scores, data.numbers, **weighted)

    got = report(define)
    wanted = {
        "error": mean(lambda row: best(row) != row["label"]),
        "accuracy": mean(lambda row: best(row) == row["label"]),
        "lone": mean(lambda row: (row["lone"][0] > 0.3) != row["binary"]),
        "guessed": np.mean([row["guess"] == row["label"] for row in ROWS]),
        "perplexity": math.exp(mean(lambda row: -math.log(row["scores"][row["label"]]))),
        "sum": mean(lambda row: sum(row["scores"])),
        "ids": mean(lambda row: row["label"]),
        "column": mean(lambda row: row["scores"][-1]),
        "mae": 3 * mean(lambda row: np.abs(np.subtract(row["scores"], row["numbers"])).mean()),
        "rmse": mean(lambda row: np.square(np.subtract(row["scores"], row["numbers"])).mean()) ** 0.5,
    }
    assert {name: got[name] for name in wanted} == pytest.approx(wanted, rel=1e-6)


def test_classification_error_reads_no_rows():
    scores = Scores(*model(lambda data: L.classification_error_evaluator(data.scores, data.label, weight=data.weight)))
    assert scores.values == () and len(scores.totals) == 2


def test_a_classifier_without_evaluators_reports_accuracy_but_logs_nothing():
    evaluators, graph = model(lambda data: L.cross_entropy(data.scores, data.label))
    scores = scored(evaluators, graph, SAMPLES)
    assert scores.report() == {"accuracy": pytest.approx(np.mean([best(row) == row["label"] for row in ROWS]))}
    assert scores.line() == ""


def test_class_weights_do_not_bias_accuracy(folder):
    """Every sample looks the same, so one class is always predicted: with balanced weights, half is wrong."""
    (folder / "rows.csv").write_text("x,y\n" + "same,common\n" * 9 + "same,rare\n")

    def define():
        data = L.read_data("csv", [L.Field("x"), L.Field("y", target=True, class_weights="balanced")], train="rows.csv")
        scores = L.fc_layer(L.embedding_layer(data.layer("x"), 3), 2, L.SoftmaxActivation())
        return L.classification_cost(scores, data.layer("y"), data.weight("y"))

    classifier = rgm.build(define)
    got, (record,) = classifier.evaluate("rows.csv"), classifier.predict([{"x": "same"}])
    assert got["classification_error_evaluator"] == pytest.approx(0.5)
    assert got["accuracy"] == pytest.approx({"common": 0.9, "rare": 0.1}[record["y"]])


def test_each_figure_knows_its_direction():
    def define(data):
        L.classification_error_evaluator(data.scores, data.label, name="wrong")
        L.classification_error_evaluator(data.scores, data.guess, name="guess_error")
        L.sequence_error_evaluator(data.guess, data.label, name="wer")
        L.multi_label_f1_evaluator(data.scores, data.sets, name="error_f1")
        L.auc_evaluator(data.lone, data.binary, name="auc")
        L.rmse_evaluator(data.scores, data.numbers)

    figures = Scores(*model(define)).figures()
    losses = {name for name, figure in figures.items() if figure.is_loss}
    assert losses == {"wrong", "guess_error", "wer", "wer.edits_per_token", "rmse"}
    assert {"accuracy", "guess_error.accuracy", "error_f1.recall", "auc"} <= figures.keys() - losses


def test_orderings():
    def define(data):
        L.auc_evaluator(data.scores, data.binary, name="auc", weight=data.weight)
        L.pnpair_evaluator(data.scores, data.label, data.query, name="pairs", weight=data.weight)
        L.recall_at_k_evaluator(data.scores, data.label, k=2, weight=data.weight)
        L.recall_at_k_evaluator(data.scores, data.sets, k=3, weight=data.weight)

    area, whole, pairs = 0.0, 0.0, {1: 0.0, 0: 0.0, -1: 0.0}
    for a, b in combinations(ROWS, 2):
        order = np.sign(a["scores"][-1] - b["scores"][-1])
        if a["binary"] != b["binary"]:
            whole += a["weight"][0] * b["weight"][0]
            area += a["weight"][0] * b["weight"][0] * (1 + order * (a["binary"] - b["binary"])) / 2
        if a["query"] == b["query"]:
            pairs[order * np.sign(a["label"] - b["label"])] += (a["weight"][0] + b["weight"][0]) / 2

    def top(row, k):
        return set(sorted(range(CLASSES), key=lambda column: -row["scores"][column])[:k])

    labelled = [row for row in ROWS if row["sets"]]
    assert report(define) == pytest.approx(
        {
            "auc": area / whole,
            "pairs": pairs[1] / pairs[-1],
            "recall@2": mean(lambda row: row["label"] in top(row, 2)),
            "recall@3": mean(lambda row: len(top(row, 3) & set(row["sets"])) / len(row["sets"]), labelled),
        }
    )


def precision_and_recall(predicted, true, classes):
    both = mean(lambda row: len(predicted(row) & true(row) & classes))
    return [both / mean(lambda row, of=of: len(of(row) & classes)) for of in (predicted, true)]


@pytest.mark.parametrize("several", [False, True])
def test_precision_and_recall(several):
    def define(data):
        label = data.sets if several else data.label
        L.precision_recall_evaluator(data.scores, label, weight=data.weight)
        L.precision_recall_evaluator(data.scores, label, positive_label=2, weight=data.weight)

    sides = (chosen, lambda row: set(row["sets"])) if several else (lambda row: {best(row)}, lambda row: {row["label"]})
    each = [precision_and_recall(*sides, {column}) for column in range(CLASSES)]
    precision, recall = np.mean(each, axis=0)
    got = report(define)
    assert [got["precision"], got["recall"]] == pytest.approx(each[2])
    assert got["macro-average-F1-score"] == pytest.approx(2 * precision * recall / (precision + recall))
    assert got["micro-average-precision"] == pytest.approx(precision_and_recall(*sides, set(range(CLASSES)))[0])


def test_several_labels():
    def define(data):
        L.multi_label_f1_evaluator(data.scores, data.sets, weight=data.weight, threshold=0.7)
        L.classification_error_evaluator(data.scores, data.sets, name="error", weight=data.weight)

    precision, recall = precision_and_recall(lambda row: chosen(row, 0.7), lambda row: set(row["sets"]), {*range(9)})
    got = report(define)
    assert got["f1"] == pytest.approx(2 * precision * recall / (precision + recall))
    assert got["accuracy"] == pytest.approx(mean(lambda row: chosen(row, 0.7) == set(row["sets"])))
    assert got["error"] == pytest.approx(mean(lambda row: len(chosen(row) ^ set(row["sets"])) / CLASSES))


def chunks(ids, tags, outside):
    found, before = [], (outside, "")
    for position, id in enumerate(ids):
        kind, tag = id // len(tags), tags[id % len(tags)]
        if kind != outside and (kind != before[0] or tag in "BS" or before[1] in "ES"):
            found.append((kind, position, position))
        elif kind != outside:
            found[-1] = (*found[-1][:2], position)
        before = kind, tag
    return set(found)


@pytest.mark.parametrize("scheme, tags", [("plain", "I"), ("IOB", "BI"), ("IOE", "IE"), ("IOBES", "BIES")])
def test_chunks(scheme, tags):
    kinds = 4 // len(tags)
    got = report(lambda data: L.chunk_evaluator([data.guess, data.label], "f1", scheme, kinds))
    pairs = [[chunks(sample[name], tags, kinds) for name in ("guess", "label")] for sample in SAMPLES]
    found, true, correct = (
        sum(len(pick(*pair)) for pair in pairs) for pick in (lambda a, _: a, lambda _, b: b, set.intersection)
    )
    wanted = {"true_chunks": true, "result_chunks": found, "correct_chunks": correct}
    assert got == pytest.approx({"f1": 2 * correct / (found + true), **wanted})


def edits(true, found):
    """Distance, deletions, insertions and substitutions, by tracing back through the whole table."""
    table = np.add.outer(np.arange(len(true) + 1), np.arange(len(found) + 1))
    for i, j in np.ndindex(len(true), len(found)):
        table[i + 1, j + 1] = min(table[i, j] + (true[i] != found[j]), table[i, j + 1] + 1, table[i + 1, j] + 1)
    i, j, counts = len(true), len(found), np.array([table[-1, -1], 0, 0, 0])
    while i and j:
        if table[i, j] - table[i - 1, j - 1] in (0, 1):
            counts[3] += table[i, j] - table[i - 1, j - 1]
            i, j = i - 1, j - 1
        elif table[i, j] == table[i - 1, j] + 1:
            counts[1], i = counts[1] + 1, i - 1
        else:
            counts[2], j = counts[2] + 1, j - 1
    return np.add(counts, [0, i, j, 0])


def test_ctc_error():
    rates = []
    for sample in SAMPLES:
        path = [id for id, _ in groupby(np.argmax(row) for row in sample["scores"]) if id != CLASSES - 1]
        counts = edits(sample["spelling"], path)
        rates.append([*counts / max(len(path), len(sample["spelling"]), 1), counts[0] > 0])
    got = report(lambda data: L.ctc_error_evaluator(data.scores, data.spelling))
    assert list(got.values()) == pytest.approx(np.mean(rates, axis=0))


def test_sequence_error_judges_the_best_result_without_its_end_mark():
    types = {"beams": InputType("ids", 5, 2), "label": InputType("ids", 5, 1)}
    samples = [
        {"beams": [[1, 2, 4], [1, 4]], "label": [1, 2]},
        {"beams": [], "label": [3, 4]},
        {"beams": [[2, 3, 3], [1, 2, 3]], "label": [1, 2, 3, 4]},
    ]
    got = report(lambda data: L.sequence_error_evaluator(data.beams, data.label, ignore_ids=4), samples, types)
    assert got == pytest.approx({"sequence_error": 2 / 3, "sequence_error.edits_per_token": 3 / 6})


def test_evaluators_of_one_name_are_both_reported():
    def define(data):
        for guess in (data.label, data.guess):
            L.classification_error_evaluator(guess, data.label, name="error")

    scores = scored(*model(define), SAMPLES)
    wrong = np.mean([row["guess"] != row["label"] for row in ROWS])
    assert scores.line() == f"error=0 error={wrong:g}"
    assert scores.report() == pytest.approx({"error": 0, "accuracy": 1, "error_2": wrong, "error.accuracy": 1 - wrong})
    scores.clear()
    assert scores.line() == "error=nan error=nan"


def test_printers(caplog):
    def define(data):
        L.maxid_printer_evaluator(data.scores, num_results=2)
        L.maxframe_printer_evaluator(data.lone)
        L.classification_error_printer_evaluator(data.scores, data.label, name="wrong")
        L.value_printer_evaluator([data.label])
        L.gradient_printer_evaluator([data.lone, data.scores])
        return L.sum_cost(3 * data.lone)

    types = {"scores": InputType("dense", 3, 1), "lone": TYPES["lone"], "label": InputType("ids", 3, 1)}
    sample = {"scores": [[0.25, 0.5, 0], [1, 0, 0]], "lone": [[1], [2]], "label": [1, 2]}
    evaluators, graph = model(define, types)
    with caplog.at_level(logging.INFO, "rgm"):
        scored(evaluators, graph, [sample], backward=True)
    assert [message for message in caplog.messages if "Compiling" not in message] == [
        "layer=scores row max id vector:\n1 : 0.5, 0 : 0.25, \n0 : 1, 1 : 0, ",
        "layer=lone sequence max frames:\n1 : 2, total 2 frames",
        "Printer=wrong Classification Error:\n0 \n1 \nPrinter=wrong sequence pos vector:\n[0 2 ]",
        "layer=label ids vector:\n[1 2 ]\nlayer=label sequence pos vector:\n[0 2 ]",
        "layer=lone grad matrix:\n3 \n3 \nlayer=lone sequence pos vector:\n[0 2 ]",
        "layer=scores grad is absent",
    ]


def test_text_printer(tmp_path):
    types = {"text": InputType("ids", 3, 1), "number": InputType("ids", 99, 1)}
    result, words = tmp_path / "result.txt", tmp_path / "words.txt"
    result.write_text("an earlier run")
    words.write_bytes(b"a\r\ncaf\xe9\r\n")
    evaluators, graph = model(lambda data: L.seqtext_printer_evaluator(data.text, result, data.number, words), types)
    scored(evaluators, graph, [{"text": [1, 0], "number": [7]}])
    assert result.read_bytes() == b"7\t caf\xe9 a\n"
    words.write_text("a\nb\n", "utf-16")
    with pytest.raises(DataError, match="as UTF-16 does"):
        scored(evaluators, graph, [{"text": [1, 0], "number": [7]}])
    words.write_text("a\nb\n")
    with pytest.raises(DataError, match="has 2 lines, so it has no word for the id 2"):
        scored(evaluators, graph, [{"text": [2], "number": [7]}])


@pytest.mark.parametrize(
    "define, message",
    [
        (lambda data: L.chunk_evaluator([data.guess, data.label], None, "IOB2", 2), "Did you mean 'IOB'"),
        (lambda data: L.precision_recall_evaluator(data.scores, data.label, 5), "from 0 to 4, not 5"),
        (lambda data: L.auc_evaluator(data.scores, data.sets), "an id or one number"),
        (lambda data: L.sum_evaluator(data.scores, weight=data.scores), "the weight must have size 1"),
        (lambda data: L.recall_at_k_evaluator(data.scores, data.label, k=0), "k must be a whole number of at least 1"),
        (lambda data: L.accuracy_evaluator(data.scores, "label"), "label must be one layer"),
    ],
)
def test_mistakes_in_a_config_are_placed(define, message):
    with pytest.raises(ConfigError, match=rf"test_evaluators.py:\d+: .*{message}"):
        model(define)


def test_rows_that_do_not_pair_up_name_their_sample():
    samples = [{**SAMPLES[1], "spelling": [0]}, {**SAMPLES[1], "spelling": [0, 1]}]
    with pytest.raises(DataError, match="line 1: evaluator 'auc' has 1 rows of input, but 2 of label"):
        scored(*model(lambda data: L.auc_evaluator(data.scores, data.spelling, name="auc")), samples)
