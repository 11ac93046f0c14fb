"""Integer products against float64 products of the rounded factors. `.ci/targets.py dot` runs them in other ways."""

import numpy as np
import pytest
from kernel_arrays import assert_intact, in_int8, padded

from rgm.graph.nodes import Quantization
from rgm.kernels.activations import CODES, NAMES
from rgm.kernels.integer import BLOCK, integer_linear
from rgm.kernels.integer_tiles import Dot, best_dot
from rgm.kernels.memory import WORKSPACE, allocate
from rgm.kernels.tiles import PANEL
from rgm.ops.activations import PLAIN
from rgm.quantization.formulas import GROUP_SIZES, to_floats, to_levels
from rgm.quantization.packed import QuantizedMatrix

X86, ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"


def product(x, levels, scales, form, initial=None, function="linear", first=0):
    """The columns from `first` on of the kernel's result. Whatever lies around its operands is NaN."""
    held, workspace = QuantizedMatrix(*levels.shape, form), allocate(WORKSPACE)
    held.assign(levels, scales)
    count = held.width - first
    (x_whole, x), (whole, out) = padded(x), padded(np.zeros((len(x), count)))
    workspace[:] = x_whole[:, held.depth :] = x_whole[len(x) :] = np.nan
    start = None if initial is None else padded(initial[:, first:])[1]
    integer_linear(0, len(x), out, start, x, *held.operands, first, count, CODES[function], workspace)
    assert_intact(whole)
    return out


@pytest.mark.parametrize("seed", range(96))
def test_the_product_is_that_of_the_rounded_factors(seed):
    random = np.random.default_rng(seed)
    rows = int(random.choice([0, 1, 2, 3, 4, 5, 6, 7, 9, 10, 13, 250]))
    depth = int(random.choice([1, 3, 8, 17, 33, 64, 90, 129, 256, 257, 600, 2100]))
    width = int(random.choice([1, 3, 17, 33, 64, 129, 600]))
    form, function = Quantization((8, 4)[seed % 2], GROUP_SIZES[seed // 2 % 4]), NAMES[seed // 8 % 4]
    x, initial = random.normal(seed % 3 == 0, 1, (rows, depth)), random.normal(size=(rows, width)) * (seed % 5 > 0)
    levels, scales = to_levels(random.normal(0, depth**-0.5, (depth, width)), form.bits, form.group_size)
    found = product(x, levels, scales, form, initial if seed % 5 else None, function)
    rounded = in_int8(x, BLOCK if form.group_size == -1 else form.group_size, form.bits)
    wanted = PLAIN[function](rounded @ to_floats(levels, scales, form.group_size) + initial)
    np.testing.assert_allclose(found, wanted, atol=2e-6, rtol=2e-6)
    if width > PANEL and rows:  # neither a thread's share of the columns nor the other rows change a bit
        alone = product(x[-1:], levels, scales, form, initial[-1:], function, PANEL)
        assert np.array_equal(alone, found[-1:, PANEL:])


@pytest.mark.parametrize(
    ("bits", "pair", "rounded"),
    [
        (4, (127, 127), (127, 127)),
        (8, (127, 0), (127, 0)),
        (8, (127, -127), (127, -127)),
        (8, (127, 127), (128, 128)),  # levels of 64 with a scale of 2
        (8, (125.5, 1.5), (126, 2)),  # both round up
    ],
)
def test_the_largest_sums_do_not_saturate(bits, pair, rounded):
    lowest = -(2 ** (bits - 1))  # which rgm never chooses, but a checkpoint may hold
    levels, signs = np.tile(np.int8([lowest, -lowest - 1]), (2 * BLOCK, 1)), np.array([[1.0], [-1.0]])
    found = product(signs * np.tile(pair, BLOCK), levels, np.ones((1, 2)), Quantization(bits))
    assert np.array_equal(found, signs * np.tile(rounded, BLOCK) @ levels)


def test_a_pair_whose_sum_is_beyond_float32_is_rounded():
    found = product(np.full((1, 2), 3e38), np.int8([[1], [0]]), np.ones((1, 1)), Quantization(8))
    assert found.item() == pytest.approx(64 * 6e38 / 127, rel=1e-6)


def test_an_outlier_coarsens_only_its_own_block():
    small = np.column_stack([np.arange(128), np.zeros(128)]).ravel()
    x = np.hstack([[1e6], np.zeros(BLOCK - 1), small])[None]
    levels = (np.arange(x.size) >= BLOCK).astype(np.int8)[:, None]
    assert product(x, levels, np.ones((1, 1)), Quantization(8)).item() == small.sum()


@pytest.mark.parametrize(
    ("value", "wanted"), [(0, 0), (1e-37, 0), (3e38, 3e38), (np.nan, np.nan), (np.inf, np.nan), (-np.inf, np.nan)]
)
def test_extreme_inputs_affect_only_their_row(value, wanted):
    x = np.zeros((2, 40))
    x[:, 21] = value, 127
    found = product(x, np.ones((40, 1), np.int8), np.ones((1, 1)), Quantization(8))
    np.testing.assert_allclose(found[:, 0], [wanted, 127], rtol=1e-6)


@pytest.mark.parametrize(
    ("triple", "cpu", "lanes", "dot"),
    [
        (X86, "cascadelake", 16, Dot.VNNI),
        (X86, "alderlake", 8, Dot.VNNI),
        (X86, "skylake-avx512", 16, Dot.AVX2),
        (X86, "haswell", 8, Dot.AVX2),
        (X86, "haswell", 16, Dot.PLAIN),
        (X86, "sandybridge", 8, Dot.PLAIN),
        (X86, "nehalem", 4, Dot.PLAIN),
        (ARM, "neoverse-n1", 4, Dot.NEON),
        ("arm64-apple-darwin", "apple-m1", 4, Dot.NEON),
        (ARM, "cortex-a72", 4, Dot.PLAIN),
    ],
)
def test_each_processor_gets_its_own_instructions(triple, cpu, lanes, dot):
    assert best_dot(triple, cpu, "", lanes) is dot
