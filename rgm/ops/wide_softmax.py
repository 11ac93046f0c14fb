"""A softmax over very many classes, fused with its product and its cost. The `band` pass makes these ops.

The scores are computed a band of classes at a time, and each row keeps only a summary of those so far. Where a tile
of rows goes backward at once, its bands are kept until then. Elsewhere backward computes each band again, which is four
products in place of three.
"""

from __future__ import annotations

import math
from dataclasses import replace
from itertools import accumulate, starmap, zip_longest
from typing import NamedTuple

from rgm.graph.emitter import Emitter, Rows
from rgm.graph.nodes import Node, Type
from rgm.kernels.functions import INFINITY, bounded_exp
from rgm.kernels.jit import inline, kernel
from rgm.kernels.memory import round_up
from rgm.kernels.simd import lane_sum, load, maximum, splat, store
from rgm.kernels.target import LANES
from rgm.kernels.types import Floats, Ints, Matrix, Vector
from rgm.ops.activations import SOFTMAX_FLOOR, row_maximum
from rgm.ops.base import Op, compute, scratch
from rgm.ops.classes import first_at_least
from rgm.ops.linear import multiply, product_backward, product_shape

# A row's summary: its largest score, the sum of exp(score - largest), and its label's score.
LARGEST, TOTAL, LABELLED, SUMMARY_SIZE = range(4)
LOWEST = -3e38  # and not minus infinity, which a band may consist of


class _Band(NamedTuple):
    """`size` classes from `first`, with their part of the weights and of the bias."""

    first: int
    size: int
    weights: Node
    bias: Node | None


class BandedCrossEntropy(Op):
    """The cross-entropy of `softmax(x @ weights + bias)`.

    Inputs: `x`, the labels, the bands of the weights, and then those of the bias if there is one.

    Args:
        classes: The number of classes.
        bands: The number of bands.
        transposed: Multiply by the transpose of the weights.
    """

    classes: int
    bands: int
    transposed: bool
    local_inputs = slice(None)

    def forward(self, emitter: Emitter, node: Node) -> Rows:
        labels, summary = emitter.value(node.inputs[1]), scratch(emitter, node.space, SUMMARY_SIZE)
        best = emitter.rows(replace(node, type=Type("ids", 1)))
        is_kept = emitter.wants(node) and any(loop.runs_backward for loop in node.loops)
        bands = self._bands(node)
        buffers = _buffers(emitter, node, bands, shared=not is_kept)
        for band, scores in zip(bands, buffers, strict=True):
            self._score(emitter, node, band, scores)
            emitter.call(summarise_band, node.space, summary, best, scores, band.first, band.size, labels)
        emitter.saved[node] = (summary, best, *buffers) if is_kept else (summary, best)
        return compute(emitter, summary_cost, summary, labels)

    def backward(self, emitter: Emitter, node: Node, d_out: Rows) -> None:
        (x, labels), bands = node.inputs[:2], self._bands(node)
        summary, _, *kept = emitter.saved[node]
        for band, scores in zip(bands, kept or _buffers(emitter, node, bands, shared=True), strict=True):
            if not kept:
                self._score(emitter, node, band, scores)
            operands = scores, bool(kept), band.first, band.size, summary, emitter.value(labels), d_out
            emitter.call(band_gradient, node.space, *operands)
            product_backward(emitter, x, band.weights, self.transposed, scores)
            if band.bias:
                emitter.share(band.bias, scores)

    def _bands(self, node: Node) -> list[_Band]:
        weights, biases = node.inputs[2:][: self.bands], node.inputs[2 + self.bands :]
        counts = [product_shape(each.type, self.transposed)[1] for each in weights]
        return list(starmap(_Band, zip_longest(accumulate(counts[:-1], initial=0), counts, weights, biases)))

    def _score(self, emitter: Emitter, node: Node, band: _Band, scores: Rows) -> None:
        bias = emitter.value(band.bias) if band.bias else None
        multiply(emitter, scores, bias, emitter.value(node.inputs[0]), band.weights, self.transposed)


def _buffers(emitter: Emitter, node: Node, bands: list[_Band], *, shared: bool) -> list[Rows]:
    """A buffer for each band's scores, and a vector more. The last band may be one class wider than the first."""
    width = round_up(bands[0].size + 1 + LANES, LANES)
    if shared:
        return [scratch(emitter, node.space, width)] * len(bands)
    return [scratch(emitter, node.space, width) for _ in bands]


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
    """Bring each row's summary, and its `best` class, up to date with the scores of `count` classes from `first`.

    The scores become exp(score - shift). The shift is the row's largest score so far, and is put after them.
    """
    for row in range(start, stop):
        own, band = summary[row], scores[row]
        if not first:
            own[LARGEST], own[TOTAL], best[row] = LOWEST, 0.0, 0
        largest = row_maximum(band, count)
        if largest > own[LARGEST]:
            own[TOTAL] *= math.exp(own[LARGEST] - largest)
            own[LARGEST], best[row] = largest, first + first_at_least(band, count, largest)
        if first <= labels[row] < first + count:
            own[LABELLED] = band[labels[row] - first]
        total, shift = splat(0.0), own[LARGEST]
        store(band + count, -INFINITY, LANES)  # so that the last vector needs no mask
        for column in range(0, count, LANES):
            grown = _shifted_exp(band + column, shift)
            store(band + column, grown, LANES)
            total += grown
        own[TOTAL] += lane_sum(total)
        band[count] = shift


@kernel
def summary_cost(start: int, stop: int, out: Matrix, summary: Matrix, labels: Ints) -> None:
    """Each row's cross-entropy, from its summary of all bands."""
    for row in range(start, stop):
        own = summary[row]
        lead = min(own[LARGEST] - own[LABELLED], -SOFTMAX_FLOOR)
        out[row][0] = math.log(own[TOTAL]) + lead if labels[row] >= 0 else 0.0


@kernel
def band_gradient(
    start: int,
    stop: int,
    scores: Matrix,
    is_summarised: bool,
    first: int,
    count: int,
    summary: Matrix,
    labels: Ints,
    d_out: Matrix,
) -> None:
    """Replace the scores of `count` classes from `first`, or what `summarise_band` left of them, by their gradients."""
    for row in range(start, stop):
        band = scores[row]
        weight = d_out[row][0] if labels[row] >= 0 else 0.0
        largest, share = summary[row][LARGEST], weight / summary[row][TOTAL]
        if is_summarised:
            factor = splat(share * math.exp(band[count] - largest))
            for column in range(0, count, LANES):
                store(band + column, load(band + column) * factor, LANES)
        else:
            for column in range(0, count, LANES):
                store(band + column, _shifted_exp(band + column, largest) * share, LANES)
        if first <= labels[row] < first + count:
            band[labels[row] - first] -= weight
