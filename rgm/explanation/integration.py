"""Integrated gradients, along the path on which all gates open together."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rgm.ragged.value import Array

FIRST_POINTS, MOST_POINTS = 9, 1000
TOLERANCE = 0.01  # of the whole change
_NOISE = 1e-5  # of the output itself, which is computed in float32

Probe = Callable[[Array], tuple[Array, Array]]  # points on the path [n] -> outputs [n], and their slopes [n, n_gates]


class Integral(NamedTuple):
    """The output with all gates shut and with all open, and each gate's part of the change."""

    start: float
    end: float
    parts: Array


def integrate(probe: Probe, decode: Callable[[Array], Array]) -> Integral:
    """Integrate each gate's slope by the trapezoidal rule.

    An interval is halved while its slopes miss the change of the output across it, since a layer such as a norm can put
    nearly all of that change into a short stretch.

    Args:
        probe: Runs the model.
        decode: Turns its outputs into the unit of the result. It must be monotonic.
    """
    points = np.linspace(0, 1, FIRST_POINTS)
    outputs, slopes = probe(points)
    while True:
        areas = np.diff(points)[:, None] * (slopes[1:] + slopes[:-1]) / 2
        changes, decoded = np.diff(outputs), decode(outputs)
        stretches = np.divide(np.diff(decoded), changes, out=np.ones_like(changes), where=changes != 0)
        misses = np.abs((areas.sum(axis=1) - changes) * stretches)
        allowed = max(TOLERANCE * abs(decoded[-1] - decoded[0]), _NOISE * np.abs(decoded).max())
        if misses.sum() <= allowed or len(points) >= MOST_POINTS:
            return Integral(float(decoded[0]), float(decoded[-1]), stretches @ areas)
        worst = np.flatnonzero(misses >= misses.mean())
        middles = (points[worst] + points[worst + 1]) / 2
        points, outputs, slopes = (
            np.insert(known, worst + 1, new, axis=0)
            for known, new in zip((points, outputs, slopes), (middles, *probe(middles)), strict=True)
        )
