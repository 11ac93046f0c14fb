"""The machine equals the reference on random graphs: values and gradients, with each pass on and off."""

import os

import pytest
from random_graphs import Oracle, random_case

from rgm import ops
from rgm.passes import PASSES

SEEDS = range(*map(int, os.environ.get("RGM_SEEDS", "0:60").split(":")))


@pytest.mark.parametrize("seed", SEEDS)
def test_machine_equals_reference(seed):
    oracle = Oracle(*random_case(seed))
    oracle.check(threads=1, guarded=True)
    oracle.check(threads=2)
    oracle.check(threads=1, without_passes=PASSES)
    for number, name in enumerate(PASSES):
        oracle.check(threads=1 + (seed + number) % 2, without_passes=[name])


def test_every_op_is_drawn():
    drawn = {type(node.op).__name__ for seed in range(60) for node in random_case(seed)[0].nodes}
    assert set(ops.__all__) - drawn == {"Op"}
