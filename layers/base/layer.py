"""What a layer function returns.

A config runs before its data says whether a field holds ids or vectors, and how deeply they are nested. So a layer
function only records what to build, and the nodes are made when the input types are known.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import ClassVar, Literal

from rgm.frames.groups import Group
from rgm.graph.nodes import Node
from rgm.layers.base.activations import BaseActivation
from rgm.spec.heads import Role

Build = Callable[..., Node]  # (builder, one node for each input) -> the layer's node


def name_within(name: str, scope: Group) -> str:
    """A layer's full name: that of 'h' in group 'words' in group 'sentences' is 'h@words@sentences'."""
    return "@".join([name, *(group.name for group in reversed(scope.chain))])


def part_name(full_name: str, part: str) -> str:
    """The name of a layer's second result: that of 'lstm@words' called 'state' is 'lstm.state@words'."""
    name, at, groups = full_name.partition("@")
    return f"{name}.{part}{at}{groups}"


@dataclass(frozen=True)
class Meaning:
    """What a layer's rows mean, as the function that made or uses it declares. See `rgm.spec.heads.Declaration`."""

    role: Role
    label: Layer | None = None
    end_id: int | None = None


@dataclass(frozen=True)
class Implied:
    """An evaluator that a cost adds by default: its kind, and the layers that it reads by role."""

    kind: Literal["accuracy", "ctc_fit"]
    layers: Mapping[str, Layer]


@dataclass(eq=False, repr=False)
class Layer:
    """A layer of a network, as a layer function returns it. Also called `LayerOutput`.

    `+`, `-` and `*` work on layers and numbers, and `/` divides by a number. A config does not construct one itself,
    but may read the arguments below as attributes.

    Args:
        layer_type: The kind of layer, for messages.
        name: Its name within its group.
        size: Its number of columns, or for ids the number of values that they can take.
        inputs: The layers that it reads.
        scope: The group that it belongs to.
        place: The call that made it, as in 'config.py:12'.
        build: Makes its node, from a builder and one node for each input.
        activation: The activation that it ends with, if any.
        is_cost: Whether training can minimise it.
        predicts: For a cost, the layers to output in its place when predicting.
        needs: Other layers that must be built with it, such as the one that a memory remembers.
        is_link: Whether it carries a value across a group's border. A link gives up its name to a layer that wants it.
        meanings: What is known of its rows, from which the model's heads are made.
        implies: For a cost or a decoder, the evaluator that comes with it.
    """

    layer_type: str
    name: str
    size: int
    inputs: tuple[Layer, ...]
    scope: Group
    place: str
    build: Build
    activation: BaseActivation | None = None
    is_cost: bool = False
    predicts: tuple[Layer, ...] = ()
    needs: tuple[Layer, ...] = ()
    is_link: bool = False
    meanings: list[Meaning] = field(default_factory=list)
    implies: Implied | None = None

    # Arithmetic is made of other layers, so `rgm.layers.math` supplies it.
    operators: ClassVar[dict[str, Callable[[Layer, Layer | float], Layer]]] = {}
    __array_ufunc__ = None  # so that a NumPy number on the left defers to the methods below

    @property
    def full_name(self) -> str:
        """Its name in the graph."""
        return name_within(self.name, self.scope)

    def __repr__(self) -> str:
        return f"<{self.layer_type} '{self.full_name}' of size {self.size}>"

    def __add__(self, other: Layer | float) -> Layer:
        return self.operators["+"](self, other)

    def __mul__(self, other: Layer | float) -> Layer:
        return self.operators["*"](self, other)

    def __neg__(self) -> Layer:
        return self * -1.0

    def __sub__(self, other: Layer | float) -> Layer:
        return self + -other

    def __rsub__(self, other: float) -> Layer:
        return -self + other

    def __truediv__(self, other: float) -> Layer:
        return self * (1 / other)

    __radd__ = __add__
    __rmul__ = __mul__
