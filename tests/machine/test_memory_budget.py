"""A budget changes how a batch is run, and never what comes out."""

import os

import numpy as np
import pytest
from networks import graph_of, ids
from oracle import assert_same
from random_graphs import Maker, random_case, random_search

from rgm import layers as L
from rgm import ops
from rgm.builder import Builder
from rgm.errors import ConfigError, DataError, SampleError
from rgm.frames.groups import ROOT, Group
from rgm.graph import reference
from rgm.graph.nodes import Parameter
from rgm.machine import BudgetError, Parameters, RecurrentGradientMachine
from rgm.machine.windows import budget as budgets
from rgm.machine.windows import sample as windows
from rgm.ragged import InputType, from_nested
from rgm.runtime.resources import format_size, parse_size

SEEDS = range(*map(int, os.environ.get("RGM_SEEDS", "0:40").split(":")))


def assert_equal_runs(machine, bounded, batch):
    names = machine.graph.outputs
    wanted, got = (each.backward(batch, names, gradients=names, seed=3) for each in (machine, bounded))
    assert got.cost == pytest.approx(wanted.cost, rel=1e-5, abs=1e-4)
    assert {name: total.rows for name, total in got.totals.items()} == {
        name: total.rows for name, total in wanted.totals.items()
    }
    for name in names:
        assert_close(got.values[name], wanted.values[name])
        if wanted.gradients[name] is not None:
            assert_close(got.gradients[name], wanted.gradients[name])
    for name in machine.parameters:
        expected = machine.gradients.dense(name)
        np.testing.assert_allclose(bounded.gradients.dense(name), expected, atol=1e-5 + 1e-4 * np.abs(expected).max())
    wanted, got = (each.forward(batch) for each in (machine, bounded))
    for name in names:
        assert_close(got.values[name], wanted.values[name])
    assert 0 < bounded.peak_memory <= bounded.memory_budget


def assert_close(got, wanted):
    assert [level.tolist() for level in got.offsets] == [level.tolist() for level in wanted.offsets]
    if isinstance(wanted.rows, np.ndarray):
        np.testing.assert_allclose(
            got.rows, wanted.rows, rtol=1e-4, atol=2e-5 * max(1, np.abs(wanted.rows).max(initial=0))
        )
    else:
        assert got.tolist() == wanted.tolist()


def long_case(seed):
    make = Maker(seed)
    while not make.depth:
        make = Maker(seed := seed + 1000)
    make.grow(2)
    for _ in range(make.choice([1, 2, 3])):
        make.moves[[move.__name__ for move in make.moves].index("group")](
            make, make.pick(shape=tuple(range(make.depth)))
        )
        make.grow(2)
    graph, count = make.finish(), make.choice([1, 2, 4])
    short = make.batch(count * 12, longest=3)
    batch = {}
    for name, value in short.items():  # join twelve short samples into each long one
        samples, along = value.tolist(), value.depth and name != "other"
        samples = [sum(samples[at : at + 12], []) if along else samples[at] for at in range(0, count * 12, 12)]  # noqa: RUF017
        batch[name] = from_nested(samples, graph.inputs[name])
    try:
        RecurrentGradientMachine(graph, threads=1, memory_budget="64MB").backward(batch, graph.outputs)
    except BudgetError:  # a memory's sequence doubles at each step
        return long_case(seed + 1000)
    return graph, Parameters(graph.parameters, seed), batch, make


def truncation(graph, steps):
    """These steps, unless the graph takes chunks, which refuse truncation."""
    return None if any(isinstance(node.op, ops.Chunk) and node.type.scope is ROOT for node in graph.nodes) else steps


def fit(graph, parameters, batch, budget, **options):
    """A machine with this budget, or with the one that its refusal names."""
    for _ in range(3):  # backward and forward may each refuse once
        machine = RecurrentGradientMachine(graph, parameters, memory_budget=budget, **options)
        try:
            machine.backward(batch, graph.outputs, gradients=graph.outputs)
            machine.forward(batch)
        except BudgetError as refusal:
            assert refusal.needed > budget
            budget = refusal.needed
        else:
            return machine
    raise AssertionError("no budget was enough")


@pytest.mark.parametrize("seed", SEEDS)
def test_random_graphs_give_the_unbounded_results(seed):
    graph, parameters, batch, make = long_case(seed)
    truncate = truncation(graph, make.choice([None, None, 3]))
    machine = RecurrentGradientMachine(graph, parameters, threads=1, truncate=truncate)
    machine.backward(batch)
    budget = int(machine.peak_memory * make.choice([0.05, 0.15, 0.3, 0.6]))
    bounded = fit(graph, parameters, batch, budget, threads=1 + seed % 2, truncate=truncate, guarded=seed % 3 == 0)
    assert_equal_runs(machine, bounded, batch)


def named_budget(run, graph, parameters, **options):
    """The budget that a refusal names, after checking that it works, also as it is printed, and that less does not."""

    def attempt(budget):
        machine = RecurrentGradientMachine(graph, parameters, memory_budget=budget, **options)
        run(machine)
        assert machine.peak_memory <= machine.memory_budget

    with pytest.raises(BudgetError, match="The smallest budget that would do is") as refusal:
        attempt(1)
    needed = refusal.value.needed
    attempt(needed)
    attempt(str(refusal.value).split()[-1].rstrip("."))
    with pytest.raises(BudgetError) as again:
        attempt(needed - 1)
    assert again.value.needed == needed
    return needed


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_the_budget_that_a_refusal_names_works_for_random_graphs(seed):
    graph, parameters, batch = long_case(seed)[:3] if seed % 4 else random_case(seed)
    options = {"threads": 1 + seed % 2, "truncate": truncation(graph, None if seed % 3 else 2)}
    if len(next(iter(batch.values()))):
        named_budget(lambda machine: machine.backward(batch), graph, parameters, **options)
        named_budget(lambda machine: machine.forward(batch), graph, parameters, **options)


@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 2])
def test_the_budget_that_a_refusal_names_works_for_random_searches(seed):
    graph, parameters, batch = random_search(seed)
    if len(next(iter(batch.values()))):
        named_budget(lambda machine: machine.forward(batch), graph, parameters, threads=1 + seed % 2)


def test_the_budget_that_a_refusal_names_allows_for_a_memory_of_sequences():
    def define(words):
        def step(sentence):
            before = L.memory("sentence", 4, is_seq=True)
            L.addto_layer(sentence, name="sentence")
            return L.pooling_layer(L.fc_layer(before, 100), L.SumPooling())

        return L.sum_cost(L.recurrent_group(step, L.embedding_layer(words, 4)))

    graph, batch = graph_of(define, words=ids(3, 2)), {"words": [[[1]] * 300, [[2] * n for n in (9, 70, 1, 30) * 9]]}
    whole = RecurrentGradientMachine(graph, threads=1)
    whole.backward(batch)
    assert named_budget(lambda machine: machine.backward(batch), graph, None) < whole.peak_memory / 8


@pytest.mark.parametrize("seed", SEEDS)
def test_truncation_gives_the_same_results_in_windows_as_whole(seed, monkeypatch):
    graph, parameters, batch, make = long_case(seed)
    truncate = truncation(graph, make.choice([1, 2, 5]))
    options = {"truncate": truncate, "threads": 1 + seed % 4 // 3, "guarded": seed % 5 == 0}
    whole, windowed = (RecurrentGradientMachine(graph, parameters, **options) for _ in range(2))
    for module in (budgets, windows):
        monkeypatch.setattr(module, "FEWEST_ROWS", 1)
    monkeypatch.setattr(budgets.BudgetedRun, "_outlasts_truncation", only_for(windowed))
    assert_equal_runs(whole, windowed, batch)


def only_for(machine, outlasts=budgets.BudgetedRun._outlasts_truncation):
    return lambda run, samples: run.executor is machine.executor and outlasts(run, samples)


class Tagger:
    """Stacked recurrences over words, with dropout and error clipping, and a cost for each token and each sample."""

    def __init__(self, directions=((False,),), last=None, size=8):
        self.builder = builder = Builder(
            {"word": InputType("ids", 11, 1), "tag": InputType("ids", 3, 1), "label": InputType("ids", 3)}
        )
        builder.layer = "embedding"
        x = builder.add(ops.Lookup(), builder.input("word"), self.weights(11, size))
        for layer in directions:
            x = builder.add(ops.Concat(), *(self.recur(x, size, reverse) for reverse in layer))
            x = builder.add(ops.Multiply(), x, builder.add(ops.DropoutMask(x.width, len(builder.parameters), 0.25), x))
        builder.layer = "last"
        x = builder.name("states", last(builder, x) if last else x)
        pooled = builder.name("pooled", builder.add(ops.Concat(), *(builder.add(op, x) for op in self.POOLINGS)))
        for name, value in (("tag", x), ("label", pooled)):
            guess = builder.add(ops.Softmax(), builder.add(ops.Linear(), value, self.weights(value.width, 3)))
            builder.name(f"{name} cost", builder.add(ops.CrossEntropy(), guess, builder.input(name)))
        self.graph = builder.finish(["tag cost", "label cost"], ["states", "pooled"])
        self.parameters = Parameters(self.graph.parameters)

    POOLINGS = (
        ops.FirstOrLast(True, 1),
        ops.FirstOrLast(False, 1),
        ops.Pool("max", 1),
        ops.Pool("average", 1),
        ops.Pool("sqrt", 1),
    )

    def weights(self, height, width):
        return self.builder.weights(Parameter(f"w{len(self.builder.parameters)}", height, width))

    def recur(self, x, size, reverse):
        add, self.builder.layer = self.builder.add, "backwards" if reverse else "forwards"
        steps = add(ops.Steps(Group(self.builder.layer, ROOT, reverse)), x)
        before = add(ops.Memory("dense", size), steps, add(ops.Broadcast(), self.weights(1, size)))
        terms = (
            add(ops.Linear(), each, self.weights(each.width, size)) for each in (add(ops.Enter(), steps, x), before)
        )
        state = add(ops.ClipGradient(self.clip), add(ops.Activate("tanh"), add(ops.Add(), *terms)))
        self.builder.remember(before, state)
        return add(ops.Exit(), steps, state)

    clip = 0.5

    def machine(self, **options):
        return RecurrentGradientMachine(self.graph, self.parameters, **options)


def words(*lengths):
    random = np.random.default_rng(0)
    fields = {
        name: [random.integers(size, size=length) for length in lengths] for name, size in (("word", 11), ("tag", 3))
    }
    return {**fields, "label": random.integers(3, size=len(lengths))}


def attention(builder, x):
    return builder.add(ops.Scale(), x, builder.add(ops.SequenceSoftmax(1), builder.add(ops.Columns(0, 1), x)))


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(
    ("directions", "last", "sweeps"),
    [
        ([[False], [False]], None, 1),
        ([[False, True]], None, 2),
        ([[False, True]] * 2, None, 3),
        ([[False]], attention, 3),
    ],
)
def test_a_long_sample_beside_a_short_one(directions, last, sweeps, threads):
    model, batch = Tagger(directions, last), words(10000, 7)
    bounded = model.machine(memory_budget="200KB", threads=threads)
    (long,) = (each for each in bounded.memory_plan(batch) if each.windows)
    assert (long.samples.tolist(), long.sweeps, long.windows[-1][1]) == ([0], sweeps, 10000)
    assert len(long.windows) > 10
    assert_equal_runs(model.machine(), bounded, batch)


def test_a_large_batch_runs_in_parts_and_repeats_to_the_bit():
    model, batch = Tagger(), words(*range(60))
    first, second = (model.machine(memory_budget="100KB", threads=2) for _ in range(2))
    plan = first.memory_plan(batch)
    assert len(plan) > 4
    assert sorted(np.concatenate([each.samples for each in plan])) == list(range(60))
    second.backward(words(500, 3))  # what ran before must not matter
    for machine in (first, second):
        machine.backward(batch)
    assert all(np.array_equal(first.gradients.dense(name), second.gradients.dense(name)) for name in model.parameters)
    assert_equal_runs(model.machine(), first, batch)


@pytest.mark.parametrize(
    ("last", "budget", "cause"),
    [
        (None, "1KB", "even one step at a time"),
        (lambda builder, x: builder.add(ops.Shift(1), x), "64KB", "layer 'last' needs the whole"),
    ],
)
def test_a_refusal_names_the_smallest_budget(last, budget, cause):
    model, batch = Tagger(last=last), words(3, 900)
    batch = {name: values[1:] for name, values in batch.items()}
    with pytest.raises(BudgetError, match=cause) as refusal:
        model.machine(memory_budget=budget).backward(batch)
    needed = refusal.value.needed
    assert f"smallest budget that would do is {format_size(needed)}" in str(refusal.value)
    assert model.machine(memory_budget=needed).backward(batch).cost == pytest.approx(
        model.machine().backward(batch).cost
    )
    with pytest.raises(BudgetError):
        model.machine(memory_budget=needed - 1).backward(batch)


def test_a_fault_in_a_late_window_is_placed_in_the_whole_sample():
    batch = words(2, 5000)
    batch["word"] = from_nested(batch["word"], InputType("ids", 11, 1))
    batch["word"].rows[4002] = 11
    with pytest.raises(SampleError, match=r"sample 2: field 'word'\[4000\] is 11"):
        Tagger().machine(memory_budget="32KB").backward(batch)


@pytest.mark.parametrize("reverse", [False, True])
def test_truncation_stops_gradients_at_multiples_of_its_steps(reverse):
    builder = Builder({"x": InputType("dense", 1, 1)})
    x = builder.name("x", builder.input("x"))
    steps = builder.add(ops.Steps(Group("sum", ROOT, reverse)), x)
    before = builder.add(ops.Memory("dense", 1), steps)
    total = builder.add(ops.Add(), before, builder.add(ops.Enter(), steps, x))
    builder.remember(before, total)
    builder.name("cost", builder.add(ops.Exit(), steps, total))
    result = RecurrentGradientMachine(builder.finish(["cost"]), truncate=3).backward(
        {"x": [[[1]] * 7]}, gradients=["x"]
    )
    assert result.cost == 28
    assert result.gradients["x"].rows[:, 0].tolist() == ([1, 2, 3, 1, 2, 3, 1] if reverse else [3, 2, 1, 3, 2, 1, 1])


@pytest.mark.parametrize("directions", [[[False]], [[False, True]]])
def test_truncation_bounds_memory_by_itself(directions):
    model, lengths = Tagger(directions), (3000, 0, 7, 1200, 2999)
    truncated, short = model.machine(threads=1, truncate=100), model.machine(threads=1)
    (together,) = truncated.memory_plan(words(*lengths))
    assert together.samples.tolist() == [0, 1, 2, 3, 4]
    truncated.backward(words(*lengths))
    short.backward(words(*(min(length, 100) for length in lengths)))
    assert truncated.peak_memory < 1.5 * short.peak_memory


def test_a_stream_draws_as_the_whole_does():
    builder = Builder({"x": InputType("dense", 1, 1)})
    builder.name("drawn", builder.add(ops.Uniform(2, 0), builder.input("x")))
    machine = RecurrentGradientMachine(builder.finish(outputs=["drawn"]))
    stream = machine.stream()
    fed = [row for length in (2, 0, 3) for row in stream.feed({"x": [[[0]] * length]}).values["drawn"].tolist()[0]]
    assert [fed] == machine.forward({"x": [[[0]] * 5]}).values["drawn"].tolist()


def test_a_stream_equals_the_whole_past():
    model, batch = Tagger([[False], [False]]), words(9, 4)
    stream, cuts = model.machine().stream(), [(0, 0), (2, 0), (3, 3), (3, 4), (9, 4)]
    for starts, stops in zip(cuts, cuts[1:], strict=False):  # noqa: RUF007
        got = stream.feed(
            {"word": [sample[a:b] for sample, a, b in zip(batch["word"], starts, stops, strict=True)]}
        ).values
        past = from_nested(
            [sample[:b] for sample, b in zip(batch["word"], stops, strict=True)], model.graph.inputs["word"]
        )
        wanted = reference.evaluate(model.graph, model.parameters, {"word": past}, got)
        assert_same(got["pooled"].tolist(), wanted["pooled"])
        assert_same(got["states"].tolist(), [sample[a:] for sample, a in zip(wanted["states"], starts, strict=True)])
    with pytest.raises(DataError, match="follows 2 samples, but was given 1"):
        stream.feed({"word": [[1]]})
    with pytest.raises(ConfigError, match="'backwards' looks ahead"):
        Tagger([[False, True]]).machine().stream().feed(batch)


def test_sizes():
    assert [parse_size(size) for size in (12, "256MB", "1.5 GiB", "64k")] == [12, 256 << 20, 3 << 29, 65536]
    assert format_size((256 << 20) + 1) == "257MB"
    for bad in ("", "-1", "lots", "0MB", "1.5PB", True):
        with pytest.raises(ConfigError, match="such as 256MB"):
            parse_size(bad)


def growing(times):
    """At each step, a memory's sequence is repeated for each of `times` items, and flattened."""
    builder = Builder({name: InputType("dense", 1, 1) for name in ("steps", "boot", "times")})
    outer = builder.add(ops.Steps(Group("outer", ROOT)), builder.input("steps"))
    memory = builder.add(ops.Memory("dense", 1, 1), outer, builder.input("boot"))
    inner = builder.add(
        ops.Steps(Group("inner", outer.type.scope)), builder.bring(builder.input("times"), outer.type.scope)
    )
    grown = builder.add(ops.Flatten(), builder.add(ops.Exit(), inner, builder.bring(memory, inner.type.scope)))
    builder.remember(memory, grown)
    builder.name("length", builder.add(ops.Pool("sum", 1), grown))
    machine = RecurrentGradientMachine(builder.finish(outputs=["length"]), memory_budget="8MB", guarded=True)
    return lambda steps: machine.forward({"steps": [[[0]] * steps], "boot": [[[1]]], "times": [[[0]] * times]})


def test_a_memory_may_grow_through_an_inner_group():
    assert growing(3)(7).values["length"].rows[:, 0].tolist() == [3**step for step in range(1, 8)]
