"""Models whose activations are rounded to int8, from the command and from Python."""

import io
import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from kernel_arrays import in_int8
from networks import dense, graph_of, ids

import rgm
from rgm import layers, ops
from rgm.builder import Builder
from rgm.graph.nodes import Parameter, Quantization
from rgm.kernels.integer import BLOCK
from rgm.quantization.graphs import forms_of, possible_forms, with_forms

TABLE, GRU = "_vectors.w0", "_context@context_recurrent_group.w0"
QUANTIZE = "quantize", "--init_model_path=plain", "--save_dir=out", "--activations=int8"


@pytest.fixture
def chats(folder):
    """config.toml and chats.csv, with the float model `plain` and its weight-only `int8`."""
    shutil.copytree(Path(__file__).parents[1] / "checkpoint/format1", folder, dirs_exist_ok=True)
    return folder


def cost(model):
    return model.evaluate("chats.csv")["cost"]


def test_the_command_stores_the_same_weights_and_how_to_multiply_them(cli, chats):
    report = json.loads(cli(*QUANTIZE, "--test_data=chats.csv", "--json").stdout)
    assert [report["parameters"][name]["activations"] for name in (TABLE, GRU)] == ["float32", "int8"]
    loaded, weight_only = rgm.load("out"), rgm.load("int8")
    assert all(np.array_equal(values, weight_only.parameters[name]) for name, values in loaded.parameters.items())
    assert cost(loaded) != cost(weight_only)
    assert cost(loaded) == pytest.approx(cost(weight_only), rel=0.01)
    others = [
        rgm.load("plain").quantized(activations="int8"),
        pickle.loads(pickle.dumps(loaded)),
        rgm.from_config("config.toml", train_data="chats.csv", init_model_path="out"),
    ]
    assert [report["after"]["cost"], *map(cost, others)] == pytest.approx([cost(loaded)] * 4, rel=1e-6)
    assert "int8, by column, int8 activations" in cli(*QUANTIZE, "--overwrite").stdout


def test_what_is_not_frozen_still_learns_and_passes_the_gradient_check(cli, chats):
    cli(*QUANTIZE)
    flags = "train", "--config=config.toml", "--train_data=chats.csv", "--init_model_path=out"
    cli(*flags, "--job=checkgrad")
    cli(*flags, "--save_dir=tuned", "--num_passes=2")
    before, after = rgm.load("out"), rgm.load("tuned")
    assert forms_of(after.job.graph) == forms_of(before.job.graph)
    assert cost(after) < cost(before)


def test_other_activations_and_mixed_checkpoints_are_refused(cli, chats):
    with pytest.raises(rgm.ConfigError, match="activations can be 'float32' or 'int8', not 'int4'"):
        rgm.load("plain").quantized(activations="int4")
    cli(*QUANTIZE)
    Path("models").write_text("out\nint8\n")
    assert "int8 activations" in cli("test", "--model_list=models", "--test_data=chats.csv", fails=True).stderr
    Path("out/model.json").write_text(Path("out/model.json").read_text().replace('"int8"', '"int2"'))
    Path("out/SHA256SUMS").unlink()
    with pytest.raises(rgm.RgmError, match="not 'int2'"):
        rgm.load("out")


@pytest.mark.parametrize("by_row", [False, True])
@pytest.mark.parametrize("transposed", [False, True])
def test_inputs_are_rounded_along_the_groups_and_gradients_never(transposed, by_row):
    builder = Builder({"x": dense(300)})
    x, weights = builder.name("x", builder.input("x")), builder.weights(Parameter("w", 300, 300))
    builder.name("y", builder.add(ops.Linear(transposed), x, weights))
    graph = with_forms(builder.finish(outputs=["y"]), {"w": Quantization(8, by_row=by_row, activations="int8")})
    machine = rgm.RecurrentGradientMachine(graph, threads=1, guarded=True)
    x, d_y = np.random.default_rng(0).normal(size=(2, 9, 300))
    tape, weights = machine.record({"x": x}, gradients=["x"]), machine.parameters["w"]
    weights, inputs = weights.T if transposed else weights, in_int8(x, BLOCK) if transposed == by_row else x
    np.testing.assert_allclose(tape.values["y"].rows, inputs @ weights, atol=1e-5)
    np.testing.assert_allclose(tape.backward({"y": d_y}).gradients["x"].rows, d_y @ weights.T, atol=1e-5)


def test_threads_budgets_streams_and_other_samples_change_no_bit():
    graph = graph_of(lambda words: layers.simple_lstm(layers.embedding_layer(words, 40), 256, "y"), words=ids(50, 1))
    graph = with_forms(graph, possible_forms(graph, 8, -1, "int8"))
    words = np.random.default_rng(0).integers(0, 50, 300).tolist()

    def first_outputs(samples, **options):
        return rgm.RecurrentGradientMachine(graph, **options).forward({"words": samples}).values["y"].rows[:300]

    alone = first_outputs([words], threads=1)
    assert np.array_equal(first_outputs([words], threads=2), alone)
    assert np.array_equal(first_outputs([words], threads=1, memory_budget=2**18), alone)
    assert np.array_equal(first_outputs([words[start:] for start in range(0, 300, 30)], threads=2), alone)
    stream = rgm.RecurrentGradientMachine(graph).stream()
    parts = [stream.feed({"words": [part]}).values["y"].rows for part in (words[:7], words[7:])]
    assert np.array_equal(np.concatenate(parts), alone)


def test_python_gives_the_report_of_the_command(cli, chats, monkeypatch):
    plain = rgm.load("plain")
    small = plain.quantized(activations="int8")
    assert str(small.quantization_report()) + "\n" == cli(*QUANTIZE).stdout
    report, flags = small.quantization_report(plain, "chats.csv"), (*QUANTIZE, "--overwrite", "--test_data=chats.csv")
    assert f"{report}\n" == cli(*flags).stdout and "on the test data" in str(report)
    assert json.loads(report.to_json()) == json.loads(cli(*flags, "--json").stdout)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(Path("chats.csv").read_bytes())))
    assert small.quantization_report(plain, "-").scores == report.scores
    for original in (None, "chats.csv"):
        with pytest.raises(rgm.ConfigError, match="need the original model"):
            small.quantization_report(original, "chats.csv")
    with pytest.raises(rgm.ConfigError, match="only a model that `quantized` returned"):
        rgm.load("out").quantization_report()
