"""The linear layer: a product, with a bias or other rows added and an activation applied while it is in cache."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from rgm.graph.emitter import Emitter, QuantizedWeights, Rows
from rgm.graph.nodes import Node, Type
from rgm.kernels.activations import CODES, LINEAR
from rgm.kernels.bfloat16 import add_weight_gradient_bfloat16, fused_linear_bfloat16, panel_depth
from rgm.kernels.integer import integer_linear
from rgm.kernels.jit import Kernel
from rgm.kernels.product import Product, add_weight_gradient, fused_linear
from rgm.kernels.quantized import quantized_linear
from rgm.ops.activations import ONNX, PLAIN, activate_rows_backward, expect_fusable
from rgm.ops.arithmetic import dot_rows, scale_rows
from rgm.ops.base import RowOp, dense, expect, expect_rows
from rgm.ragged.value import Array
from rgm.tracing.tensors import Tensor

WeightOperands = Callable[[int], Sequence[Any]]  # given the first column of the result that a call computes


class Linear(RowOp, stored_as="Linear"):
    """`activation(x @ weights + initial)`, where the optional `initial` is a bias or dense rows.

    Layers need to give only the product, since the `fuse` pass finds the rest.

    Args:
        transposed: Multiply by the transpose of the weights.
        activation: One that `expect_fusable` accepts.
    """

    transposed: bool = False
    activation: str = "linear"
    defers = True
    quantized_inputs = (1,)
    runs_on_distinct_rows = True

    @property
    def reads_output(self) -> bool:
        return self.activation != "linear"

    def infer(self, x: Type, weights: Type, initial: Type | None = None) -> Type:
        expect_fusable(self.activation)
        expect(weights, "weights", role="the weight")
        depth, width = product_shape(weights, self.transposed)
        expect(x, "dense", depth)
        if initial:
            expect_rows(initial, width, "the bias")
        return dense(x, width)

    def rows(self, x: Array, weights: Array, *initial: Array) -> Array:
        return PLAIN[self.activation](x @ (weights.T if self.transposed else weights) + sum(initial))

    def forward(self, emitter: Emitter, node: Node) -> Rows:
        x, weights, *added = node.inputs
        out = emitter.overwriting(added[0]) if added else emitter.rows(node)
        initial = emitter.value(added[0]) if added else None
        multiply(emitter, out, initial, emitter.value(x), weights, self.transposed, self.activation)
        return out

    def backward(self, emitter: Emitter, node: Node, d_out: Rows) -> None:
        x, weights, *added = node.inputs
        if self.activation != "linear":
            d_sum, out, function = emitter.rows(node), emitter.value(node), CODES[self.activation]
            emitter.call(activate_rows_backward, node.space, d_sum, False, d_out, out, node.width, function)
            d_out = d_sum
        product_backward(emitter, x, weights, self.transposed, d_out)
        if added:
            emitter.share(added[0], d_out)

    def onnx_rows(self, node: Node, x: Tensor, weights: Tensor, *initial: Tensor) -> Tensor:
        return ONNX[self.activation](sum(initial, x @ (weights.transpose(1, 0) if self.transposed else weights)))


def product_shape(weights: Type, transposed: bool) -> tuple[int, int]:
    """The inner dimension of a product with some weights, and the width of its result.

    Args:
        weights: Their type.
        transposed: Whether the product is with their transpose.
    """
    return (weights.width, weights.height) if transposed else (weights.height, weights.width)


def packed_depth(depth: int, precision: str) -> int:
    """The 32-bit words in a column of packed weights.

    Args:
        depth: The weights in it.
        precision: What they are packed as.
    """
    return panel_depth(depth) if precision == "bfloat16" else depth


def multiply(
    emitter: Emitter,
    out: Rows,
    initial: Rows | None,
    x: Rows,
    weights: Node,
    transposed: bool,
    activation: str = "linear",
) -> None:
    """Emit `out = activation(initial + x @ weights)` for the rows of the current node.

    Args:
        emitter: What takes the instructions.
        out: The result, which may be `initial`.
        initial: What the sum starts from, or None for zeros.
        x: The left factor.
        weights: The right factor, which may be quantised.
        transposed: Multiply by its transpose.
        activation: The function to apply.
    """
    depth, width = product_shape(weights.type, transposed)
    held, function = emitter.quantized(weights), CODES[activation]
    if not held and width == 1 and function == LINEAR and initial is None:  # one score a row would leave lanes empty
        emitter.call(dot_rows, emitter.node.space, out, False, x, replace(emitter.value(weights), stride=0), depth)
        return
    kernel, weights_from = _quantized(emitter, held, transposed) if held else _packed(emitter, weights, transposed)

    def operands(first: int, count: int, workspace: Any) -> list[Any]:
        rows = (out + first, initial + first if initial else None, x)
        return [*rows, *weights_from(first), count, function, *([] if kernel is fused_linear else [workspace])]

    emitter.split(Product(kernel, depth, width, operands))


def _packed(emitter: Emitter, weights: Node, transposed: bool) -> tuple[Kernel, WeightOperands]:
    """The kernel for a product with float weights, and its operands for them."""
    depth, _ = product_shape(weights.type, transposed)
    panels, words = emitter.packed(weights, transposed, emitter.precision), packed_depth(depth, emitter.precision)
    kernel = fused_linear_bfloat16 if emitter.precision == "bfloat16" else fused_linear
    return kernel, lambda first: (panels[first * words :], depth)


def _quantized(emitter: Emitter, held: QuantizedWeights, transposed: bool) -> tuple[Kernel, WeightOperands]:
    """The same for quantised weights. Integer sums must run along their groups, and a gradient is never rounded."""
    is_across = transposed != held.by_row
    if held.activations == "int8" and not (is_across or emitter.is_backward):
        return integer_linear, lambda first: (*held.operands, first)
    return quantized_linear, lambda first: (*held.operands, is_across, first)


def product_backward(emitter: Emitter, x: Node, weights: Node, transposed: bool, d_out: Rows) -> None:
    """Emit the gradients of both factors of a product, for the rows of the current node.

    Args:
        emitter: What takes the instructions.
        x: The left factor.
        weights: The right factor.
        transposed: Whether the product is with its transpose.
        d_out: The gradient of the result.
    """
    if emitter.wants(x):
        d_x, accumulate = emitter.gradient(x)
        multiply(emitter, d_x, d_x if accumulate else None, d_out, weights, not transposed)
    if transposed:
        add_gradient(emitter, weights, d_out, emitter.value(x))
    else:
        add_gradient(emitter, weights, emitter.value(x), d_out)


def add_gradient(emitter: Emitter, weights: Node, x: Rows, d_out: Rows) -> None:
    """Emit `d_weights += x.T @ d_out` for the rows of the current node, unless the weights are frozen.

    Args:
        emitter: What takes the instructions.
        weights: The right factor of a product.
        x: Its left factor.
        d_out: The gradient of its result.
    """
    if not emitter.wants(weights):
        return
    (d_weights, _), height, width = emitter.gradient(weights), weights.type.height, weights.width

    def operands(first: int, count: int, workspace: Any) -> list[Any]:
        return [d_weights + first, x, d_out + first, height, count, workspace]

    if width == 1:
        emitter.call(scale_rows, emitter.node.space, replace(d_weights, stride=0), True, x, d_out, height)
    else:
        kernel = add_weight_gradient_bfloat16 if emitter.precision == "bfloat16" else add_weight_gradient
        emitter.defer(Product(kernel, height, width, operands))
