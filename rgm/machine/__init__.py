"""The machine, which runs a graph on batches within a memory budget, and the types that its callers meet."""

from rgm.machine.machine import RecurrentGradientMachine
from rgm.machine.tape import Tape
from rgm.machine.windows.budget import BudgetError, Microbatch
from rgm.machine.windows.stream import StreamingPredictor
from rgm.runtime.gradients import Gradients, RowSparse
from rgm.runtime.parameters import Parameters
from rgm.runtime.profile import Profiler, Timing
from rgm.runtime.results import LayerTotal, Result

__all__ = [
    "BudgetError",
    "Gradients",
    "LayerTotal",
    "Microbatch",
    "Parameters",
    "Profiler",
    "RecurrentGradientMachine",
    "Result",
    "RowSparse",
    "StreamingPredictor",
    "Tape",
    "Timing",
]
