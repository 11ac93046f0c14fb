"""The base class of ops, with the traits that they declare, and the registry of their stored names."""

from __future__ import annotations

import inspect
from dataclasses import dataclass, fields
from typing import Any, ClassVar, dataclass_transform

from rgm.errors import ConfigError
from rgm.graph.emitter import Emitter, Rows
from rgm.graph.exporter import Exporter
from rgm.graph.nodes import Node, Type
from rgm.graph.reference import Place
from rgm.graph.vectoriser import Vectoriser
from rgm.ragged.nested import MAX_DEPTH
from rgm.tracing.nested import Nested

MAX_WIDTH = 2**31 - 1
REGISTRY: dict[str, type[Op]] = {}  # the ops that a checkpoint can hold, by stored name


@dataclass_transform(frozen_default=True)
@dataclass(frozen=True)
class Op:
    """An operation: its attributes, with a type rule, a reference, instructions and traits.

    Every subclass is made a frozen dataclass, so it only annotates its attributes, and needs no decorator.

    An op of a model defines `infer`, `reference` and `vectorise`; `rgm.ops.base.RowOp` supplies the last two for an op
    that treats each row alone. An op of a flat graph defines `forward`, and `backward` if it has a gradient. An
    op of a model also defines `to_onnx`, or else states an `onnx_refusal`.

    `class Negate(RowOp, stored_as="Negate")` registers the op for checkpoints. That name and the names of its fields
    are the stored format, so they never change.

    The rest of the compiler learns about an op from its traits. It overrides those that hold for it, with class
    attributes or properties. An op that declares none is neither quantised nor cut into windows, and its weights'
    gradients are dense. These alone are not optional, and must be declared wherever they hold: `crosses_scopes`,
    `enters_whole`, `is_random`, `is_view` and `reads_output`.
    """

    stored_as: ClassVar[str | None] = None

    # Traits that concern its meaning

    crosses_scopes: ClassVar[bool] = False
    """Its inputs and result may be in different scopes, so the builder does not bring them into one."""
    is_shared: ClassVar[bool] = False
    """The builder makes one node for equal ops on the same inputs."""
    is_random: ClassVar[bool] = False
    """Its result can depend on the seed (a dropout mask's does so only in training), and so on a row's position."""
    moves_rows: ClassVar[bool] = False
    """Its rows are rows of its first source other than a group's steps, unchanged."""
    shape_inputs: ClassVar[tuple[int, ...]] = ()
    """The positions of inputs of which it reads the nesting, and not the values."""

    # Traits that concern its weights

    reads_rows_by_id: ClassVar[bool] = False
    """Of its weights it reads only whole rows, by id, so their gradient stays row-sparse (`GradientHolder.table`)."""
    quantized_inputs: ClassVar[tuple[int, ...]] = ()
    """The positions of the weights that it can read quantised (`Emitter.quantized`)."""

    # Traits that concern cutting a long sample into windows

    is_stepwise: ClassVar[bool] = False
    """Each outermost step of its result needs only that step of its sequence inputs, so it can run on a window."""
    aligned_inputs: ClassVar[slice] = slice(None)
    """The inputs whose outermost lengths it requires to be equal, and gives to its result."""
    enters_whole: ClassVar[bool] = False
    """It brings a value from around a group into a step whole, so that value must not be cut."""

    # Traits that concern passes and buffers

    runs_on_distinct_rows: ClassVar[bool] = False
    """Where its input repeats rows, it pays to run it once on each distinct row and to repeat the result."""
    local_inputs: ClassVar[slice | None] = None
    """If it can run on any range of its rows, the inputs of which it then reads only that range."""
    defers: ClassVar[bool] = False
    """It calls `Emitter.defer`."""
    is_view: ClassVar[bool] = False
    """Its result lies in a buffer that is not its own, so no consumer may overwrite it."""
    unread_inputs: ClassVar[tuple[int, ...]] = ()
    """The positions of inputs that only receive gradients."""
    constant_inputs: ClassVar[tuple[int, ...]] = ()
    """The positions of inputs that receive no gradient."""

    # Traits that concern exporting

    onnx_refusal: ClassVar[str] = ""
    """Why it has no translation to ONNX, if it has none, to follow "layer 'x' cannot be exported to ONNX:"."""

    def __init_subclass__(cls, stored_as: str | None = None) -> None:
        dataclass(frozen=True)(cls)
        cls.stored_as = stored_as
        if stored_as is not None:
            assert stored_as not in REGISTRY, f"two ops are stored as {stored_as!r}"
            REGISTRY[stored_as] = cls

    @property
    def reads_output(self) -> bool:
        """Whether `backward` reads the op's own result, which no consumer may then overwrite."""
        return False

    @property
    def starts_backward(self) -> bool:
        """Whether the backward pass starts here, as it does at a cost."""
        return False

    @property
    def input_name(self) -> str | None:
        """The field of the batch that this op is, if it is one."""
        return None

    @property
    def parameter_name(self) -> str | None:
        """The parameter that this op is, or is a part of, if any."""
        return None

    def lookahead(self, node: Node) -> tuple[int, float]:
        """How far ahead of its own place a row of the result reads its inputs, which shows where a label can leak.

        Args:
            node: The model's node.

        Returns:
            A level of nesting, counted from 0 with the groups around the node; and a number of that level's items,
            which is negative for only earlier ones, and infinite for all.
        """
        return 0, 0

    def with_true_gradient(self) -> Op:
        """The op with the same result whose gradient is the true slope, neither clipped nor rescaled."""
        return self

    def infer(self, *inputs: Any) -> Type:
        """The type rule. It must refuse whatever the kernels could not safely run, since stored graphs pass through it.

        Args:
            inputs: The type of each input. An override names them, and its signature says how many there can be.

        Returns:
            The type of the result.

        Raises:
            ConfigError: If the inputs or the op's attributes are unfit.
        """
        raise ConfigError(f"{self} cannot be part of a model")

    def reference(self, node: Node, at: Place) -> Any:
        """The reference implementation, which defines what the op means.

        Args:
            node: The model's node.
            at: One sample, or one step within it. `at(each)` is the value of the node `each` there.

        Returns:
            The value there, as nested lists of float64 vectors or of ids.
        """
        raise AssertionError(f"{self} has no reference")

    def vectorise(self, flat: Vectoriser, node: Node, *inputs: Any) -> Node:
        """Build the node of the flat graph that computes this op for a whole batch.

        Args:
            flat: What builds the flat graph.
            node: The model's node.
            inputs: The flat node of each input. An override may name them.
        """
        raise AssertionError(f"{self} cannot be vectorised")

    def forward(self, emitter: Emitter, node: Node) -> Rows | None:
        """Emit the instructions that compute the rows of one frame.

        Args:
            emitter: What gives operands and takes instructions.
            node: The flat node.

        Returns:
            Where the result is, or None if the op has none.
        """
        raise AssertionError(f"{self} does not outlive vectorising")

    def backward(self, emitter: Emitter, node: Node, d_out: Rows) -> None:
        """Emit the instructions that give a gradient to each input that `emitter.wants` one.

        Args:
            emitter: What gives operands and takes instructions.
            node: The flat node.
            d_out: The gradient of its result. It is read-only.
        """
        raise AssertionError(f"{self} has no gradient")

    def onnx_inputs(self, node: Node) -> tuple[Node, ...]:
        """The nodes whose values `to_onnx` takes for the model's node `node`: as a rule, its inputs."""
        return node.inputs

    def to_onnx(self, exporter: Exporter, node: Node, *inputs: Any) -> Nested:
        """The translation to ONNX, for all samples and steps at once, as the op is outside training.

        Args:
            exporter: What has the batch and the parameters, and takes checks.
            node: The model's node.
            inputs: The `Nested` value of each of its `onnx_inputs`. An override names them.
        """
        raise untranslated(node)

    def check(self, *inputs: Type) -> Type:
        """`infer` on the types `inputs`, with the checks that all ops share: arity, size and depth of nesting."""
        try:
            inspect.signature(self.infer).bind(*inputs)
        except TypeError:
            raise ConfigError(f"{self} cannot take {len(inputs)} inputs") from None
        result = self.infer(*inputs)
        require(0 < result.width <= MAX_WIDTH, f"a size must be from 1 to {MAX_WIDTH}, not {result.width}")
        require(0 <= result.levels <= MAX_DEPTH, f"nesting is limited to {MAX_DEPTH} levels")
        return result

    def __str__(self) -> str:
        changed = {each.name: value for each in fields(self) if (value := getattr(self, each.name)) != each.default}
        shown = ", ".join(f"{name}={getattr(value, 'name', value)}" for name, value in changed.items())
        return f"{type(self).__name__}({shown})" if shown else type(self).__name__


def require(condition: object, problem: str) -> None:
    """Raise a `ConfigError` unless a condition holds.

    Args:
        condition: What must be true.
        problem: The message.
    """
    if not condition:
        raise ConfigError(problem)


def untranslated(node: Node) -> ConfigError:
    """The error for a model's node whose op cannot be exported."""
    reason = node.op.onnx_refusal or f"its op {type(node.op).__name__} has no translation"
    return ConfigError(f"layer '{node.layer}' cannot be exported to ONNX: {reason}")
