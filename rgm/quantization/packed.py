"""Quantised weights as the kernels read them. This is the only copy in memory, and it serves both directions."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from rgm.errors import ConfigError, DataError
from rgm.graph.nodes import Parameter, Quantization
from rgm.kernels.memory import allocate, round_up
from rgm.kernels.quantized import FLIPS
from rgm.kernels.tiles import PANEL
from rgm.quantization import formulas
from rgm.ragged.value import Array

BLOCK_WORDS = 1 << 16  # about so many words are packed or unpacked at a time


def check_form(parameter: Parameter) -> None:
    """Raise a `ConfigError` if `parameter` is quantised in a form that is unsupported, or does not fit it."""
    if form := parameter.quantization:
        widths = _widths(parameter, form)
        with _named(parameter):
            formulas.check_format(form.bits, form.group_size, form.activations)
            if min(widths) < 1 or sum(widths) != parameter.width or not parameter.is_static:
                raise ConfigError(f"it must be static, and its matrices' widths must add up to {parameter.width}")


def stored_bytes(parameter: Parameter) -> int:
    """The bytes that `parameter` takes in a checkpoint, quantised or not."""
    if not (form := parameter.quantization):
        return 4 * parameter.size
    total = 0
    for width in _widths(parameter, form):
        depth, columns = (width, parameter.height) if form.by_row else (parameter.height, width)
        groups = 1 if form.group_size == -1 else -(-depth // form.group_size)
        total += depth * -(-columns * form.bits // 8) + 4 * groups * columns
    return total


class QuantizedMatrix:
    """A quantised matrix [depth, width], in the layout of `rgm.kernels.quantized`. It starts as zeros.

    Args:
        height: The rows of the float matrix.
        width: Its columns.
        form: How it is quantised. With `by_row` it is held transposed.
    """

    def __init__(self, height: int, width: int, form: Quantization) -> None:
        self.bits, self.group_size, self.by_row = form.bits, form.group_size, form.by_row
        self.activations = form.activations
        self.depth, self.width = (width, height) if form.by_row else (height, width)
        self._per_word, padded = 32 // form.bits, round_up(self.width, PANEL)
        group = round_up(self.depth, 32) if form.group_size == -1 else form.group_size
        self._words = allocate(-(-self.depth // self._per_word) * padded, np.uint32).reshape(padded // PANEL, -1, PANEL)
        self._scales = allocate(-(-self.depth // group) * padded).reshape(-1, padded)
        self._words[:] = FLIPS[form.bits]
        self.operands: tuple[Any, ...] = (self._words, self._scales, self.depth, self.width, group, form.bits)

    @property
    def nbytes(self) -> int:
        return self._words.nbytes + self._scales.nbytes

    def assign(self, levels: Array, scales: Array) -> None:
        """Replace its contents with a result of `formulas.to_levels`.

        Args:
            levels: int8 [depth, width].
            scales: float32 [groups, width].
        """
        if levels.shape != (self.depth, self.width):
            raise DataError(f"there must be {self.depth} x {self.width} quantised weights, not {list(levels.shape)}")
        for words, columns in self._blocks():
            part, (panels, rows, _) = levels[:, columns], words.shape
            fields = np.zeros((rows * self._per_word, panels * PANEL), np.uint8)
            fields[: self.depth, : part.shape[1]] = part.view(np.uint8) & (2**self.bits - 1)
            words[:] = FLIPS[self.bits]
            for place in range(self._per_word):
                field = fields[place :: self._per_word].reshape(rows, panels, PANEL).transpose(1, 0, 2)
                words ^= field.astype(np.uint32) << np.uint32(place * self.bits)
        self._scales[:, : self.width] = scales

    def levels(self) -> tuple[Array, Array]:
        """Its levels and scales, as `assign` takes them."""
        panels, rows, _ = self._words.shape
        levels = np.empty((rows * self._per_word, panels * PANEL), np.int8)
        for block, columns in self._blocks():
            words = (block ^ np.uint32(FLIPS[self.bits])).transpose(1, 0, 2).reshape(rows, -1)
            for place in range(self._per_word):
                in_high_bits = (words << np.uint32(32 - (place + 1) * self.bits)).view(np.int32)
                levels[place :: self._per_word, columns] = in_high_bits >> (32 - self.bits)
        return levels[: self.depth, : self.width], self._scales[:, : self.width]

    def _blocks(self) -> Iterator[tuple[Array, slice]]:
        """A few panels and their columns at a time, so that the temporaries do not add up to a float copy."""
        step = max(1, BLOCK_WORDS // self._words[0].size)
        for first in range(0, len(self._words), step):
            yield self._words[first : first + step], slice(first * PANEL, (first + step) * PANEL)


class QuantizedParameter:
    """The values of a quantised parameter, which start as zeros.

    Args:
        parameter: Its specification, which must have a `quantization`.

    Attributes:
        matrices: Its one matrix, or several one after another, by their offset in the parameter.
    """

    def __init__(self, parameter: Parameter) -> None:
        form = parameter.quantization
        assert form is not None
        self._parameter, self._form = parameter, form
        check_form(parameter)
        widths = _widths(parameter, form)
        self._names = [(f"{parameter.name}/q{at}", f"{parameter.name}/scale{at}") for at in range(len(widths))]
        offsets = [parameter.height * sum(widths[:number]) for number in range(len(widths))]
        self.matrices = {
            at: QuantizedMatrix(parameter.height, width, form) for at, width in zip(offsets, widths, strict=True)
        }

    @property
    def nbytes(self) -> int:
        return sum(matrix.nbytes for matrix in self.matrices.values())

    def quantize(self, values: Array) -> None:
        """Replace its contents by quantising the floats `values`."""
        form, parts = self._form, np.split(values.ravel(), list(self.matrices)[1:])
        matrices = [part.reshape(self._parameter.height, -1) for part in parts]
        if form.by_row:
            matrices = [each.T for each in matrices]
        with _named(self._parameter):
            results = [formulas.to_levels(each, form.bits, form.group_size) for each in matrices]
        for matrix, result in zip(self.matrices.values(), results, strict=True):
            matrix.assign(*result)

    def dequantize(self) -> Array:
        """The float32 [height, width] values that it stands for."""
        parts = (formulas.to_floats(*matrix.levels(), matrix.group_size) for matrix in self.matrices.values())
        flat = np.concatenate([(part.T if self._form.by_row else part).ravel() for part in parts])
        return flat.reshape(self._parameter.height, self._parameter.width)

    def tensors(self) -> dict[str, Array]:
        """Its contents as a checkpoint holds them: `NAME/q0` and `NAME/scale0` for the first matrix, and so on."""
        tensors = {}
        for (q_name, scale_name), matrix in zip(self._names, self.matrices.values(), strict=True):
            levels, scales = matrix.levels()
            tensors[q_name] = formulas.to_bytes(levels, matrix.bits)
            tensors[scale_name] = np.array(scales[0] if matrix.group_size == -1 else scales)
        return tensors

    def load(self, tensors: Mapping[str, Array]) -> None:
        """Replace its contents with those in a checkpoint's `tensors`. Raises `DataError` if they do not fit."""
        with _named(self._parameter):
            for names, matrix in zip(self._names, self.matrices.values(), strict=True):
                if missing := [name for name in names if name not in tensors]:
                    raise DataError(f"the tensor '{missing[0]}' is missing")
                q, scale = (tensors[name] for name in names)
                matrix.assign(*formulas.from_bytes(q, scale, matrix.bits, matrix.group_size))


def _widths(parameter: Parameter, form: Quantization) -> tuple[int, ...]:
    """The width of each matrix in a quantised parameter."""
    return form.widths or (parameter.width,)


@contextmanager
def _named(parameter: Parameter) -> Iterator[None]:
    """Put the parameter's name before the message of any error."""
    try:
        yield
    except (ConfigError, DataError) as problem:
        raise type(problem)(f"quantised parameter '{parameter.name}': {problem}") from None
