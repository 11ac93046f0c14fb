"""Liveness analysis and buffer reuse. Which buffers share memory is fixed once; their sizes come with each batch."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from rgm.codegen.instructions import Instruction, InstructionBlock
from rgm.graph.emitter import Storage


@dataclass(eq=False)
class Lifetime:
    """The live range of a buffer. Times count the items of the program as written, so a loop's body appears once."""

    storage: Storage
    block: InstructionBlock  # where it is first written
    start: int
    stop: int
    uses: list[tuple[int, InstructionBlock, bool]]  # when, where, and whether carried
    framed: bool = False  # it holds one frame at a time


def find_lifetimes(program: InstructionBlock) -> dict[Storage, Lifetime]:
    """The live range of every buffer of a program."""
    lifetimes: dict[Storage, Lifetime] = {}
    extents: dict[InstructionBlock, tuple[int, int]] = {}
    uses: dict[Storage, list[tuple[int, InstructionBlock, bool]]] = defaultdict(list)

    def walk(block: InstructionBlock, time: int) -> int:
        start = time
        for item in block.items:
            time += 1
            if isinstance(item, Storage):
                lifetimes[item] = Lifetime(item, block, time, time, uses[item])
            elif isinstance(item, Instruction):
                for rows, carried in item.matrices():
                    if rows.storage:
                        uses[rows.storage].append((time, block, carried))
            elif isinstance(item, InstructionBlock):
                time = walk(item, time) + 1
        extents[block] = start, time
        return time

    end = walk(program, 0)
    for life in lifetimes.values():
        _extend(life, extents, end)
    return lifetimes


def _extend(life: Lifetime, extents: dict[InstructionBlock, tuple[int, int]], end: int) -> None:
    """Decide whether a buffer holds one frame or all, and extend its range over its uses and their loops."""
    first, last = extents[life.block]
    # A memory may read the frame before from a one-frame buffer, as long as this frame has not yet been written.
    within = all(first <= time <= last and not (carried and time > life.start) for time, _, carried in life.uses)
    life.framed = bool(life.block.loops) and within and not life.storage.kept
    # Whatever is needed again in a later round of a loop lives through all of that loop.
    own_depth = len(life.block.loops) if life.framed else 0
    spans = [(life.start, life.start), *((time, time) for time, _, _ in life.uses)]
    for block in {life.block, *(block for _, block, _ in life.uses)}:
        while block.parent and len(block.loops) > own_depth:
            spans.append(extents[block])
            block = block.parent
    if any(carried for _, _, carried in life.uses):
        spans.append((first, last))
    life.start = min(start for start, _ in spans)
    life.stop = end if life.storage.kept else max(stop for _, stop in spans)


def share_slots(lifetimes: Iterable[Lifetime]) -> list[list[Lifetime]]:
    """Group buffers with disjoint live ranges into slots, each one piece of memory. Like sizes are kept together."""
    slots: list[list[Lifetime]] = []
    for life in sorted(lifetimes, key=lambda life: life.start):

        def mismatch(slot: list[Lifetime], storage: Storage = life.storage) -> tuple[bool, int, int]:
            widest = max(slot, key=lambda other: other.storage.row_bytes).storage
            return widest.space is not storage.space, abs(widest.row_bytes - storage.row_bytes), -slot[-1].stop

        free = [slot for slot in slots if slot[-1].stop < life.start and slot[-1].framed == life.framed]
        if free:
            min(free, key=mismatch).append(life)
        else:
            slots.append([life])
    return slots
