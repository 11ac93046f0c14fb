"""A model knows what its outputs mean, keeps that in a checkpoint, and finds the same in one of format 1."""

import json
from dataclasses import replace

import pytest

import rgm
from rgm import layers as L
from rgm.checkpoint import upgrade
from rgm.spec.heads import Head

FIELDS = [
    L.Field("text", split=("words",)),
    L.Field("tags", target=True, split=("words",)),
    L.Field("next", column=("text",), target=True, split=("words",), next_step=True, vocabulary="text"),
    L.Field("topics", "categories", target=True, separator="|"),
    L.Field("price", "numbers", target=True),
    L.Field("weight", "numbers", target=True),
]


def built(define):
    def whole():
        data = L.read_data("csv", FIELDS, train="rows.csv")
        return define(data, L.embedding_layer(data.layer("text"), 4, name="words"))

    return rgm.build(whole)


@pytest.fixture(autouse=True)
def rows(folder):
    lines = "red tea,A N,drink|hot,1000,1\ntea,N,drink,3000,2\ngood red soup,A A N,food|hot,2000,4\n"
    (folder / "rows.csv").write_text("text,tags,topics,price,weight\n" + lines)


def classes_in_a_group(data, words):
    chances = L.recurrent_group(lambda word: L.fc_layer(word, data.size("next"), L.SoftmaxActivation(), "out"), words)
    return L.classification_cost(chances, data.layer("next"), data.weight("next"))


def chosen_ids(data, words):
    chances = L.fc_layer(words, data.size("tags"), L.SoftmaxActivation())
    return L.cross_entropy(chances, data.layer("tags")), L.maxid_layer(chances, "out")


def label_sets(data, words):
    chances = L.fc_layer(L.last_seq(words), data.size("topics"), L.SigmoidActivation(), "out")
    return L.multi_binary_label_cross_entropy(chances, data.layer("topics"))


def numbers(data, words):
    return L.regression_cost(L.fc_layer(L.last_seq(words), 1, name="out"), data.layer("price"))


def ctc(data, words):
    return L.ctc_layer(L.fc_layer(words, data.size("tags") + 1, L.SoftmaxActivation(), "out"), data.layer("tags"))


def crf(data, words):
    return L.crf_layer(L.fc_layer(words, data.size("tags")), data.layer("tags"), name="out")


def beam(data, words):
    size = data.size("tags")
    previous = L.GeneratedInput(size, "table", 3)
    return L.beam_search(lambda word: L.fc_layer(word, size, L.SoftmaxActivation()), previous, 0, 1, 2, 3, "out")


CASES = [
    (classes_in_a_group, Head("out", "next", "class", "next_known", "next_weight")),
    (chosen_ids, Head("out", "tags")),
    (label_sets, Head("out", "topics", "classes")),
    (numbers, Head("out", "price", "numbers")),
    (ctc, Head("out", "tags", "ctc")),
    (crf, Head("out.path", "tags")),
    (beam, Head("out", "tags", "generated", end_id=1, scores="out.score")),
]


@pytest.mark.parametrize(("define", "head"), CASES, ids=[define.__name__ for define, _ in CASES])
def test_a_head_is_declared_stored_and_guessed_alike(define, head):
    model = built(define)
    job = model.job
    assert [job.heads[layer] for layer in job.graph.outputs] == [head]
    model.save("saved")
    loaded = rgm.load("saved").job
    assert (loaded.heads, loaded.vocabularies, loaded.evaluators) == (job.heads, job.vocabularies, job.evaluators)
    guessed = upgrade.from_format_1(replace(job, heads={}, vocabularies={}))
    assert (guessed.heads, guessed.vocabularies) == ({head.layer: head}, job.vocabularies)


def test_targets_of_one_size_are_told_apart_by_their_costs():
    def define(data, words):
        outputs = {name: L.fc_layer(L.last_seq(words), 1, name=f"{name}_out") for name in ("price", "weight")}
        price, weight = (L.regression_cost(layer, data.layer(name)) for name, layer in outputs.items())
        return price + weight

    (record,) = built(define).predict([{"text": "tea"}])
    assert record.keys() == {"id", "price", "weight"}
    assert record["weight"] < 10 < 500 < record["price"]


@pytest.mark.parametrize(
    "change", [{"layer": "typo"}, {"field": "typo"}, {"decoding": "generated"}, {"decoding": "new"}, {"scores": "text"}]
)
def test_a_damaged_head_is_refused(change, folder):
    built(numbers).save("saved")
    (folder / "saved" / "SHA256SUMS").unlink()
    stored = json.loads((folder / "saved" / "model.json").read_text())
    stored["heads"][0].update(change)
    (folder / "saved" / "model.json").write_text(json.dumps(stored))
    with pytest.raises(rgm.CheckpointError, match=r"model\.json is damaged"):
        rgm.load("saved")
