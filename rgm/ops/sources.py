"""The ops that values start from: fields of the batch, parameters and constants."""

from __future__ import annotations

from typing import Any, ClassVar, Literal

import numpy as np

from rgm.frames import checks, spaces
from rgm.frames import kernels as planning
from rgm.frames.spaces import Use
from rgm.graph.emitter import Emitter, Rows
from rgm.graph.exporter import Exporter
from rgm.graph.nodes import Node, Type
from rgm.graph.reference import Place
from rgm.graph.vectoriser import Vectoriser
from rgm.kernels.jit import kernel
from rgm.kernels.types import Floats, Ints, Matrix
from rgm.ops.base import Op, compute, dense, expect_value, expect_weights, map_level, require
from rgm.tracing.nested import Nested
from rgm.tracing.tensors import broadcast, constant, full


class Input(Op, stored_as="Input"):
    """A field of the batch. Its ids are checked against `size` in each batch.

    Args:
        name: The field.
        kind: What a row is, as in `rgm.ragged.InputType`.
        size: The width of a row, or the range of the ids.
        depth: Its levels of nesting.
    """

    name: str
    kind: Literal["ids", "dense", "binary", "sparse"]
    size: int
    depth: int
    has_gaps: ClassVar[bool] = False
    is_shared = True
    local_inputs = slice(0)

    @property
    def input_name(self) -> str:
        return self.name

    def infer(self) -> Type:
        if self.kind == "ids" or self.kind == "dense":
            return Type(self.kind, self.size, self.depth)
        return Type("sparse", self.size, self.depth, field=self.name)

    def reference(self, node: Node, at: Place) -> Any:
        def row(given: Any) -> Any:
            if node.type.kind == "sparse":
                return np.bincount([column for column, _ in given], [value for _, value in given], self.size)
            return given if self.kind == "ids" else np.array(given, np.float64)

        return map_level(row, at.sample[self.name], self.depth)

    def vectorise(self, flat: Vectoriser, node: Node) -> Node:
        index = spaces.descend_field(flat.samples, self.name, self.depth, self.name)
        space, rows = index.space, spaces.field_array(self.name, "rows")
        if self.kind == "dense":
            return flat.node(self, (), space, index, rows)
        if self.kind == "ids":
            use = Use.ANY if self.has_gaps else Use.REPETITION
            ids = spaces.computed(space, use, planning.read_ids, rows, index, space.count)
            return flat.known(checks.within(ids, self.size, f"field '{self.name}'", ""))
        # A sparse row travels as its number in the batch. Like every result, those must lie in the arena.
        return flat.known(index if self.depth else spaces.compose(index, spaces.identity(space)))

    def forward(self, emitter: Emitter, node: Node) -> Rows:
        return compute(emitter, read_rows, *node.plans, self.size)

    def to_onnx(self, exporter: Exporter, node: Node) -> Nested:
        return exporter.fields[self.name]


@kernel
def read_rows(start: int, stop: int, out: Matrix, index: Ints, stored: Floats, width: int) -> None:
    """Gather rows of the caller's array. It goes element by element, since that array has no slack after it."""
    for row in range(start, stop):
        target, source = out[row], stored + index[row] * width
        for column in range(width):
            target[column] = source[column]


class Weights(Op, stored_as="Weights"):
    """A parameter, or a part of one, as a row-major matrix. It is the same in every scope.

    Args:
        name: The parameter.
        height: The matrix's rows.
        width: Its columns.
        offset: The element of the parameter at which it starts.
    """

    name: str
    height: int
    width: int
    offset: int = 0
    is_shared = True

    @property
    def parameter_name(self) -> str:
        return self.name

    @property
    def stride(self) -> int:
        """The elements from one row to the next."""
        return self.width

    @property
    def end(self) -> int:
        """The element of the parameter after its last."""
        return self.offset + (self.height - 1) * self.stride + self.width

    def infer(self) -> Type:
        require(self.height > 0 and self.offset >= 0, f"parameter '{self.name}' needs a positive size")
        return Type("weights", self.width, height=self.height)

    def reference(self, node: Node, at: Place) -> Any:
        elements = at.parameters[self.name].ravel()[self.offset : self.offset + self.height * self.width]
        return elements.reshape(self.height, self.width)

    def vectorise(self, flat: Vectoriser, node: Node) -> Node:
        return node

    def to_onnx(self, exporter: Exporter, node: Node) -> Nested:
        elements = exporter.parameters[self.name].ravel()[self.offset : self.offset + self.height * self.width]
        return Nested(constant(elements.reshape(self.height, self.width), np.float32))


class WeightColumns(Weights):
    """Some columns of a matrix, for a product. The `band` pass makes them.

    Args:
        whole_width: The columns of that matrix.
    """

    whole_width: int = 0

    @property
    def stride(self) -> int:
        return self.whole_width


class Broadcast(Op, stored_as="Tile"):
    """One row of weights as a dense value, which has that row for each sample."""

    def infer(self, row: Type) -> Type:
        expect_weights(row, 1)
        return Type("dense", row.width)

    def reference(self, node: Node, at: Place) -> Any:
        return at(node.inputs[0])[0]

    def vectorise(self, flat: Vectoriser, node: Node, row: Node) -> Node:
        units = flat.samples.space
        return flat.gather([row], [spaces.computed(units, Use.ANY, planning.count_up, units.count, 0)])

    def to_onnx(self, exporter: Exporter, node: Node, row: Nested) -> Nested:
        return Nested(broadcast(row.rows, exporter.sample_count, 1))


class Constant(Op, stored_as="Constant"):
    """A fixed row for each row of its input, whose values it does not read.

    Args:
        values: The row.
    """

    values: tuple[float, ...]
    shape_inputs = (0,)
    is_view = True
    is_stepwise = True

    def infer(self, like: Type) -> Type:
        expect_value(like)
        return dense(like, len(self.values))

    def reference(self, node: Node, at: Place) -> Any:
        return map_level(lambda _: np.array(self.values, np.float64), at(node.inputs[0]), node.type.depth)

    def vectorise(self, flat: Vectoriser, node: Node, like: Node) -> Node:
        return flat.node(self, (), like.space)

    def forward(self, emitter: Emitter, node: Node) -> Rows:
        return emitter.constant(self.values)

    def to_onnx(self, exporter: Exporter, node: Node, like: Nested) -> Nested:
        return Nested(broadcast(constant(self.values, np.float32), like.rows.count, 1), like.offsets)


class ConstantId(Op, stored_as="ConstantId"):
    """The same id for each sample.

    Args:
        id: The id.
        size: The range of ids that its type has.
    """

    id: int
    size: int

    def infer(self) -> Type:
        require(0 <= self.id < self.size, f"the id must be from 0 to {self.size - 1}, not {self.id}")
        return Type("ids", self.size)

    def reference(self, node: Node, at: Place) -> Any:
        return self.id

    def vectorise(self, flat: Vectoriser, node: Node) -> Node:
        units = flat.samples.space
        return flat.known(spaces.computed(units, Use.REPETITION, fill_ids, units.count, self.id))

    def to_onnx(self, exporter: Exporter, node: Node) -> Nested:
        return Nested(full([exporter.sample_count], self.id, np.int64))


@kernel
def fill_ids(out: Ints, count: int, value: int) -> None:
    for row in range(count):
        out[row] = value
