"""Integer kernels that plan a batch. Each is linear in what it reads or writes. An index of -1 means 'no row'."""

from __future__ import annotations

from rgm.kernels.jit import FAILED, kernel
from rgm.kernels.simd import present
from rgm.kernels.types import Ints, StoredIds

MOST_ROWS = 2**44  # more than any memory holds, so that a memory that doubles at each step is refused, not wrapped


@kernel
def count_up(out: Ints, count: int, step: int) -> None:
    """out[row] = row * step."""
    for row in range(count):
        out[row] = row * step


@kernel
def read_entry(out: Ints, array: Ints, position: int) -> None:
    out[0] = array[position]


@kernel
def compose(out: Ints, inner: Ints, outer: Ints, count: int) -> None:
    """out = inner[outer], with the gaps of `outer` kept."""
    for row in range(count):
        out[row] = inner[outer[row]] if outer[row] >= 0 else -1


@kernel
def invert(out: Ints, size: int, index: Ints, count: int) -> None:
    """The inverse of a one-to-one index into `size` rows, with a gap for each row that it does not pick."""
    for row in range(size):
        out[row] = -1
    for row in range(count):
        if index[row] >= 0:
            out[index[row]] = row


@kernel
def read_ids(out: Ints, stored: StoredIds, index: Ints, count: int) -> None:
    for row in range(count):
        out[row] = stored[index[row]]


@kernel
def pick_offsets(out: Ints, count: int, index: Ints, offsets: Ints, other: Ints, other_offsets: Ints) -> None:
    """Offsets of sequences that each join one picked by `index` and, if it is given, one picked by `other`."""
    total = out[0] = 0
    for row in range(count):
        if index[row] >= 0:
            total += offsets[index[row] + 1] - offsets[index[row]]
        if present(other) and other[row] >= 0:
            total += other_offsets[other[row] + 1] - other_offsets[other[row]]
        total = out[row + 1] = min(total, MOST_ROWS)


@kernel
def pick_items(out: Ints, picked: Ints, count: int, index: Ints, offsets: Ints, at_end: bool) -> None:
    """Where each item of the picked sequences lies in one of their sources."""
    for row in range(count):
        first = length = 0
        if index[row] >= 0:
            first = offsets[index[row]]
            length = offsets[index[row] + 1] - first
        begin = picked[row + 1] - length if at_end else picked[row]
        for item in range(picked[row], picked[row + 1]):
            out[item] = first + item - begin if begin <= item < begin + length else -1


@kernel
def repeat_until_steady(last: Ints, offsets: Ints, count: int, target: int) -> int:
    """Jump back to `target` if the total of the offsets differs from `last`, which is then updated."""
    changed = last[0] != offsets[count]
    last[0] = offsets[count]
    return target if changed else 0


@kernel
def find_owners(out: Ints, offsets: Ints, count: int) -> None:
    """The sequence of each item, and `count` after the last."""
    for row in range(count):
        for item in range(offsets[row], offsets[row + 1]):
            out[item] = row
    out[offsets[count]] = count


@kernel
def find_first_or_last(out: Ints, offsets: Ints, count: int, last: bool) -> None:
    """The first or last item of each sequence, or a gap for an empty one."""
    for row in range(count):
        out[row] = -1 if offsets[row] == offsets[row + 1] else offsets[row + 1] - 1 if last else offsets[row]


@kernel
def find_empty(out: Ints, offsets: Ints, count: int) -> None:
    """Each empty sequence's own number, and a gap for every other."""
    for row in range(count):
        out[row] = row if offsets[row] == offsets[row + 1] else -1


@kernel
def find_neighbours(out: Ints, offsets: Ints, count: int, distance: int) -> None:
    """For each item, the one `distance` further on in its sequence, or a gap beyond its ends."""
    for row in range(count):
        for item in range(offsets[row], offsets[row + 1]):
            out[item] = item + distance if offsets[row] <= item + distance < offsets[row + 1] else -1


@kernel
def find_padding(out: Ints, offsets: Ints, count: int, distance: int, before: int) -> None:
    """For each neighbour beyond a sequence's ends, its row of the padding, whose first `before` rows precede it."""
    for row in range(count):
        for item in range(offsets[row], offsets[row + 1]):
            early, late = item + distance - offsets[row], item + distance - offsets[row + 1]
            out[item] = before + early if early < 0 else before + late if late >= 0 else -1


@kernel
def find_positions(out: Ints, offsets: Ints, count: int, first: int) -> None:
    """Each item's position in its sequence, counted from `first`."""
    for row in range(count):
        for item in range(offsets[row], offsets[row + 1]):
            out[item] = first + item - offsets[row]


@kernel
def cut_every(out: Ints, index: Ints, positions: Ints, count: int, steps: int, reverse: bool) -> None:
    """A memory's index, with a gap wherever it reads across a multiple of `steps`."""
    for row in range(count):
        out[row] = index[row] if (positions[row] + reverse) % steps else -1


@kernel
def find_widest(out: Ints, offsets: Ints, count: int) -> None:
    """The length of the longest sequence."""
    out[0] = 0
    for row in range(count):
        out[0] = max(out[0], offsets[row + 1] - offsets[row])


@kernel
def cut_into_tiles(starts: Ints, found: Ints, count: int, rows: int, offsets: Ints) -> None:
    """Offsets that cut `count` rows into runs of `rows`, or with `offsets` into runs of at least so many items."""
    starts[0] = found[0] = first = 0
    while first < count:
        stop = first + 1 if present(offsets) else min(first + rows, count)
        while present(offsets) and stop < count and offsets[stop] - offsets[first] < rows:
            stop += 1
        found[0] += 1
        starts[found[0]] = first = stop


@kernel
def find_distinct(ids: Ints, count: int, distinct: Ints, found: Ints, ranks: Ints, table: Ints) -> None:
    """The ids in order of first appearance, and each one's place among them. `table` has room for 4 count + 2."""
    size = 2
    while size < 2 * count:
        size *= 2
    for slot in range(size):
        table[slot] = -1
    found[0] = 0
    for row in range(count):
        slot = (ids[row] * 2654435761 >> 8) & (size - 1)
        while table[slot] >= 0 and distinct[table[slot]] != ids[row]:
            slot = (slot + 1) & (size - 1)
        if table[slot] < 0:
            table[slot] = found[0]
            distinct[found[0]] = ids[row]
            found[0] += 1
        ranks[row] = table[slot]


@kernel
def sort_into_frames(
    units: Ints,
    frames: Ints,
    frame_count: Ints,
    steps: Ints,
    blocks: Ints,
    block_count: int,
    reverse: bool,
    ranks: Ints,
) -> None:
    """Give each step its place in the order of execution, and find where each frame starts.

    `steps` are the offsets of the sequences, and `blocks` those of the runs of sequences that are sorted together.
    Within a block, a counting sort ranks the sequences by falling length, stably; frame t then holds step t of the
    first k. `ranks` has room for one more than all steps.
    """
    frames[0] = done = 0
    for block in range(block_count):
        first, last, longest = blocks[block], blocks[block + 1], 0
        for sequence in range(first, last):
            longest = max(longest, steps[sequence + 1] - steps[sequence])
        for length in range(longest + 1):
            ranks[length] = 0
        for sequence in range(first, last):
            ranks[steps[sequence + 1] - steps[sequence]] += 1
        longer = last - first
        for length in range(longest + 1):
            longer -= ranks[length]
            ranks[length] = longer  # both the first rank of this length, and the size of frame `length`
            if length < longest:
                frames[done + length + 1] = frames[done + length] + longer
        for sequence in range(first, last):
            length = steps[sequence + 1] - steps[sequence]
            for time in range(length):
                units[steps[sequence] + (length - 1 - time if reverse else time)] = frames[done + time] + ranks[length]
            ranks[length] += 1
        done += longest
    frame_count[0] = done


@kernel
def check_lengths(found: Ints, offsets: Ints, other: Ints, count: int) -> int:
    """Fail at the first sequence whose length differs between two arrays of offsets."""
    for row in range(count):
        if offsets[row + 1] != other[row + 1]:
            found[0] = row
            return FAILED
    return 0


@kernel
def check_ids(found: Ints, ids: Ints, count: int, low: int, limit: int) -> int:
    """Fail at the first id that is not in [low, limit)."""
    for row in range(count):
        if not low <= ids[row] < limit:
            found[0] = row
            return FAILED
    return 0
