"""Linking blocks of instructions into one table: the plan, the allocation of buffers, forward, then backward."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rgm.codegen import abi, control
from rgm.codegen.bindings import Packing
from rgm.codegen.buffers import Lifetime, find_lifetimes, share_slots
from rgm.codegen.emitter import ProgramEmitter
from rgm.codegen.instructions import Instruction, InstructionBlock, Label, encode
from rgm.codegen.planner import PlanEmitter
from rgm.frames.operands import SELF, Operand
from rgm.graph.emitter import ResultTable, Storage
from rgm.kernels.jit import Kernel
from rgm.ragged.value import Array


@dataclass(eq=False)
class Program:
    """A linked instruction table, with its input and output bindings. It is data: a new model compiles no code."""

    table: Array
    instructions: dict[int, Instruction]  # by position
    planned_until: int  # here the batch is checked and its memory is known, and nothing has been computed
    forward_until: int  # here no gradient is computed yet, and in a program with no cost all values are
    plan: PlanEmitter
    results: ResultTable
    cotangents: dict[str, Operand]  # by layer, the register for the address of a gradient that the caller supplies
    own_job: Operand  # the register that lets `share_out` split products
    largest_split: int  # the most weights in a product that can be split
    packs: dict[Packing, Array]  # the packed weights that it reads
    # Each parameter that gets a gradient, and the position from which that is final; by position, then by name.
    finals: dict[str, int]
    buffers: Array  # the table of `control.place_buffers`
    buffer_layers: list[str]  # the layer of each entry
    constants: list[Array]


def link(emitter: ProgramEmitter, *, reuse_buffers: bool) -> Program:
    """Turn the emitter's loops into jumps, assign its buffers to memory, and encode the whole."""
    lifetimes = find_lifetimes(emitter.block)
    linker = _Linker(emitter, lifetimes)
    linker.write(emitter.block)
    slots = share_slots(lifetimes.values()) if reuse_buffers else [[life] for life in lifetimes.values()]
    entries = [[number, *linker.placement(life)] for number, slot in enumerate(slots) for life in slot]
    buffers = np.array(entries, np.int64).reshape(-1, control.TABLE_WIDTH)
    emitter.plan.call(control.place_buffers, SELF, abi.ARENA_NEXT.address, buffers, len(buffers))
    planned = Label()
    items = [*emitter.plan.items, planned, *linker.items]
    table = encode(items)
    finals = sorted((label.position, name) for name, label in linker.finals.items())
    return Program(
        table=table,
        instructions={item.position: item for item in items if isinstance(item, Instruction)},
        planned_until=planned.position,
        forward_until=emitter.end_of_forward.position,
        cotangents=emitter.cotangents,
        own_job=emitter.own_job,
        largest_split=emitter.largest_split,
        plan=emitter.plan,
        results=emitter.results,
        packs=emitter.packs,
        finals={name: position for position, name in finals},
        buffers=buffers,
        buffer_layers=[life.storage.layer for slot in slots for life in slot],
        constants=list(emitter.constants.values()),
    )


class _Linker:
    """Flattens nested blocks into one list, and labels the point at which each parameter's gradient is final."""

    def __init__(self, emitter: ProgramEmitter, lifetimes: dict[Storage, Lifetime]) -> None:
        self.items: list[Instruction | Label] = []
        self.finals: dict[str, Label] = {}
        self._plan = emitter.plan
        self._bases = {life.storage: emitter.plan.number() for life in lifetimes.values() if life.framed}
        self._written: set[str] = set()

    def placement(self, life: Lifetime) -> tuple[int, int, int]:
        """A buffer's entry for `control.place_buffers`, after its slot."""
        storage, count = life.storage, life.storage.space.count
        if life.framed:
            count = self._plan.steps_of(life.block.loops[-1]).widest(storage.space)
        return self._bases.get(storage, storage.word).register, self._plan.get(count).register, storage.row_bytes

    def write(self, block: InstructionBlock) -> None:
        joins: set[Label] = set()  # a run cannot pause within a fork or a loop, so no gradient is final there
        for item in block.items:
            if isinstance(item, Instruction):
                self.items.append(item)
                if item.joins_at:
                    joins.add(item.joins_at)
                self._written.update(rows.gradient_of for rows, _ in item.matrices() if rows.gradient_of)
            elif isinstance(item, Label):
                self.items.append(item)
                joins.discard(item)
            elif isinstance(item, InstructionBlock):
                self._write_loop(item, block)
            elif item in self._bases:
                start, _ = block.bounds[item.space]
                self._call(control.rebase, item.word.address, self._bases[item], start, item.row_bytes)
            if self._written and not block.loops and not joins:
                self.items.append(final := Label())
                self.finals.update(dict.fromkeys(self._written, final))
                self._written.clear()

    def _write_loop(self, body: InstructionBlock, outer: InstructionBlock) -> None:
        plan, frames = self._plan, self._plan.steps_of(body.loops[-1])
        units = outer.bounds[frames.units] if outer.loops else (abi.ZERO, frames.units.count)
        frame, last, again, done = plan.number(), plan.number(), Label(), Label()
        self._call(control.open_loop, frame.address, last.address, frames.frame_of_unit, *units, body.backward)
        self.items.append(again)
        self._call(control.next_frame, frame.address, last, -1 if body.backward else 1, done)
        for item in body.items:
            if isinstance(item, Storage) and item in self._bases and item.space not in body.bounds:
                body.bounds[item.space] = plan.number(), plan.number()
        for space, (start, stop) in body.bounds.items():
            self._call(control.read_bounds, start.address, stop.address, frames.bounds(space), frame)
        self.write(body)
        self._call(control.jump, again)
        self.items.append(done)

    def _call(self, kernel: Kernel, *operands: Any) -> None:
        self.items.append(Instruction(kernel, self._plan.resolve(operands)))
