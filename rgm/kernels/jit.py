"""The four ways to write native code.

- `@kernel`: an entry point that an instruction, or Python, can call.
- `@routine` and `@inline`: functions that kernels call.
- `@primitive`: a function that writes LLVM IR, for what numba cannot say.

Annotations give the types (see `types`). Native code allocates nothing, raises nothing and checks no bounds.
"""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable
from functools import cached_property
from inspect import Parameter, Signature
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

import numpy as np
from numba.extending import intrinsic

from rgm.kernels.cache import load
from rgm.kernels.lowering import ENTRY_POINTS, EntryPoint, annotations_of, lower_function
from rgm.kernels.types import NUMBA_TYPES, convert

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Function = TypeVar("Function", bound=Callable[..., Any])
Builder = Any  # llvmlite's IRBuilder, which has no annotations

FAILED = -1  # a kernel returns this to stop the program, a position to jump there, or else 0 or nothing
# What each kind of pointer points at. Packed words are unsigned to numpy, and the same 32 bits to a kernel.
ELEMENTS: dict[str, tuple[np.dtype[Any], ...]] = {
    "Floats": (np.dtype(np.float32),),
    "Matrix": (np.dtype(np.float32),),
    "Doubles": (np.dtype(np.float64),),
    "Ints": (np.dtype(np.int64),),
    "StoredIds": (np.dtype(np.int32), np.dtype(np.uint32)),
}


def float_bits(number: float) -> int:
    """A float as the 64-bit word that carries it to a kernel."""
    return int(struct.unpack("q", struct.pack("d", number))[0])


def address_of(array: np.ndarray[Any, Any]) -> int:
    """The address of an array's first element."""
    try:  # much quicker than asking numpy, but only for what is writable, contiguous and not empty
        return ctypes.addressof(ctypes.c_char.from_buffer(array.data))
    except (TypeError, ValueError):
        return int(array.ctypes.data)


def pointer_to(array: np.ndarray[Any, Any], kind: str) -> int:
    """The address of an array that a kernel takes as `kind`, such as 'Ints'. Raises `TypeError` if it would misread it.

    The rows of a `Matrix` may lie apart. Any other array must be contiguous.
    """
    is_dense = array.flags.c_contiguous or (kind == "Matrix" and array[0].flags.c_contiguous)
    if array.dtype not in ELEMENTS.get(kind, ()) or not is_dense:
        raise TypeError(f"a kernel takes {kind}, not an array of {array.dtype} with strides {array.strides}")
    return address_of(array)


class Kernel(EntryPoint):
    """An entry point with its native code, which an instruction can hold and Python can call."""

    @cached_property
    def address(self) -> int:
        """The address of the native code, which is loaded or compiled on first use."""
        return load(self)

    @cached_property
    def entry(self) -> Callable[[Any], int]:
        """The kernel as a C function of its words' address. It runs without the GIL."""
        return ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)(self.address)

    def __call__(self, *arguments: Any) -> int:
        """Call from Python with numbers, arrays and None. Vector loads read up to `SLACK` bytes past an array."""
        words: list[int] = []
        for kind, argument in zip(self.parameters, arguments, strict=True):
            if isinstance(argument, np.ndarray):
                words.append(pointer_to(argument, kind))
            else:
                words.append(float_bits(argument) if kind == "float" else int(argument or 0))
            if kind == "Matrix":
                words.append(0 if argument is None else argument.strides[0] // 4)
        return self.entry(struct.pack(f"{len(words)}q", *words))


def kernel(function: Callable[..., int | None]) -> Kernel:
    """Decorator for an entry point: a function that an instruction, or Python, can call."""
    ENTRY_POINTS.append(made := Kernel(function))
    return made


def _jit(function: Function, *, forceinline: bool) -> Function:
    parameters, result = annotations_of(function)

    # An intrinsic, because numba would compile a jitted function again for each literal argument.
    def define(_: Any, *given: Any) -> Any:
        def lower(context: Any, builder: Builder, _: Any, values: Any) -> Any:
            callee = lower_function(function, forceinline)
            context.add_linking_libs([callee.library])
            arguments = zip(values, given, callee.signature.args, strict=True)
            converted = [convert(context, builder, *each) for each in arguments]
            # Native code raises nothing, so the status is dropped, and with it every path back into Python.
            return context.call_internal_no_propagate(builder, callee.fndesc, callee.signature, converted)[1]

        return NUMBA_TYPES[result](*given), lower

    return cast(Function, _intrinsic(function, len(parameters), define))


def routine(function: Function) -> Function:
    """Decorator for a native function that kernels call. LLVM decides whether to inline it."""
    return _jit(function, forceinline=False)


def inline(function: Function) -> Function:
    """Decorator for a native function that is always inlined into its caller."""
    return _jit(function, forceinline=True)


def primitive(function: Callable[Concatenate[Builder, Arguments], Result]) -> Callable[Arguments, Result]:
    """Decorator for a function that writes LLVM IR. It takes a builder and IR values, and returns IR.

    Kernels call it without the builder. An argument annotated `Any` keeps its own type.
    """
    (_, *parameters), result = annotations_of(function)

    def define(_: Any, *given: Any) -> Any:
        wanted = [NUMBA_TYPES.get(name, own) for name, own in zip(parameters, given, strict=True)]

        def lower(context: Any, builder: Builder, _: Any, values: Any) -> Any:
            converted = [convert(context, builder, *each) for each in zip(values, given, wanted, strict=True)]
            made = cast(Any, function)(builder, *converted)
            return context.get_dummy_value() if made is None else made

        return NUMBA_TYPES[result](*given), lower

    return cast(Callable[Arguments, Result], _intrinsic(function, len(parameters), define))


def _intrinsic(function: Callable[..., Any], count: int, define: Callable[..., Any]) -> Any:
    # numba reads the number of arguments from the signature, and would pack `*given` into one tuple.
    names = ["context", *(f"argument{index}" for index in range(count))]
    signature = Signature([Parameter(name, Parameter.POSITIONAL_OR_KEYWORD) for name in names])
    define.__dict__.update(__signature__=signature, defined_in=function.__module__)
    define.__name__, define.__doc__ = function.__name__, function.__doc__
    return intrinsic(define)
