"""Predictions over very many classes are the same whether the machine or the decoder ranks them."""

import numpy as np
import pytest
from networks import dense, graph_of, ids

import rgm
from rgm import layers
from rgm.errors import DataError
from rgm.inference.json_lines import json_lines
from rgm.machine import RecurrentGradientMachine
from rgm.ops.classes import TopK

CLASSES = 1003
WORDS = {"words": [[3, 1, 4], [], [1], list(range(400))]}


def next_item(in_group=False, **options):
    def define():
        words = layers.data_layer("words", CLASSES)
        x = layers.embedding_layer(words, 6, param_attr=layers.ParamAttr(name="table"))

        def step(x):
            state = layers.fc_layer([x, layers.memory("state", 6)], 6, name="state")
            return layers.fc_layer(state, CLASSES, layers.SoftmaxActivation())

        chances = layers.recurrent_group(step, x) if in_group else layers.item_softmax(x, CLASSES, history=words)
        return layers.classification_cost(chances, layers.data_layer("label", CLASSES))

    return rgm.build(define, dict.fromkeys(["words", "label"], ids(CLASSES, 1)), **options)


@pytest.mark.parametrize("in_group", [False, True])
@pytest.mark.parametrize("options", [{}, {"top": 1}, {"top": 30, "last": True}])
def test_a_shortlist_gives_the_same_records(monkeypatch, in_group, options):
    listed, whole = next_item(in_group), next_item(in_group)
    found = listed.predict(WORDS, **options)
    monkeypatch.setattr("rgm.inference.shortlists.CLASSES_FOR_EACH", np.inf)
    assert repr(found) == repr(whole.predict(WORDS, **options))
    assert listed.machine.peak_memory < whole.machine.peak_memory


def test_a_shortlist_is_written_as_its_records_are(tmp_path):
    model = next_item()
    model.predict_to_file(WORDS, tmp_path / "out.jsonl")
    assert (tmp_path / "out.jsonl").read_bytes() == json_lines(model.predict(WORDS))


def test_a_shortlist_within_a_budget():
    assert next_item(True, memory_budget="200KB").predict(WORDS) == next_item(True).predict(WORDS)


def test_a_score_that_is_not_finite_is_refused():
    model = next_item()
    model.parameters.region(model.parameters.flat, "table")[399] = np.nan
    with pytest.raises(DataError, match=r"sample 4.*holds a NaN"):
        model.predict(WORDS)


@pytest.mark.parametrize(("width", "count"), [(1, 1), (7, 7), (16, 3), (101, 20)])
def test_top_k_equals_its_reference(width, count):
    machine = RecurrentGradientMachine(graph_of(lambda x: x, x=dense(width)), guarded=True)
    x = np.random.default_rng(0).integers(-9, 9, (50, width)).astype(np.float32)  # with many ties
    name = machine.derived_layer(TopK(count), "x")
    np.testing.assert_array_equal(machine.forward({"x": x}, [name]).values[name].array, TopK(count).rows(x))
