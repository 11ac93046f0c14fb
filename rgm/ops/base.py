"""What ops are written with: `RowOp`, type checks for `infer`, and helpers for references and instructions."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rgm.frames.spaces import Space
from rgm.graph.emitter import Emitter, Rows
from rgm.graph.exporter import Exporter
from rgm.graph.nodes import Kind, Node, Type
from rgm.graph.op import Op as Op
from rgm.graph.op import require as require
from rgm.graph.op import untranslated
from rgm.graph.reference import Place
from rgm.graph.vectoriser import Vectoriser
from rgm.kernels.jit import Kernel
from rgm.ragged.nested import leaves
from rgm.ragged.value import Array
from rgm.tracing.nested import Nested
from rgm.tracing.tensors import Tensor, concatenate

ONLY_TRAINS = "it is a cost that only training needs. Make the prediction the output instead."


class RowOp(Op):
    """An op that computes each row of its result from that row of its inputs, and from weights.

    A subclass defines `rows` in place of `reference` and `vectorise`, and `onnx_rows` in place of `to_onnx`. Its
    inputs other than weights must have the same rows, and the result is nested as the first of them is.
    """

    is_stepwise = True
    local_inputs = slice(None)

    def rows(self, *inputs: Any) -> Array:
        """The reference implementation, in float64, on all rows of one sample or step.

        Args:
            inputs: For each input, a [rows, width] matrix, a vector of ids, or the weights. An override names them.

        Returns:
            A [rows, width] matrix, or a vector of ids.
        """
        raise AssertionError(f"{self} has no reference")

    def reference(self, node: Node, at: Place) -> Any:
        lead = next(each for each in node.inputs if not each.is_weights)
        return refill(at(lead), lead.type.depth, iter(self.rows(*input_matrices(node, at))))

    def vectorise(self, flat: Vectoriser, node: Node, *inputs: Any) -> Node:
        lead, *others = (each for each in inputs if not each.is_weights)
        for other in others:
            flat.align(lead, other)
        return flat.node(self, inputs, lead.space)

    def onnx_rows(self, node: Node, *inputs: Any) -> Tensor:
        """`rows` in ONNX's operators, on all rows of a batch. There may be none.

        Args:
            node: The model's node.
            inputs: A `Tensor` for each input, as for `rows`. An override names them.
        """
        raise untranslated(node)

    def to_onnx(self, exporter: Exporter, node: Node, *inputs: Any) -> Nested:
        offsets = shared_offsets(exporter, node, node.inputs, inputs)
        return Nested(self.onnx_rows(node, *(each.rows for each in inputs)), offsets)


def compute(emitter: Emitter, kernel: Kernel, *operands: Any) -> Rows:
    """Emit a call that fills a new buffer with the current node's value, and return that buffer.

    Args:
        emitter: What takes the instruction.
        kernel: Takes `start`, `stop` and the buffer first.
        operands: Its other arguments, as for `Emitter.call`.
    """
    out = emitter.rows(emitter.node)
    emitter.call(kernel, emitter.node.space, out, *operands)
    return out


def scratch(emitter: Emitter, space: Space, floats: int) -> Rows:
    """A new buffer that is no node's value: one that `forward` works in, or saves for `backward`.

    Args:
        emitter: What allocates it.
        space: Its rows, which have no gaps between them.
        floats: The float32 in each row. An int64 or a float64 takes two.
    """
    return emitter.rows(replace(emitter.node, type=Type("dense", floats)), space)


def expect(given: Type, kind: Kind, width: int | None = None, role: str = "its input") -> None:
    """Raise a `ConfigError` unless an input is of this kind and width.

    Args:
        given: The input's type.
        kind: The kind that it must be.
        width: The width that it must have, or None for any.
        role: What the message calls the input.
    """
    wanted = {"dense": "dense rows", "sparse": "sparse rows"}.get(kind, kind)
    require(given.kind == kind, f"{role} must be {wanted}, but is {given}")
    require(width in (None, given.width), f"{role} must have size {width}, but has size {given.width}")


def expect_rows(given: Type, width: int, role: str = "each input") -> None:
    """Raise a `ConfigError` unless an input is dense rows, or one row of weights that stands for every row.

    Args:
        given: The input's type.
        width: The width that it must have.
        role: What the message calls the input.
    """
    expect(given, "weights" if given.height == 1 else "dense", width, role)


def expect_weights(given: Type, height: int, width: int | None = None) -> None:
    """Raise a `ConfigError` unless an input is weights of this shape.

    Args:
        given: The input's type.
        height: The rows that it must have.
        width: The columns that it must have, or None for any.
    """
    expect(given, "weights", width, "the weight")
    require(given.height == height, f"the weight must have {height} rows, but is {given}")


def expect_value(given: Type, depth: int = 0, role: str = "its input") -> None:
    """Raise a `ConfigError` unless an input is a value (dense rows, ids or sparse rows) that is nested deeply enough.

    Args:
        given: The input's type.
        depth: The least depth that it must have.
        role: What the message calls the input.
    """
    require(given.kind in ("dense", "ids", "sparse"), f"{role} must be a layer, but is {given}")
    wanted = "a sequence" if depth == 1 else f"nested {depth} deep"
    require(given.depth >= depth, f"{role} must be {wanted}, but is {given}")


def dense(like: Type, width: int) -> Type:
    """The type of dense rows that are nested and scoped as another value is.

    Args:
        like: The other value's type.
        width: The size of the rows.
    """
    return replace(like, kind="dense", width=width, field="")


def map_level(function: Callable[..., Any], value: Any, depth: int, *others: Any) -> Any:
    """Apply a function to the items at one level of nested lists, and keep the levels above.

    Args:
        function: Takes an item of `value`, and that of each of `others`.
        value: Nested lists.
        depth: How many levels down the items are.
        others: More nested lists, with the same lengths down to there.
    """
    if not depth:
        return function(value, *others)
    return [map_level(function, item, depth - 1, *rest) for item, *rest in zip(value, *others, strict=True)]


def refill(like: Any, depth: int, items: Iterator[Any]) -> Any:
    """Nested lists with the lengths of others, and new items.

    Args:
        like: The nested lists whose lengths to copy.
        depth: How many of their levels to copy.
        items: The items for the innermost of those levels, in order.
    """
    return map_level(lambda _: next(items), like, depth)


def matrix_of(value: Any, kind: Type, depth: int | None = None) -> Array:
    """The rows of a reference value as a float64 matrix, or its ids as an int64 vector.

    Args:
        value: Nested lists.
        kind: Its type.
        depth: Its levels, where they are not those of `kind`.
    """
    rows = leaves(value, kind.depth if depth is None else depth)
    return np.array(rows, np.int64) if kind.kind == "ids" else np.array(rows, np.float64).reshape(-1, kind.width)


def input_matrices(node: Node, at: Place) -> list[Array]:
    """The reference's value of each input of a node: a matrix of its rows, a vector of its ids, or its weights.

    Args:
        node: The model's node.
        at: The sample or step.
    """
    return [at(each) if each.is_weights else matrix_of(at(each), each.type) for each in node.inputs]


def blank(kind: Type) -> Any:
    """The reference's row of type `kind` where there is none: the missing id -1, or zeros."""
    return -1 if kind.kind == "ids" else np.zeros(kind.width)


def shared_offsets(
    exporter: Exporter, node: Node, sources: Sequence[Node], values: Sequence[Nested]
) -> tuple[Tensor, ...]:
    """In a translation, the offsets of the first of some values, which all that are not weights must have too.

    Args:
        exporter: What takes the check.
        node: The model's node that needs them equal.
        sources: The values' nodes.
        values: The values.
    """
    lead, *others = (value for each, value in zip(sources, values, strict=True) if not each.is_weights)
    for other in others:
        exporter.align(node, lead.offsets, other.offsets)
    return lead.offsets


def rows_or_blank(rows: Tensor, kind: Type, places: Tensor) -> Tensor:
    """In a translation, the rows at some places, where the place -1 gives the missing id or zeros.

    Args:
        rows: The rows.
        kind: Their type.
        places: A vector of their numbers.
    """
    return concatenate([rows, [-1] if kind.kind in ("ids", "sparse") else np.zeros((1, kind.width))])[places]


def expect_below(exporter: Exporter, node: Node, ids: Nested, limit: int) -> None:
    """Have an exported file fail unless some ids, which are the first input of `node`, are below `limit`."""
    if (source := node.inputs[0]).width > limit:
        exporter.refuse(ids.rows >= limit, f"'{source.layer}' must have ids below {limit}, as '{node.layer}' needs")
