"""A model's parameters, side by side in one array that never moves."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import ArrayLike

from rgm.errors import ConfigError, suggest
from rgm.graph.nodes import Parameter
from rgm.kernels.memory import ALIGNMENT, allocate, round_up
from rgm.quantization.packed import QuantizedParameter
from rgm.ragged.value import Array


class Parameters(Mapping[str, Array]):
    """Reading gives a read-only view, and assigning copies in, so that a machine knows when to pack weights again.

    A quantised parameter has no floats: reading dequantises a copy, and assigning quantises.
    """

    def __init__(self, specifications: Mapping[str, Parameter], seed: int | None = 1) -> None:
        """With no seed, all start as zeros."""
        self.specifications = dict(specifications)
        self.offsets: dict[str, int] = {}
        self.quantized = {name: QuantizedParameter(each) for name, each in specifications.items() if each.quantization}
        size = 0
        for name, specification in self.specifications.items():
            self.offsets[name] = size
            size += 0 if name in self.quantized else round_up(specification.size, ALIGNMENT // 4)
        self.flat = allocate(size)
        self.version = 0
        if seed is not None:
            for name in self:
                self.initialise(name, seed)

    def initialise(self, name: str, seed: int) -> None:
        """Draw starting values. They depend on the name, and not on which other parameters there are."""
        wanted = self.specifications[name]
        values = (
            np.empty((wanted.height, wanted.width), np.float32) if wanted.quantization else self.region(self.flat, name)
        )
        random = np.random.default_rng(list(hashlib.sha256(f"{seed} {name}".encode()).digest()))
        if wanted.initial_range:
            values[:] = random.uniform(*wanted.initial_range, values.shape)
        else:
            random.standard_normal(dtype=np.float32, out=values)
            values *= wanted.height**-0.5 if wanted.initial_std is None else wanted.initial_std
            values += wanted.initial_mean
        self[name] = values

    def region(self, flat: Array, name: str) -> Array:
        """A parameter's part of any array that is laid out as `flat` is. A quantised one's is empty."""
        if name not in self.offsets:
            raise KeyError(f"there is no parameter '{name}'. {suggest(name, self.offsets)}")
        wanted, offset = self.specifications[name], self.offsets[name]
        height = 0 if wanted.quantization else wanted.height
        return flat[offset : offset + height * wanted.width].reshape(height, wanted.width)

    def changed(self) -> None:
        """Call this after writing to `flat`."""
        self.version += 1

    def __getitem__(self, name: str) -> Array:
        view = self.quantized[name].dequantize() if name in self.quantized else self.region(self.flat, name)
        view.flags.writeable = False
        return view

    def __setitem__(self, name: str, values: ArrayLike) -> None:
        given, region = np.asarray(values), self.region(self.flat, name)
        wanted = self.specifications[name]
        if given.size != wanted.size:
            raise ConfigError(f"parameter '{name}' has {wanted.height} x {wanted.width} elements, not {given.size}")
        if wanted.quantization:
            self.quantized[name].quantize(given)
        else:
            region[:] = given.reshape(region.shape)
        self.changed()

    def __contains__(self, name: object) -> bool:
        return name in self.offsets

    def __iter__(self) -> Iterator[str]:
        return iter(self.offsets)

    def __len__(self) -> int:
        return len(self.offsets)
