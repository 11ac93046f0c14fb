"""Exported models, used as their metadata says, predict what rgm predicts from the same rows."""

import csv
import json
import subprocess
import sys
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pytest

import rgm
from rgm import layers, ops
from rgm.errors import ConfigError, RgmError
from rgm.layers.base.directions import CELL_NAMES
from rgm.onnx.samples import flattened
from rgm.ragged import from_nested
from rgm.tracing.loops import BLOCK

pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")

from onnx_client import Client, assert_close

NOTES = ["Fine tea. It's HOT!", "it\u2019s cold, McTea", "Über alles. ÜBER 3.5", "чай, Чай и ЧАЙ", "", "so-so"]


def shop_rows(seed, customers):
    random, rows = np.random.default_rng(seed), []
    for customer in range(customers):
        time = datetime(2024, 5, 1) + timedelta(hours=int(random.integers(900)))
        own = {
            "customer": customer,
            "age": random.choice(["", "31", "58", "44"]),
            "churned": ["no", "yes"][customer % 2],
        }
        own |= {"spend": round(random.lognormal(3), 2), "as_of": str(time + timedelta(days=customer % 9))}
        for visit in range(random.integers(1, 6)):
            for _ in range(random.integers(1, 4)):
                time += timedelta(minutes=int(random.integers(1, 900)))
                measured = {"parameter": (kind := random.choice(["heat", "mass", f"rare{seed}"]))}
                measured["value"] = "" if random.random() < 0.1 else round(random.normal(len(kind) * ord(kind[0])), 1)
                bought = {
                    "product": f"p{random.integers(60 + seed)}",
                    "size": random.choice(["1", "2", "3"][: 2 + seed]),
                }
                said = {"note": random.choice(NOTES), "tags": "|".join(random.choice(list("abcd"), random.integers(3)))}
                place = {"visit": 10 * customer + visit, "time": str(time), "paid": random.choice(["cash", "card"])}
                rows.append(own | place | bought | measured | said | {"price": round(random.lognormal(), 2)})
    return rows


def write(name, rows, columns=None):
    with open(name, "w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, columns or list(rows[0]), extrasaction="ignore")
        writer.writeheader()
        writer.writerows(rows)
    return name


def shaken(model):
    """The model with noise on its weights, since many start as zeros."""
    random = np.random.default_rng(0)
    for name, values in model.parameters.items():
        model.parameters[name] = values + random.normal(0, 0.1 * len(values) ** -0.5, values.shape)
    return model


def exported(model):
    model.export("model.onnx", format="onnx")
    return Client("model.onnx")


def assert_predicts_alike(model, rows, data, **tables):
    client, outputs = exported(shaken(model)), model.job.graph.outputs
    found = client.run(client.feed(client.samples(rows)))
    records = model.predict(data, outputs, **tables)
    for layer in outputs:
        wanted = [record["layers"][layer] for record in records]
        is_ids = model.job.graph.layer(layer).type.kind == "ids"
        assert_close(found[f"{layer}_decoded" if is_ids else layer], wanted, layer)
        field = client.about["outputs"][f"{layer}_decoded"]["predicts"]
        assert_close(found[f"{layer}_decoded"], [record[field] for record in records], field)


EVENTS = "customer time product price"
INITS = [
    *((f"{EVENTS} churned", {"label": "churned", "cell": cell}) for cell in CELL_NAMES),
    (f"{EVENTS} visit age parameter value spend", {"label": "spend", "group_by": ["customer", "visit"]}),
    ("customer time product", {"label": "product", "next_step": True}),
    ("customer visit product", {"label": "product", "next_step": True, "group_by": ["customer", "visit"]}),
    (f"{EVENTS} size paid", {"label": "paid", "history": True}),
    ("customer time note paid tags", {"label": ["paid", "tags"], "kind": {"note": "text", "tags": "set"}}),
    (EVENTS, {"label": "time", "next_step": True}),
    ("time price", {"label": "price", "next_step": True}),
]


@pytest.mark.slow
@pytest.mark.parametrize(("columns", "options"), INITS)
def test_a_model_that_init_writes(folder, columns, options):
    grouping = {"group_by": "customer"} if "customer" in columns else {}
    draft = rgm.init(write("train.csv", shop_rows(0, 60), columns.split()), **grouping | options)
    rows = shop_rows(1, 12)
    assert_predicts_alike(rgm.from_config(draft.path, threads=1), rows, write("new.csv", rows, columns.split()))


EVERY_FIELD = """
[data]
format = "csv"
train = "customers.csv"
events = "events.csv"
group_by = "customer"
order_by = "time"
cutoff = "as_of"
window = "1d"

[inputs]
age = { kind = "numbers", per = "sample", optional = true, flag_blanks = true }
value = { kind = "numbers", scale = "quantile", scale_by = "parameter", optional = true }
level = { kind = "numbers", column = ["value", "price"], scale = "log", scale_by = "parameter", optional = true }
time = { kind = "time" }
elapsed = { kind = "time", column = "time", elapsed = true }
size = {}
tags = { kind = "categories", separator = "|", optional = true }
basket = { kind = "categories", column = "product", per = "window" }
note = { split = ["sentences", "words"], lower = true, marks = "both", optional = true, missing = "HOT" }
letters = { column = "note", split = "characters", marks = "end", optional = true }

[layers]
words = { type = "embedding", input = "note", size = 3 }
said = { type = "pooling", input = "words", within = 2 }
marks = { type = "embedding", input = "letters", size = 3 }
spelt = { type = "pooling", input = "marks", within = 1 }
row = { type = "fields", input = ["value", "level", "time", "elapsed", "size", "tags", "said", "spelt"], size = 4 }
day = { type = "gru", input = "row", size = 4, within = 1 }
ended = { type = "last_seq", input = "day", within = 1 }
days = { type = "fields", input = ["ended", "basket"], size = 4 }
attended = { type = "self_attention", input = "days", size = 4 }
pooled = { type = "summary", input = "attended", statistics = ["mean", "last"] }
hidden = { type = "fc", input = ["pooled", "age"], size = 5 }

[targets]
churned = { input = "hidden", per = "sample" }
spend = { input = "hidden", per = "sample", kind = "numbers", scale = "quantile" }
"""


def test_every_kind_of_field(folder):
    def tables(rows):
        own = ["customer", "age", "as_of", "churned", "spend"]
        write("customers.csv", list({row["customer"]: row for row in rows}.values()), own)
        write("events.csv", rows, ["customer", *(name for name in rows[0] if name not in own)])

    tables(shop_rows(0, 40))
    Path("config.toml").write_text(EVERY_FIELD)
    model, rows = rgm.from_config("config.toml", threads=1), shop_rows(1, 20)
    tables(rows := [row | {"size": row["size"] + ".0" * (place % 2)} for place, row in enumerate(rows)])
    assert_predicts_alike(model, rows, "customers.csv", events="events.csv")


TAGGER = """
data = { format = "csv", train = "train.csv", group_by = "customer", order_by = "time" }
inputs.product = {}
layers.vectors = { type = "embedding", input = "product", size = 8 }
layers.states = { type = "lstm", input = "vectors", size = 8, bidirectional = true }
targets.parameter = { input = "states", crf = true }
"""


@pytest.fixture
def tagger(folder):
    write("train.csv", shop_rows(0, 20))
    Path("config.toml").write_text(TAGGER)
    return rgm.from_config("config.toml", threads=1)


def test_a_crf_gives_its_best_path_by_name(tagger):
    assert_predicts_alike(tagger, shop_rows(0, 20), "train.csv")


def speller():
    fields = [layers.Field("frames", "numbers", size=2), layers.Field("letters", split="characters", target=True)]
    data = layers.read_data(layers.Format("jsonl"), fields, train="train.jsonl")
    states = layers.min_gru(data.layer("frames"), 8)
    chances = layers.fc_layer(states, data.size("letters") + 1, layers.SoftmaxActivation())
    return layers.ctc_layer(chances, data.layer("letters"))


def test_ctc_gives_its_collapsed_path_by_name(folder):
    random = np.random.default_rng(0)
    rows = [
        {"frames": random.normal(size=(count, 2)).tolist(), "letters": "abc"[count % 3 :]} for count in range(4, 20)
    ]
    Path("train.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert_predicts_alike(rgm.build(speller, threads=1), rows, "train.jsonl")


def test_the_command_writes_the_same_file_as_python(tagger, cli):
    tagger.save("model")
    assert (
        "wrote tagger.onnx" in cli("export", "--init_model_path=model", "--format=onnx", "--output=tagger.onnx").output
    )
    tagger.export("model.onnx", "onnx")
    assert Path("tagger.onnx").read_bytes() == Path("model.onnx").read_bytes()
    cli("export", "--init_model_path=model", "--output=by_name.onnx")
    tagger.export("by_name_too.onnx")
    assert Path("by_name.onnx").read_bytes() == Path("by_name_too.onnx").read_bytes() == Path("model.onnx").read_bytes()


def test_a_missing_extra_is_named(tagger, cli, monkeypatch):
    tagger.save("model")
    monkeypatch.setattr("rgm.extras.find_spec", lambda name: None)
    result = cli("export", "--init_model_path=model", "--format=onnx", "--output=model.onnx", fails=True)
    assert "pip install 'rgm[onnx]'" in result.stderr


def test_rgm_imports_without_onnx():
    code = "import sys, rgm.model, rgm.layers; assert not {'onnx', 'onnxruntime'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def dialogues():
    """Each utterance starts from the state that the one before left, and attends to a static sequence."""
    words = layers.embedding_layer(layers.data_layer("words", 9), 64)
    topics = layers.fc_layer(layers.data_layer("topics", 2), 64)

    def utterance(vectors, topics):
        context = layers.memory("context", 64)

        def word(x):
            return layers.fc_layer([x, layers.memory("state", 64, boot_layer=context)], 64, name="state")

        states = layers.recurrent_group(word, vectors)
        attended = layers.simple_attention(topics, topics, context)
        layers.fc_layer([layers.last_seq(states), attended], 64, name="context")
        return states

    inputs = [layers.SubsequenceInput(words), layers.StaticInput(topics, is_seq=True)]
    both = [layers.recurrent_group(utterance, inputs), layers.data_layer("weights", 1)]
    layers.outputs(layers.fc_layer(both, 2, name="out"))


@pytest.fixture(scope="module")
def nested():
    kinds = {"words": ("ids", 9, 2), "weights": ("dense", 1, 2), "topics": ("dense", 2, 1)}
    return rgm.build(dialogues, {name: rgm.InputType(*kind) for name, kind in kinds.items()}, threads=1)


BATCH = {
    "words": [[[1, 2], [], [3]], [], [[8]]],
    "weights": [[[[1.0], [2.0]], [], [[3.0]]], [], [[[4.0]]]],
    "topics": [[[0.5, 1.0], [2.0, 0.0]], [[1.0, 1.0]], []],
}
FEED = {
    "words": np.array([1, 2, 3, 8]),
    "weights": np.array([[1], [2], [3], [4]], np.float32),
    **{f"{name}_offsets_0": np.array([0, 3, 3, 4]) for name in ("words", "weights")},
    **{f"{name}_offsets_1": np.array([0, 2, 2, 3, 4]) for name in ("words", "weights")},
    "topics": np.array([[0.5, 1], [2, 0], [1, 1]], np.float32),
    "topics_offsets_0": np.array([0, 2, 3, 3]),
}


@pytest.mark.parametrize("is_quantised", [False, True])
def test_nested_step_functions(folder, nested, is_quantised):
    client = exported(nested.quantized(activations="int8") if is_quantised else nested)
    assert {each.name for each in client.session.get_inputs()} == set(FEED)
    assert [each.name for each in client.session.get_outputs()] == ["out", "out_offsets_0", "out_offsets_1"]
    machine = (nested.quantized() if is_quantised else nested).machine
    assert_close(client.run(FEED)["out"], machine.forward(BATCH).values["out"].tolist())


def test_a_sample_of_several_blocks_of_steps(folder, nested):
    random = np.random.default_rng(0)
    words = [
        [random.integers(9, size=random.integers(3)).tolist() for _ in range(count)] for count in (2 * BLOCK + 1, 5)
    ]
    weights = [[[[0.5]] * len(each) for each in sample] for sample in words]
    batch, feed = {"words": words, "weights": weights, "topics": BATCH["topics"][:2]}, {}
    for name, items in batch.items():
        value = from_nested(items, nested.job.graph.inputs[name])
        feed |= flattened(name, value.rows, value.offsets)
    assert_close(exported(nested).run(feed)["out"], nested.machine.forward(batch).values["out"].tolist())


def test_a_batch_of_no_samples(folder, nested):
    feed = {name: array[: "offsets" in name] for name, array in FEED.items()}
    assert exported(nested).run(feed) == {"out": []}


def test_bad_inputs_fail_and_say_why(folder, nested):
    client = exported(nested)
    for name, array, problem in [
        ("words", [1, 2, -1, 8], "words must be from 0 to 8"),
        ("words", [1, 2, 9, 8], "words must be from 0 to 8"),
        ("words_offsets_1", [0, 2, 1, 3, 4], "words_offsets_1 must rise"),
        ("words_offsets_0", [1, 3, 3, 4], "words_offsets_0 must rise"),
        ("topics_offsets_0", [0, 2, 2, 2], "topics_offsets_0 must rise"),
        ("topics_offsets_0", [], "topics_offsets_0 must rise"),
        ("topics_offsets_0", [0, 2, 3, 3, 3], "must have equally many samples"),
        ("weights_offsets_1", [0, 1, 2, 3, 4], "the inputs of 'out' must have equal lengths"),
        ("weights", [[1], [np.nan], [3], [4]], "weights must hold finite numbers"),
    ]:
        with pytest.raises(Exception, match=problem):
            client.run(FEED | {name: np.array(array, FEED[name].dtype)})


def test_fields_of_different_depths_are_paired_row_by_row(folder):
    def define():
        layers.outputs(layers.addto_layer([layers.data_layer("deep", 1), layers.data_layer("flat", 1)], name="sum"))

    client = exported(rgm.build(define, {"deep": rgm.InputType("dense", 1, 2), "flat": rgm.InputType("dense", 1, 1)}))
    rows = np.array([[1], [2], [3]], np.float32)
    feed = flattened("deep", rows, [np.array([0, 2, 3]), np.array([0, 1, 2, 3])])
    assert client.run(feed | flattened("flat", rows, [np.array([0, 2, 3])])) == {"sum": [[[[2]], [[4]]], [[[6]]]]}
    with pytest.raises(Exception, match="the inputs of 'sum' must have equal lengths"):
        client.run(feed | flattened("flat", rows, [np.array([0, 1, 3])]))


def test_an_output_that_reads_the_next_step_is_refused(folder):
    def define():
        target = layers.Field("price", "numbers", target=True, next_step=True)
        data = layers.read_data(layers.Format("csv", group_by="customer"), [target], train="train.csv")
        layers.outputs(layers.fc_layer(data.layer("price"), 1))

    write("train.csv", shop_rows(0, 4))
    with pytest.raises(ConfigError, match="layer 'price' cannot be exported to ONNX: it holds what only labelled"):
        exported(rgm.build(define))


def test_negative_gaps_fail(folder):
    def define():
        layers.outputs(layers.decay_gru(layers.data_layer("x", 1), 2, layers.data_layer("gaps", 1), name="faded"))

    client = exported(rgm.build(define, dict.fromkeys(["x", "gaps"], rgm.InputType("dense", 1, 1))))
    rows, offsets = np.array([[1], [-1]], np.float32), np.array([0, 2])
    with pytest.raises(Exception, match="field 'gaps' has a negative gap"):
        client.run({"x": rows, "gaps": rows, "x_offsets_0": offsets, "gaps_offsets_0": offsets})


def test_rows_out_of_order_fail(folder):
    write("train.csv", shop_rows(0, 20))
    timed = TAGGER.replace("inputs.product = {}", 'inputs.time = { kind = "time" }')
    Path("config.toml").write_text(timed.replace('"embedding", input = "product"', '"fc", input = "time"'))
    client, offsets = exported(rgm.from_config("config.toml", threads=1)), np.array([0, 2, 3])
    client.run({"time": np.array([7.0, 7.0, 5.0]), "time_offsets_0": offsets})
    with pytest.raises(Exception, match="time must not go back within a sample"):
        client.run({"time": np.array([7.0, 6.0, 8.0]), "time_offsets_0": offsets})


def generator(x):
    def step(word):
        return layers.fc_layer([word, x], 4, layers.SoftmaxActivation())

    return layers.beam_search(step, [layers.GeneratedInput(4, "table", 3)], 0, 1, 2, name="bad")


@pytest.mark.parametrize(
    ("layer", "problem"),
    [
        (generator, "layer 'bad' cannot be exported to ONNX: it generates"),
        (lambda x: layers.sampling_id_layer(x, name="bad"), "layer 'bad' cannot be exported to ONNX: it samples"),
        (lambda x: layers.fc_layer(x, 2, name="x_values"), "two inputs or outputs called 'x_values'"),
    ],
)
def test_what_cannot_be_exported_is_refused_by_name(folder, layer, problem):
    kind = "sparse" if "x_values" in problem else "dense"
    model = rgm.build(lambda: layers.outputs(layer(layers.data_layer("x", 4))), {"x": rgm.InputType(kind, 4, 0)})
    with pytest.raises(ConfigError, match=problem):
        model.export("model.onnx", format="onnx")
    assert not list(folder.iterdir())


def test_a_wrong_translation_leaves_the_old_file(folder, nested, monkeypatch):
    Path("model.onnx").write_text("the old model")
    monkeypatch.setattr(ops.Activate, "onnx_rows", lambda self, node, x: x)
    with pytest.raises(RgmError, match="layer 'out' cannot be exported to ONNX: in ONNX Runtime it differs"):
        nested.export("model.onnx", format="onnx")
    assert [file.read_text() for file in folder.iterdir()] == ["the old model"]
