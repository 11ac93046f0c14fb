"""A group's frames: its sequences sorted by falling number of steps, so that nothing is padded."""

from collections.abc import Callable, Sequence

from rgm.frames import kernels, spaces
from rgm.frames.groups import Group
from rgm.frames.operands import Operand
from rgm.frames.planner import Planner
from rgm.frames.spaces import Index, IndexExpr, Space, Use


class Frames:
    """The order in which a group runs its steps, and the indexes that lead in and out of that order.

    The sequences are sorted by falling length. Frame t holds step t of all that have one, and the group's units are its
    steps, frame after frame.

    Args:
        group: The group.
        steps: The level that it steps over, in the scope around it.

    Attributes:
        outer: The units of the scope around it, with one row for each sequence.
        units: The group's own units.
        frames: A space with one row for each frame.
        starts: The first unit of each frame, as offsets.
        frame_of_unit: Each unit's frame.
        unit_of_step: Each step's unit.
        step: Each unit's step, the inverse of that.
        owner: Each unit's sequence.
        previous: The unit of the step before each unit, with a gap at a sequence's first step.
        boot_owner: Each unit's sequence, but only at its first step, where a memory boots.
    """

    def __init__(self, group: Group, steps: Space) -> None:
        self.group, self.steps, self.outer = group, steps, steps.levels[0]
        self.units = Space(group, steps.count)
        self.units.frames = self
        sort = IndexExpr(self._sort)
        self.unit_of_step = Index(steps, Use.PERMUTATION, lambda plan: plan.get(sort)[0])
        self.starts = IndexExpr(lambda plan: plan.get(sort)[1])
        self.frames = Space(group, IndexExpr(lambda plan: plan.get(sort)[2]))
        self.frame_of_unit = spaces.computed(self.units, Use.ANY, kernels.find_owners, self.starts, self.frames.count)

        self.step = spaces.inverse(self.unit_of_step, self.units)
        self.owner = spaces.compose(spaces.owners(steps, self.outer), self.step)
        earlier = spaces.compose(spaces.neighbours(steps, 1 if group.reverse else -1), self.step)
        self.previous = spaces.compose(self.unit_of_step, earlier)
        first_step = spaces.first_or_last(steps, self.outer, group.reverse)
        self.boot_owner = spaces.compose(spaces.inverse(first_step, steps), self.step)

    def _sort(self, plan: Planner) -> tuple[Operand, Operand, Operand]:
        if around := plan.sorted_within(self.group):
            blocks: list[Operand | int] = [plan.get(around.bounds(self.outer)), plan.get(around.frames.count)]
        else:  # one block, from 0 to the number of sequences
            blocks = [plan.compute(1, kernels.count_up, 2, self.outer.count), 1]

        count = self.steps.count
        units, starts, found, ranks = plan.array(count), plan.array(count), plan.number(), plan.array(count)
        operands = (self.steps.offsets, *blocks, self.group.reverse, ranks)
        plan.call(kernels.sort_into_frames, units, starts, found.address, *operands)
        return units, starts, found

    @spaces.memoised
    def bounds(self, space: Space) -> IndexExpr[Operand]:
        """Where each frame starts among the rows of `space`, which is in this group or in one sorted within it."""
        if space is self.units:
            return self.starts
        # An inner group has as many units as steps, and sorts them only within our frames.
        outer, inner = (space.frames.outer, space.frames.steps) if space.frames else (space.levels[-2], space)
        return spaces.through(inner.offsets, self.bounds(outer), self.frames)

    @spaces.memoised
    def widest(self, space: Space) -> IndexExpr[Operand]:
        """The most rows of `space` in any one frame."""
        return IndexExpr(lambda plan: plan.measure(kernels.find_widest, self.bounds(space), self.frames.count))

    def truncated(self, previous: Index, steps: int) -> Index:
        """The index that a memory's gradient follows in truncated backpropagation through time.

        Args:
            previous: The memory's index into the node that it remembers.
            steps: The result has a gap wherever that reads across a multiple of this many steps.
        """
        first, space = IndexExpr(lambda plan: plan.first_of(self.steps)), previous.space
        time = spaces.computed(self.steps, Use.ANY, kernels.find_positions, self.steps.offsets, self.outer.count, first)
        positions = spaces.compose(spaces.compose(time, self.step), spaces.owners(space, self.units))
        operands = (previous, positions, space.count, steps, self.group.reverse)
        return spaces.computed(space, Use.SELECTION, kernels.cut_every, *operands)

    def memory_indexes(self, depth: int, boot: Space | None, source: Callable[[], Space]) -> list[Index]:
        """The indexes that a memory gathers its rows with.

        Args:
            depth: The memory's levels of nesting within one step.
            boot: The rows of its boot value, if it has one.
            source: Gives the rows of the node that it remembers, which are known only later.

        Returns:
            The index into that node, then any into the boot value.
        """
        indexes = [self.previous, self.boot_owner] if boot else [self.previous]
        for number in range(1, depth + 1):
            indexes = self._memory_level(indexes, number, boot, source)
        return indexes

    def _memory_level(
        self, indexes: Sequence[Index], number: int, boot: Space | None, source: Callable[[], Space]
    ) -> list[Index]:
        offsets = [IndexExpr(lambda plan: plan.get(source().levels[number].offsets))]
        if boot:
            offsets.append(boot.levels[number].offsets)

        def emit(plan: Planner) -> Operand:
            if boot and source().levels[number] is space:  # the lengths never change, so they are the boot value's
                return plan.get(spaces.descend(self.owner, boot.levels[1 : number + 1]).space.offsets)
            operands = spaces.joined_offsets(indexes, offsets)
            return plan.steady_offsets(space.offsets, indexes[0].space.count, kernels.pick_offsets, *operands)

        space = spaces.level(indexes[0].space, IndexExpr(emit))
        return spaces.picked_items(space, indexes, offsets)


def exit_index(space: Space) -> Index:
    """For each row of a value as the scope around its group sees it, that row in `space`, inside the group."""
    return spaces.descend(space.group_frames.unit_of_step, space.levels[1:])
