"""Row spaces, and the index expressions between them, which every batch evaluates before any arithmetic.

A space is the set of rows of a value, over a whole batch and all steps. The outermost space of a scope is its units:
the samples, or a group's steps in the order of execution. Each further level is a space with offsets from its parent.
An expression becomes instructions only if something asks for it, and only once. A gap in an index is -1.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import Enum
from functools import wraps
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

from rgm.frames import kernels
from rgm.frames.groups import ROOT, Group
from rgm.frames.operands import Operand
from rgm.frames.planner import Planner
from rgm.kernels.jit import Kernel

if TYPE_CHECKING:
    from rgm.frames.sorting import Frames

Result = TypeVar("Result", covariant=True)
Function = TypeVar("Function", bound=Callable[..., Any])


class IndexExpr(Generic[Result]):
    """An index expression: a count, an integer array or a check that the plan computes for each batch.

    Args:
        emit: Emits the instructions, and returns where the result is. `Planner.get` calls it once.
    """

    def __init__(self, emit: Callable[[Planner], Result]) -> None:
        self.emit = emit


class Space:
    """The rows of a value at one level of nesting, over a whole batch.

    Args:
        scope: The group that the value is in.
        count: The number of rows.
        parent: The level above. A scope's units have none.
        offsets: Which rows each row of the parent has.
        field: The input that gives it its lengths, if one does.

    Attributes:
        frames: For a group's units, the group's frames.
        levels: The spaces from the units down to this one.
    """

    def __init__(
        self,
        scope: Group,
        count: IndexExpr[Operand],
        parent: Space | None = None,
        offsets: IndexExpr[Operand] | None = None,
        field: str = "",
    ) -> None:
        self.scope, self.count, self.parent, self._offsets = scope, count, parent, offsets
        self.field = field
        self.frames: Frames | None = None
        self.levels: tuple[Space, ...] = (*parent.levels, self) if parent else (self,)

    @property
    def depth(self) -> int:
        return len(self.levels) - 1

    @property
    def group_frames(self) -> Frames:
        """The frames of the group that this space is in."""
        frames = self.levels[0].frames
        assert frames is not None, "the root scope has no frames"
        return frames

    @property
    def offsets(self) -> IndexExpr[Operand]:
        assert self._offsets is not None, "units have no offsets"
        return self._offsets


class Use(Enum):
    """How an index uses the rows that it points at, which decides how a gather may be moved and reversed."""

    PERMUTATION = "permutes"  # each row once
    SELECTION = "selects"  # no row twice; there may be gaps
    REPETITION = "repeats"  # no gaps
    ANY = "picks"

    def after(self, other: Use) -> Use:
        """The use of the composition of an index of this use with one of the use `other`."""
        if self is Use.PERMUTATION:
            return other
        return self if other in (self, Use.PERMUTATION) else Use.ANY

    @property
    def is_one_to_one(self) -> bool:
        return self in (Use.PERMUTATION, Use.SELECTION)


class Index(IndexExpr[Operand]):
    """An integer for each row of a space: usually the number of a row elsewhere, or -1 for a gap.

    Args:
        space: The rows that it has an integer for.
        use: How it uses the rows that it points at.
        emit: As for `IndexExpr`.
    """

    def __init__(self, space: Space, use: Use, emit: Callable[[Planner], Operand]) -> None:
        super().__init__(emit)
        self.space, self.use = space, use


def memoised(function: Function) -> Function:
    """Make `function` return the same expression for the same arguments. The cache lives on the first of them."""

    @wraps(function)
    def lookup(first: Any, *others: Any) -> Any:
        known = vars(first).setdefault("_derived", {})
        if (function, others) not in known:
            known[function, others] = function(first, *others)
        return known[function, others]

    return cast(Function, lookup)


def computed(space: Space, use: Use, kernel: Kernel, *operands: Any) -> Index:
    """An index that a kernel computes.

    Args:
        space: The rows that it has an integer for.
        use: How it uses the rows that it points at.
        kernel: Called as `kernel(out, *operands)`.
        operands: The kernel's other operands.
    """
    return Index(space, use, lambda plan: plan.compute(space.count, kernel, *operands))


def level(parent: Space, offsets: IndexExpr[Operand], field: str = "") -> Space:
    """A new space, one level below another.

    Args:
        parent: The level above.
        offsets: Which rows each row of the parent has.
        field: The input that gives it its lengths, if one does.
    """
    count = IndexExpr(lambda plan: plan.measure(kernels.read_entry, offsets, parent.count))
    return Space(parent.scope, count, parent, offsets, field)


@memoised
def identity(space: Space) -> Index:
    """Each row's own number in `space`."""
    return computed(space, Use.PERMUTATION, kernels.count_up, space.count, 1)


@memoised
def compose(inner: Index, outer: Index) -> Index:
    """The index `inner[outer[row]]`, which has a gap where either has.

    Args:
        inner: An index over the rows that `outer` points at.
        outer: An index over the rows of the result.
    """
    return computed(outer.space, inner.use.after(outer.use), kernels.compose, inner, outer, outer.space.count)


@memoised
def inverse(index: Index, target: Space) -> Index:
    """The inverse of an index, with a gap for each row that it does not point at.

    Args:
        index: A one-to-one index.
        target: The rows that it points at.
    """
    assert index.use.is_one_to_one
    return computed(target, index.use, kernels.invert, target.count, index, index.space.count)


@memoised
def offsets_from(space: Space, ancestor: Space) -> IndexExpr[Operand]:
    """Which rows of a space each row of one of its outer levels has.

    Args:
        space: Some rows.
        ancestor: One of its `levels`.
    """
    if space is ancestor:
        return IndexExpr(lambda plan: plan.compute(space.count, kernels.count_up, plan.get(space.count) + 1, 1))
    assert space.parent is not None
    if space.parent is ancestor:
        return space.offsets
    return through(space.offsets, offsets_from(space.parent, ancestor), ancestor)


def unit_offsets(space: Space) -> IndexExpr[Operand]:
    """Which rows of `space` each unit of its scope has."""
    return offsets_from(space, space.levels[0])


def through(inner: IndexExpr[Operand], outer: IndexExpr[Operand], space: Space) -> IndexExpr[Operand]:
    """The offsets across two levels, `inner[outer]`.

    Args:
        inner: The offsets of the lower level.
        outer: Those of the upper level.
        space: The rows that `outer` has a sequence for.
    """
    return IndexExpr(lambda plan: plan.compute(space.count, kernels.compose, inner, outer, plan.get(space.count) + 1))


@memoised
def owners(space: Space, ancestor: Space) -> Index:
    """For each row of a space, the row of an outer level that holds it.

    Args:
        space: Some rows.
        ancestor: One of its `levels`.
    """
    return computed(space, Use.REPETITION, kernels.find_owners, offsets_from(space, ancestor), ancestor.count)


@memoised
def first_or_last(space: Space, ancestor: Space, last: bool) -> Index:
    """For each row of an outer level, its first or last row in a space, or a gap if it has none.

    Args:
        space: Some rows.
        ancestor: One of its `levels`.
        last: Take the last.
    """
    offsets = offsets_from(space, ancestor)
    return computed(ancestor, Use.SELECTION, kernels.find_first_or_last, offsets, ancestor.count, last)


@memoised
def empties(space: Space, ancestor: Space) -> Index:
    """For each row of an outer level, its own number if it has no rows in a space, and else a gap.

    Args:
        space: Some rows.
        ancestor: One of its `levels`.
    """
    return computed(ancestor, Use.SELECTION, kernels.find_empty, offsets_from(space, ancestor), ancestor.count)


@memoised
def neighbours(space: Space, distance: int) -> Index:
    """For each row, the row at a fixed distance in its innermost sequence, or a gap beyond the ends.

    Args:
        space: The rows.
        distance: How many rows further on. Negative looks back.
    """
    return computed(space, Use.SELECTION, kernels.find_neighbours, space.offsets, space.levels[-2].count, distance)


@memoised
def distinct(ids: Index) -> tuple[Index, Index]:
    """The different `ids` of a batch, in a space of their own, and each id's place among them."""

    def emit(plan: Planner) -> tuple[Operand, Operand, Operand]:
        count = ids.space.count
        values, found, ranks = plan.array(count), plan.number(), plan.array(count)
        plan.call(kernels.find_distinct, ids, count, values, found.address, ranks, plan.array(count, times=4))
        return values, found, ranks

    search = IndexExpr(emit)
    space = Space(ROOT, IndexExpr(lambda plan: plan.get(search)[1]))
    return (
        Index(space, Use.SELECTION, lambda plan: plan.get(search)[0]),
        Index(ids.space, Use.REPETITION, lambda plan: plan.get(search)[2]),
    )


def joined_offsets(indexes: Sequence[Index], offsets: Sequence[IndexExpr[Operand]]) -> list[Any]:
    """The operands of `kernels.pick_offsets` after the first.

    Args:
        indexes: As for `pick`.
        offsets: As for `pick`.
    """
    second = (indexes[1], offsets[1]) if len(indexes) > 1 else (None, None)
    return [indexes[0].space.count, indexes[0], offsets[0], *second]


def picked_items(space: Space, indexes: Sequence[Index], offsets: Sequence[IndexExpr[Operand]]) -> list[Index]:
    """For each source, where the rows of a level that joins picked sequences lie in it.

    Args:
        space: That level.
        indexes: As for `pick`.
        offsets: As for `pick`.
    """
    uses = [index.use if len(indexes) == 1 else index.use.after(Use.SELECTION) for index in indexes]
    return [
        computed(space, use, kernels.pick_items, space.offsets, index.space.count, index, source, position > 0)
        for position, (use, index, source) in enumerate(zip(uses, indexes, offsets, strict=True))
    ]


def pick(indexes: Sequence[Index], offsets: Sequence[IndexExpr[Operand]], field: str) -> list[Index]:
    """Follow one or two indexes a level down, to a new level whose sequences join those that they pick.

    Args:
        indexes: For each source, the sequence that each row picks, or a gap.
        offsets: For each source, the offsets of its sequences.
        field: The `Space.field` of the new level.

    Returns:
        For each source, an index from the new level into its items.
    """
    parent, operands = indexes[0].space, joined_offsets(indexes, offsets)
    joined = IndexExpr(lambda plan: plan.compute(parent.count, kernels.pick_offsets, *operands))
    return picked_items(level(parent, joined, field), indexes, offsets)


def join_down(indexes: Sequence[Index], sources: Sequence[Space]) -> Sequence[Index]:
    """Follow indexes down from the units of two values to their rows, joining the sequences that they pick.

    Args:
        indexes: For each value, an index into its units.
        sources: The rows of each value, of equal depth.
    """
    for levels in zip(*(source.levels[1:] for source in sources), strict=True):
        indexes = pick(indexes, [level.offsets for level in levels], "")
    return indexes


@memoised
def descend(index: Index, levels: tuple[Space, ...]) -> Index:
    """Follow an index down through the levels below the rows that it points at.

    Args:
        index: The index.
        levels: Those levels, outermost first.
    """
    if not levels:
        return index
    return pick([descend(index, levels[:-1])], [levels[-1].offsets], levels[-1].field)[0]


def field_array(name: str, part: int | str) -> IndexExpr[Operand]:
    """One array of an input field.

    Args:
        name: The field.
        part: The array, as for `Planner.field`.
    """
    return IndexExpr(lambda plan: plan.field(name, part))


def descend_field(index: Index, name: str, depth: int, label: str) -> Index:
    """Follow an index into the samples of an input field down to its rows.

    Args:
        index: For each unit, a sample of the field.
        name: The field.
        depth: Its levels of nesting.
        label: The `Space.field` of the new levels.
    """
    for number in range(depth):
        (index,) = pick([index], [field_array(name, number)], label)
    return index
