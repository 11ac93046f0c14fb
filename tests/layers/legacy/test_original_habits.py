"""What configs and providers for the original trainer do, beyond the recorded cases."""

import numpy as np
import pytest
from networks import check_against_reference, dense, machine_of, predict

from rgm import Model
from rgm import layers as L
from rgm.errors import ConfigError
from rgm.layers.config.loading import load_config

PADDLE = "from paddle.trainer_config_helpers import *"
DATA = "define_py_data_sources2(['a'], ['a'], 'samples', 'process')\nsettings(batch_size=4, learning_rate=0.1)"
SPARSE = {
    "types": "{'x': sparse_binary_vector(5), 'spare': dense_vector(2)}",
    "samples": "[{'x': [0, 4], 'spare': [1, 2]}]",
}
SUMMED = "outputs(sum_cost(fc_layer(data_layer('x', {}), 2, name='out')))"


@pytest.fixture
def load(folder):
    def load(network, types, samples, before="", head=PADDLE, config_args=""):
        (folder / "config.py").write_text(f"{head}\n{DATA}\n{network}\n")
        (folder / "samples.py").write_text(
            f"from paddle.trainer.PyDataProvider2 import *\n{before}\n"
            f"@provider(input_types={types}, should_shuffle=False)\n"
            f"def process(settings, name):\n    return {samples}\n"
        )
        return load_config("config.py", config_args)

    return load


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("network", [L.lstmemory_group, L.gru_group, lambda x, **more: L.simple_gru(x, 2, **more)])
def test_cells_in_groups_run_over_all_tokens_of_nested_input(network, reverse):
    a, b, c, d = np.random.default_rng(0).normal(size=(4, 12)).tolist()
    flat, nested = (machine_of(lambda x: network(x, reverse=reverse), x=dense(12, depth)) for depth in (1, 2))
    samples = [[[a, b], [], [c]], [], [[d]]]
    (first, nothing, last), found = predict(flat, x=[[a, b, c], [], [d]]), predict(nested, x=samples)
    assert [[len(each) for each in sample] for sample in found] == [[2, 0, 1], nothing, [1]]
    np.testing.assert_allclose([*found[0][0], *found[0][2], *found[2][0]], [*first, *last], atol=1e-6)
    check_against_reference(nested, x=samples)


def test_the_cosine_of_a_zero_vector_is_zero():
    def define(a, b):
        return L.cos_sim(*(L.fc_layer(x, 2, name=f"of_{x.name}", bias_attr=False) for x in (a, b)))

    machine, batch = machine_of(define, a=dense(1), b=dense(1)), {"a": [[0], [0], [1]], "b": [[0], [1], [0]]}
    assert predict(machine, **batch) == [[0], [0], [0]]
    machine.backward(batch)
    assert not machine.gradients.dense("_of_a.w0").any()


def test_sparse_data_may_be_narrower_than_its_layer_but_not_wider(load):
    job = load(SUMMED.format(9), **SPARSE)
    assert job.graph.parameters["_out.w0"].height == 9
    assert Model(job).test()[0].samples == 1
    with pytest.raises(ConfigError, match="its size is 4, but the data has rows of size 5"):
        load(SUMMED.format(4), **SPARSE)


def test_an_unused_data_layer_may_have_any_size(load):
    job = load(f"inputs(data_layer('spare', 77), data_layer('x', 5))\n{SUMMED.format(5)}", **SPARSE)
    assert Model(job).test()[0].samples == 1


def test_an_empty_config_argument_is_the_default(load):
    job = load(SUMMED.format("get_config_arg('width', int, 7)"), **SPARSE, config_args="width=")
    assert job.graph.parameters["_out.w0"].height == 7


@pytest.mark.parametrize("name", ["TrainData", "Settings", "Layer", "default_initial_std", "model_type"])
def test_the_older_config_language_is_refused_by_name(load, name):
    with pytest.raises(ConfigError, match=f"config.py:4: {name} is not supported"):
        load(f"{name}(name='x')", **SPARSE)


@pytest.mark.parametrize(("head", "expected"), [(PADDLE, True), ("from rgm.layers import *", False)])
def test_only_a_config_with_the_paddle_names_is_the_originals(load, head, expected):
    assert load(SUMMED.format(5), **SPARSE, head=head).is_legacy is expected


def test_old_names_in_a_provider(load):
    before = """
import string
import numpy as np
kind = integer_value_sequence(3)
word = 'a,b!'.translate(None, string.punctuation).translate(string.maketrans('a', 'c'))
row = np.array([kind.dim, kind.seq_type, np.int('7')] + map(string.lowercase.index, word), dtype=np.float)
"""
    job = load("outputs(sum_cost(data_layer('x', 5)))", "[dense_vector(5)]", "[[row]]", before)
    assert Model(job).test()[0].cost == 3 + 1 + 7 + 2 + 1


@pytest.mark.parametrize(("label", "needed"), [([0, 1], None), ([], None), ([1, 1], 3), ([0, 1, 0, 0], 5)])
def test_a_ctc_label_that_cannot_fit_is_named(load, caplog, label, needed):
    network = "outputs(ctc_layer(fc_layer(data_layer('x', 1), 3, SoftmaxActivation()), data_layer('y', 2), name='ctc'))"
    samples = [([[1]], [1]), *[([[1], [2]], label)] * 6]
    Model(load(network, "[dense_vector_sequence(1), integer_value_sequence(2)]", samples)).test()
    expected = f"a, sample 2: its label needs {needed} rows of input, but 'ctc' has 2."
    assert [message[: len(expected)] for message in caplog.messages if "label" in message] == [expected] * bool(needed)


def test_a_flat_rnn_and_its_nested_twin_train_alike(load):
    cell = """
def cell(word, boot=None):
    before = memory('h', 4, boot_layer=boot)
    return fc_layer([word, before], 4, name='h')
def sentence(words):
    carried = memory('carried', 4)
    states = recurrent_group(lambda word: cell(word, carried), words)
    last_seq(states, 'carried')
    return states
words = embedding_layer(data_layer('x', 6), 3)
guess = fc_layer(last_seq(recurrent_group({})), 2, SoftmaxActivation())
outputs(classification_cost(guess, data_layer('y', 1)))
"""
    nested = [([[5, 0], [1], [2, 2, 3]], 1), ([[4]], 0), ([[3], [1, 0]], 0)]
    flat = [([word for words in text for word in words], label) for text, label in nested]
    costs = []
    for depth, (group, samples) in enumerate([("cell, words", flat), ("sentence, SubsequenceInput(words)", nested)], 1):
        network = cell.format(group) + "settings(batch_size=2, learning_rate=0.5, num_passes=3)"
        trainer = Model(load(network, f"[integer_value(6, {depth}), integer_value(2)]", samples))
        costs.append([report.cost for report in trainer.fit()])
    assert len(set(costs[0])) >= 3
    np.testing.assert_allclose(*costs, rtol=1e-5)
