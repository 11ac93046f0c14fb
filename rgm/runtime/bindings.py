"""The memory that a machine's programs share: weights, their packed copies, gradients and workspaces."""

from collections.abc import Iterator
from dataclasses import replace

from rgm.codegen.abi import GRADIENTS, KEEP_GRADIENTS, ZERO
from rgm.codegen.bindings import Packing
from rgm.codegen.instructions import Instruction
from rgm.graph.emitter import Rows
from rgm.kernels.bfloat16 import pack_bfloat16
from rgm.kernels.jit import address_of
from rgm.kernels.memory import WORKSPACE, allocate, round_up
from rgm.kernels.product import pack
from rgm.kernels.tiles import PANEL
from rgm.ops import Weights
from rgm.ops.linear import packed_depth, product_shape
from rgm.quantization.packed import QuantizedMatrix
from rgm.ragged.value import Array
from rgm.runtime.gradients import Gradients, reset_counts, reset_dense, reset_sparse, rows_of
from rgm.runtime.parameters import Parameters
from rgm.runtime.threads import TaskList
from rgm.runtime.work_sharing import WorkSharing, share_out


class MachineBindings:
    """The `Bindings` of all programs of one machine."""

    def __init__(self, parameters: Parameters, gradients: Gradients, sharing: WorkSharing) -> None:
        self.workspaces = [allocate(WORKSPACE) for _ in range(sharing.size)]
        self.share_out, self.part_jobs = share_out, sharing.part_jobs
        self._parameters, self._gradients = parameters, gradients
        self._packed: dict[Packing, Array] = {}

    def weights(self, weights: Weights) -> Rows:
        return rows_of(weights, ZERO + address_of(self._parameters.flat), self._parameters)

    def quantized(self, weights: Weights) -> QuantizedMatrix | None:
        held = self._parameters.quantized.get(weights.name)
        return held.matrices[weights.offset] if held else None

    def gradient(self, weights: Weights) -> Rows:
        rows = rows_of(weights, GRADIENTS, self._parameters)
        return replace(rows, gradient_of=weights.name, sums=self._gradients.sums(weights, GRADIENTS))

    def gradient_resets(self) -> Iterator[Instruction]:
        for weights in self._gradients.learnt:
            sums = self._gradients.sums(weights, GRADIENTS)
            yield Instruction(reset_counts, (sums.counts, sums.used, sums.height, KEEP_GRADIENTS))
        for name in self._gradients.trainable:
            whole = self._parameters.specifications[name]
            if name in self._gradients.tables:
                used = GRADIENTS + 4 * self._gradients.tables[name]
                yield Instruction(reset_sparse, (used, whole.height, KEEP_GRADIENTS))
            else:
                start = GRADIENTS + 4 * self._parameters.offsets[name]
                yield Instruction(reset_dense, (start, whole.size, KEEP_GRADIENTS))

    def packed(self, packing: Packing) -> Array:
        if packing not in self._packed:
            depth, width = product_shape(packing.weights.infer(), packing.transposed)
            self._packed[packing] = allocate(packed_depth(depth, packing.precision) * round_up(width, PANEL))
        return self._packed[packing]

    def packing(self, packs: dict[Packing, Array], threads: int) -> TaskList:
        """The instructions that pack these weights, each thread taking an equal run of panels of each."""
        work: list[list[Instruction]] = [[] for _ in range(threads)]
        for (weights, transposed, precision), packed in packs.items():
            depth, width = product_shape(weights.infer(), transposed)
            share, words = round_up(-(-width // threads), PANEL), packed_depth(depth, precision)
            kernel = pack_bfloat16 if precision == "bfloat16" else pack
            for instructions, first in zip(work, range(0, width, share), strict=False):
                source = self.weights(weights) + first * (weights.stride if transposed else 1)
                operands = (packed[first * words :], source, depth, min(share, width - first), transposed)
                instructions.append(Instruction(kernel, operands))
        return TaskList(work)
