"""The machine equals the reference on random graphs: values and gradients, with each pass on and off."""

import os

import pytest
from oracle import Oracle, assert_same
from random_graphs import random_case, random_search

from rgm import ops
from rgm.graph import reference
from rgm.machine import RecurrentGradientMachine
from rgm.passes import PASSES

SEEDS = range(*map(int, os.environ.get("RGM_SEEDS", "0:60").split(":")))
RARE_MOVES = "columns crf ctc repeat_items scan_chunks score_candidates self_attend standardise"


@pytest.mark.parametrize("seed", SEEDS)
def test_machine_equals_reference(seed):
    oracle = Oracle(*random_case(seed))
    oracle.check(threads=1, guarded=True)
    oracle.check(threads=2)
    oracle.check(threads=1, without_passes=PASSES)
    for number, name in enumerate(PASSES):
        oracle.check(threads=1 + (seed + number) % 2, without_passes=[name])


@pytest.mark.parametrize("move", RARE_MOVES.split())
@pytest.mark.parametrize("seed", SEEDS[:3])
def test_a_rare_move_equals_reference(move, seed):
    """Among all moves, these seldom land inside a recurrence."""
    Oracle(*random_case(seed, [move, "linear"])).check(threads=2, guarded=True)


@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 2])
def test_search_equals_reference(seed):
    graph, parameters, batch = random_search(seed)
    wanted = reference.evaluate(graph, parameters, batch, graph.outputs, seed=seed)
    for options in ({"threads": 1, "guarded": True}, {"threads": 2, "without_passes": PASSES}):
        found = RecurrentGradientMachine(graph, parameters, **options).forward(batch, seed=seed)
        for name, value in found.values.items():
            assert_same(value.tolist(), wanted[name], name)


def test_every_op_is_drawn():
    cases = [*map(random_case, range(60)), random_search(0)]
    drawn = {type(node.op).__name__ for graph, _, _ in cases for node in graph.nodes}
    assert set(ops.__all__) - drawn == {"Op"}


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_small_tiles_equal_reference(seed, monkeypatch):
    """These batches would otherwise fit into one tile, and their classes into one band."""
    monkeypatch.setattr("rgm.passes.banding.FEWEST_CLASSES", 2)
    monkeypatch.setattr("rgm.passes.banding.BAND", 2)
    monkeypatch.setattr("rgm.passes.tiling.TILE_FLOATS", 1 + seed % 9)
    monkeypatch.setattr("rgm.passes.tiling.PRODUCT_ROWS", 1 + seed % 3)
    oracle = Oracle(*random_case(seed))
    oracle.check(threads=1, guarded=True)
    oracle.check(threads=2)
