"""Products in bfloat16 against float64 products of the rounded factors. Without the instructions, they are emulated."""

import numpy as np
import pytest
from kernel_arrays import assert_intact, in_bfloat16, padded

from rgm.kernels import bfloat16
from rgm.kernels.activations import CODES, NAMES
from rgm.kernels.memory import WORKSPACE, allocate, round_up
from rgm.kernels.tiles import PANEL
from rgm.ops.activations import PLAIN


def packed(stored, transposed):
    depth, width = stored.T.shape if transposed else stored.shape
    panels = allocate(bfloat16.panel_depth(depth) * round_up(width, PANEL))
    bfloat16.pack_bfloat16(panels, stored, depth, width, transposed)
    return panels


def used_workspace():
    workspace = allocate(WORKSPACE)
    workspace[:] = np.nan
    return workspace


@pytest.mark.parametrize("seed", range(60))
def test_the_product_and_the_gradient_of_its_weights(seed):
    random = np.random.default_rng(seed)
    rows = int(random.choice([0, 1, 2, 3, 4, 5, 6, 7, 9, 10, 13, 193, 250]))
    depth, width = random.choice([1, 3, 5, 8, 16, 17, 33, 50, 64, 100, 129, 270, 513, 1031], 2).tolist()
    shapes = [(rows, depth), (rows, width), (rows, width), (depth, width), (width, depth)]
    (x_whole, x), (_, initial), (whole, out), (d_whole, d_weights), (_, stored) = (
        padded(random.normal(size=each)) for each in shapes
    )
    x_whole[:, depth:] = x_whole[rows:] = np.nan  # what follows an odd row or column must not reach the sums
    transposed, function = seed % 2, NAMES[seed // 2 % 4]
    stored = stored if transposed else padded(stored.T)[1]
    weights, start = in_bfloat16(stored.T if transposed else stored), initial if seed % 3 else None
    panels = packed(stored, transposed)
    bfloat16.fused_linear_bfloat16(0, rows, out, start, x, panels, depth, width, CODES[function], used_workspace())
    wanted = PLAIN[function](in_bfloat16(x) @ weights + (initial if seed % 3 else 0))
    np.testing.assert_allclose(out, wanted, atol=2e-7 * depth + 1e-6, rtol=1e-5)
    assert_intact(whole)

    wanted = d_weights + in_bfloat16(x).T @ in_bfloat16(initial)
    bfloat16.add_weight_gradient_bfloat16(0, rows, d_weights, x, initial, depth, width, used_workspace())
    np.testing.assert_allclose(d_weights, wanted, atol=2e-7 * rows + 1e-6, rtol=1e-5)
    assert_intact(d_whole)


def test_ties_round_to_even_and_what_is_not_finite_stays_so():
    step, loud_nan = 2.0**-7, np.array(0x7FFFFFFF, np.uint32).view(np.float32)
    given = [1 + step / 2, 1 + 3 * step / 2, 1 + step / 2 + 2.0**-23, -1 - 3 * step / 2, 3.4e38, -np.inf, loud_nan]
    (_, x), (_, out) = (padded(np.array(given, np.float32)[:, None]) for _ in range(2))
    one = packed(padded(np.ones((1, 1)))[1], False)
    bfloat16.fused_linear_bfloat16(0, len(x), out, None, x, one, 1, 1, CODES["linear"], used_workspace())
    np.testing.assert_array_equal(out[:, 0], [1, 1 + 2 * step, 1 + step, -1 - 2 * step, np.inf, -np.inf, np.nan])


@pytest.mark.parametrize(
    ("cpu", "features", "lanes", "is_native"),
    [
        ("znver4", "", 16, True),
        ("generic", "+avx512bf16,+avx512f,+sse4a", 16, True),
        ("znver3", "", 8, False),
        ("znver5", "+avx512f,-avx512bf16", 16, False),
        ("sapphirerapids", "+avx512bf16,+avx512f,-sse4a", 16, False),
        ("apple-m2", "+bf16", 4, False),
    ],
)
def test_only_a_processor_that_gains_uses_the_instructions(cpu, features, lanes, is_native):
    assert bfloat16.is_native(cpu, features, lanes) is is_native
