"""Quantised models as users meet them: the command, the layer, checkpoints and fine-tuning."""

import json
import re
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from networks import check_against_reference, dense, graph_of, ids

import rgm
from rgm import layers
from rgm.quantization.graphs import possible_forms, with_forms
from rgm.quantization.packed import QuantizedParameter

ROOT = Path(__file__).parents[2]
TABLE, GRU = "_vectors.w0", "_context@context_recurrent_group.w0"
DATA = ("--train_data=chats.csv", "--trainer_count=1")


@pytest.fixture
def chats(folder):
    """config.toml and chats.csv, with the models `plain`, `int8` and `int4` (in groups of 32)."""
    shutil.copytree(ROOT / "tests/checkpoint/format1", folder, dirs_exist_ok=True)
    return folder


def stored(folder):
    return safetensors.numpy.load_file(Path(folder) / "model.safetensors")


def frozen_bytes(folder):
    found = {name: array.tobytes() for name, array in stored(folder).items() if "/" in name}
    assert found
    return found


def contents(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


def rewrite(folder, name, change):
    tensors = stored(folder)
    tensors[name] = change(tensors[name])
    safetensors.numpy.save_file({key: x for key, x in tensors.items() if x is not None}, f"{folder}/model.safetensors")
    Path(folder, "SHA256SUMS").unlink()


@pytest.mark.parametrize(("bits", "group_size"), [(8, -1), (4, 64)])
def test_the_result_holds_what_weight_quantize_gives_and_the_report_is_true(cli, chats, bits, group_size):
    before, floats, algo = contents("plain"), rgm.load("plain").parameters, f"int{bits}"
    flags = "--init_model_path=plain", "--save_dir=out", f"--bits={bits}", "--test_data=chats.csv", "--json"
    report, tensors = json.loads(cli("quantize", *flags).stdout), stored("out")
    assert contents("plain") == before
    gates, candidate = np.split(floats[GRU].ravel(), [7 * 14])
    for name, matrices in {TABLE: [floats[TABLE].T], GRU: [gates.reshape(7, 14), candidate.reshape(7, 7)]}.items():
        assert name not in tensors
        pairs = [rgm.weight_quantize(matrix, algo, group_size) for matrix in matrices]
        for number, (q, scale) in enumerate(pairs):
            assert np.array_equal(tensors[f"{name}/q{number}"], q)
            assert np.array_equal(tensors[f"{name}/scale{number}"], scale)
        after = np.concatenate([rgm.weight_dequantize(*pair, algo, group_size).ravel() for pair in pairs])
        change, told = after - np.concatenate([each.ravel() for each in matrices]), report["parameters"][name]
        assert told["max_error"] == pytest.approx(np.abs(change).max())
        assert told["relative_error"] == pytest.approx(np.linalg.norm(change) / np.linalg.norm(floats[name]), 1e-5)
    assert report["all"]["stored_bytes"] == sum(each.nbytes for each in tensors.values())
    assert report["parameters"]["_act_prediction.w0"]["left_because"] == "too small to shrink"
    assert report["before"] == pytest.approx(rgm.load("plain").evaluate("chats.csv"))
    assert report["after"] == pytest.approx(rgm.load("out").evaluate("chats.csv"))
    assert report["before"]["cost"] != report["after"]["cost"]


def test_parameters_and_layers_can_be_left_out(cli, chats):
    flags = "--init_model_path=plain", "--save_dir=out", "--exclude=vectors", "--exclude=_context*"
    assert re.search(r"_vectors.w0 +19x9 +684B +684B +float32: excluded", cli("quantize", *flags).stdout)
    model = rgm.load("out")
    assert ["reading" in name for name in model.parameters.quantized] == [True, True]
    assert np.array_equal(model.parameters[TABLE], rgm.load("plain").parameters[TABLE])
    cli("quantize", *flags[:2], "--overwrite")
    assert frozen_bytes("out") == frozen_bytes("int8")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--bits=2"], "8 or 4 bits, not 2"),
        (["--group_size=48"], "group_size can be .* not 48"),
        (["--init_model_path=int4"], "already quantised: parameter '_vectors.w0' is int4"),
        (["--init_model_path=int8", "--config=config.toml"], "already quantised"),
        (["--exclude=vector"], "cannot exclude 'vector'.* Did you mean 'vectors'"),
        (["--exclude=*"], "nothing to quantise"),
        (["--test_data=absent.csv"], "absent.csv"),
        (["--save_dir=int8"], "not empty.*--overwrite"),
        (["--save_dir=chats.csv"], "is a file"),
        (["--save_dir=plain", "--overwrite"], "holds other files"),
        (["--save_dir=plain/pass-00003-000002", "--overwrite"], "would change the source"),
        (["--save_dir=plain/pass-00003-000002/small"], "would change the source"),
        (["--save_dir=plain/best"], "would change the source"),
        (["--save_dir="], "--save_dir"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_written(cli, chats, flags, message):
    before = contents(chats)
    assert re.search(message, cli("quantize", "--init_model_path=plain", "--save_dir=out", *flags, fails=True).stderr)
    assert contents(chats) == before


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_weights_that_are_not_finite_are_refused_by_name(cli, chats, value):
    rewrite("plain/pass-00003-000002", GRU, lambda weights: np.where(weights > 0, weights, np.float32(value)))
    refusal = cli("quantize", "--init_model_path=plain", "--save_dir=out", fails=True).stderr
    assert f"'{GRU}' holds a NaN or an infinity" in refusal


@pytest.mark.parametrize(
    ("tensor", "change", "message"),
    [
        ("scale1", lambda scale: scale[:-1], "does not match"),
        ("scale0", lambda scale: scale * np.nan, "must be finite"),
        ("scale0", lambda scale: None, "is missing"),
        ("q1", lambda q: q[:-1], "there must be 7 x 7"),
        ("q1", lambda q: q[:0], "must be a matrix"),
        ("q0", lambda q: q.astype(np.float32), "must be a matrix of int8"),
    ],
)
def test_mismatched_tensors_are_refused_by_name(chats, tensor, change, message):
    rewrite("int8", f"{GRU}/{tensor}", change)
    with pytest.raises(rgm.RgmError, match=f"model.safetensors is damaged: quantised parameter '{GRU}': .*{message}"):
        rgm.load("int8")


def test_commands_take_it_as_the_floats_that_it_stands_for(cli, chats):
    assert "floats" in cli("export", "--init_model_path=int4", "--output=legacy").stderr
    twin = rgm.load("plain")
    for name, values in rgm.load("int4").parameters.items():
        twin.parameters[name] = values
        assert Path("legacy", name).read_bytes()[16:] == values.tobytes()
    for model in (["--init_model_path=int4"], ["--init_model_path=int4", "--config=config.toml"]):
        cost = json.loads(cli("test", *model, "--test_data=chats.csv", "--json").stdout)["cost"]
        assert cost == pytest.approx(twin.evaluate("chats.csv")["cost"], 1e-5)
        lines = cli("predict", *model, "--input=chats.csv").stdout.splitlines()
        assert [json.loads(line)["act"] for line in lines] == [each["act"] for each in twin.predict("chats.csv")]
        assert "19x9 int4" in cli("inspect", *model, "--test_data=chats.csv", "--show=all").stdout
    assert "WRONG" not in cli("train", *model, *DATA, "--job=checkgrad").stdout


def test_a_list_of_models_is_never_quantised_unasked(cli, chats):
    for names, message in [("int8 plain", "in only one"), ("plain int8", "in only one"), ("int8 int4", "as int4")]:
        Path("models").write_text(names.replace(" ", "\n"))
        assert message in cli("test", "--model_list=models", "--test_data=chats.csv", fails=True).stderr


@pytest.mark.parametrize("config", [[], ["--config=config.toml"]])
def test_training_and_resuming_never_make_floats_of_frozen_weights(cli, chats, monkeypatch, config):
    for method in ("dequantize", "quantize"):
        monkeypatch.delattr(QuantizedParameter, method)
    common = *config, *DATA, "--dev_data=chats.csv", "--show_parameter_stats_period=2"
    cli("train", *common, "--init_model_path=int4", "--save_dir=whole")
    cli("train", *common, "--init_model_path=int4", "--save_dir=broken", "--num_passes=2")
    cli(
        "train",
        *common,
        *([] if config else ["--init_model_path=int4"]),
        "--save_dir=broken",
        "--resume",
        "--num_passes=4",
    )
    cli("test", *config, "--save_dir=whole", "--test_pass=2", "--test_data=chats.csv")
    for name in ("model.safetensors", "state.safetensors"):
        assert Path("whole/pass-00003", name).read_bytes() == Path("broken/pass-00003", name).read_bytes()
    assert frozen_bytes("whole/pass-00003") == frozen_bytes("whole/best") == frozen_bytes("int4")
    assert not np.array_equal(*(stored(each)["_act_prediction.wbias"] for each in ("whole/best", "int4")))
    assert not any(TABLE in name for name in safetensors.numpy.load_file("whole/pass-00003/state.safetensors"))


def two_layers(layer=layers.weight_only_linear, height=70, size=33, **options):
    def define():
        below = layers.fc_layer(layers.data_layer("x", 5), height, name="below")
        top = layer(below, size, name="top", **options)
        return layers.regression_cost(top, layers.data_layer("y", size))

    return rgm.build(define, {"x": dense(5), "y": dense(size)}, threads=1)


@pytest.mark.parametrize("options", [{}, {"weight_dtype": "int4"}, {"weight_dtype": "int8", "group_size": 32}])
def test_the_layer_is_a_fused_linear_whose_weights_are_frozen(options):
    frozen, twin, random = two_layers(**options), two_layers(layers.fused_linear), np.random.default_rng(0)
    form = options.get("weight_dtype", "int8"), options.get("group_size", 64 if options else -1)
    weights = rgm.weight_dequantize(*rgm.weight_quantize(twin.parameters["_top.w0"], *form), *form)
    assert np.array_equal(frozen.parameters["_top.w0"], weights)
    twin.parameters["_top.w0"], data = weights, {"x": random.normal(size=(9, 5)), "y": random.normal(size=(9, 33))}
    assert frozen.machine.backward(data).cost == pytest.approx(twin.machine.backward(data).cost, 1e-5)
    for name in ("_below.w0", "_top.wbias"):
        np.testing.assert_allclose(frozen.machine.gradients[name], twin.machine.gradients[name], rtol=1e-4, atol=1e-5)
    first, *_, last = frozen.fit(data, num_passes=5)
    assert last.cost < first.cost and np.array_equal(frozen.parameters["_top.w0"], weights)


def test_the_layer_takes_sparse_rows_and_refuses_what_it_cannot_do():
    model = rgm.build(
        lambda: layers.weight_only_linear(layers.data_layer("x", 9), 4, name="y"), {"x": rgm.InputType("sparse", 9)}
    )
    rows = model.machine.forward({"x": [[(2, 1.0), (7, 1.0)]]}).values["y"].rows
    np.testing.assert_allclose(rows[0], model.parameters["_y.w0"][[2, 7]].sum(axis=0), atol=1e-6)
    for options, message in [({"weight_dtype": "fp8"}, "not 'fp8'"), ({"group_size": 16}, "not 16")]:
        with pytest.raises(rgm.RgmError, match=rf"test_quantize.py:\d+: weight_only_linear: .*{message}"):
            two_layers(**options)

    def shared():
        x, attr = layers.data_layer("x", 9), layers.ParamAttr(name="w")
        return [layers.weight_only_linear(x, 4, param_attr=attr, weight_dtype=each) for each in ("int8", "int4")]

    with pytest.raises(rgm.RgmError, match=r"'w' is int8.* where it is first used, but int4"):
        rgm.build(shared, {"x": dense(9)})


def test_a_toml_layer_quantises_floats_on_loading_and_refuses_another_form(cli, chats):
    text = Path("config.toml").read_text().replace('input = "context"', 'input = "top"')
    top = '[layers.top]\ntype = "{}"\ninput = "context"\nsize = 12\n{}\n[targets.act]'
    Path("float.toml").write_text(text.replace("[targets.act]", top.format("fused_linear", "")))
    form = 'weight_dtype = "int4"\ngroup_size = 32'
    Path("frozen.toml").write_text(text.replace("[targets.act]", top.format("weight_only_linear", form)))
    cli("train", "--config=float.toml", *DATA, "--save_dir=float", "--num_passes=1")
    cli("train", "--config=frozen.toml", *DATA, "--init_model_path=float", "--save_dir=frozen", "--num_passes=1")
    q, scale = rgm.weight_quantize(stored("float/pass-00000")["_top.w0"], "int4", 32)
    assert frozen_bytes("frozen/pass-00000") == {"_top.w0/q0": q.tobytes(), "_top.w0/scale0": scale.tobytes()}
    for change, asked in [('weight_dtype="int8"', "int8, groups of 32"), ("group_size=64", "int4, groups of 64")]:
        flags = "--config=frozen.toml", f"--set=layers.top.{change}", "--init_model_path=frozen"
        refusal = cli("train", *flags, *DATA, fails=True).stderr
        assert re.search(f"'_top.w0' as int4, groups of 32 .* asks for {asked}", refusal)
    refusal = cli("train", "--config=float.toml", "--set=layers.top.size=8", flags[-1], *DATA, fails=True).stderr
    assert "'_top.w0' as 7 x 12, but the model needs 7 x 8" in refusal


def booted(words, others):
    start = layers.first_seq(others)

    def step(word):
        return layers.fc_layer([word, layers.memory("h", 6, boot_layer=start)], 6, name="h")

    return layers.recurrent_group(step, words)


@pytest.mark.parametrize(
    "combine",
    [
        lambda words, _: layers.mixed_layer(input=layers.context_projection(words, 3, padding_attr=layers.ParamAttr())),
        lambda words, others: layers.seq_concat_layer(words, others),
        lambda words, others: layers.seq_concat_layer(layers.fc_layer(words, 6), others),
        booted,
    ],
)
def test_a_table_can_be_one_of_two_sources_of_rows(combine):
    def define(*fields):
        return layers.fc_layer(combine(*(layers.embedding_layer(each, 6) for each in fields)), 2)

    graph = graph_of(define, words=ids(9, 1), others=ids(7, 1))
    machine = rgm.RecurrentGradientMachine(with_forms(graph, possible_forms(graph, 8, -1)), threads=1)
    check_against_reference(machine, words=[[1, 8, 3], [2]], others=[[6], [0, 5]])


def test_generation_equals_that_of_the_floats(tmp_path):
    def define():
        start = layers.last_seq(layers.embedding_layer(layers.data_layer("source", 8), 16))

        def step(start, word):
            hidden = layers.fc_layer([start, word, layers.memory("h", 16)], 16, name="h")
            return layers.fc_layer(hidden, 11, act=layers.SoftmaxActivation())

        inputs = [layers.StaticInput(start), layers.GeneratedInput(11, "table", 16)]
        return layers.beam_search(step, inputs, bos_id=0, eos_id=1, beam_size=3, max_length=6, name="out")

    twin = rgm.build(define, {"source": ids(8, 1)})
    twin.quantized(4).save(tmp_path)
    small, batch = rgm.load(tmp_path), {"source": [[1, 2], [7], [3, 3, 5]]}
    assert "table" in small.parameters.quantized and len(small.parameters.quantized) == 6
    for name, values in small.parameters.items():
        twin.parameters[name] = values
    ours, theirs = (each.machine.forward(batch, ["out", "out.score"]).values for each in (small, twin))
    assert ours["out"].tolist() == theirs["out"].tolist()
    np.testing.assert_allclose(ours["out.score"].rows, theirs["out.score"].rows, atol=1e-5)


@pytest.mark.parametrize(("bits", "ratio"), [(8, 3.7), (4, 6.5)])
def test_files_and_memory_shrink_and_loading_needs_less_than_the_floats(tmp_path, bits, ratio):
    model, floats = two_layers(layers.fused_linear, 2000, 1500), 4 * 2000 * 1500
    small = model.quantized(bits, exclude="below")
    small.save(tmp_path)
    assert (tmp_path / "model.safetensors").stat().st_size < floats / ratio + small.parameters.flat.nbytes
    assert small.parameters.quantized["_top.w0"].nbytes < floats / ratio
    tracemalloc.start()
    try:
        loaded = rgm.load(tmp_path, threads=1)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 0.75 * floats
    assert np.array_equal(loaded.parameters["_top.w0"], small.parameters["_top.w0"])


def test_the_adapter_example_learns_beside_frozen_weights(cli, folder):
    output = cli("example", "adapter", "--folder=cards", "--num_passes=3").output
    before = float(re.search(r"Pass=0 samples=600 AvgCost=(\S+)", output)[1])
    assert float(re.findall(r"Test samples=600 cost=(\S+)", output)[-1]) < before / 5
    assert frozen_bytes("cards/adapted/pass-00002") == frozen_bytes("cards/int4")
    assert len(frozen_bytes("cards/int4")) == 8 and stored("cards/adapted/pass-00002")["_gates_up.w0"].any()
