"""A softmax over very many classes, fused with its product and its cost. The `band` pass makes these ops.

The scores are computed a band of classes at a time, and each row keeps only a summary of those so far. Backward
computes each band again. That is four products in place of three, but the scores never leave the cache.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import zip_longest

from rgm.graph.emitter import Emitter, Rows
from rgm.graph.nodes import Node, Type
from rgm.kernels.functions import bounded_exp
from rgm.kernels.jit import inline, kernel
from rgm.kernels.simd import keep, lane_sum, load, maximum, splat, store
from rgm.kernels.target import LANES
from rgm.kernels.types import Floats, Ints, Matrix, Vector
from rgm.ops.activations import SOFTMAX_FLOOR, row_maximum
from rgm.ops.base import Op, compute, scratch
from rgm.ops.classes import first_at_least
from rgm.ops.linear import multiply, product_backward, product_shape

# A row's summary: its largest score, the sum of exp(score - largest), and its label's score.
LARGEST, TOTAL, LABELLED, SUMMARY_SIZE = range(4)
LOWEST = -3e38  # and not minus infinity, which a band may consist of


class BandedCrossEntropy(Op):
    """The cross-entropy of `softmax(x @ weights + bias)`.

    Inputs: `x`, the labels, the bands of the weights, and then those of the bias if there is one.

    Args:
        bands: The number of bands.
        transposed: Multiply by the transpose of the weights.
    """

    bands: int
    transposed: bool
    local_inputs = slice(None)

    def forward(self, emitter: Emitter, node: Node) -> Rows:
        labels, summary = emitter.value(node.inputs[1]), scratch(emitter, node.space, SUMMARY_SIZE)
        best = emitter.rows(replace(node, type=Type("ids", 1)))
        emitter.saved[node] = summary, best
        for scores, first, count, _, _ in self._scored_bands(emitter, node):
            emitter.call(summarise_band, node.space, summary, best, scores, first, count, labels)
        return compute(emitter, summary_cost, summary, labels)

    def backward(self, emitter: Emitter, node: Node, d_out: Rows) -> None:
        x, labels = node.inputs[:2]
        summary, _ = emitter.saved[node]
        for scores, first, count, weights, bias in self._scored_bands(emitter, node):
            emitter.call(band_gradient, node.space, scores, first, count, summary, emitter.value(labels), d_out)
            product_backward(emitter, x, weights, self.transposed, scores)
            if bias:
                emitter.share(bias, scores)

    def _scored_bands(self, emitter: Emitter, node: Node) -> Iterator[tuple[Rows, int, int, Node, Node | None]]:
        """Emit each band's product into one buffer. Yield that, its first class and count, its weights and its bias."""
        x, bands, biases = node.inputs[0], node.inputs[2:][: self.bands], node.inputs[2 + self.bands :]
        counts = [product_shape(band.type, self.transposed)[1] for band in bands]
        scores = scratch(emitter, node.space, counts[0] + LANES)  # the last band may have one more
        for number, (band, bias) in enumerate(zip_longest(bands, biases)):
            multiply(emitter, scores, emitter.value(bias) if bias else None, emitter.value(x), band, self.transposed)
            yield scores, number * counts[0], counts[number], band, bias


class BestClass(Op):
    """The class with each row's first largest score, which its input, a `BandedCrossEntropy`, has found."""

    is_view = True
    unread_inputs = (0,)

    def forward(self, emitter: Emitter, node: Node) -> Rows:
        return emitter.saved[node.inputs[0]][1]


@inline
def _shifted_exp(scores: Floats, largest: float) -> Vector:
    """exp(scores - largest), with the floor that the plain softmax has."""
    return bounded_exp(maximum(load(scores) - largest, SOFTMAX_FLOOR))


@kernel
def summarise_band(
    start: int, stop: int, summary: Matrix, best: Ints, scores: Matrix, first: int, count: int, labels: Ints
) -> None:
    """Bring each row's summary, and its `best` class, up to date with the scores of `count` classes from `first`."""
    for row in range(start, stop):
        own, band = summary[row], scores[row]
        if not first:
            own[LARGEST], own[TOTAL], best[row] = LOWEST, 0.0, 0
        largest = row_maximum(band, count)
        if largest > own[LARGEST]:
            own[TOTAL] *= math.exp(own[LARGEST] - largest)
            own[LARGEST], best[row] = largest, first + first_at_least(band, count, largest)
        total = splat(0.0)
        for column in range(0, count, LANES):
            total += keep(_shifted_exp(band + column, own[LARGEST]), count - column, 0.0)
        own[TOTAL] += lane_sum(total)
        if first <= labels[row] < first + count:
            own[LABELLED] = band[labels[row] - first]


@kernel
def summary_cost(start: int, stop: int, out: Matrix, summary: Matrix, labels: Ints) -> None:
    """Each row's cross-entropy, from its summary of all bands."""
    for row in range(start, stop):
        own = summary[row]
        lead = min(own[LARGEST] - own[LABELLED], -SOFTMAX_FLOOR)
        out[row][0] = math.log(own[TOTAL]) + lead if labels[row] >= 0 else 0.0


@kernel
def band_gradient(
    start: int, stop: int, scores: Matrix, first: int, count: int, summary: Matrix, labels: Ints, d_out: Matrix
) -> None:
    """Replace the scores of `count` classes from `first` by their gradients."""
    for row in range(start, stop):
        band = scores[row]
        weight = d_out[row][0] if labels[row] >= 0 else 0.0
        largest, share = summary[row][LARGEST], weight / summary[row][TOTAL]
        for column in range(0, count, LANES):
            store(band + column, _shifted_exp(band + column, largest) * share, count - column)
        if first <= labels[row] < first + count:
            band[labels[row] - first] -= weight
