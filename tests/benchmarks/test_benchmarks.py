"""The benchmarks' rgm side at tiny sizes, and the facts that their figures rest on. Nothing here judges a time."""

import importlib
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

sys.path.append(str(Path(__file__).resolve().parents[2]))

from benchmarks import harness, long_sample, prediction, rgm_models, speed, workloads


@pytest.fixture
def in_process(monkeypatch):
    monkeypatch.setattr(harness, "isolated", lambda target, *given, environment=None: harness.call(target, *given))


def first_cells(output):
    return [line.split("|")[1].strip() for line in output.splitlines() if line.startswith("| ")]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "rows"),
    [
        ("speed", ["hier", "chained", "cell", "attend", "fixed", "items", "events", "linear"]),
        ("scaling", ["written with peepholes", "matrix product", "20 x 20", "[40, 1, 1, 1]", "500", "GRU"]),
        ("cells", ["lstm", "decay_gru", "mamba2", "causal_attention"]),
        ("prediction", ["short: 1 x 10 words", "even: 2 x 25 words"]),
        ("memory", ["hier", "chained", "tagger", "3,000"]),
        ("live", ["1", "100", "1,000"]),
        ("tables", ["iso", "us", "parquet", "jsonl", "csv", "20,000"]),
        (
            "quantized",
            ["rgm float32", "rgm int8", "rgm int4", "rgm int8, int8 activations", "rgm int4, int8 activations"],
        ),
    ],
)
def test_a_script_prints_its_rows(script, rows, in_process, capsys):
    importlib.import_module(f"benchmarks.{script}").main(["--quick", "--no-peers"])
    output = capsys.readouterr().out
    assert set(rows) <= set(first_cells(output))
    assert "Data: generated" in output and "| NO |" not in output


def test_an_exported_file_is_timed(in_process, capsys):
    pytest.importorskip("onnxruntime")
    importlib.import_module("benchmarks.exported").main(["chained", "--quick"])
    assert first_cells(capsys.readouterr().out) == ["workload", "chained", "chained"]


def test_rows_are_chosen_and_a_missing_peer_is_named(in_process, monkeypatch, capsys):
    monkeypatch.setattr(harness, "PACKAGES", {"torch": ("not-installed",), "jax": ("not-installed",)})
    speed.main(["cell", "--quick"])
    output = capsys.readouterr().out
    assert first_cells(output) == ["workload", "cell"]
    assert "Skipped: PyTorch" in output and "Skipped: JAX" in output
    with pytest.raises(SystemExit):
        speed.main(["cel"])
    assert "there is no row 'cel'" in capsys.readouterr().err


def test_a_process_returns_its_result_or_its_error():
    assert harness.isolated("harness.ratio", 3.0, 2.0) == "1.50x"
    with pytest.raises(SystemExit, match="ZeroDivisionError"):
        harness.isolated("harness.ratio", 3.0, 0.0)


@pytest.mark.parametrize("wrong", [0.501, np.nan])
def test_a_wrong_prediction_is_not_timed(wrong):
    with pytest.raises(SystemExit, match="PyTorch is"):
        prediction.checked_error("PyTorch", np.array([0.5, wrong]), np.array([0.5, 0.5]))


@pytest.mark.parametrize("model", [*workloads.SIZES, "tagger"])
def test_one_token_uses_each_weight_of_a_product_once(model):
    words = [[[2]]] if model in ("hier", "chained", "events") else [[2]]
    columns = {"words": words, "label": [1] if model in ("hier", "fixed", "events", "linear") else [[1]]}
    columns |= {"attend": {"before": [[1]]}, "events": {"values": [[[[0.5]]]]}}.get(model, {})
    workload = workloads.Workload(model, columns, 1, 3, hidden=8)
    parameters = rgm_models.build(workload).parameters
    weights = sum(values.size for name, values in parameters.items() if len(values) > 1 and "table" not in name)
    weighted_mean = 8 if model == "attend" else 0
    assert workload.flops == 6 * (weights + weighted_mean)


def test_the_written_lstm_has_as_many_parameters_as_the_built_in_one():
    hier = workloads.load("hier", None, quick=True)
    models = (rgm_models.build(replace(hier, model=name)) for name in ("hier", "written with peepholes"))
    built_in, written = (sum(values.size for values in model.parameters.values()) for model in models)
    assert written == built_in


@pytest.mark.parametrize("tokens", [1, 3, 7])
def test_a_stretched_sample_repeats_the_data(tokens):
    workload = workloads.Workload("chained", {"words": [[[2, 3], [4]]], "label": [[0, 1]]}, 1, 2)
    words, labels = {
        1: ([[2]], [0]),
        3: ([[2, 3], [4]], [0, 1]),
        7: ([[2, 3], [4], [2, 3], [4], [2]], [0, 1, 0, 1, 0]),
    }[tokens]
    fields = long_sample.stretched(workload, tokens)
    assert (fields["words"].tolist(), fields["label"].tolist()) == ([words], [labels])
