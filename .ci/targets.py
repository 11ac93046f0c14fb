"""Check the kernels for a processor that this machine may not have.

targets.py lanes 16 TEST...   run tests with AVX-512's (16) or NEON's (4) vectors and tiles, which LLVM fits to this one
targets.py aarch64            compile every kernel for 64-bit Arm, and check which C functions they call
"""

import re
import sys

import pytest

from rgm.kernels import target

# Every system's C library has these. On Windows, `give_way` calls another function in place of sched_yield.
C_FUNCTIONS = re.compile(r"(exp|log|log10|log1p|pow|sqrt|tanh)f?|mem(cpy|move|set)|sched_yield")


def test_with_lanes(lanes: int, arguments: list[str]) -> int:
    target.LANES, target.VECTOR_REGISTERS = lanes, 32
    return pytest.main(arguments)


def compile_for_arm() -> int:
    target.LANES, target.VECTOR_REGISTERS, target.IS_ARM, target.IS_X86 = 4, 32, True, False
    from rgm.kernels import cache, compiler

    machine, listing = target.machine("aarch64-unknown-linux-gnu", "generic", "+neon"), ""
    for kernels in cache.all_kernels().values():
        module = compiler.translate(kernels)
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        listing += machine.emit_assembly(module)
    print(f"aarch64: {listing.count('fmla')} vector multiply-adds in {len(listing.splitlines())} lines of assembly")
    # LLVM calls by name or through an address, as its version and code model have it.
    named = re.findall(r"(?:\tbl?\t|:abs_g0_nc:)(\w+)", listing)
    called = set(named) - set(re.findall(r"^(\w+):", listing, re.MULTILINE))
    print(f"aarch64: calls to {', '.join(sorted(called))}")
    is_portable = "sched_yield" in called and all(map(C_FUNCTIONS.fullmatch, called))
    return 0 if "fmla" in listing and "FPCR" in listing and is_portable else 1


if __name__ == "__main__":
    sys.exit(compile_for_arm() if sys.argv[1] == "aarch64" else test_with_lanes(int(sys.argv[2]), sys.argv[3:]))
