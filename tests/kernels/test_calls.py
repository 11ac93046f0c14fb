"""An array that a kernel would misread is refused, by each route from Python."""

import numpy as np
import pytest
from training_jobs import classifier

from rgm.codegen.instructions import Instruction, encode
from rgm.kernels.jit import address_of, pointer_to
from rgm.machine import RecurrentGradientMachine
from rgm.ragged import Ragged
from rgm.runtime.feed import assign_greedily


@pytest.mark.parametrize(
    ("kind", "array"),
    [
        ("Ints", np.zeros(4, np.int32)),
        ("Ints", np.zeros(4, ">i8")),
        ("Ints", np.zeros(4, np.int64)[::2]),
        ("StoredIds", np.zeros(4, np.int64)),
        ("Floats", np.zeros(4)),
        ("Floats", np.zeros((4, 4), np.float32)[:, :2]),
        ("Doubles", np.zeros(4, np.float32)),
        ("Matrix", np.zeros((4, 4))),
        ("Matrix", np.zeros((4, 4), np.float32).T),
        ("int", np.zeros(1, np.int64)),
    ],
)
def test_another_type_or_layout_is_refused(kind, array):
    with pytest.raises(TypeError, match=f"a kernel takes {kind}, not an array of {array.dtype}"):
        pointer_to(array, kind)


def test_the_rows_of_a_matrix_may_lie_apart():
    whole = np.zeros((4, 4), np.float32)
    assert pointer_to(whole[1::2, 1:3], "Matrix") == address_of(whole) + 20


def test_a_call_and_an_instruction_are_checked():
    owners, loads, order = np.zeros(2, np.int64), np.zeros(1, np.int64), np.arange(2, dtype=np.int32)
    operands = owners, loads, 1, order, owners, 2
    with pytest.raises(TypeError, match="takes Ints, not an array of int32"):
        assign_greedily(*operands)
    with pytest.raises(TypeError, match="takes Ints, not an array of int32"):
        encode([Instruction(assign_greedily, operands)])


@pytest.mark.parametrize("count", [1, 2])
def test_a_batch_is_checked(count):
    graph = classifier().graph
    batch = {"words": Ragged.trusted(np.ones(count, np.int32), [np.arange(count + 1, dtype=np.int32)])}
    with pytest.raises(TypeError, match="takes Ints, not an array of int32"):
        RecurrentGradientMachine(graph, threads=1).forward(batch, ["scores"])
