"""The machine as a part of a process: threads, forks, bad batches and its memory."""

import gc
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from test_memory_budget import Tagger, words

from rgm.errors import ConfigError, DataError, SampleError
from rgm.kernels import compiler
from rgm.machine import RecurrentGradientMachine
from rgm.quantization.graphs import possible_forms, with_forms
from rgm.ragged import InputType, Ragged, from_nested
from rgm.runtime.threads import WORTH_WAKING, run_jobs


def pooled(machine, batch):
    return machine.forward(batch).values["pooled"].rows


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")
def test_the_child_of_a_fork_predicts():
    machine, batch = Tagger().machine(threads=2), words(5, 9, 2)
    wanted = pooled(machine, batch)
    if not (child := os.fork()):
        os._exit(0 if np.array_equal(pooled(machine, batch), wanted) else 1)
    assert os.waitpid(child, 0)[1] == 0


def test_callers_on_several_threads_get_their_own_results():
    machine, batches = Tagger().machine(threads=2), [words(*range(count)) for count in range(1, 9)]
    wanted = [pooled(machine, batch) for batch in batches]
    with ThreadPoolExecutor(4) as callers:
        got = list(callers.map(lambda batch: pooled(machine, batch), batches * 10))
    assert all(np.array_equal(ours, theirs) for ours, theirs in zip(got, wanted * 10, strict=True))


def with_cores(monkeypatch, count):
    monkeypatch.setattr("rgm.runtime.threads.usable_cores", lambda: count)


def test_workers_end_with_their_machine(monkeypatch):
    with_cores(monkeypatch, 3)
    before = set(threading.enumerate())
    machine = Tagger().machine(threads=3)
    pooled(machine, words(1, 2, 3))
    workers = set(threading.enumerate()) - before
    assert len(workers) == 2
    time.sleep(0.05)  # long enough to fall asleep
    pooled(machine, words(1, 2, 3))
    del machine
    gc.collect()
    for worker in workers:
        worker.join(30)
        assert not worker.is_alive()


def test_small_work_wakes_no_worker(monkeypatch):
    with_cores(monkeypatch, 2)
    monkeypatch.setattr("rgm.runtime.threads.WORTH_WAKING", WORTH_WAKING)
    before, machine = set(threading.enumerate()), Tagger().machine(threads=2)
    machine.backward(words(1, 2, 3))
    assert set(threading.enumerate()) <= before
    machine.backward(words(1000, 1000))
    assert len(set(threading.enumerate()) - before) == 1


def test_a_worker_that_never_starts_is_not_waited_for(monkeypatch):
    with_cores(monkeypatch, 2)
    batch, found = words(900, 30, 5, 70), []
    for _ in range(2):
        machine = Tagger().machine(threads=2)
        machine.backward(batch)
        found.append([machine.gradients.dense(name).tobytes() for name in machine.parameters])
        monkeypatch.setattr("rgm.runtime.threads._work", lambda *_: None)
    assert found[0] == found[1]


def test_an_interrupt_before_a_worker_is_woken_leaves_it_usable(monkeypatch):
    with_cores(monkeypatch, 2)
    machine, batch, found = Tagger(size=260).machine(threads=2), words(60, 40), []
    wanted = pooled(machine, batch)

    def interrupted(arguments):
        if run_jobs.entry(arguments):
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("rgm.runtime.threads.run_jobs", SimpleNamespace(entry=interrupted))
        while True:
            time.sleep(0.02)  # in which the worker falls asleep
            pooled(machine, batch)
    caller = threading.Thread(target=lambda: found.append(pooled(machine, batch)), daemon=True)
    caller.start()
    caller.join(20)
    assert np.array_equal(found, [wanted])


def test_a_few_threads_give_the_same_bits_on_any_cores(monkeypatch):
    found = []
    for cores in (1, 2, 3, 8):
        with_cores(monkeypatch, cores)
        machine = Tagger(size=130).machine(threads=4)
        machine.backward(words(900, 30, 5, 70, 0, 8))
        found.append([machine.gradients.dense(name).tobytes() for name in machine.parameters])
    assert all(each == found[0] for each in found)


@pytest.mark.parametrize(("cores", "length", "gradients"), [(2, 500, 4), (64, 1, 4), (16, 500, 16)])
def test_a_thread_gets_a_gradient_only_with_a_core_and_enough_tokens(monkeypatch, cores, length, gradients):
    with_cores(monkeypatch, cores)
    plan = Tagger().machine(threads=64).memory_plan(words(*[length] * 64))
    assert len({microbatch.thread for microbatch in plan}) == gradients


def test_denormals_are_flushed_only_while_kernels_run():
    model, tiny = Tagger(), np.float32(1e-40)
    for name, values in model.parameters.items():
        model.parameters[name] = np.full(values.shape, tiny)
    assert not pooled(model.machine(threads=1), words(3)).any()
    assert (tiny * np.float32(2)).view(np.int32) == 2 * tiny.view(np.int32) > 0


def test_new_shapes_compile_nothing_and_memory_stays_flat(monkeypatch):
    machine, random = Tagger([[False, True]]).machine(threads=2), np.random.default_rng(0)
    pool = {name: from_nested(field, machine.graph.inputs[name]) for name, field in words(*range(40)).items()}

    def run(batches):
        for _ in range(batches):
            chosen = random.integers(40, size=random.integers(1, 9))
            machine.backward({name: field.take(chosen) for name, field in pool.items()})
        gc.collect()
        return sys.getallocatedblocks(), [shard.capacity for shard in machine.executor.shards]

    blocks, arenas = run(300)
    monkeypatch.setattr(compiler, "compile_object", None)
    later_blocks, later_arenas = run(2000)
    assert later_arenas == arenas
    assert later_blocks - blocks < 200


def test_an_empty_batch_has_no_cost_and_no_gradient():
    machine = Tagger().machine(threads=2)
    machine.backward(words(4, 2))
    assert machine.backward(words()).cost == 0
    assert machine.gradients.squared_norm == 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"word": [[1], 5]}, "sample 2: field 'word' is 5; expected a list of ids from 0 to 10"),
        ({"word": [[1], [2, -1]]}, r"sample 2: field 'word'\[1\] is -1; expected an id from 0 to 10"),
        ({"word": [[1], [2, "a"]]}, r"sample 2: field 'word'\[1\] is 'a'"),
        ({"word": [[1.5], [2, 3]]}, r"sample 1: field 'word'\[0\] is 1.5"),
        ({"word": Ragged([1, 2, 11], [[0, 1, 3]])}, r"sample 2: field 'word'\[1\] is 11; expected an id from 0 to 10"),
        ({"word": Ragged([1, 2])}, "field 'word' holds ids at depth 0"),
        ({"word": [[1], [2, 3, 4]]}, r"sample 2: .* \(from 'word'\) has length 3 but .*'tag'\) has length 2"),
        ({"word": [[1]]}, "field 'word' has 1 samples, but 'tag' has 2"),
    ],
)
def test_nothing_unchecked_reaches_a_kernel(change, message):
    machine, batch = Tagger().machine(threads=2), words(1, 2)
    wanted = machine.backward(batch).cost
    with pytest.raises(DataError, match=message):
        machine.backward(batch | change)
    assert machine.backward(batch).cost == wanted


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e39, None, "1"])
def test_dense_input_must_be_finite_numbers(bad):
    with pytest.raises(SampleError, match=r"sample 2: field 'x'\[0\]\[1\] is .*; expected a finite number"):
        from_nested([[], [[0, bad]]], InputType("dense", 2, 1), "x")


@pytest.mark.parametrize("offsets", [[0, 4], [1, 3], [0, 2, 1, 3], [], [0.0, 3.0]])
def test_offsets_are_checked(offsets):
    with pytest.raises(DataError, match="offsets must"):
        Ragged([1, 2, 3], [offsets])


@pytest.mark.parametrize("bits", [None, 8, 4])
def test_idle_threads_take_columns_and_change_no_bit(bits, monkeypatch):
    with_cores(monkeypatch, 3)
    graph, batch = Tagger(size=530).graph, words(70)
    graph = with_forms(graph, possible_forms(graph, bits, 64)) if bits else graph
    alone, helped = (RecurrentGradientMachine(graph, threads=threads, guarded=True) for threads in (1, 3))
    profile = helped.profile()
    wanted, got = (machine.backward(batch, ["states"]).values["states"].rows for machine in (alone, helped))
    assert np.array_equal(got, wanted)
    assert all(np.array_equal(helped.gradients.dense(name), alone.gradients.dense(name)) for name in graph.parameters)
    kernels = {timing.kernel for timing in profile.timings() if timing.layer == "forwards"}
    assert "share_out" in kernels
    assert not kernels & {"fused_linear", "quantized_linear"}


def test_the_single_sample_path_gives_the_same_result():
    machine, batch = Tagger([[False, True]]).machine(threads=1), words(6, 0, 50_000)
    for sample, wanted in zip(batch["word"], pooled(machine, batch), strict=True):
        for given in (sample.tolist(), sample, tuple(sample)):
            np.testing.assert_allclose(pooled(machine, {"word": [given]})[0], wanted, rtol=1e-5, atol=1e-6)
    for bad, found in ((11, "11"), (-1, "-1"), (1.5, "1.5"), ("a", "'a'"), (2**40, "1099511627776"), ([1], r"\[1\]")):
        with pytest.raises(SampleError, match=rf"sample 1: field 'word'\[1\] is {found}"):
            machine.forward({"word": [[0, bad]]})


def test_a_lone_sample_is_helped_only_if_it_is_long_and_no_bit_changes(monkeypatch):
    with_cores(monkeypatch, 2)
    before, (alone, helped) = set(threading.enumerate()), (Tagger(size=260).machine(threads=n) for n in (1, 2))
    monkeypatch.setattr("rgm.runtime.threads.WORTH_WAKING", 2**40)  # so that packing the weights wakes none
    for length, workers in ((3, 0), (100, 1), (3, 1)):
        batch = {"word": [words(length)["word"][0].tolist()]}
        assert np.array_equal(pooled(helped, batch), pooled(alone, batch))
        assert len(set(threading.enumerate()) - before) == workers
    with pytest.raises(SampleError, match=r"sample 1: field 'word'\[100\] is 11"):
        helped.forward({"word": [[0] * 100 + [11]]})


@pytest.mark.parametrize("length", [3, 100])
def test_a_lone_sample_leaves_a_waiting_tape_as_it_was(monkeypatch, length):
    with_cores(monkeypatch, 2)
    machine, found = Tagger(size=260).machine(threads=2), []
    for predicts_between in (False, True):
        tape = machine.record(words(9, 5), ["pooled"])
        if predicts_between:
            pooled(machine, {"word": [[1] * length]})
        tape.backward({"pooled": tape.values["pooled"].rows})
        found.append([machine.gradients.dense(name).tobytes() for name in machine.parameters])
    assert found[0] == found[1]


@pytest.mark.parametrize("steps", [0, -3, 2.5])
def test_truncate_is_checked_whenever_it_is_set(steps):
    machine = Tagger().machine(threads=1, truncate=4)
    with pytest.raises(ConfigError, match="from 1 up"):
        machine.truncate = steps
    assert machine.truncate == 4
