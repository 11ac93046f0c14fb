"""A model's parameters, side by side in one array that never moves."""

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
    """A model's weights: a mapping from each parameter's name to a float32 matrix of shape [height, width].

    Reading gives a read-only view. Assigning copies in any array with the right number of elements, and tells the
    machines that share these parameters to pack their weights again. A quantised parameter has no floats: reading
    dequantises a copy, and assigning quantises.

        parameters = Parameters(graph.parameters, seed=7)
        parameters["table"] = 0.5 * parameters["table"]

    Args:
        specifications: Each parameter's shape and initialisation by name, as in `graph.parameters`.
        seed: The seed of the starting values. With None, all start as zeros.

    Attributes:
        flat: All parameters that are not quantised, in one vector whose address never changes.
        offsets: Where each parameter starts in `flat`.
        quantized: The integers and scales of each quantised parameter.
        version: A number that rises with every change.
    """

    def __init__(self, specifications: Mapping[str, Parameter], seed: int | None = 1) -> None:
        self.specifications = dict(specifications)
        self.offsets: dict[str, int] = {}
        self.quantized = {name: QuantizedParameter(each) for name, each in specifications.items() if each.quantization}
        size = 0
        for name, specification in self.specifications.items():
            self.offsets[name] = size
            if name not in self.quantized:
                size += round_up(specification.size, ALIGNMENT // 4)
        self.flat = allocate(size)
        self.version = 0
        if seed is not None:
            for name in self:
                self.initialise(name, seed)

    def initialise(self, name: str, seed: int) -> None:
        """Draw a parameter's starting values. They do not depend on which other parameters there are.

        Args:
            name: The parameter.
            seed: Together with the name, this fixes the values.
        """
        wanted = self.specifications[name]
        shape = wanted.height, wanted.width
        values = np.empty(shape, np.float32) if wanted.quantization else self.region(self.flat, name)
        random = np.random.default_rng(list(hashlib.sha256(f"{seed} {name}".encode()).digest()))
        if wanted.initial_range:
            values[:] = random.uniform(*wanted.initial_range, values.shape)
        else:
            random.standard_normal(dtype=np.float32, out=values)
            values *= wanted.height**-0.5 if wanted.initial_std is None else wanted.initial_std
            values += wanted.initial_mean
        self[name] = values

    def region(self, flat: Array, name: str) -> Array:
        """A parameter's part of a vector, as a view of shape [height, width]. A quantised one's has no rows.

        Args:
            flat: `self.flat`, or any vector that is laid out in the same way, such as the gradients'.
            name: The parameter.
        """
        if name not in self.offsets:
            raise KeyError(f"there is no parameter '{name}'. {suggest(name, self.offsets)}")
        wanted, offset = self.specifications[name], self.offsets[name]
        height = 0 if wanted.quantization else wanted.height
        return flat[offset : offset + height * wanted.width].reshape(height, wanted.width)

    def changed(self) -> None:
        """Record a direct write to `flat`, so that machines pack their weights again."""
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
