"""Planning buffers by lifetime. Which buffers share memory is fixed once; their sizes come with each batch."""

from __future__ import annotations

from dataclasses import dataclass, field

from rgm.codegen.instructions import Block, Instruction
from rgm.graph.emitter import Storage


@dataclass(eq=False)
class Lifetime:
    """Times count the items of the program as it is written, so a loop's body appears once."""

    storage: Storage
    block: Block  # where it is first written
    start: int
    stop: int
    framed: bool = False  # it holds one frame at a time
    uses: list[tuple[int, Block, bool]] = field(default_factory=list)  # when, where, and whether carried


def find_lifetimes(program: Block) -> dict[Storage, Lifetime]:
    lifetimes: dict[Storage, Lifetime] = {}
    extents: dict[Block, tuple[int, int]] = {}
    uses: list[tuple[Storage, int, Block, bool]] = []

    def walk(block: Block, time: int) -> int:
        start = time
        for item in block.items:
            time += 1
            if isinstance(item, Storage):
                lifetimes[item] = Lifetime(item, block, time, time)
            elif isinstance(item, Instruction):
                uses.extend((rows.storage, time, block, carried) for rows, carried in item.matrices() if rows.storage)
            elif isinstance(item, Block):
                time = walk(item, time) + 1
        extents[block] = start, time
        return time

    end = walk(program, 0)
    for storage, *use in uses:
        lifetimes[storage].uses.append(tuple(use))  # type: ignore[arg-type]
    for life in lifetimes.values():
        _settle(life, extents, end)
    return lifetimes


def _settle(life: Lifetime, extents: dict[Block, tuple[int, int]], end: int) -> None:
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


def share_slots(lifetimes: list[Lifetime]) -> list[list[Lifetime]]:
    """Buffers that can use the same memory, one after another. A slot prefers buffers that are alike in size."""
    slots: list[list[Lifetime]] = []
    for life in sorted(lifetimes, key=lambda life: life.start):

        def unlikeness(slot: list[Lifetime], storage: Storage = life.storage) -> tuple[bool, int, int]:
            widest = max(slot, key=lambda other: other.storage.row_bytes).storage
            return widest.space is not storage.space, abs(widest.row_bytes - storage.row_bytes), -slot[-1].stop

        free = [slot for slot in slots if slot[-1].stop < life.start and slot[-1].framed == life.framed]
        if free:
            min(free, key=unlikeness).append(life)
        else:
            slots.append([life])
    return slots
