"""What code generation needs to know of the runtime: the addresses of everything that outlives a batch."""

from collections.abc import Iterable
from typing import NamedTuple, Protocol

from rgm.codegen.instructions import Instruction
from rgm.graph.emitter import Rows
from rgm.kernels.jit import Kernel
from rgm.ops import Weights
from rgm.quantization.packed import QuantizedMatrix
from rgm.ragged.value import Array


class Packing(NamedTuple):
    """Which packed copy of some weights a product reads."""

    weights: Weights
    transposed: bool
    precision: str


class Bindings(Protocol):
    """Where a program finds weights, gradients and workspaces. Their addresses become constants of its instructions."""

    workspaces: list[Array]  # scratch memory for each part of a product that is split between threads
    share_out: Kernel  # runs those parts in parallel
    part_jobs: Array  # where it offers them to idle threads

    def weights(self, weights: Weights) -> Rows:
        """The weights as a row-major matrix. A single row has stride 0, so that it broadcasts."""

    def packed(self, packing: Packing) -> Array:
        """The array that will hold the weights in panels, as the matrix product reads them."""

    def quantized(self, weights: Weights) -> QuantizedMatrix | None:
        """The weights' integers and scales, or None if they are held as floats."""

    def gradient(self, weights: Weights) -> Rows:
        """The weights' gradient, with its `sums`, in the buffer of whichever thread runs the program."""

    def gradient_resets(self) -> Iterable[Instruction]:
        """Instructions that clear the thread's gradients, unless `abi.KEEP_GRADIENTS` is set."""
