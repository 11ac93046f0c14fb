"""A file's inputs and outputs: their names, their shapes, and the checks that inputs must pass."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from rgm.errors import ConfigError
from rgm.tracing.nested import Nested, differs, lengths_of
from rgm.tracing.tensors import Tensor, call, concatenate, constant, failure_if, guarded, vector


class Port(NamedTuple):
    """An input or an output: a tensor of any number of rows, and the shape of a row."""

    tensor: Tensor
    row_shape: tuple[int, ...] = ()


def offsets_name(name: str, level: int) -> str:
    """The name of the offsets of a value's level, counted from 0 at the outermost."""
    return f"{name}_offsets_{level}"


def values_name(name: str) -> str:
    """The name of the values of some sparse rows, whose column ids are `name`."""
    return f"{name}_values"


@dataclass
class Ports:
    """The inputs and outputs of a file by name, as they are declared.

    Attributes:
        described: What the metadata says of each that is not offsets, under "inputs" or "outputs".
    """

    inputs: dict[str, Port] = field(default_factory=dict)
    outputs: dict[str, Port] = field(default_factory=dict)
    described: Mapping[str, dict[str, Any]] = field(default_factory=lambda: {"inputs": {}, "outputs": {}})

    def input(self, name: str, dtype: DTypeLike, row_shape: tuple[int, ...], depth: int, **facts: Any) -> Nested:
        """Declare a value that is nested `depth` deep, and `facts` about it. The file fails on bad offsets."""
        value = Nested(self._input(name, dtype, row_shape))
        for level in reversed(range(depth)):
            offsets, count = self._input(offsets_name(name, level), np.int64), value.count()
            ends = concatenate([offsets[:1], offsets[-1:]])
            is_wrong = differs(ends, vector(0, count)).any() | (lengths_of(offsets) < 0).any()
            problem = f"{offsets_name(name, level)} must rise from 0 to the number of items below it"
            value = value.within([guarded(offsets, failure_if(is_wrong, problem))])
        self.described["inputs"][name] = {"depth": depth, **facts}
        return value

    def input_beside(self, name: str, dtype: DTypeLike, other: str, **facts: Any) -> Tensor:
        """Declare a vector with an element for each row of the input `other`, whose offsets it shares."""
        rows = self._input(name, dtype)
        self.described["inputs"][name] = {"beside": other, **facts}
        is_wrong = ~rows.count.equals(self.inputs[other].tensor.count)
        return guarded(rows, failure_if(is_wrong, f"{name} must have as many rows as {other}"))

    def output(self, name: str, value: Nested, row_shape: tuple[int, ...], **facts: Any) -> None:
        """Declare a result, and `facts` about it."""
        self.outputs[self._unused(name)] = Port(value.rows, row_shape)
        for level, offsets in enumerate(value.offsets):
            self.outputs[self._unused(offsets_name(name, level))] = Port(offsets)
        self.described["outputs"][name] = {"depth": len(value.offsets), **facts}

    def require(self, checks: Collection[Tensor]) -> None:
        """Make every output wait for some checks, since a runtime may compute only what it is asked for."""
        passed = sum(checks, constant(0))
        self.outputs = {name: Port(guarded(tensor, passed), shape) for name, (tensor, shape) in self.outputs.items()}

    def _input(self, name: str, dtype: DTypeLike, row_shape: tuple[int, ...] = ()) -> Tensor:
        self.inputs[self._unused(name)] = Port(call("Input", dtype=dtype, name=name), row_shape)
        return self.inputs[name].tensor

    def _unused(self, name: str) -> str:
        if name in self.inputs or name in self.outputs:
            raise ConfigError(
                f"the ONNX file would have two inputs or outputs called '{name}'. Rename a layer or field."
            )
        return name
