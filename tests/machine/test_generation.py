"""Searches built with `beam_search`. Those in random graphs are compared with the reference in test_random_graphs."""

import json
from itertools import product

import numpy as np
import pytest
from networks import dense, graph_of, ids, machine_of, predict
from oracle import assert_same

from rgm import layers
from rgm.checkpoint import graphs
from rgm.errors import ConfigError, SampleError
from rgm.graph import reference
from rgm.layers import GeneratedInput, ParamAttr, SoftmaxActivation, StaticInput
from rgm.machine import RecurrentGradientMachine
from rgm.metrics.result_file import format_results
from rgm.ragged import InputType, from_nested

SOURCES = [[1, 2, 3], [4], [5, 0, 2, 2, 7], [], [6, 6]]
# The chance of each next id, by the one before. 0 starts, and 1 ends.
CHAIN = np.array([[0.05, 0.1, 0.45, 0.4], [0.25] * 4, [0.3, 0.2, 0.26, 0.24], [0.02, 0.9, 0.05, 0.03]])


def search(step, statics, size=7, name="out", **options):
    inputs = [*map(StaticInput, statics), GeneratedInput(size, f"table{size}", 4)]
    return layers.beam_search(step, inputs, **{"bos_id": 0, "eos_id": 1, "max_length": 6, "name": name, **options})


def translator(**options):
    def define(source):
        encoded = layers.simple_gru(layers.embedding_layer(source, 4), 5)
        start = layers.last_seq(encoded)

        def step(encoded, word):
            state = layers.memory("h", 5, boot_layer=start)
            hidden = layers.fc_layer([layers.simple_attention(encoded, encoded, state), word, state], 5, name="h")
            return layers.fc_layer(hidden, 7, act=SoftmaxActivation())

        return search(step, [encoded], **options)

    return machine_of(define, source=ids(8, 1))


def chain(table=CHAIN, **options):
    machine = machine_of(lambda x: search(lambda x, row: row, [x], 4, **options), x=ids(2))
    machine.parameters["table4"] = table
    return machine


def assert_as_reference(machine, *names, **batch):
    fields = {name: from_nested(samples, machine.graph.inputs[name]) for name, samples in batch.items()}
    wanted = reference.evaluate(machine.graph, machine.parameters, fields, names)
    for name, value in machine.forward(fields, names).values.items():
        assert_same(value.tolist(), wanted[name], name)


@pytest.mark.parametrize("options", [{}, {"length_penalty": 1.0}, {"temperature": 0.8}])
def test_batches_and_threads_do_not_change_the_hypotheses(options):
    machine = translator(beam_size=3, **options)
    assert_as_reference(machine, "out", "out.score", source=SOURCES)
    wanted = predict(machine, source=SOURCES)
    for threads, size in product([1, 2], [1, 3]):
        other, found = RecurrentGradientMachine(machine.graph, machine.parameters, threads=threads), []
        for first in range(0, len(SOURCES), size):
            numbers = range(len(SOURCES))[first : first + size]
            found += other.forward({"source": SOURCES[first : first + size]}, numbers=numbers).values["out"].tolist()
        assert found == wanted


def test_beam_one_is_greedy_and_so_is_a_cold_draw():
    assert predict(chain(beam_size=1), x=[0]) == [[2, 0, 2, 0, 2, 0]]
    greedy = predict(translator(beam_size=1), source=SOURCES)
    assert predict(translator(beam_size=1, temperature=1e-6), source=SOURCES) == greedy


@pytest.mark.parametrize("penalty", [0.0, 1.0])
def test_a_wide_beam_finds_the_best_of_all_paths(penalty):
    paths = [path for length in range(1, 5) for path in product(range(4), repeat=length) if 1 not in path[:-1]]
    ended = [path for path in paths if path[-1] == 1 or len(path) == 4]
    scores = {path: np.log(CHAIN[(0, *path[:-1]), path]).sum() / len(path) ** penalty for path in ended}
    machine = chain(beam_size=27, num_results_per_sample=5, max_length=4, length_penalty=penalty)
    (found,), (found_scores,) = predict(machine, "out", "out.score", x=[0])
    best = sorted(scores.values(), reverse=True)[:5]
    np.testing.assert_allclose([scores[tuple(path)] for path in found], best)
    np.testing.assert_allclose(np.ravel(found_scores), best, rtol=1e-6)


def test_a_finished_path_is_kept_while_better_ones_are_live():
    table = [[0, 0.1, 0.9, 0], [0.25] * 4, [0, 0, 0.5, 0.5], [0, 0, 0.5, 0.5]]
    assert predict(chain(table, beam_size=2, num_results_per_sample=1), x=[0]) == [[[1]]]


def test_draws_follow_the_tempered_probabilities_and_the_seed():
    machine, batch = chain(beam_size=1, max_length=1, temperature=2.0), {"x": [0] * 8000}
    first, other = (machine.forward(batch, seed=seed).values["out"].array for seed in (1, 2))
    np.testing.assert_allclose(np.bincount(first) / 8000, CHAIN[0] ** 0.5 / (CHAIN[0] ** 0.5).sum(), atol=0.02)
    assert (first != other).any()


def test_a_long_search_with_a_growing_memory_outgrows_its_first_arena():
    def define(x):
        def step(word):
            row = layers.expand_layer(layers.fc_layer(word, 256), layers.memory("one", 256, True, x))
            layers.addto_layer(row, name="one")
            history = layers.seq_concat_layer(layers.memory("seen", 256, True, x), row, name="seen")
            return layers.fc_layer(layers.pooling_layer(history, layers.AvgPooling()), 7, SoftmaxActivation(), "p")

        return search(step, [], beam_size=2, max_length=70)

    machine = machine_of(define, x=dense(256, 1))
    machine.parameters["_p@out.w0"] = machine.parameters["_p@out.w0"] / 8
    machine.parameters["_p@out.wbias"] = [0, -60, 0, 1, 2, 1, 0]
    x = np.random.default_rng(0).normal(size=(2, 8, 256))
    assert [len(path) for path in predict(machine, x=x)[0]] == [70, 70]
    assert_as_reference(machine, "out", "out.score", x=x)


def simple_step(static, word):
    hidden = layers.fc_layer([static, word, layers.memory("h", 5)], 5, name="h")
    return layers.fc_layer(hidden, 7, act=SoftmaxActivation())


def test_each_subsequence_gets_its_best_path():
    def outer(sentence):
        topic = layers.fc_layer([layers.last_seq(sentence), layers.memory("topic", 3)], 3, name="topic")
        return search(simple_step, [topic], beam_size=3)

    machine = machine_of(lambda x: layers.recurrent_group(outer, x, name="g"), x=dense(2, 2))
    x = [[[[1, 2]], [[0, 1], [3, -1]]], [], [[], [[-2, 1]], [[1, 1]]]]
    assert [len(sample) for sample in predict(machine, x=x)] == [2, 0, 3]
    assert_as_reference(machine, "out", "out.score@g", x=x)


def test_one_search_can_read_another():
    def define(x):
        draft = search(simple_step, [x], name="draft", beam_size=1)
        return search(simple_step, [layers.pooling_layer(layers.embedding_layer(draft, 3))], beam_size=2)

    assert_as_reference(machine_of(define, x=dense(2)), "out", "draft", x=[[1, 2], [-1, 0.5]])


def test_a_static_input_may_be_sparse():
    machine = machine_of(lambda x: search(simple_step, [x], beam_size=2), x=InputType("sparse", 9))
    assert_as_reference(machine, "out", "out.score", x=[[(3, 2.0), (8, -1.0)], [], [(0, 1.0)]])


def test_no_samples_give_no_results():
    assert predict(translator(beam_size=2), source=[]) == []


def test_a_search_survives_being_stored():
    machine = translator(beam_size=3, temperature=0.9, length_penalty=0.5, num_results_per_sample=2)
    graph = graphs.from_json(json.loads(json.dumps(graphs.to_json(machine.graph))))
    stored = RecurrentGradientMachine(graph, machine.parameters)
    assert predict(stored, source=SOURCES) == predict(machine, source=SOURCES)
    assert predict(stored, "out.score", source=SOURCES) == predict(machine, "out.score", source=SOURCES)


def test_new_weights_take_effect():
    machine = translator(beam_size=2)
    before = predict(machine, source=SOURCES)
    for name in machine.parameters:
        machine.parameters[name] = -2 * machine.parameters[name]
    assert predict(machine, source=SOURCES) != before
    assert_as_reference(machine, "out", source=SOURCES)


def test_training_through_a_search_is_refused():
    def define(x):
        return layers.sum_cost(layers.embedding_layer(search(simple_step, [x], beam_size=1), 2))

    with pytest.raises(ConfigError, match="cannot train through search 'out'"):
        machine_of(define, x=dense(2)).backward({"x": [[1, 2]]})


def test_an_outer_memory_of_what_was_generated_is_refused():
    def outer(x):
        found = search(simple_step, [layers.memory("said", 2)], beam_size=1)
        layers.last_seq(layers.embedding_layer(found, 2), name="said")
        return found

    with pytest.raises(ConfigError, match="search 'out' depends on its own results"):
        predict(machine_of(lambda x: layers.recurrent_group(outer, x), x=dense(2, 1)), x=[[[1, 2]]])


def test_a_layer_of_the_step_cannot_be_read():
    with pytest.raises(ConfigError, match="the layers of its step cannot be read"):
        predict(translator(beam_size=2), "out", "h@out", source=SOURCES)


@pytest.mark.parametrize("temperature", [0.0, 1.0])
@pytest.mark.parametrize("bad", [0.0, -1.0, np.nan, np.inf])
def test_a_step_that_gives_no_probabilities_is_named(bad, temperature):
    machine = chain([[0, 0, 1, 0], [0] * 4, [bad] * 4, [0] * 4], beam_size=2, temperature=temperature)
    with pytest.raises(SampleError, match="sample 1: step 2 of search 'out' gave no finite probability"):
        predict(machine, x=[0])


def test_a_fault_within_the_step_names_its_sample():
    def step(a, b, word):
        return layers.fc_layer(
            [layers.last_seq(layers.addto_layer([a, layers.expand_layer(word, b)]))], 7, SoftmaxActivation()
        )

    def define(a, b):
        return search(step, [a, b], beam_size=2)

    row = [0, 1, 2, 3]
    with pytest.raises(SampleError, match=r"sample 3: .* has length 1 but .* has length 2"):
        predict(machine_of(define, a=dense(4, 1), b=dense(4, 1)), a=[[row]] * 3, b=[[row], [row], [row, row]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"beam_size": 0}, "beam_size must be a whole number of at least 1"),
        ({"eos_id": 7}, "eos_id must be a whole number from 0 to 6, not 7"),
        ({"temperature": -1}, "temperature must be a number of at least 0"),
        ({"size": 8}, "the result of its step must have size 8"),
    ],
)
def test_bad_arguments_are_refused_at_their_line(options, message):
    with pytest.raises(ConfigError, match=rf"test_generation.py:\d+: .*{message}"):
        graph_of(lambda x: search(simple_step, [x], **{"beam_size": 2, **options}), x=dense(2))


def test_the_embedding_is_the_named_parameter():
    def define(x):
        shared = layers.embedding_layer(x, 4, param_attr=ParamAttr(name="table7"))
        return search(simple_step, [shared], beam_size=1)

    assert [name for name in graph_of(define, x=ids(7)).parameters if "@" not in name] == ["table7"]


def test_result_file_formats():
    flat, nested = from_nested([[2, 1], [1]], ids(3, 1)), from_nested([[[2, 1], [1]], [[0]]], ids(3, 2))
    scores = from_nested([[[-0.5], [-1.25]], [[-3]]], dense(1, 1))
    assert format_results(flat) == "0\t 2 1\n1\t 1\n"
    assert format_results(flat, None, [7, 9], "abc", delimited=False) == "7\tcb\n9\tb\n"
    assert format_results(nested) == "0\t 2 1\n\t 1\n\n1\t 0\n\n"
    assert format_results(nested, scores) == "0\n0\t-0.5\t 2 1\n1\t-1.25\t 1\n\n1\n0\t-3\t 0\n\n"
