"""Emitting the plan: the first part of a program, which evaluates the index expressions of `rgm.frames` for a batch."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar, cast

from rgm.codegen import abi, control
from rgm.codegen.instructions import Instruction, Label
from rgm.frames import kernels
from rgm.frames.groups import Group
from rgm.frames.operands import Operand
from rgm.frames.planner import FinishedPlan
from rgm.frames.sorting import Frames
from rgm.frames.spaces import IndexExpr, Space
from rgm.frames.tiles import RowTiles
from rgm.graph.nodes import Graph, Loop
from rgm.kernels.jit import Kernel

Value = TypeVar("Value")


class PlanEmitter:
    """The `Planner` that writes a program's plan. It also allocates the registers of the whole program.

    `windowed` names the input fields of which a batch holds only a window.
    """

    samples = abi.SAMPLES
    sample_count = abi.SAMPLE_COUNT

    def __init__(self, graph: Graph, windowed: frozenset[str]) -> None:
        self.items: list[Instruction | Label] = []
        self.results: dict[IndexExpr[Any], Any] = {}  # where each expression's value is
        self.fields: dict[str, dict[int | str, Operand]] = {}  # the registers for the inputs, by field and part
        self.arrays: list[tuple[Operand, Operand, int]] = []  # the address, `count` and `times` of each `array`
        self.register_count = abi.FIXED_COUNT
        self._windowed = windowed
        self._frames: dict[Group, Frames] = {}
        self._within: dict[Group, Group] = {}
        for node in graph.nodes:
            frames = None if node.is_weights else node.space.levels[0].frames
            while frames:
                self._note(frames, [loop.group for loop in node.loops])
                frames = frames.outer.frames

    def _note(self, frames: Frames, looping: list[Group]) -> None:
        """Record a group's frames, and the innermost outer group among those that loop around any of its nodes."""
        group = frames.group
        self._frames[group] = frames
        around = [outer for outer in looping if outer in group.chain[:-1]]
        if group in self._within:
            around.append(self._within[group])
        if around:
            self._within[group] = max(around, key=lambda outer: len(outer.chain))

    def frames(self, group: Group) -> Frames:
        return self._frames[group]

    def steps_of(self, loop: Loop) -> Frames | RowTiles:
        """What a loop steps over."""
        return loop.tiles or self._frames[loop.group]

    def sorted_within(self, group: Group) -> Frames | None:
        # That is the innermost outer group in whose loop some of this group runs.
        return self._frames[self._within[group]] if group in self._within else None

    def get(self, planned: IndexExpr[Value]) -> Value:
        if planned not in self.results:
            self.results[planned] = planned.emit(self)
        return cast(Value, self.results[planned])

    def resolve(self, operands: Iterable[Any]) -> list[Any]:
        """Replace each index expression by its operand."""
        return [self.get(operand) if isinstance(operand, IndexExpr) else operand for operand in operands]

    def number(self) -> Operand:
        self.register_count += 1
        return Operand(self.register_count - 1)

    def field(self, name: str, part: int | str) -> Operand:
        parts = self.fields.setdefault(name, {})
        if part not in parts:
            parts[part] = self.number()
        return parts[part]

    def sample_operands(self) -> tuple[Operand, ...]:
        return abi.SAMPLES, abi.SAMPLE_COUNT, abi.NUMBERS, abi.SEED

    def first_of(self, space: Space) -> Operand:
        outermost = space.depth == 1 and space.scope.parent is None
        return abi.FIRST_STEP if outermost and space.field in self._windowed else abi.ZERO

    def call(self, kernel: Kernel, *operands: Any) -> None:
        self.items.append(Instruction(kernel, self.resolve(operands)))

    def array(self, count: IndexExpr[Operand] | int, times: int = 1) -> Operand:
        out, size = self.number(), abi.ZERO + count if isinstance(count, int) else self.get(count)
        self.call(control.reserve, out.address, self.number().address, abi.ARENA_NEXT.address, size, times)
        self.arrays.append((out, size, times))
        return out

    def compute(self, count: IndexExpr[Operand] | int, kernel: Kernel, *operands: Any) -> Operand:
        out = self.array(count)
        self.call(kernel, out, *operands)
        return out

    def measure(self, kernel: Kernel, *operands: Any) -> Operand:
        out = self.number()
        self.call(kernel, out.address, *operands)
        return out

    def check(self, describe: Callable[[FinishedPlan, int], Exception], kernel: Kernel, *operands: Any) -> None:
        self.items.append(Instruction(kernel, [abi.FAULTY_ROW.address, *self.resolve(operands)], failure=describe))

    def steady_offsets(
        self, planned: IndexExpr[Operand], count: IndexExpr[Operand], kernel: Kernel, *operands: Any
    ) -> Operand:
        out = self.results[planned] = self.compute(count, kernels.count_up, self.get(count) + 1, 0)
        total, again = self.measure(control.assign, 0), Label()
        self.items.append(again)
        self.call(kernel, out, *operands)
        self.call(kernels.repeat_until_steady, total.address, out, count, again)
        return out
