"""What an op is: a frozen dataclass of its attributes, with a type rule, a reference and its instructions."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rgm.frames.spaces import Space
from rgm.graph.emitter import Emitter, Rows
from rgm.graph.nodes import Kind, Node, Type
from rgm.graph.op import REGISTRY as REGISTRY
from rgm.graph.op import Op as Op
from rgm.graph.op import require as require
from rgm.graph.reference import Place
from rgm.graph.vectoriser import Vectoriser
from rgm.kernels.jit import Kernel
from rgm.ragged.nested import leaves
from rgm.ragged.value import Array


@dataclass(frozen=True)
class RowOp(Op):
    """An op that treats each row alone. Its inputs have the same rows, and the first lends the result its nesting."""

    is_stepwise = True

    def rows(self, *inputs: Any) -> Array:
        """The float64 reference, on a matrix, a vector of ids or the weights for each input."""
        raise AssertionError(f"{self} has no reference")

    def reference(self, node: Node, at: Place) -> Any:
        lead = next(each for each in node.inputs if not each.is_weights)
        return refill(at(lead), lead.type.depth, iter(self.rows(*input_matrices(node, at))))

    def vectorise(self, flat: Vectoriser, node: Node, *inputs: Any) -> Node:
        lead, *others = (each for each in inputs if not each.is_weights)
        for other in others:
            flat.align(lead, other)
        return flat.node(self, inputs, lead.space)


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
    wanted = {"dense": "dense rows", "sparse": "sparse rows"}.get(kind, kind)
    require(given.kind == kind, f"{role} must be {wanted}, but is {given}")
    require(width in (None, given.width), f"{role} must have size {width}, but has size {given.width}")


def expect_rows(given: Type, width: int, role: str = "each input") -> None:
    """Dense rows, or one row of weights that stands for every row."""
    expect(given, "weights" if given.height == 1 else "dense", width, role)


def expect_weights(given: Type, height: int, width: int | None = None) -> None:
    expect(given, "weights", width, "the weight")
    require(given.height == height, f"the weight must have {height} rows, but is {given}")


def expect_value(given: Type, depth: int = 0, role: str = "its input") -> None:
    require(given.kind in ("dense", "ids", "sparse"), f"{role} must be a layer, but is {given}")
    wanted = "a sequence" if depth == 1 else f"nested {depth} deep"
    require(given.depth >= depth, f"{role} must be {wanted}, but is {given}")


def dense(like: Type, width: int) -> Type:
    return replace(like, kind="dense", width=width, field="")


def map_level(function: Callable[..., Any], value: Any, depth: int, *others: Any) -> Any:
    """Apply a function to the items `depth` levels down, in step with those of other values."""
    if not depth:
        return function(value, *others)
    return [map_level(function, item, depth - 1, *rest) for item, *rest in zip(value, *others, strict=True)]


def refill(like: Any, depth: int, items: Iterator[Any]) -> Any:
    return map_level(lambda _: next(items), like, depth)


def matrix_of(value: Any, kind: Type, depth: int | None = None) -> Array:
    rows = leaves(value, kind.depth if depth is None else depth)
    return np.array(rows, np.int64) if kind.kind == "ids" else np.array(rows, np.float64).reshape(-1, kind.width)


def input_matrices(node: Node, at: Place) -> list[Array]:
    """The reference's value of each input of `node` at the place `at`: its rows, its ids, or its weights."""
    return [at(each) if each.is_weights else matrix_of(at(each), each.type) for each in node.inputs]


def blank(kind: Type) -> Any:
    """The reference's row of type `kind` where there is none: the missing id -1, or zeros."""
    return -1 if kind.kind == "ids" else np.zeros(kind.width)
