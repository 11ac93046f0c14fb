"""The control kernels of a program: allocation from the arena, loops over frames, and jumps."""

from __future__ import annotations

from rgm.kernels.jit import FAILED, inline, kernel
from rgm.kernels.memory import ALIGNMENT
from rgm.kernels.types import Ints

NEXT, END, GAP = range(3)  # `arena` points at the registers from `abi.ARENA_NEXT` on
TABLE_WIDTH = 4  # of the table of `place_buffers`
BEYOND_ALL_MEMORY = 2**60  # sizes stop here rather than overflow


@inline
def _allocate(arena: Ints, size: int) -> int:
    address = arena[NEXT]
    arena[NEXT] = min(address + ((size + arena[GAP] + ALIGNMENT - 1) & -ALIGNMENT), BEYOND_ALL_MEMORY)
    return address


@kernel
def reserve(out: Ints, room: Ints, arena: Ints, count: int, times: int) -> int:
    """Allocate `times * (count + 1)` integers, unless an earlier round of the plan made enough."""
    size = 8 * times * (count + 1)
    if size > room[0]:
        out[0], room[0] = _allocate(arena, size), size
    return FAILED if arena[NEXT] > arena[END] else 0


@kernel
def place_buffers(registers: Ints, arena: Ints, table: Ints, count: int) -> int:
    """Allocate every buffer, or fail if the arena is too small. The buffers of a slot share the room of its largest.

    Each entry of the table is (slot, register for the address, register of the row count, bytes of a row).
    """
    size = 0
    for number in range(count):
        entry = table + TABLE_WIDTH * number
        registers[entry[1]] = arena[NEXT]
        size = max(size, min(registers[entry[2]], BEYOND_ALL_MEMORY // entry[3]) * entry[3])
        if number + 1 == count or entry[TABLE_WIDTH] != entry[0]:
            _allocate(arena, size)
            size = 0
    return FAILED if arena[NEXT] > arena[END] else 0


@kernel
def open_loop(frame: Ints, last: Ints, frame_of_unit: Ints, start: int, stop: int, backward: bool) -> None:
    """Start a loop over the frames of the outer rows from `start` to `stop`: `frame` is one before the first."""
    frame[0] = frame_of_unit[stop] if backward else frame_of_unit[start] - 1
    last[0] = frame_of_unit[start] if backward else frame_of_unit[stop] - 1


@kernel
def next_frame(frame: Ints, last: int, direction: int, done: int) -> int:
    """Step the loop's counter, or jump to `done` after the last frame."""
    if frame[0] == last:
        return done
    frame[0] += direction
    return 0


@kernel
def jump(target: int) -> int:
    return target


@kernel
def read_bounds(start: Ints, stop: Ints, bounds: Ints, frame: int) -> None:
    """Load the range of rows that a space has in a frame."""
    start[0], stop[0] = bounds[frame], bounds[frame + 1]


@kernel
def rebase(address: Ints, base: int, start: int, row_bytes: int) -> None:
    """Let a buffer that holds one frame be addressed by the row numbers of the whole batch."""
    address[0] = base - start * row_bytes


@kernel
def assign(out: Ints, value: int) -> None:
    out[0] = value


@kernel
def next_block(start: Ints, stop: Ints, first: int, end: int, size: int, if_any: int, if_none: int) -> int:
    """Make the range from `start` to `stop` the next `size` rows from `first` to `end`, and jump as any are left."""
    start[0], stop[0] = first, min(first + size, end)
    return if_any if first < end else if_none


@kernel
def collect_rows(start: Ints, stop: Ints, pending: Ints, reached: int, enough: int) -> None:
    """Batch the rows of a deferred call. Backward has finished those from `reached` to `pending`.

    If there are at least `enough`, they become the range from `start` to `stop`. Otherwise that range is empty.
    """
    stop[0] = pending[0]
    if pending[0] - reached >= enough:
        pending[0] = reached
    start[0] = pending[0]
