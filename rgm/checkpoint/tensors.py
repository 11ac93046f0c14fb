"""Arrays as bytes: safetensors, and the original trainer's one file for each parameter."""

import struct
from collections.abc import Container, Mapping
from pathlib import Path

import numpy as np
import safetensors.numpy

from rgm.checkpoint import files
from rgm.checkpoint.files import CheckpointError, Damaged
from rgm.graph.nodes import Parameter
from rgm.ragged.value import Array
from rgm.runtime.parameters import Parameters

RESERVED = "__metadata__"
LEGACY_HEADER = struct.Struct("<iIQ")  # version 0, bytes in an element, elements


def encode(tensors: Mapping[str, Array]) -> bytes:
    """Arrays as the content of a safetensors file."""
    require_storable(tensors)
    return bytes(safetensors.numpy.save({name: np.ascontiguousarray(array) for name, array in tensors.items()}))


def require_storable(names: Container[str]) -> None:
    """Refuse the one name that safetensors keeps for itself. It would write such a file, but not read it."""
    if RESERVED in names:
        raise CheckpointError(f"a checkpoint cannot hold a parameter named {RESERVED!r}. Give it another name.")


def read(file: Path) -> dict[str, Array]:
    """The arrays in a safetensors file, checked against its folder's checksums."""
    return decode(file, files.verified(file))


def decode(file: Path, content: bytes) -> dict[str, Array]:
    """The arrays in the content of a safetensors file."""
    try:
        return dict(safetensors.numpy.load(content))
    except (safetensors.SafetensorError, KeyError, ValueError) as error:  # KeyError: a type that numpy lacks
        raise Damaged(f"{file} is damaged: {error}") from None


def of_floats(parameters: Parameters) -> dict[str, Array]:
    """Views of the parameters that are not quantised."""
    return {name: parameters[name] for name in parameters if name not in parameters.quantized}


def of(parameters: Parameters) -> dict[str, Array]:
    """All parameters, as a checkpoint holds them."""
    packed = {name: array for held in parameters.quantized.values() for name, array in held.tensors().items()}
    if taken := packed.keys() & parameters.keys():
        raise CheckpointError(f"parameter {min(taken)!r} has the name of a part of a quantised one. Give it another.")
    return of_floats(parameters) | packed


def restore(parameters: Parameters, stored: Mapping[str, Array], file: Path) -> None:
    """Check stored tensors, as `of` gives them, and copy them into the parameters. Errors name `file`."""
    for name, wanted in parameters.specifications.items():
        if wanted.quantization:
            restore_quantized(parameters, name, stored, file)
        else:
            parameters[name] = checked(stored[name], wanted, file)


def restore_quantized(parameters: Parameters, name: str, stored: Mapping[str, Array], file: Path) -> None:
    """`restore` for one quantised parameter."""
    with files.damage_in(file):
        parameters.quantized[name].load(stored)
    parameters.changed()


def checked(values: Array, wanted: Parameter, file: Path) -> Array:
    """A stored parameter, once it is known to fit. One that was stored flat may take any shape of its size."""
    shape = (wanted.height, wanted.width)
    if values.dtype != np.float32:
        raise CheckpointError(f"{file}: parameter {wanted.name!r} is {values.dtype}, but must be float32")
    if values.shape not in (shape, (wanted.size,)):
        raise CheckpointError(
            f"{file}: parameter {wanted.name!r} has {_size(values.shape)} values, but the model needs {_size(shape)}"
        )
    if not np.isfinite(values).all():
        raise CheckpointError(f"{file}: parameter {wanted.name!r} holds a NaN or an infinity")
    return values


def _size(shape: tuple[int, ...]) -> str:
    return f"{shape[0]} x {shape[1]} = {shape[0] * shape[1]}" if len(shape) == 2 else str(int(np.prod(shape)))


def legacy_name(parameter: str) -> str:
    """The name of a parameter's file in the original's format. Refuses one that could lead out of the folder."""
    if parameter in ("", "..") or Path(parameter).name != parameter or "\\" in parameter or not parameter.isprintable():
        raise CheckpointError(f"parameter {parameter!r} cannot be the name of a file in the original's format")
    return parameter


def encode_legacy(values: Array) -> bytes:
    """A parameter as the content of its file in the original's format."""
    return LEGACY_HEADER.pack(0, 4, values.size) + values.astype("<f4").tobytes()


def read_legacy(file: Path, wanted: Parameter) -> Array:
    """A parameter's flat values, from its file in the original's format."""
    content, needed = files.read(file), LEGACY_HEADER.size + 4 * wanted.size
    sizes = f"it has {len(content)} bytes, and the model's {_size((wanted.height, wanted.width))} values take {needed}"
    if len(content) < LEGACY_HEADER.size:
        raise Damaged(f"{file} is cut short: {sizes}")
    version, item_size, count = LEGACY_HEADER.unpack_from(content)
    if (version, item_size) != (0, 4):
        raise Damaged(f"{file} is not a float32 parameter file (version {version}, elements of {item_size} bytes)")
    if count != wanted.size:
        raise CheckpointError(f"{file} holds {count} values, which is the wrong size: {sizes}")
    if len(content) != needed:
        raise Damaged(f"{file} is {'cut short' if len(content) < needed else 'too long'}: {sizes}")
    return np.frombuffer(content, "<f4", offset=LEGACY_HEADER.size).astype(np.float32)
