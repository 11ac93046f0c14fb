"""Ops on item lists, by which a model keeps and scores the few items of a large catalogue that a sample has had.

An item list is a dense row that holds `id + 1` for each item, and then zeros. So it can be a group's memory, and
crosses windows and streams as any state does. It ends at the first number that is no item.
"""

from __future__ import annotations

import math

import numpy as np

from rgm.frames.keys import mix, plain_mix
from rgm.graph.emitter import Emitter, Rows
from rgm.graph.exporter import Exporter
from rgm.graph.nodes import Node, Type
from rgm.graph.op import untranslated
from rgm.kernels.jit import inline, kernel
from rgm.kernels.rows import clear, slot_of
from rgm.kernels.simd import present
from rgm.kernels.sums import add_to_row
from rgm.kernels.types import Floats, Ints, Matrix, StoredIds
from rgm.ops.base import RowOp, compute, dense, expect, expect_weights, require
from rgm.ops.sparse import stored_rows
from rgm.ragged.value import Array
from rgm.tracing.nested import Nested, distinct, kept
from rgm.tracing.tensors import Tensor, call, concatenate, constant, largest, scatter, split, take_along_axis, where

MAX_ITEMS = 2**24 - 1  # float32 holds these exactly
DECAY = 0.7  # of an item's trend, at each step
FEATURES = 5  # the number of features of an item that `RepeatScores` weighs


def plain_items(row: Array, size: int) -> Array:
    """The reference's ids of the item list `row`, in a catalogue of `size`."""
    is_item = np.append((row >= 1) & (row <= size), False)
    return row[: is_item.argmin()].astype(np.int64) - 1


def onnx_items(lists: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """In a translation, the ids of some item lists, with 0 after each one's end, and which places hold an item."""
    is_item = ((lists < 1) | (lists > size)).cumsum(1).equals(0)
    return where(is_item, lists.astype(np.int64) - 1, 0), is_item


@inline
def count_items(row: Floats, capacity: int, size: int) -> int:
    """The length of the item list at `row`, in a catalogue of `size`."""
    count = 0
    while count < capacity and 1 <= row[count] <= size:
        count += 1
    return count


@inline
def find_item(row: Floats, count: int, item: float) -> int:
    """The place of an item among the first `count` of a list, or else `count`."""
    place = 0
    while place < count and row[place] != item:
        place += 1
    return place


class ItemList(RowOp, stored_as="ItemList"):
    """An id, or the columns that a sparse row has, as an item list in the order of the ids' hashes.

    If they are too many it keeps the first. The optional second input, a number in [0, 1), makes that choice random.

    Args:
        capacity: The width of the result.
    """

    capacity: int
    constant_inputs = (1,)

    def infer(self, items: Type, chance: Type | None = None) -> Type:
        require(items.kind in ("ids", "sparse"), f"the items must be ids or sparse rows, but are {items}")
        require(items.width <= MAX_ITEMS, f"there can be at most {MAX_ITEMS} items")
        if chance:
            expect(chance, "dense", 1, "the random number")
        return dense(items, self.capacity)

    def rows(self, items: Array, chances: Array | None = None) -> Array:
        lists = np.zeros((len(items), self.capacity))
        for row, given in enumerate(items):
            salt = 0 if chances is None or not 0 <= chances[row, 0] < 1 else int(chances[row, 0] * 2**24)
            ids = np.flatnonzero(given) if items.ndim == 2 else given[given >= 0]
            ranked = sorted((plain_mix(item, salt) % 2**62, item) for item in (ids + 1).tolist())[: self.capacity]
            lists[row, : len(ranked)] = [item for _, item in ranked]
        return lists

    def forward(self, emitter: Emitter, node: Node) -> Rows:
        items, *chance = node.inputs
        chances = emitter.value(chance[0]) if chance else None
        return compute(emitter, list_items, self.capacity, chances, *stored_rows(emitter, items))

    def to_onnx(self, exporter: Exporter, node: Node, items: Nested, *chance: Nested) -> Nested:
        if chance:
            raise untranslated(node)
        kind = node.inputs[0].type
        if kind.kind == "ids":
            firsts = (items.rows + 1).astype(np.float32)[:, None]
            return Nested(call("Pad", firsts, [0, 0, 0, self.capacity - 1]), items.offsets)
        ranked = np.argsort([plain_mix(item + 1, 0) % 2**62 for item in range(kind.width)], kind="stable")
        ids, values, offsets = exporter.entries[kind.field].take(items.rows)
        ranks = kept(Nested(constant(np.argsort(ranked))[ids], (offsets,)), ~values.equals(0))
        ranks = distinct(ranks, kind.width)
        listed = concatenate([constant(ranked + 1, np.float32)[ranks.rows], [0]])
        places = ranks.offsets[0][:-1, None] + np.arange(self.capacity)
        return Nested(listed[where(places < ranks.offsets[0][1:, None], places, -1)], items.offsets)


@inline
def _rank(item: float, salt: int) -> int:
    """The hash by which an item list is ordered."""
    return mix(int(item), salt) & (2**62 - 1)


@kernel
def list_items(
    start: int,
    stop: int,
    out: Matrix,
    capacity: int,
    chances: Matrix,
    rows: Ints,
    starts: Ints,
    ids: StoredIds,
    values: Floats,
) -> None:
    """The kernel of `ItemList`. `chances` may be null, and the last four operands are those of `stored_rows`."""
    for row in range(start, stop):
        items, count = out[row], 0
        clear(items, capacity)
        if rows[row] < 0 or not present(starts):
            items[0] = rows[row] + 1
            continue
        salt = int(chances[row][0] * 2.0**24) if present(chances) and 0 <= chances[row][0] < 1 else 0
        for entry in range(starts[rows[row]], starts[rows[row] + 1]):
            item = ids[entry] + 1.0
            if values[entry] == 0 or find_item(items, count, item) < count:
                continue
            place, count = count, min(count + 1, capacity)  # an insertion sort that drops what falls off the end
            while place > 0 and _rank(items[place - 1], salt) > _rank(item, salt):
                if place < capacity:
                    items[place] = items[place - 1]
                place -= 1
            if place < capacity:
                items[place] = item


class RecentItems(RowOp, stored_as="RecentItems"):
    """A sample's record of its items after one more step, from the record before and that step's item list.

    For lists of width n, a record has 4 n + 1 columns, and starts as zeros. They are an item list with the latest
    first; each item's count, its age in steps, and its trend, a count that decays; and the number of steps.

    Args:
        size: The number of items in the catalogue.
    """

    size: int
    constant_inputs = (0, 1)

    def infer(self, record: Type, items: Type) -> Type:
        expect(items, "dense", role="the item list")
        expect(record, "dense", 4 * items.width + 1, "the record")
        return record

    def rows(self, records: Array, lists: Array) -> Array:
        capacity, after = lists.shape[1], np.zeros_like(records)
        for record, items, out in zip(records, lists, after, strict=True):
            fresh, before = plain_items(items, self.size), record[:-1].reshape(4, capacity)
            known = {item + 1: (1.0, 0.0, 1.0) for item in fresh.tolist()}
            for item, count, age, trend in before.T[: len(plain_items(before[0], self.size))]:
                again = item - 1 in fresh
                known[item] = (count + again, 0.0 if again else age + 1, DECAY * trend + again)
            for place, (item, columns) in enumerate([*known.items()][:capacity]):
                out[place:-1:capacity] = item, *columns
            out[-1] = record[-1] + 1
        return after

    def forward(self, emitter: Emitter, node: Node) -> Rows:
        return compute(emitter, update_record, *map(emitter.value, node.inputs), node.inputs[1].width, self.size)

    def onnx_rows(self, node: Node, records: Tensor, lists: Tensor) -> Tensor:
        capacity = node.inputs[1].width
        items, counts, ages, trends = split(records[:, :-1], 4, axis=1)
        (before, was_item), (fresh, is_item) = onnx_items(items, self.size), onnx_items(lists, self.size)
        longest = concatenate([[1], is_item.sum(1)]).max(0)  # most lists are far shorter than they could be
        lists, fresh, is_item = lists[:, :longest], fresh[:, :longest], is_item[:, :longest]
        same = where(is_item, fresh, -1)[:, :, None].equals(where(was_item, before, -2)[:, None]).astype(np.float32)
        counted, decayed = ((same @ each[:, :, None])[:, :, 0] + 1 for each in (counts, trends * DECAY))
        columns = zip((lists, counted, lists * 0, decayed), (items, counts, ages + 1, trends * DECAY), strict=True)
        stays = concatenate([is_item, was_item & same.sum(1).equals(0)], axis=1).astype(np.float32)
        chosen = largest(stays, capacity)  # this step's items, and then the earlier ones that did not come again
        parts = [take_along_axis(concatenate(each, axis=1) * stays, chosen, 1) for each in columns]
        return concatenate([*parts, records[:, -1:] + 1], axis=1)


@kernel
def update_record(start: int, stop: int, out: Matrix, records: Matrix, lists: Matrix, capacity: int, size: int) -> None:
    """The kernel of `RecentItems`: this step's items first, and then as many earlier ones as fit."""
    counts, ages, trends, steps = capacity, 2 * capacity, 3 * capacity, 4 * capacity
    for row in range(start, stop):
        before, after = records[row], out[row]
        clear(after, steps)
        after[steps] = before[steps] + 1
        used = fresh = count_items(lists[row], capacity, size)
        for place in range(fresh):
            after[place], after[counts + place], after[trends + place] = lists[row][place], 1.0, 1.0
        for old in range(count_items(before, capacity, size)):
            place = find_item(after, fresh, before[old])
            if place == fresh:
                if used == capacity:
                    continue
                place, used = used, used + 1
                after[place], after[ages + place] = before[old], before[ages + old] + 1
            after[counts + place] += before[counts + old]
            after[trends + place] += DECAY * before[trends + old]


class RepeatScores(RowOp, stored_as="RepeatScores"):
    """A score for each item of a record of `RecentItems`, in the order of its list, and then zeros.

    The second input weighs an item's features: 1, log(count), count / steps, log(1 + age) and its trend. The third
    is a column with a bias for each item.
    """

    reads_rows_by_id = True
    constant_inputs = (0,)

    def infer(self, record: Type, factors: Type, biases: Type) -> Type:
        expect(record, "dense", role="the record")
        require(record.width % 4 == 1, f"a record cannot have size {record.width}")
        expect(factors, "dense", FEATURES, "the weights of the features")
        expect_weights(biases, biases.height, 1)
        return dense(record, record.width // 4)

    def rows(self, records: Array, factors: Array, biases: Array) -> Array:
        scores = np.zeros((len(records), records.shape[1] // 4))
        for record, weights, out in zip(records, factors, scores, strict=True):
            ids = plain_items(record[: len(out)], len(biases))
            _, counts, ages, trends = record[:-1].reshape(4, -1)[:, : len(ids)]
            features = [np.ones(len(ids)), np.log(counts), counts / record[-1], np.log1p(ages), trends]
            out[: len(ids)] = weights @ features + biases[ids, 0]
        return scores

    def forward(self, emitter: Emitter, node: Node) -> Rows:
        return compute(emitter, score_repeats, *map(emitter.value, node.inputs), node.width, node.inputs[2].type.height)

    def backward(self, emitter: Emitter, node: Node, d_out: Rows) -> None:
        record, factors, biases = node.inputs
        seen = (d_out, emitter.value(record), node.width)
        if emitter.wants(factors):
            emitter.call(weigh_features_backward, node.space, emitter.holder.zeroed(factors), *seen, biases.type.height)
        if emitter.wants(biases):
            emitter.call(add_to_biases, node.space, *emitter.holder.sums(biases), *seen)

    def onnx_rows(self, node: Node, records: Tensor, factors: Tensor, biases: Tensor) -> Tensor:
        items, counts, ages, trends = split(records[:, :-1], 4, axis=1)
        ids, is_item = onnx_items(items, node.inputs[2].type.height)
        features = [call("Log", counts), counts / records[:, -1:], call("Log", ages + 1), trends]
        base, *weights = split(factors, FEATURES, axis=1)
        terms = (feature * weight for feature, weight in zip(features, weights, strict=True))
        return where(is_item, sum(terms, biases[:, 0][ids] + base), 0)


@inline
def _feature(record: Floats, capacity: int, place: int, number: int) -> float:
    """One of the `FEATURES` features of the item at a place in a record."""
    if number == 0:
        return 1.0
    if number == 1:
        return math.log(record[capacity + place])
    if number == 2:
        return record[capacity + place] / record[4 * capacity]
    if number == 3:
        return math.log(1 + record[2 * capacity + place])
    return record[3 * capacity + place]


@kernel
def score_repeats(
    start: int, stop: int, out: Matrix, records: Matrix, factors: Matrix, biases: Matrix, capacity: int, size: int
) -> None:
    for row in range(start, stop):
        clear(out[row], capacity)
        for place in range(count_items(records[row], capacity, size)):
            score = 1.0 * biases[int(records[row][place]) - 1][0]  # in float64
            for number in range(FEATURES):
                score += factors[row][number] * _feature(records[row], capacity, place, number)
            out[row][place] = score


@kernel
def weigh_features_backward(
    start: int, stop: int, d_factors: Matrix, d_out: Matrix, records: Matrix, capacity: int, size: int
) -> None:
    """The gradient of `score_repeats` for the features' weights."""
    for row in range(start, stop):
        for place in range(count_items(records[row], capacity, size)):
            for number in range(FEATURES):
                d_factors[row][number] += d_out[row][place] * _feature(records[row], capacity, place, number)


@kernel
def add_to_biases(
    start: int,
    stop: int,
    d_biases: Matrix,
    counts: Ints,
    spilled: Matrix,
    used: Ints,
    height: int,
    width: int,
    d_out: Matrix,
    records: Matrix,
    capacity: int,
) -> None:
    """The gradient of `score_repeats` for the items' biases."""
    for row in range(start, stop):
        for place in range(count_items(records[row], capacity, height)):
            slot = slot_of(d_biases, used, height, width, int(records[row][place]) - 1)
            add_to_row(d_biases, counts, spilled, slot, d_out[row] + place, 1.0, width)


class AddAtItems(RowOp, stored_as="AddAtItems"):
    """Scores with a column for each item, plus a term for each item of a list. Inputs: scores, list and terms."""

    constant_inputs = (1,)

    def infer(self, scores: Type, items: Type, terms: Type) -> Type:
        expect(scores, "dense")
        expect(items, "dense", role="the item list")
        expect(terms, "dense", items.width, "the terms")
        return scores

    def rows(self, scores: Array, lists: Array, terms: Array) -> Array:
        scores = scores.copy()
        for out, items, added in zip(scores, lists, terms, strict=True):
            ids = plain_items(items, len(out))
            np.add.at(out, ids, added[: len(ids)])
        return scores

    def forward(self, emitter: Emitter, node: Node) -> Rows:
        scores, items, terms = node.inputs
        out = emitter.claim(scores)
        emitter.call(add_at_items, node.space, out, emitter.value(items), emitter.value(terms), items.width, node.width)
        return out

    def backward(self, emitter: Emitter, node: Node, d_out: Rows) -> None:
        scores, items, terms = node.inputs
        emitter.share(scores, d_out)
        if emitter.wants(terms):
            d_terms, lists = emitter.holder.zeroed(terms), emitter.value(items)
            emitter.call(add_at_items_backward, node.space, d_terms, lists, d_out, items.width, node.width)

    def onnx_rows(self, node: Node, scores: Tensor, lists: Tensor, terms: Tensor) -> Tensor:
        ids, is_item = onnx_items(lists, node.width)
        return scatter(scores, ids, where(is_item, terms, 0), axis=1)


@kernel
def add_at_items(start: int, stop: int, out: Matrix, lists: Matrix, terms: Matrix, capacity: int, size: int) -> None:
    for row in range(start, stop):
        for place in range(count_items(lists[row], capacity, size)):
            out[row][int(lists[row][place]) - 1] += terms[row][place]


@kernel
def add_at_items_backward(
    start: int, stop: int, d_terms: Matrix, lists: Matrix, d_out: Matrix, capacity: int, size: int
) -> None:
    for row in range(start, stop):
        for place in range(count_items(lists[row], capacity, size)):
            d_terms[row][place] += d_out[row][int(lists[row][place]) - 1]
