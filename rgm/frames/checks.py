"""The checks that a batch must pass before any kernel may trust it, and their messages."""

from collections.abc import Callable
from typing import Any

import numpy as np

from rgm.errors import SampleError
from rgm.frames import kernels, spaces
from rgm.frames.operands import Operand
from rgm.frames.planner import FinishedPlan, Planner
from rgm.frames.spaces import Index, IndexExpr, Space, Use
from rgm.kernels.jit import Kernel


def locate(plan: FinishedPlan, space: Space, row: int) -> tuple[int, str]:
    """Find where in the user's data a row comes from.

    Args:
        plan: The batch's plan.
        space: The space that the row is in.
        row: Its number there.

    Returns:
        Its sample's position in the batch, and its path within the sample, as in '[2][0]'.
    """
    path = ""
    while space.parent or space.frames:
        if space.frames:
            row = int(np.argmax(plan.array(space.frames.unit_of_step, space.count) == row))
            space = space.frames.steps
        else:
            offsets = plan.offsets(space)
            owner = int(np.searchsorted(offsets, row, side="right")) - 1
            path = f"[{plan.first_of(space) + row - offsets[owner]}]{path}"
            row, space = owner, space.levels[-2]
    return int(plan.samples[row]), path


def same_lengths(
    outer: tuple[Space, Space], inner: tuple[Space, Space], names: tuple[str, str], user: str
) -> IndexExpr[None]:
    """The check that two values have equal lengths.

    Args:
        outer: A level of each value. They are known to have equally many rows.
        inner: A deeper level of each, which must have equally many rows for each outer row.
        names: The two layers, for the message.
        user: What needs them equal, for the message.
    """
    offsets = [spaces.offsets_from(*pair) for pair in zip(inner, outer, strict=True)]

    def describe(plan: FinishedPlan, row: int) -> SampleError:
        sample, path = locate(plan, outer[0], row)
        found = []
        for name, space, each in zip(names, inner, offsets, strict=True):
            start, stop = plan.array(each, outer[0].count, extra=1)[row : row + 2]
            origin = f" (from '{space.field}')" if space.field not in ("", name) else ""
            found.append(f"'{name}'{origin} has length {stop - start}")
        where = f" at {path}" if path else ""
        return SampleError(sample, f"{' but '.join(found)}{where}; {user} needs them equal")

    return IndexExpr(lambda plan: plan.check(describe, kernels.check_lengths, *offsets, outer[0].count))


def within(ids: Index, limit: int, name: str, reason: str) -> Index:
    """The same ids, available only once they are known to be in range.

    Args:
        ids: What to check. They may be -1, unless their use is a repetition, which has no gaps.
        limit: The number that they must be below.
        name: What the message calls them.
        reason: The end of the message.
    """
    low = 0 if ids.use is Use.REPETITION else -1

    def describe(plan: FinishedPlan, row: int) -> SampleError:
        sample, path = locate(plan, ids.space, row)
        found = plan.array(ids, ids.space.count)[row]
        return SampleError(sample, f"{name}{path} is {found}; expected an id from 0 to {limit - 1}{reason}")

    return checked(ids, describe, kernels.check_ids, low, limit)


def checked(ids: Index, describe: Callable[[FinishedPlan, int], Exception], kernel: Kernel, *operands: Any) -> Index:
    """The same ids, available only once they have passed a check.

    Args:
        ids: What to check.
        describe: Makes the error, as for `Planner.check`.
        kernel: The check, called as `kernel(found, ids, count, *operands)`.
        operands: Its other operands.
    """
    return after(ids, IndexExpr(lambda plan: plan.check(describe, kernel, ids, ids.space.count, *operands)))


def after(index: Index, check: IndexExpr[None]) -> Index:
    """The same index, computed only once a check has passed.

    Args:
        index: An index that is safe to compute, or to use, only then.
        check: The check.
    """

    def emit(plan: Planner) -> Operand:
        plan.get(check)
        return plan.get(index)

    return Index(index.space, index.use, emit)
