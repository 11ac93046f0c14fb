"""A shard sets a program's registers, binds its fields, and recovers from a plan that fails."""

import numpy as np
import pytest

from rgm import ops
from rgm.builder import Builder
from rgm.codegen import abi
from rgm.errors import SampleError
from rgm.frames.operands import SELF, Operand
from rgm.graph.nodes import Parameter
from rgm.machine import RecurrentGradientMachine
from rgm.passes.vectorise import Request
from rgm.ragged import InputType, from_nested
from rgm.runtime.interpreter import FAILED_AT, ThreadJobs
from rgm.runtime.shard import Randomness, Shard
from rgm.runtime.work import ONLY_SAMPLE

WORDS = InputType("ids", 5, 2)


@pytest.fixture
def machine():
    builder = Builder({"word": WORDS})
    builder.name("rows", builder.add(ops.Lookup(), builder.input("word"), builder.weights(Parameter("table", 5, 3))))
    return RecurrentGradientMachine(builder.finish(outputs=["rows"]), threads=1)


def run(machine, shard, words, limit=1 << 20, *, as_lists=False):
    """The result, or None if it does not fit. The arena grows as it must."""
    executable, jobs, value = machine.task(Request(("rows",))), ThreadJobs(1), None
    while True:
        shard.load(executable.program, ONLY_SAMPLE, limit, Randomness())
        if as_lists:
            assert shard.bind_ids("word", [words], 2) == sum(map(len, words))
        else:
            shard.bind("word", value := from_nested([words], WORDS))
        jobs.set(0, executable.program.table, shard.registers)
        machine.executor.pool.run(jobs)
        if not (position := jobs.numbers[FAILED_AT]):
            return executable.result(shard, {"word": value}).values["rows"]
        if not shard.recover(position):
            return None


def test_the_fixed_registers_are_distinct_and_come_first():
    fixed = [SELF, *(each for each in vars(abi).values() if isinstance(each, Operand))]
    assert sorted(each.register for each in fixed) == list(range(abi.FIXED_COUNT))


@pytest.mark.parametrize("as_lists", [False, True])
def test_an_empty_arena_grows_until_the_plan_fits(machine, as_lists):
    shard = Shard()
    rows = run(machine, shard, [[3, 1], [], [4]], as_lists=as_lists)
    np.testing.assert_array_equal(rows.rows, machine.parameters["table"][[3, 1, 4]])
    assert [level.tolist() for level in rows.offsets] == [[0, 3], [0, 2, 2, 3]]
    assert 0 < shard.needed <= shard.capacity


def test_the_arena_stays_within_its_limit(machine):
    shard = Shard()
    assert run(machine, shard, [[1] * 1000], limit=4096) is None
    assert shard.capacity <= 4096 < shard.memory_need().needed


def test_a_failed_check_is_raised_with_its_place(machine):
    with pytest.raises(SampleError, match=r"sample 1: field 'word'\[1\]\[0\] is 7"):
        run(machine, Shard(), [[3], [7]], as_lists=True)


@pytest.mark.parametrize("items", [[[[1.5]]], [[(1,)]], [[1]], [[[2**40]]], from_nested([[[1]]], WORDS)])
def test_only_plain_lists_of_ids_are_bound_without_numpy(machine, items):
    shard = Shard()
    shard.load(machine.task(Request(("rows",))).program, ONLY_SAMPLE, 0, Randomness())
    assert shard.bind_ids("word", items, 2) is None
