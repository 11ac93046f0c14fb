"""The check that gaps in time are not negative."""

from __future__ import annotations

from rgm.errors import SampleError
from rgm.frames import checks, spaces
from rgm.frames.planner import FinishedPlan
from rgm.frames.spaces import IndexExpr
from rgm.graph.exporter import Exporter
from rgm.graph.nodes import Node, Type
from rgm.graph.vectoriser import Vectoriser
from rgm.kernels.jit import FAILED, kernel
from rgm.kernels.types import Floats, Ints
from rgm.ops.arithmetic import Affine
from rgm.ops.base import RowOp, expect
from rgm.ops.columns import Columns
from rgm.ops.gather import Gather
from rgm.ops.sources import Input
from rgm.ops.taps import Observe
from rgm.ragged.value import Array
from rgm.tracing.nested import Nested

ROUNDING = 1e-4  # by which a gap of 0 may fall short, once it has been scaled and shifted back


class Gaps(RowOp, stored_as="Gaps"):
    """Its input, unchanged. If that is columns of a field, perhaps shifted or stretched, none of them may be negative.

    A batch is checked before anything is computed, so gaps that come out of other layers are taken as they are.
    """

    def infer(self, gaps: Type) -> Type:
        expect(gaps, "dense", role="the gaps")
        return gaps

    def rows(self, gaps: Array) -> Array:
        return gaps

    def vectorise(self, flat: Vectoriser, node: Node, gaps: Node) -> Node:
        source, column, zero = gaps, 0, 0.0  # the gaps start at this column of the source, where they are 0 at `zero`
        while len(source.inputs) == 1:
            if isinstance(source.op, Columns):
                column += source.op.offset
            elif isinstance(source.op, Affine) and source.op.slope > 0:
                zero = (zero - source.op.intercept) / source.op.slope
            elif type(source.op) not in (Gather, Observe):
                break
            source = source.inputs[0]
        if isinstance(source.op, Input):
            name = source.op.name
            operands = (*source.plans, source.space.count, source.width, column, node.width, zero)

            def describe(plan: FinishedPlan, row: int) -> SampleError:
                sample, path = checks.locate(plan, source.space, row)
                return SampleError(sample, f"field '{name}'{path} is a negative gap, which '{node.layer}' cannot take")

            flat.require(IndexExpr(lambda plan: plan.check(describe, check_gaps, *operands)))
        return flat.gather([gaps], [spaces.identity(gaps.space)])

    def to_onnx(self, exporter: Exporter, node: Node, gaps: Nested) -> Nested:
        source = node.inputs[0]
        while source.op.moves_rows or isinstance(source.op, Columns | Affine):
            source = source.inputs[-1 if source.op.crosses_scopes else 0]
        if (name := source.op.input_name) is not None:
            problem = f"field '{name}' has a negative gap, which '{node.layer}' cannot take"
            exporter.refuse(gaps.rows < -ROUNDING, problem)
        return gaps


@kernel
def check_gaps(
    found: Ints, index: Ints, stored: Floats, count: int, width: int, column: int, size: int, zero: float
) -> int:
    """Fail at the first row of a field in which one of `size` columns is below `zero`."""
    for row in range(count):
        for at in range(column, column + size):
            if stored[index[row] * width + at] < zero:
                found[0] = row
                return FAILED
    return 0
