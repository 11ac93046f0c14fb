"""Compiling kernels into one object file, which needs neither numba nor Python to run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir
from numba.core.compiler_lock import global_compiler_lock

from rgm.kernels import target
from rgm.kernels.lowering import EntryPoint, jit_enabled, lower_function, native_context
from rgm.kernels.types import MATRIX, NUMBA_TYPES, WORD


def target_machine() -> Any:
    """LLVM's code generator for the processor in `target`."""
    return target.machine(target.TRIPLE, target.CPU, target.FEATURES)


def translate(kernels: Sequence[EntryPoint]) -> Any:
    """An LLVM module in which only the kernels' entry points are visible."""
    with global_compiler_lock, jit_enabled():
        module, *others = (_translate(kernel) for kernel in kernels)
    for other in others:
        module.link_in(other)
    entries = {kernel.symbol for kernel in kernels}
    for item in (*module.functions, *module.global_variables):
        if not item.is_declaration and item.name not in entries and not item.name.startswith("llvm."):
            item.linkage = "internal"
    return module


def compile_object(kernels: Sequence[EntryPoint]) -> bytes:
    """The object file of some kernels."""
    return bytes(target_machine().emit_object(translate(kernels)))


def _translate(kernel: EntryPoint) -> Any:
    result = lower_function(kernel.function)
    result.library.finalize()
    module = llvm.parse_assembly(result.library.get_llvm_str())
    entry = llvm.parse_assembly(str(_entry_point(kernel, result.signature, result.fndesc)))
    entry.triple, entry.data_layout = module.triple, module.data_layout
    module.link_in(entry)
    return module


def _entry_point(kernel: EntryPoint, signature: Any, descriptor: Any) -> Any:
    """`int64 entry(int64 *words)`, which gives each word its type and calls the kernel."""
    context, module = native_context(), ir.Module()
    entry = ir.Function(module, ir.FunctionType(WORD, [WORD.as_pointer()]), kernel.symbol)
    builder = ir.IRBuilder(entry.append_basic_block())
    words = (builder.load(builder.gep(entry.args[0], [WORD(index)])) for index in range(2 * len(kernel.parameters)))

    def unpack(kind: str) -> Any:
        word = next(words)
        if kind == "Matrix":
            matrix = builder.insert_value(MATRIX(ir.Undefined), builder.inttoptr(word, MATRIX.elements[0]), 0)
            return builder.insert_value(matrix, next(words), 1)
        if kind == "float":
            return builder.fptrunc(builder.bitcast(word, ir.DoubleType()), ir.FloatType())
        if kind == "bool":
            return builder.icmp_signed("!=", word, WORD(0))
        return word if kind == "int" else builder.inttoptr(word, context.get_value_type(NUMBA_TYPES[kind]))

    arguments = [unpack(kind) for kind in kernel.parameters]
    _, result = context.call_internal_no_propagate(builder, descriptor, signature, arguments)
    builder.ret(result if kernel.result == "int" else WORD(0))
    return module
