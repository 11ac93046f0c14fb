"""What an op is: a frozen dataclass of its attributes, with a type rule, a reference and its instructions."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from rgm.errors import ConfigError
from rgm.graph.nodes import Kind, Node, Type
from rgm.ragged.nested import MAX_DEPTH, leaves
from rgm.ragged.value import Array

if TYPE_CHECKING:
    from rgm.codegen.emitter import Emitter
    from rgm.graph.emitter import Rows
    from rgm.graph.reference import Place
    from rgm.passes.vectorise import Vectoriser

MAX_WIDTH = 2**31 - 1
REGISTRY: dict[str, type[Op]] = {}  # the ops that a checkpoint can hold, by stored name


@dataclass(frozen=True)
class Op:
    """An op of a model defines `infer`, `reference` and `vectorise`; one that outlives vectorising, `forward` too."""

    stored_as: ClassVar[str | None] = None  # its name in checkpoints, which never changes
    crosses_scopes: ClassVar[bool] = False
    # What lowering must know in order to reuse buffers:
    is_view: ClassVar[bool] = False  # its rows are in another node's buffer
    unread_inputs: ClassVar[tuple[int, ...]] = ()  # inputs that only receive gradients
    constant_inputs: ClassVar[tuple[int, ...]] = ()  # inputs that receive no gradient
    defers: ClassVar[bool] = False  # it calls `Emitter.defer`

    def __init_subclass__(cls, stored_as: str | None = None) -> None:
        cls.stored_as = stored_as
        if stored_as is not None:
            assert stored_as not in REGISTRY, f"two ops are stored as {stored_as!r}"
            REGISTRY[stored_as] = cls

    @property
    def reads_output(self) -> bool:
        """Whether backward reads the op's own result."""
        return False

    @property
    def starts_backward(self) -> bool:
        return False

    def infer(self, *inputs: Any) -> Type:
        """The type of the result. Raises `ConfigError` for anything that the kernels could not safely run."""
        raise ConfigError(f"{self} cannot be part of a model")

    def reference(self, node: Node, at: Place) -> Any:
        """The value for one sample or step, as nested lists of float64 vectors or ids."""
        raise AssertionError(f"{self} has no reference")

    def vectorise(self, flat: Vectoriser, node: Node, *inputs: Node) -> Node:
        """The node of the flat graph that computes this one, given those for its inputs."""
        raise AssertionError(f"{self} cannot be vectorised")

    def forward(self, emitter: Emitter, node: Node) -> Rows | None:
        """Emit the instructions for the rows of one frame, and return where the result is."""
        raise AssertionError(f"{self} does not outlive vectorising")

    def backward(self, emitter: Emitter, node: Node, d_out: Rows) -> None:
        """Emit the instructions that give a gradient to each input that `emitter.wants` one."""
        raise AssertionError(f"{self} has no gradient")

    def check(self, *inputs: Type) -> Type:
        """`infer`, with the checks that all ops share."""
        try:
            inspect.signature(self.infer).bind(*inputs)
        except TypeError:
            raise ConfigError(f"{self} cannot take {len(inputs)} inputs") from None
        result = self.infer(*inputs)
        require(0 < result.width <= MAX_WIDTH, f"a size must be from 1 to {MAX_WIDTH}, not {result.width}")
        require(0 <= len(result.scope.chain) + result.depth <= MAX_DEPTH, f"nesting is limited to {MAX_DEPTH} levels")
        return result

    def __str__(self) -> str:
        changed = [each.name for each in fields(self) if getattr(self, each.name) != each.default]
        shown = ", ".join(f"{name}={getattr(getattr(self, name), 'name', getattr(self, name))}" for name in changed)
        return type(self).__name__ + (shown and f"({shown})")


@dataclass(frozen=True)
class RowOp(Op):
    """An op that treats each row alone. Its inputs have the same rows, and the first lends the result its nesting."""

    def rows(self, *inputs: Any) -> Array:
        """The float64 reference, on a matrix, a vector of ids or the weights for each input."""
        raise AssertionError(f"{self} has no reference")

    def reference(self, node: Node, at: Place) -> Any:
        inputs = [at(each) if each.is_weights else matrix_of(at(each), each.type) for each in node.inputs]
        lead = next(each for each in node.inputs if not each.is_weights)
        return refill(at(lead), lead.type.depth, iter(self.rows(*inputs)))

    def vectorise(self, flat: Vectoriser, node: Node, *inputs: Node) -> Node:
        lead, *others = (each for each in inputs if not each.is_weights)
        for other in others:
            flat.align(lead, other)
        return flat.node(self, inputs, lead.space)


def require(condition: object, problem: str) -> None:
    if not condition:
        raise ConfigError(problem)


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


def blank(kind: Type) -> Any:
    """What stands where there is no row."""
    return -1 if kind.kind == "ids" else np.zeros(kind.width)
