"""Arithmetic on layers, as in `math.exp(2 * x - y)`.

The functions of a layer are `abs`, `exp`, `log`, `reciprocal`, `relu`, `sigmoid`, `sqrt`, `square` and `tanh`.
`from rgm.layers import *` may hide the standard module of this name, so numbers and other names go on to that.
"""

import math
from collections.abc import Callable
from typing import Any

from rgm.layers.base import activations
from rgm.layers.base.layer import Layer
from rgm.layers.base.network import current
from rgm.layers.elementwise import repeat_layer, scaling_layer, slope_intercept_layer
from rgm.layers.mixed import mixed_layer
from rgm.layers.projections import dotmul_operator, identity_projection


def add(a: Layer, b: Layer | float) -> Layer:
    """a + b. A layer of size 1 is broadcast."""
    if not isinstance(b, Layer):
        return slope_intercept_layer(a, intercept=b)
    if a.size == 1 and b.size > 1:
        a, b = b, a
    if b.size == 1 and a.size > 1:
        b = repeat_layer(b, a.size)
    return mixed_layer(input=[identity_projection(a), identity_projection(b)])


def multiply(a: Layer, b: Layer | float) -> Layer:
    """a * b, element by element. A layer of size 1 is broadcast."""
    if not isinstance(b, Layer):
        return slope_intercept_layer(a, slope=b)
    if a.size == 1:
        return scaling_layer(b, weight=a)
    return scaling_layer(a, weight=b) if b.size == 1 else mixed_layer(input=dotmul_operator(a, b))


Layer.operators.update({"+": add, "*": multiply})


def _unary(act: activations.BaseActivation) -> Callable[..., Any]:
    def apply(input: Any, *args: Any, **keywords: Any) -> Any:
        """The function of this name, applied to each element of a layer.

        Args:
            input: A layer. Anything else goes to the standard `math` module's function, if there is one.
            args, keywords: For a layer, only the new layer's `name`. Otherwise those of the standard function.
        """
        if not isinstance(input, Layer) and hasattr(math, act.name):
            return getattr(math, act.name)(input, *args, **keywords)
        return of_layer(input, *args, **keywords)

    def of_layer(input: Layer, name: str | None = None) -> Layer:
        return mixed_layer(input=identity_projection(input), name=current().name(name, act.name), act=act)

    return apply


abs = _unary(activations.AbsActivation())
exp = _unary(activations.ExpActivation())
log = _unary(activations.LogActivation())
reciprocal = _unary(activations.ReciprocalActivation())
relu = _unary(activations.ReluActivation())
sigmoid = _unary(activations.SigmoidActivation())
sqrt = _unary(activations.SqrtActivation())
square = _unary(activations.SquareActivation())
tanh = _unary(activations.TanhActivation())


def __getattr__(name: str) -> Any:
    return getattr(math, name)
