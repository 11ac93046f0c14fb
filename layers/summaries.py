"""Summaries of sequences of numbers: counts, sums, extremes, and first and last values."""

from collections.abc import Sequence
from functools import cached_property
from typing import Literal, get_args

from rgm import ops
from rgm.builder import Builder
from rgm.errors import suggest
from rgm.graph.nodes import Node
from rgm.layers.base.arguments import listed, usable, whole
from rgm.layers.base.attributes import ExtraAttr, check_number
from rgm.layers.base.layer import Layer
from rgm.layers.base.network import require
from rgm.layers.base.parts import activate, add_layer, difference
from rgm.layers.base.scans import scan
from rgm.ops.base import expect, expect_value

__all__ = ["summary_layer"]

Statistic = Literal["count", "log_count", "sum", "mean", "min", "max", "first", "last"]
_COUNTS = ("count", "log_count")  # which need no numbers
_FAR = 1e30  # taken from the rows of other ids, so that none of them is the maximum


def summary_layer(
    input: Layer | None = None,
    by: Layer | None = None,
    statistics: Statistic | Sequence[Statistic] | None = None,
    length: float = 1.0,
    name: str | None = None,
    layer_attr: ExtraAttr | None = None,
    *,
    levels: int | None = None,
) -> Layer:
    """Statistics of each column of a sequence, side by side. It has no weights. An empty sequence gives zeros.

    'count' is the number of rows n, and 'log_count' is log(1 + n). They have one column, and the others `input.size`.

    Args:
        input: A sequence of numbers, nested to any depth. Without it, the ids of `by` are only counted.
        by: Ids beside those rows. Each statistic is then taken for each id in turn, as for each parameter of a table of
            measurements, and is 0 where the id does not occur. The cost grows with `by.size`.
        statistics: Any of 'count', 'log_count', 'sum', 'mean', 'min', 'max', 'first' and 'last'. By default all.
        length: A typical number of rows. 'count' and 'sum' are divided by it, which keeps them near 1.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
        layer_attr: Dropout and error clipping, as an `ExtraAttr`.
        levels: How many of the innermost levels to remove. By default all.

    Example:
        summary_layer(values, by=parameters, statistics=["min", "max", "last"])
    """
    kind, known = "summary_layer", get_args(Statistic)
    inputs = usable(kind, [each for each in (input, by) if each is not None])
    possible = known if input else _COUNTS
    wanted: list[str] = listed(possible if statistics is None else statistics)
    require(wanted, f"{kind} needs at least one statistic")
    for each in wanted:
        require(each in known, f"{kind} has no statistic {each!r}. {suggest(str(each), known)}")
        require(each in possible, f"{kind}: the statistic {each!r} needs an input of numbers")
    scale = 1 / check_number(f"{kind}: length", length, 1e-6)
    removed = None if levels is None else whole(f"{kind}: levels", levels)
    id_count = by.size if by else 1  # the data may declare fewer ids than the layer has room for

    def build(builder: Builder, *nodes: Node) -> Node:
        x = nodes[0] if input else builder.add(ops.Constant((1.0,)), nodes[0])
        ids = nodes[-1] if by else None
        summary = _Summary(builder, x, ids, id_count, removed or max(x.type.depth, 1), scale)
        return builder.add(ops.Concat(), *(getattr(summary, each)() for each in wanted))

    size = sum(input.size if input and each not in _COUNTS else 1 for each in wanted) * id_count
    return add_layer("summary", name, inputs, size, build, layer_attr=layer_attr)


class _Summary:
    """Builds the statistics of `x`, each by the method of its name. With `ids`, each id has columns of its own."""

    def __init__(self, builder: Builder, x: Node, ids: Node | None, id_count: int, levels: int, scale: float) -> None:
        expect_value(x.type, levels)
        expect(x.type, "dense")
        self.builder = builder
        self.add = builder.add
        self.levels = levels
        self.scale = scale  # of counts and sums
        self.width = x.width
        self.is_split = ids is not None
        if ids is None:
            self.counted = self.ones = builder.add(ops.Constant((1.0,)), x)
            self.x = x
        else:
            expect(ids.type, "ids", role="by")
            self.counted, self.ones = (builder.add(ops.Densify(id_count, is_mask), ids) for is_mask in (False, True))
            self.x = builder.add(ops.Multiply(), builder.add(ops.Repeat(id_count), x), self._mask)

    def count(self) -> Node:
        return self.add(ops.Affine(self.scale), self._counts)

    def log_count(self) -> Node:
        return activate(self.builder, "log", self.add(ops.Affine(1.0, 1.0), self._counts))

    def sum(self) -> Node:
        return self.add(ops.Affine(self.scale), self._sums)

    def mean(self) -> Node:
        counts = self.add(ops.Pool("sum", self.levels), self.ones)
        at_least_one = self.add(ops.Add(), counts, self.add(ops.Affine(-1.0, 1.0), self._occurs))
        return self.add(ops.Multiply(), self._sums, self._widened(activate(self.builder, "reciprocal", at_least_one)))

    def min(self) -> Node:
        return self.add(ops.Affine(-1.0), self._greatest(self.add(ops.Affine(-1.0), self.x)))

    def max(self) -> Node:
        return self._greatest(self.x)

    def first(self) -> Node:
        return self.add(ops.FirstOrLast(self.is_split, self.levels), self._held[0] if self.is_split else self.x)

    def last(self) -> Node:
        return self.add(ops.FirstOrLast(True, self.levels), self._held[1] if self.is_split else self.x)

    @cached_property
    def _mask(self) -> Node:
        return self._widened(self.ones)

    @cached_property
    def _counts(self) -> Node:
        return self.add(ops.Pool("sum", self.levels), self.counted)

    @cached_property
    def _occurs(self) -> Node:
        return self.add(ops.Pool("max", self.levels), self.ones)

    @cached_property
    def _sums(self) -> Node:
        return self.add(ops.Pool("sum", self.levels), self.x)

    @cached_property
    def _held(self) -> list[Node]:
        """At each row, each id's first and latest values so far."""

        def step(x: Node, mask: Node, first: Node, last: Node, seen: Node) -> list[Node]:
            others, unseen = self.add(ops.Affine(-1.0, 1.0), mask), self.add(ops.Affine(-1.0, 1.0), seen)
            return [
                self.add(ops.Add(), self.add(ops.Multiply(), x, unseen), first),
                self.add(ops.Add(), self.add(ops.Multiply(), last, others), x),
                self.add(ops.Add(), self.add(ops.Multiply(), seen, others), mask),
            ]

        return scan(self.builder, [self.x, self._mask], [self.x.width] * 3, step, self.levels)

    def _widened(self, by_id: Node) -> Node:
        """A column for each id, repeated for each column of the input."""
        return self.add(ops.Repeat(self.width, each=True), by_id) if self.width > 1 else by_id

    def _greatest(self, x: Node) -> Node:
        if not self.is_split:
            return self.add(ops.Pool("max", self.levels), x)
        apart = difference(self.builder, x, self.add(ops.Affine(_FAR), self.add(ops.Affine(-1.0, 1.0), self._mask)))
        return self.add(ops.Multiply(), self.add(ops.Pool("max", self.levels), apart), self._widened(self._occurs))
