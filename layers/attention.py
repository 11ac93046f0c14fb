"""Self-attention."""

from rgm import ops
from rgm.builder import Builder
from rgm.graph.nodes import Node
from rgm.layers.base.arguments import whole
from rgm.layers.base.attributes import ZEROS, ExtraAttr, ParamAttr
from rgm.layers.base.directions import head_count
from rgm.layers.base.layer import Layer
from rgm.layers.base.parts import add_layer, product, summed, weights
from rgm.layers.base.scans import each_sequence

__all__ = ["self_attention"]


def self_attention(
    input: Layer,
    size: int,
    heads: int | None = None,
    causal: bool = False,
    *,
    levels: int | None = 1,
    name: str | None = None,
    layer_attr: ExtraAttr | None = None,
) -> Layer:
    """Multi-head self-attention within each sequence, with the equations of `torch.nn.MultiheadAttention`.

    With `[q, k, v] = x W + b`, each head gives `softmax(q k^T / sqrt(head size)) v`, and a linear layer joins them. Its
    time grows with the square of a sequence's length, and its memory only with the length. It knows nothing of
    positions, so put a `causal_conv` or a recurrent layer before it where order matters.

    Args:
        input: A sequence of any size, nested to any depth.
        size: The width of the output.
        heads: The number of heads, among which `size` must divide. By default each is about 64 wide.
        causal: Whether a row attends only to itself and the rows before it.
        levels: How many of the innermost levels make up one sequence, or None for all of a sample's.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
        layer_attr: Dropout and error clipping, as an `ExtraAttr`.
    """
    kind = "self_attention"
    size, levels = whole(f"{kind}: size", size), None if levels is None else whole(f"{kind}: levels", levels)
    attention = ops.SelfAttention(head_count(kind, heads, size), bool(causal))

    def build(builder: Builder, sequence: Node) -> Node:
        def linear(role: str, x: Node, width: int) -> Node:
            term = product(builder, x, weights(builder, ParamAttr(), f"_{role}", x.width, width))
            return summed(builder, [term, weights(builder, ZEROS, f"_{role}_bias", 1, width)])

        def attend(x: Node) -> list[Node]:
            return [linear("output", builder.add(attention, linear("input", x, 3 * size)), size)]

        return each_sequence(builder, [sequence], levels, attend)[0]

    return add_layer(kind, name, [input], size, build, layer_attr=layer_attr)
