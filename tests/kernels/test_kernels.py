"""The shared kernels against float64, at sizes that cross every block and tile."""

import numpy as np
import pytest
from kernel_arrays import assert_intact, padded

from rgm.inference.digits import likeliest, shortest
from rgm.kernels import product
from rgm.kernels.activations import CODES, NAMES
from rgm.kernels.memory import WORKSPACE, allocate, round_up
from rgm.kernels.tiles import PANEL
from rgm.ops.activations import PLAIN, activate_rows, activate_rows_backward


@pytest.mark.parametrize("seed", range(60))
def test_fused_linear_and_its_gradient(seed):
    random = np.random.default_rng(seed)
    rows = int(random.choice([0, 1, 2, 3, 4, 5, 6, 7, 9, 10, 13, 193, 250]))
    depth, width = random.choice([1, 3, 5, 8, 16, 17, 33, 50, 64, 100, 129, 270, 513, 1030], 2).tolist()
    shapes = [(rows, depth), (rows, width), (rows, width), (depth, width), (width, depth)]
    (_, x), (_, initial), (whole, out), (d_whole, d_weights), (_, stored) = (
        padded(random.normal(size=each)) for each in shapes
    )
    transposed, function = seed % 2, NAMES[seed % 4]
    stored = stored if transposed else padded(stored.T)[1]
    weights, packed = (stored.T if transposed else stored).astype(np.float64), allocate(depth * round_up(width, PANEL))
    product.pack(packed, stored, depth, width, transposed)
    product.fused_linear(0, rows, out, initial if seed % 3 else None, x, packed, depth, width, CODES[function])
    wanted = PLAIN[function](x @ weights + (initial if seed % 3 else 0))
    np.testing.assert_allclose(out, wanted, atol=2e-7 * depth + 1e-6, rtol=1e-5)
    assert_intact(whole)

    wanted = d_weights + x.T.astype(np.float64) @ initial
    product.add_weight_gradient(0, rows, d_weights, x, initial, depth, width, allocate(WORKSPACE))
    np.testing.assert_allclose(d_weights, wanted, atol=2e-7 * rows + 1e-6, rtol=1e-5)
    assert_intact(d_whole)


@pytest.mark.parametrize("depth", [1, 17, 600])
@pytest.mark.parametrize("blank", [0, 3, 7])
@pytest.mark.parametrize("last", [0.0, 1.5, np.nan])
def test_rows_of_zeros_are_skipped_only_if_they_are_all_zeros(depth, blank, last):
    random, width = np.random.default_rng(depth), 19
    given = random.normal(size=(7, depth))
    given[:blank], given[max(blank - 1, 0), -1] = 0, last
    (_, x), (_, initial), (_, out), (_, weights), (_, d_weights) = (
        padded(each) for each in (given, *random.normal(size=(2, 7, width)), *random.normal(size=(2, depth, width)))
    )
    packed = allocate(depth * round_up(width, PANEL))
    product.pack(packed, weights, depth, width, False)
    product.fused_linear(0, 7, out, initial, x, packed, depth, width, CODES["tanh"])
    np.testing.assert_allclose(out, np.tanh(given @ weights + initial), atol=2e-7 * depth + 1e-6)
    wanted = d_weights + given.T @ initial
    product.add_weight_gradient(0, 7, d_weights, x, initial, depth, width, allocate(WORKSPACE))
    np.testing.assert_allclose(d_weights, wanted, atol=3e-6)


def test_the_gradient_is_added_in_place():
    (_, x), (_, d_out), (_, d_weights) = (
        padded(np.array(each)) for each in ([[1, 2], [3, 4]], [[1, 0, 2], [0, 1, 1]], [[1] * 3] * 2)
    )
    for start, stop in ((0, 0), (0, 1), (1, 2)):
        product.add_weight_gradient(start, stop, d_weights, x, d_out, 2, 3, allocate(WORKSPACE))
    assert d_weights.tolist() == [[2, 4, 6], [3, 5, 9]]


def activated(function, values):
    (_, x), (_, out) = padded(values[None]), padded(values[None])
    activate_rows(0, 1, out, x, len(values), CODES[function])
    return x, out


@pytest.mark.parametrize("function", CODES)
def test_activations_and_their_slopes(function):
    magnitudes = np.geomspace(1e-6, 12, 4001)
    x, out = activated(function, magnitudes if function in ("log", "sqrt") else np.hstack([magnitudes, -magnitudes]))
    exact = x.astype(np.float64)
    np.testing.assert_allclose(out, PLAIN[function](exact), rtol=1e-6, atol=3e-7 if function == "gelu" else 0)

    (_, d_x), (_, ones) = padded(x), padded(np.ones_like(x))
    activate_rows_backward(0, 1, d_x, False, ones, out if function in NAMES else x, x.size, CODES[function])
    step = 1e-3 * np.minimum(np.abs(exact), 0.1)
    slopes = (PLAIN[function](exact + step) - PLAIN[function](exact - step)) / (2 * step)
    np.testing.assert_allclose(d_x, slopes, rtol=1e-5, atol=2e-6)


@pytest.mark.parametrize(
    ("function", "exact", "lowest", "highest"),
    [
        ("exp", np.exp, -87, 88),
        ("log", np.log, 1.2e-38, 3.4e38),
        ("tanh", np.tanh, -3.4e38, 3.4e38),
        ("sigmoid", lambda x: 1 / (1 + np.exp(-x)), -40, 13),
        ("softrelu", lambda x: np.logaddexp(0, x), -40, 40),
        ("softplus", lambda x: np.logaddexp(0, x), -87, 3.4e38),
        ("silu", lambda x: x / (1 + np.exp(-x)), -87, 3.4e38),
    ],
)
def test_the_manuals_error_bounds_hold_over_their_ranges(function, exact, lowest, highest):
    magnitudes = np.geomspace(1.2e-38, 3.4e38, 50_000)
    values = np.hstack([magnitudes, -magnitudes, np.linspace(-88, 88, 200_000)]).clip(lowest, highest)
    x, out = activated(function, values)
    np.testing.assert_allclose(out, exact(x.astype(np.float64)), rtol=1e-6)


@pytest.mark.parametrize("function", CODES)
def test_extremes_are_as_in_numpy_and_a_nan_is_never_lost(function):
    values = np.array(
        [0, 1000, -1000, 80, -80, np.nan, *([np.inf, -np.inf] if function not in ("gelu", "silu") else [])]
    )
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(
            activated(function, values)[1][0], PLAIN[function](values).astype(np.float32), rtol=1e-6
        )


def test_numbers_are_shown_with_the_digits_that_float32_needs():
    random = np.random.default_rng(0)
    values = np.float32(random.normal(size=3000) * 10.0 ** random.integers(-12, 12, 3000))
    assert shortest(values) == [float(str(value)) for value in values]
    extremes = np.float32([0, 0.1, 1e-45, 1.2e-38, 3.4e38, np.inf])
    assert np.array_equal(np.float32(shortest(extremes)), extremes)
    columns, likeliest_values = likeliest(np.float32([[0.1, 0.4, 0.1, 0.4], [4, 3, 2, 1]]), 3)
    assert columns.tolist() == [[1, 3, 0], [0, 1, 2]]
    assert likeliest_values.tolist() == [[0.4, 0.4, 0.1], [4, 3, 2]]
