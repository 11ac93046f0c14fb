"""The kernels of a search, which take turns: run the step on all live paths, extend the paths, and repeat.

The lattice is a table of back-pointers, with an entry for each path that was ever live. Those of one step lie together,
by sample, so a stretch of the lattice's columns is the step's input. A path that is one id longer than an entry has
the code `entry * size + id`.
"""

from __future__ import annotations

import math

from rgm.codegen import abi
from rgm.frames.keys import mix
from rgm.kernels.functions import INFINITY, exp, log
from rgm.kernels.jit import FAILED, Builder, inline, kernel, primitive, routine
from rgm.kernels.simd import if_less, keep, lane_maximum, load, matrix, store
from rgm.kernels.system import words_at
from rgm.kernels.target import LANES
from rgm.kernels.types import MATRIX, Doubles, Floats, Ints
from rgm.ops.activations import row_maximum
from rgm.ops.drawing import draw
from rgm.ops.search import CHANCE_BITS
from rgm.runtime.interpreter import FAILED_AT, LINE, REGISTERS, execute

# The progress of a search: steps done, the live entries, the room in each column of the lattice, and why it stopped.
STEP, FIRST, LAST, CAPACITY, STATUS, FAULTY_SAMPLE = range(6)
NONE, STEP_FAILED, LATTICE_FULL, NO_PROBABILITIES = range(4)
# The columns of the lattice: a path's sample, its row in the step before, its last id, the entry that it extends, its
# length, its random key, and as a float64 its sum of log-probabilities.
OWNERS, PARENTS, WORDS, EARLIER, LENGTHS, KEYS, SUMS = range(7)
COLUMNS = 7
ARENA = LINE - 1  # the spare word of a job holds where its arena starts
# A wire binds one input of the step: the register to set, then the three terms of its value, which are a register of
# the step before, a constant, and the live entries of a column of the lattice.
WIRE = 4
FIXED_COUNT, ARENA_NEXT = abi.FIXED_COUNT, abi.ARENA_NEXT.register
SAMPLE_COUNT, SEED = abi.SAMPLE_COUNT.register, abi.SEED.register


@kernel
def run_step(
    progress: Ints, lattice: int, jobs: Ints, register_count: int, first_wires: Ints, wires: Ints, wire_count: int
) -> int:
    """Run the step's program on the live paths.

    It is double-buffered: two jobs, each with registers and an arena, take turns, so that one step's results are still
    there for the next.
    """
    job, other = jobs + progress[STEP] % 2 * LINE, jobs + (1 - progress[STEP] % 2) * LINE
    registers, before = words_at(job[REGISTERS]), words_at(other[REGISTERS])
    for register in range(FIXED_COUNT, register_count):
        registers[register] = 0
    registers[ARENA_NEXT], registers[SEED] = job[ARENA], progress[STEP]
    registers[SAMPLE_COUNT] = progress[LAST] - progress[FIRST]
    for number in range(wire_count):
        wire = (wires if progress[STEP] else first_wires) + WIRE * number
        live = lattice + 8 * (wire[3] * progress[CAPACITY] + progress[FIRST]) if wire[3] >= 0 else 0
        registers[wire[0]] = before[wire[1]] + wire[2] + live
    execute(job)
    progress[STATUS] = STEP_FAILED if job[FAILED_AT] else NONE
    return FAILED if job[FAILED_AT] else 0


@primitive
def _floats_at(builder: Builder, address: int) -> Floats:
    return builder.inttoptr(address, MATRIX.elements[0])  # type: ignore[no-any-return]


@inline
def _insert(scores: Doubles, codes: Ints, count: int, room: int) -> int:
    """Insert entry `count` into the descending list before it, behind its equals. Give its length, at most `room`."""
    score, code, place = scores[count], codes[count], count
    while place and scores[place - 1] < score:
        scores[place], codes[place] = scores[place - 1], codes[place - 1]
        place -= 1
    scores[place], codes[place] = score, code
    return min(count + 1, room)


@routine
def _top_k(chances: Doubles, ids: Ints, room: int, row: Floats, size: int) -> int:
    """Top-k: list up to `room` ids with the highest probabilities above 0, and return how many there are."""
    count, least = 0, 0.0
    for first in range(0, size, LANES):
        values = load(row + first)
        # Few vectors hold a candidate, so most are skipped whole.
        if lane_maximum(keep(if_less(least, values, values, 0.0), size - first, 0.0)) > 0:
            for column in range(first, min(first + LANES, size)):
                if row[column] > least:
                    chances[count], ids[count] = row[column], column
                    count = _insert(chances, ids, count, room)
                    least = chances[room - 1] if count == room else 0.0
    return count


@routine
def _sample(chances: Doubles, ids: Ints, weights: Floats, temperature: float, key: int, row: Floats, size: int) -> int:
    """Draw one id at a temperature. Return 1, or 0 if there is no probability above 0."""
    top = row_maximum(row, size)
    if not top > 0:
        return 0
    for first in range(0, size, LANES):
        store(weights + first, exp(log(load(row + first) / top) / temperature), size - first)
    ids[0] = draw(weights, size, (key & (1 << CHANCE_BITS) - 1) / (1 << CHANCE_BITS))
    chances[0] = row[max(ids[0], 0)]
    return int(ids[0] >= 0)


@inline
def _append(progress: Ints, lattice: Ints, entry: int, code: int, size: int) -> None:
    """Write the path with this code into an entry of the lattice."""
    column, earlier = progress[CAPACITY], code // size
    lattice[OWNERS * column + entry] = lattice[OWNERS * column + earlier]
    lattice[PARENTS * column + entry] = earlier - progress[FIRST]
    lattice[WORDS * column + entry] = code % size
    lattice[EARLIER * column + entry] = earlier
    lattice[LENGTHS * column + entry] = progress[STEP] + 1
    lattice[KEYS * column + entry] = lattice[KEYS * column + earlier]


@kernel
def extend_paths(
    progress: Ints,
    lattice: Ints,
    sums: Doubles,
    jobs: Ints,
    register: int,
    offset: int,
    stride: int,
    size: int,
    eos_id: int,
    beam: int,
    max_length: int,
    length_penalty: float,
    temperature: float,
    weights: Floats,
    scores: Doubles,
    codes: Ints,
    found_counts: Ints,
    found_scores: Doubles,
    found_codes: Ints,
    wanted: int,
) -> int:
    """Extend each live path by its best ids or a drawn one. Record those that end, and keep a beam of the others.

    The step's `register` and `offset` say where it left its probabilities.

    `scores` and `codes` hold two lists: one sample's next paths, and one path's next ids. These, and each sample's
    list of what it found, have room for one more than they keep.
    """
    registers = words_at(jobs[progress[STEP] % 2 * LINE + REGISTERS])
    rows, owners = matrix(_floats_at(registers[register] + offset), stride), lattice + OWNERS * progress[CAPACITY]
    keys, length = lattice + KEYS * progress[CAPACITY], progress[STEP] + 1
    chances, ids = scores + beam + 1, codes + beam + 1
    divisor, longest_divisor = float(length) ** length_penalty, float(max_length) ** length_penalty
    filled, live = progress[LAST], 0
    for entry in range(progress[FIRST], progress[LAST]):
        owner, row = owners[entry], rows[entry - progress[FIRST]]
        best_scores, best_codes = found_scores + owner * (wanted + 1), found_codes + owner * (wanted + 1)
        if temperature:
            proposed = _sample(chances, ids, weights, temperature, mix(keys[entry], progress[STEP]), row, size)
        else:
            proposed = _top_k(chances, ids, beam, row, size)
        if not proposed or chances[0] == INFINITY:
            progress[STATUS], progress[FAULTY_SAMPLE] = NO_PROBABILITIES, owner
            return FAILED
        for number in range(proposed):
            total, code = sums[entry] + math.log(chances[number]), entry * size + ids[number]
            if ids[number] == eos_id or length == max_length:
                best_scores[found_counts[owner]], best_codes[found_counts[owner]] = total / divisor, code
                found_counts[owner] = _insert(best_scores, best_codes, found_counts[owner], wanted)
            else:
                scores[live], codes[live] = total, code
                live = _insert(scores, codes, live, beam)
        if entry + 1 == progress[LAST] or owners[entry + 1] != owner:
            # A sum only falls, so a path is dropped once it could not be among the best even at no further loss.
            for number in range(live):
                if found_counts[owner] < wanted or scores[number] / longest_divisor > best_scores[wanted - 1]:
                    _append(progress, lattice, filled, codes[number], size)
                    sums[filled] = scores[number]
                    filled += 1
            live = 0
    progress[STEP], progress[FIRST], progress[LAST] = length, progress[LAST], filled
    return 0


@kernel
def repeat_search(progress: Ints, most_live: int, again: int) -> int:
    """Take another step while there are live paths, and the lattice has room for those that it may add."""
    if progress[FIRST] == progress[LAST]:
        return 0
    if progress[LAST] + most_live > progress[CAPACITY]:
        progress[STATUS] = LATTICE_FULL
        return FAILED
    return again


@kernel
def backtrack(out: Ints, offsets: Ints, codes: Ints, count: int, words: Ints, earlier: Ints, size: int) -> None:
    """Write out the ids of some paths, by following the lattice's back-pointers from their codes."""
    for path in range(count):
        entry, word = codes[path] // size, codes[path] % size
        for position in range(offsets[path + 1] - 1, offsets[path] - 1, -1):
            out[position], word, entry = word, words[entry], earlier[entry]
