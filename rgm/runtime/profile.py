"""Profiling: the time that a machine spends in each kernel of each layer."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from time import perf_counter

from rgm.codegen.link import Program
from rgm.kernels.jit import kernel
from rgm.kernels.system import ticks
from rgm.ragged.value import Array
from rgm.runtime.executor import Executor


@dataclass(frozen=True)
class Timing:
    """The time spent in one kernel for one layer.

    Args:
        layer: The layer's name. It is empty for planning and control flow.
        kernel: The kernel's name.
        seconds: The time, summed over threads.
    """

    layer: str
    kernel: str
    seconds: float


class Profiler:
    """Times every instruction that a machine runs until `stop`, at a cost of some 20 ns each.

    `RecurrentGradientMachine.profile` starts one.

    Args:
        executor: The machine's executor.
    """

    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self._clocks: dict[Program, Array] = {}
        executor.clocks = self._clocks
        self._began = read_ticks(), perf_counter()

    def stop(self) -> None:
        """Stop timing. What was measured can still be read."""
        self._executor.clocks = None

    def timings(self) -> list[Timing]:
        """The time so far for each layer and kernel, longest first."""
        tick = (perf_counter() - self._began[1]) / max(read_ticks() - self._began[0], 1)
        spent: Counter[tuple[str, str]] = Counter()
        for program, clocks in self._clocks.items():
            for position, instruction in program.instructions.items():
                spent[instruction.layer, instruction.kernel.name] += int(clocks[:, position].sum())
        return [Timing(*where, count * tick) for where, count in spent.most_common() if count]


@kernel
def read_ticks() -> int:
    return ticks()
