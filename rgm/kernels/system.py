"""Primitives for the interpreter and for threads: indirect calls, the floating-point mode, a clock and atomics."""

# mypy: no-warn-return-any
from __future__ import annotations

import sys

from llvmlite import ir
from numba.core import cgutils

from rgm.kernels.jit import Builder, primitive
from rgm.kernels.simd import call
from rgm.kernels.target import IS_ARM, IS_X86
from rgm.kernels.types import LANE, WORD, Ints

STACK_WORDS = 48
# The bits of the floating-point mode that treat denormals as zero. Without them, a fading state is 100 times slower.
FLUSH_DENORMALS = 0x8040 if IS_X86 else 1 << 24 if IS_ARM else 0


@primitive
def stack_words(builder: Builder) -> Ints:
    """Room for `STACK_WORDS` words on the caller's stack."""
    return cgutils.alloca_once(builder, WORD, size=STACK_WORDS)


@primitive
def words_at(builder: Builder, address: int) -> Ints:
    """An address as a pointer to words."""
    return builder.inttoptr(address, WORD.as_pointer())


@primitive
def call_kernel(builder: Builder, address: int, words: Ints) -> int:
    """Call the kernel at an address with its operands, and give its result."""
    return builder.call(builder.inttoptr(address, ir.FunctionType(WORD, [WORD.as_pointer()]).as_pointer()), [words])


@primitive
def float_mode(builder: Builder) -> int:
    """This thread's floating-point control register: MXCSR on x86, FPCR on Arm, and 0 elsewhere."""
    if IS_X86:
        slot = cgutils.alloca_once(builder, LANE)
        call(builder, "llvm.x86.sse.stmxcsr", ir.VoidType(), builder.bitcast(slot, cgutils.voidptr_t))
        return builder.zext(builder.load(slot), WORD)
    return call(builder, "llvm.aarch64.get.fpcr", WORD) if IS_ARM else WORD(0)


@primitive
def set_float_mode(builder: Builder, mode: int) -> None:
    if IS_X86:
        slot = cgutils.alloca_once_value(builder, builder.trunc(mode, LANE))
        call(builder, "llvm.x86.sse.ldmxcsr", ir.VoidType(), builder.bitcast(slot, cgutils.voidptr_t))
    elif IS_ARM:
        call(builder, "llvm.aarch64.set.fpcr", ir.VoidType(), mode)


@primitive
def ticks(builder: Builder) -> int:
    """A clock of steady but unknown rate."""
    if IS_ARM:
        return call(builder, "llvm.read_volatile_register.i64", WORD, builder.module.add_metadata(["cntvct_el0"]))
    return call(builder, "llvm.readcyclecounter", WORD)


@primitive
def atomic_read(builder: Builder, at: Ints) -> int:
    return builder.load_atomic(at, "acquire", 8)


@primitive
def exchange(builder: Builder, at: Ints, value: int) -> int:
    """Atomically store a value, and give the previous one."""
    return builder.atomic_rmw("xchg", at, value, "acq_rel")


@primitive
def atomic_add(builder: Builder, at: Ints, value: int) -> int:
    """Atomically add a value, and give the previous total."""
    return builder.atomic_rmw("add", at, value, "acq_rel")


@primitive
def exchange_if(builder: Builder, at: Ints, expected: int, value: int) -> bool:
    """Compare and swap: atomically store `value` if `expected` is there, and say whether it was."""
    return builder.extract_value(builder.cmpxchg(at, expected, value, "acq_rel", "acquire"), 1)


@primitive
def pause(builder: Builder) -> None:
    """Tell the processor that this is a spin loop."""
    if IS_X86:
        call(builder, "llvm.x86.sse2.pause", ir.VoidType())
    elif IS_ARM:
        call(builder, "llvm.aarch64.hint", ir.VoidType(), LANE(1))


@primitive
def give_way(builder: Builder) -> None:
    """Let another thread have this core, if one is waiting."""
    call(builder, "SwitchToThread" if sys.platform == "win32" else "sched_yield", LANE)
