"""The passes that keep rows in cache: what they spare in memory, and that they equal the reference."""

import numpy as np
import pytest
from networks import dense, ids, machine_of, predict
from oracle import Oracle

from rgm import layers
from rgm.graph import reference
from rgm.machine import RecurrentGradientMachine
from rgm.passes import banding, tiling
from rgm.ragged import from_nested

CLASSES = 41


def kernels_of(machine):
    return {each.kernel.name for task in machine._executables.values() for each in task.program.instructions.values()}


def peaks(machine, name, run):
    """The memory that a run takes with a pass, and without it."""
    found = []
    for without in ([], [name]):
        twin = RecurrentGradientMachine(machine.graph, machine.parameters, threads=1, without_passes=without)
        run(twin)
        found.append(twin.peak_memory)
    return found


def predictor(head, classes=CLASSES):
    def define(words, label):
        table = layers.ParamAttr(name="table")
        x = layers.embedding_layer(words, 5, param_attr=table)

        def own(x):
            return layers.fc_layer(x, classes, layers.SoftmaxActivation(), bias_attr=head != "unbiased")

        def step(x):
            return own(layers.fc_layer([x, layers.memory("state", 5)], 5, name="state"))

        if head == "tied":
            chances = layers.item_softmax(x, classes, param_attr=table)
        else:
            chances = layers.recurrent_group(step, x) if head == "in a group" else own(x)
        cost = layers.classification_cost(chances, label, name="cost", evaluator=None)
        return [cost, layers.maxid_layer(chances, name="best")]

    return machine_of(define, words=ids(classes, 1), label=ids(classes, 1))


def sentences(machine, *lengths):
    random, kind = np.random.default_rng(0), machine.graph.inputs["words"]
    drawn = {name: [random.integers(kind.size, size=n).tolist() for n in lengths] for name in ("words", "label")}
    return {name: from_nested(each, kind) for name, each in drawn.items()}


@pytest.fixture
def narrow_bands(monkeypatch):
    monkeypatch.setattr(banding, "FEWEST_CLASSES", 2)
    monkeypatch.setattr(banding, "BAND", 20)  # so that the last has 21


@pytest.fixture(params=["kept", "computed again"])
def scores(request, monkeypatch):
    if request.param != "kept":
        monkeypatch.setattr(tiling, "MOST_SCORES", 0)
    return request.param


@pytest.mark.usefixtures("narrow_bands", "scores")
@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("head", ["biased", "unbiased", "tied", "in a group"])
def test_a_banded_softmax_equals_the_reference(head, threads):
    machine = predictor(head)
    oracle = Oracle(machine.graph, machine.parameters, sentences(machine, 7, 0, 1, 200))
    checked = oracle.check(threads=threads, guarded=True)
    checked._executables.clear()
    best = checked.backward(oracle.batch, ["best"]).values["best"]
    assert best.tolist() == oracle.values["best"]
    assert "band_gradient" in kernels_of(checked) and "softmax" not in kernels_of(checked)


@pytest.mark.usefixtures("narrow_bands", "scores")
@pytest.mark.parametrize("bias", [-np.inf, -200.0, 200.0])
@pytest.mark.parametrize("band", [slice(20), slice(20, None)], ids=["first", "last"])
def test_a_band_of_extreme_scores_gives_what_the_reference_does(bias, band):
    machine = predictor("biased")
    name, batch = next(name for name in machine.parameters if "bias" in name), sentences(machine, 30)
    machine.parameters.region(machine.parameters.flat, name)[0, band] = bias
    wanted = reference.cost(machine.graph, machine.parameters, batch)
    assert machine.backward(batch).cost == pytest.approx(wanted, rel=1e-5)
    plain = RecurrentGradientMachine(machine.graph, machine.parameters, without_passes=["band", "tile"])
    plain.backward(batch)
    for each in machine.parameters:
        np.testing.assert_allclose(machine.gradients.dense(each), plain.gradients.dense(each), atol=1e-5)


def test_a_wide_softmax_never_holds_all_scores(scores):
    machine = predictor("tied", classes=5000)
    batch = sentences(machine, 1000, 1000)
    banded, whole = peaks(machine, "band", lambda each: each.backward(batch, ["best"]))
    of_one_tile = 4 * tiling.PRODUCT_ROWS * 5000 if scores == "kept" else 0
    assert banded < 2**20 + of_one_tile and whole > 4 * 2000 * 5000
    assert peaks(machine, "band", lambda each: each.forward(batch, ["best"], cost=True))[0] < 2**20


@pytest.mark.usefixtures("narrow_bands")
def test_a_band_that_is_kept_is_scored_once(scores):
    machine = predictor("unbiased")
    machine.backward(sentences(machine, 3))
    (program,) = (each.program for each in machine._executables.values())
    products = sum(each.kernel.name == "fused_linear" for each in program.instructions.values())
    assert products == {"kept": 4, "computed again": 6}[scores]  # two bands, forward and for the input's gradient


def test_an_embedding_is_pooled_without_being_held():
    def define(words, label):
        bag = layers.pooling_layer(layers.embedding_layer(words, 256), layers.SumPooling())
        return layers.classification_cost(layers.fc_layer(bag, 2, layers.SoftmaxActivation()), label)

    machine = machine_of(define, words=ids(50, 1), label=ids(2))
    batch = {"words": [list(range(50))] * 200, "label": [1] * 200}
    tiled, whole = peaks(machine, "tile", lambda each: each.backward(batch))
    assert whole > 4 * 256 * 50 * 200 > 8 * tiled


def test_a_value_that_is_wider_than_its_sources_is_not_hoisted():
    def define(x):
        def step(x):
            wide = layers.slope_intercept_layer(layers.repeat_layer(x, 100), slope=0.5)
            recalled = layers.repeat_layer(layers.memory("state", 4), 100)
            return layers.fc_layer(layers.addto_layer([wide, recalled], layers.TanhActivation()), 4, name="state")

        return layers.last_seq(layers.recurrent_group(step, x))

    machine = machine_of(define, x=dense(4, 1))
    batch = {"x": np.random.default_rng(0).normal(size=(2, 500, 4)).tolist()}
    sunk, hoisted = peaks(machine, "localise", lambda each: each.forward(batch))
    assert hoisted > 4 * 400 * 1000 > 8 * sunk


@pytest.mark.usefixtures("narrow_bands")
def test_a_softmax_whose_best_class_feeds_the_next_step_equals_the_reference():
    def define(words, label):
        def step(x):
            state = layers.fc_layer([x, layers.memory("guess", 5)], 5)
            chances = layers.fc_layer(state, CLASSES, layers.SoftmaxActivation())
            layers.embedding_layer(layers.maxid_layer(chances), 5, name="guess")
            return chances

        return layers.classification_cost(layers.recurrent_group(step, layers.embedding_layer(words, 5)), label)

    machine = machine_of(define, words=ids(CLASSES, 1), label=ids(CLASSES, 1))
    Oracle(machine.graph, machine.parameters, sentences(machine, 4, 0, 6)).check(threads=1, guarded=True)


def test_a_value_that_a_tile_reads_both_by_row_and_by_index_gets_both_gradients(monkeypatch):
    monkeypatch.setattr("rgm.passes.tiling.TILE_FLOATS", 1)

    def define(words, label):
        x = layers.fc_layer(layers.embedding_layer(words, 5), 5)
        firsts = layers.recurrent_group(lambda _, whole: layers.first_seq(whole), [x, layers.StaticInput(x, True)])
        return layers.sum_cost(x * firsts)

    machine = machine_of(define, words=ids(CLASSES, 1), label=ids(CLASSES, 1))
    Oracle(machine.graph, machine.parameters, sentences(machine, 4, 0, 6)).check(threads=1, guarded=True)


UPDATES = {  # each with the number of element-wise instructions that a step takes forward
    "towards": (1, lambda old, gate, new: old + gate * (new - old)),
    "mixed": (2, lambda old, gate, new: (1 - gate) * old + gate * new),
    "less": (1, lambda old, gate, new: new - old),
    "squared": (1, lambda old, gate, new: 0.3 * old * old + new),
    "repeated": (1, lambda old, gate, new: (old + old) * gate + old),
    "three terms": (2, lambda old, gate, new: layers.addto_layer([new, gate * old, gate])),
    "two factors": (2, lambda old, gate, new: (old + new) * gate * gate),
    "shared": (2, lambda old, gate, new: (kept := old * gate) * kept + new),
    "shifted": (1, lambda old, gate, new: (0.5 - old) * gate + new),
}


@pytest.mark.parametrize("width", [3, 17])
@pytest.mark.parametrize("learning", ["gate new", "gate", "new"])
@pytest.mark.parametrize("name", UPDATES)
def test_a_chain_in_a_recurrence_is_fused_and_equals_the_reference(name, learning, width):
    count, update = UPDATES[name]

    def define(x):
        def step(x):
            old = layers.memory("state", width)
            gate, new = (
                layers.fc_layer([x, old], width) if each in learning else layers.math.tanh(x)
                for each in ("gate", "new")
            )
            return layers.addto_layer([update(old, gate, new)], layers.TanhActivation(), name="state")

        return layers.sum_cost(layers.fc_layer(layers.recurrent_group(step, x), 2))

    machine, random = machine_of(define, x=dense(width, 1)), np.random.default_rng(0)
    batch = {"x": from_nested([random.normal(size=(n, width)) for n in (5, 0, 1, 3)], dense(width, 1))}
    Oracle(machine.graph, machine.parameters, batch).check(threads=1, guarded=True)
    if learning == "gate new":
        machine.forward(batch)
        (program,) = (each.program for each in machine._executables.values())
        kernels = [each.kernel.name for each in program.instructions.values()]
        assert "multiply_add" in kernels
        assert sum(map(kernels.count, ["multiply_add", "multiply_rows", "add_pair", "add_rows"])) == count


def test_a_very_long_chain_may_feed_a_loop():
    def step(x):
        for _ in range(1100):
            x = layers.math.tanh(x)
        return layers.addto_layer([x, layers.memory("total", 1)], name="total")

    machine, wanted = machine_of(lambda x: layers.recurrent_group(step, x), x=dense(1, 1)), 1.0
    for _ in range(1100):
        wanted = np.tanh(wanted)
    np.testing.assert_allclose(predict(machine, x=[[[1.0], [1.0]]]), [[[wanted], [2 * wanted]]], rtol=1e-4)
