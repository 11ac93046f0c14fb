"""What a layer function returns.

A config runs before its data says whether a field holds ids or vectors, and how deeply they are nested. So a layer
function only records what to build, and the nodes are made when the input types are known.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import TYPE_CHECKING

from rgm.frames.groups import Group
from rgm.graph.nodes import Node

if TYPE_CHECKING:
    from rgm.layers.base.activations import BaseActivation

Build = Callable[..., Node]  # (builder, one node for each input) -> the layer's node


def name_within(name: str, scope: Group) -> str:
    """'h' in group 'words' in group 'sentences' is 'h@words@sentences'."""
    return "@".join([name, *(group.name for group in reversed(scope.chain))])


@dataclass(eq=False, repr=False)
class Layer:
    """`size` counts columns, or for ids the values that they can take."""

    layer_type: str
    name: str
    size: int
    inputs: tuple[Layer, ...]
    scope: Group
    place: str  # of the call that made it, as in 'config.py:12'
    build: Build
    activation: BaseActivation | None = None
    is_cost: bool = False
    predicts: tuple[Layer, ...] = ()  # of a cost: what to output in its place when predicting
    needs: tuple[Layer, ...] = ()  # what else must be built, such as the layer that a memory remembers
    is_link: bool = False  # leads a value across a group's border, and gives up its name to a layer that wants it

    __array_ufunc__ = None  # so that a NumPy number on the left defers to the methods below

    @property
    def full_name(self) -> str:
        """Its name in the graph."""
        return name_within(self.name, self.scope)

    def __repr__(self) -> str:
        return f"<{self.layer_type} '{self.full_name}' of size {self.size}>"

    def __add__(self, other: Layer | float) -> Layer:
        return _math().add(self, other)  # type: ignore[no-any-return]

    def __mul__(self, other: Layer | float) -> Layer:
        return _math().multiply(self, other)  # type: ignore[no-any-return]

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


def _math() -> ModuleType:
    from rgm.layers import math  # which is built from layers

    return math
