"""From blocks of instructions to one table: the plan, the placing of buffers, forward, then backward."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from rgm.codegen import control
from rgm.codegen import instructions as fixed
from rgm.codegen.buffers import Lifetime, find_lifetimes, share_slots
from rgm.codegen.instructions import Block, Instruction, Label, encode
from rgm.codegen.planner import Planner
from rgm.frames.operands import SELF, Operand
from rgm.frames.spaces import IndexExpr
from rgm.graph.emitter import Storage
from rgm.kernels.jit import address_of
from rgm.ops import Weights
from rgm.ragged.value import Array
from rgm.runtime.results import Promised
from rgm.runtime.work_sharing import share_out

if TYPE_CHECKING:
    from rgm.codegen.emitter import Emitter


@dataclass(eq=False)
class Program:
    """Data, not code: a new model or shape compiles nothing."""

    table: Array
    instructions: dict[int, Instruction]  # by position
    planned_until: int  # here the batch is checked and its memory is known, and nothing has been computed
    register_count: int
    fields: dict[tuple[str, int | str], Operand]
    seeds: dict[str, Operand]
    crew: Operand
    largest_split: int
    plan: Planner
    results: Promised
    packs: dict[tuple[Weights, bool], Array]
    # Each parameter that gets a gradient, and the position from which that is final; by position, then by name.
    finals: dict[str, int]
    arrays: list[tuple[Operand, Operand, int]]  # address, count and multiple of the plan's arrays
    buffers: Array  # the table of `control.place_buffers`
    buffer_layers: list[str]
    constants: list[Array]

    @cached_property
    def planned(self) -> dict[IndexExpr[Any], Any]:
        return self.plan.results

    @cached_property
    def address(self) -> int:
        return address_of(self.table)

    @cached_property
    def inputs(self) -> list[str]:
        return list(dict.fromkeys(name for name, _ in self.fields))


def link(emitter: Emitter) -> Program:
    lifetimes = find_lifetimes(emitter.block)
    linker = _Linker(emitter, lifetimes)
    linker.write(emitter.block)
    slots = [[life] for life in lifetimes.values()] if emitter.layout.guarded else share_slots(list(lifetimes.values()))
    entries = [[number, *linker.placement(life)] for number, slot in enumerate(slots) for life in slot]
    buffers = np.array(entries, np.int64).reshape(-1, control.TABLE_WIDTH)
    emitter.plan.call(control.place_buffers, SELF, fixed.ARENA_NEXT.address, buffers, len(buffers))
    planned = Label()
    items = [*emitter.plan.items, planned, *linker.items]
    table = encode(items)
    finals = sorted((label.position, name) for name, label in linker.finals.items())
    return Program(
        table=table,
        instructions={item.position: item for item in items if isinstance(item, Instruction)},
        planned_until=planned.position,
        register_count=emitter.plan.register_count,
        fields=emitter.plan.fields,
        seeds=emitter.seeds,
        crew=emitter.crew,
        largest_split=emitter.largest_split,
        plan=emitter.plan,
        results=emitter.results,
        packs=emitter.packs,
        finals={name: position for position, name in finals},
        arrays=emitter.plan.arrays,
        buffers=buffers,
        buffer_layers=[life.storage.layer for slot in slots for life in slot],
        constants=list(emitter.constants.values()),
    )


class _Linker:
    def __init__(self, emitter: Emitter, lifetimes: dict[Storage, Lifetime]) -> None:
        self.items: list[Instruction | Label] = []
        self.finals: dict[str, Label] = {}
        self._plan, self._lifetimes = emitter.plan, lifetimes
        self._bases = {life.storage: emitter.number() for life in lifetimes.values() if life.framed}
        self._written: set[str] = set()

    def placement(self, life: Lifetime) -> tuple[int, int, int]:
        storage = life.storage
        count = (
            self._plan.frames(life.block.loops[-1].group).widest(storage.space) if life.framed else storage.space.count
        )
        return self._bases.get(storage, storage.word).register, self._plan.get(count).register, storage.row_bytes

    def write(self, block: Block) -> None:
        busy_until = None
        for item in block.items:
            if isinstance(item, Instruction):
                self.items.append(item)
                if item.kernel is share_out:  # a run cannot pause among the parts of a product
                    busy_until = [operand for operand in item.operands if isinstance(operand, Label)][-1]
                self._written.update(rows.gradient_of for rows, _ in item.matrices() if rows.gradient_of)
            elif isinstance(item, Label):
                self.items.append(item)
                busy_until = None if item is busy_until else busy_until
            elif isinstance(item, Block):
                self._write_loop(item, block)
            elif item in self._bases:
                self._call(
                    control.rebase, item.word.address, self._bases[item], block.bounds[item.space][0], item.row_bytes
                )
            if self._written and not block.loops and not busy_until:
                self.items.append(final := Label())
                self.finals.update(dict.fromkeys(self._written, final))
                self._written.clear()

    def _write_loop(self, body: Block, outer: Block) -> None:
        plan, frames = self._plan, self._plan.frames(body.loops[-1].group)
        units = outer.bounds[frames.units] if outer.loops else (fixed.ZERO, frames.units.count)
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

    def _call(self, kernel: Any, *operands: Any) -> None:
        self.items.append(Instruction(kernel, self._plan.resolve(operands)))
