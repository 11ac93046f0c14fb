"""Lowering Python functions to LLVM IR with numba. This is the only place that sets numba's options."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from numba.core import compiler, config
from numba.core.registry import cpu_target

from rgm.kernels import target
from rgm.kernels.types import NUMBA_TYPES

# The names in `numba.config` that change the code that it generates, beside those of the processor.
CODE_SETTINGS = (
    "OPT",
    "LOOP_VECTORIZE",
    "SLP_VECTORIZE",
    "USING_SVML",
    "LLVM_REFPRUNE_PASS",
    "LLVM_REFPRUNE_FLAGS",
    "BOUNDSCHECK",
    "DEBUGINFO_DEFAULT",
    "DEBUG_JIT",
    "DEBUG_NRT",
    "EXTEND_VARIABLE_LIFETIMES",
)


class EntryPoint:
    """A function to compile behind the one signature that the interpreter calls: `int64 f(int64 *words)`.

    Each argument is one 64-bit word, except a `Matrix`, which is an address and a stride.

    Args:
        function: Its Python source, with annotations for its types.
    """

    def __init__(self, function: Callable[..., int | None]) -> None:
        self.function = function
        self.name = function.__name__
        self.symbol = f"{function.__module__}.{self.name}"
        self.parameters, self.result = annotations_of(function)


ENTRY_POINTS: list[EntryPoint] = []  # all that the modules imported so far define


def annotations_of(function: Callable[..., Any]) -> tuple[list[str], str]:
    """Type names of the parameters and of the result. `Vector | float` is a vector."""
    names = [getattr(note, "__name__", str(note)).split(" | ")[0] for note in function.__annotations__.values()]
    return names[:-1], names[-1]


def code_settings() -> dict[str, Any]:
    """The values of `CODE_SETTINGS` that a compilation would now use."""
    config.reload_config()
    return {name: getattr(config, name) for name in CODE_SETTINGS}


@contextmanager
def jit_enabled() -> Iterator[None]:
    """Suspend NUMBA_DISABLE_JIT. Kernels cannot run as Python, and numba needs its own JIT to compile them."""
    config.reload_config()  # or else the compiler would, if the environment has changed
    was_disabled, config.DISABLE_JIT = config.DISABLE_JIT, False
    try:
        yield
    finally:
        config.DISABLE_JIT = was_disabled


@cache
def native_context() -> Any:
    """numba's context for compiling ahead of time. Its usual one would also build machine code that nothing runs."""
    return cpu_target.target_context.with_aot_codegen("rgm", cpu_name=target.CPU)


@cache
def lower_function(function: Callable[..., Any], forceinline: bool = False) -> Any:
    """Compile a function at the types of its annotations, and give numba's `CompileResult`."""
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.error_model, flags.nrt, flags.boundscheck, flags.forceinline = "numpy", False, False, forceinline
    parameters, result = annotations_of(function)
    types, context = tuple(NUMBA_TYPES[name] for name in parameters), native_context()
    return compiler.compile_extra(context.typing_context, context, function, types, NUMBA_TYPES[result], flags, {})
