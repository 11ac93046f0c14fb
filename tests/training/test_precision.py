"""Training in bfloat16. Where the processor lacks the instructions, these tests have them emulated."""

import numpy as np
import pytest
from kernel_arrays import in_bfloat16
from networks import dense, graph_of
from training_jobs import classifier, fitted

from rgm import layers as L
from rgm.errors import ConfigError
from rgm.machine import RecurrentGradientMachine
from rgm.runtime import precision


@pytest.fixture(autouse=True)
def on_any_processor(monkeypatch):
    monkeypatch.setattr(precision, "IS_BFLOAT16_FASTER", True)


def weights_after(job, **options):
    model, _ = fitted(job, threads=1, **options)
    return model.parameters.flat.tobytes()


@pytest.mark.parametrize(("rows", "threads"), [(7, 1), (7, 2), (300, 3)])
def test_all_three_products_round_their_factors(rows, threads):
    """The one sample is wide enough for the threads to share its columns."""
    linear = {"act": L.LinearActivation(), "bias_attr": False, "param_attr": L.ParamAttr(name="w")}
    graph = graph_of(lambda x: L.fc_layer(x, 301, name="y", **linear), x=dense(201, 1))
    machine = RecurrentGradientMachine(graph, threads=threads, precision="bfloat16", guarded=True)
    x, d_y = (np.random.default_rng(width).normal(size=(rows, width)) for width in (201, 301))
    tape = machine.record({"x": [x]}, ["y"], gradients=["x"])
    d_x, weights = tape.backward({"y": d_y}).gradients["x"].rows, machine.parameters["w"]
    np.testing.assert_allclose(tape.values["y"].rows, in_bfloat16(x) @ in_bfloat16(weights), atol=1e-5)
    np.testing.assert_allclose(d_x, in_bfloat16(d_y) @ in_bfloat16(weights).T, atol=1e-5)
    np.testing.assert_allclose(machine.gradients["w"], in_bfloat16(x).T @ in_bfloat16(d_y), atol=1e-4)
    np.testing.assert_allclose(machine.forward({"x": [x]}, ["y"]).values["y"].rows, x @ weights, atol=1e-5)


@pytest.mark.parametrize("options", [{"threads": 2}, {"threads": 1, "memory_budget": 2**20}])
def test_shared_products_and_windows_keep_the_precision(options):
    graph = graph_of(lambda x: L.sum_cost(L.simple_gru(x, 128, name="cell")), x=dense(160, 1))
    batch = {"x": [np.random.default_rng(0).normal(size=(600, 160))]}
    exact = RecurrentGradientMachine(graph, threads=1)
    plain = RecurrentGradientMachine(graph, exact.parameters, threads=1, precision="bfloat16")
    varied = RecurrentGradientMachine(graph, exact.parameters, precision="bfloat16", **options)
    machines = exact, plain, varied
    in_float32, wanted, found = (each.backward(batch, ["cell"]).values["cell"].rows for each in machines)
    assert np.array_equal(found, wanted)
    assert 1e-4 < np.abs(found - in_float32).max() < 3e-2
    for name in graph.parameters:
        in_float32, wanted, found = (each.gradients.dense(name) for each in machines)
        assert np.linalg.norm(found - wanted) < np.linalg.norm(wanted - in_float32) / 4
        assert np.linalg.norm(wanted - in_float32) < np.linalg.norm(wanted) / 100


def test_a_config_or_one_call_chooses_it_and_a_resumed_run_keeps_it(tmp_path):
    narrow, wide = weights_after(classifier(precision="bfloat16")), weights_after(classifier())
    assert narrow != wide
    assert weights_after(classifier(precision="bfloat16"), precision="float32") == wide
    weights_after(classifier(), precision="bfloat16", save_dir=tmp_path, num_passes=1)
    assert weights_after(classifier(), save_dir=tmp_path, resume=True, num_passes=3) == narrow
    model, _ = fitted(classifier(), threads=1, num_passes=0)
    model.fit(precision="bfloat16", num_passes=3)
    assert (model.parameters.flat.tobytes(), model.machine.precision) == (narrow, "float32")


def test_a_processor_that_gains_nothing_is_told_so_and_uses_float32(monkeypatch, caplog):
    monkeypatch.setattr(precision, "IS_BFLOAT16_FASTER", False)
    assert weights_after(classifier(precision="bfloat16")) == weights_after(classifier())
    assert caplog.text.count("no faster on this processor") == 1


def test_another_precision_is_refused():
    with pytest.raises(ConfigError, match="precision must be 'float32' or 'bfloat16', not 'float16'"):
        classifier(precision="float16")


def test_the_flag(cli, nested_rnn):
    def trained(folder, *flags):
        cli("train", "--config=config.py", "--num_passes=1", f"--save_dir={folder}", *flags)
        return (nested_rnn / folder / "pass-00000" / "model.safetensors").read_bytes()

    assert trained("narrow", "--precision=bfloat16") != trained("wide")
    assert "no effect" in cli("test", "--config=config.py", "--save_dir=narrow", "--precision=bfloat16").stderr
