"""Check the kernels for a processor that this machine may not have.

targets.py lanes 16 TEST...   run tests with AVX-512's (16) or NEON's (4) vectors and tiles, which LLVM fits to this one
targets.py aarch64            compile every kernel for 64-bit Arm, and check which C functions they call
targets.py dot PLAIN TEST...  run tests with another way to multiply bytes: a name from `rgm.kernels.integer_tiles.Dot`
targets.py assemble znver4    compile the bfloat16 and integer products for a processor, and look for its instructions
"""

import re
import sys
from collections.abc import Iterable
from typing import Any

import pytest

from rgm.kernels import target

# Every system's C library has these. On Windows, `give_way` calls another function in place of sched_yield.
C_FUNCTIONS = re.compile(r"(exp|log|log10|log1p|pow|sqrt|tanh)f?|mem(cpy|move|set)|sched_yield")
X86, ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
# For each processor: its system, its lanes, and the instructions that its narrow products must use.
PROCESSORS = {
    "znver4": (X86, 16, ["vdpbf16ps", "vcvtne2ps2bf16", "vpdpbusd"]),
    "skylake-avx512": (X86, 16, ["vpmaddubsw"]),
    "alderlake": (X86, 8, ["vpdpbusd"]),
    "haswell": (X86, 8, ["vpmaddubsw"]),
    "neoverse-n1": (ARM, 4, ["sdot"]),
}


def test_with_lanes(lanes: int, arguments: list[str]) -> int:
    target.LANES, target.VECTOR_REGISTERS = lanes, 32
    return pytest.main(arguments)


def test_with_dot(name: str, arguments: list[str]) -> int:
    from rgm.kernels import integer_tiles

    integer_tiles.DOT = integer_tiles.Dot[name]
    return pytest.main(arguments)


def pretend(triple: str, lanes: int) -> None:
    """Give the kernels another processor's vectors. None may have been imported yet."""
    target.LANES, target.IS_ARM, target.IS_X86, target.HAS_AVX512 = lanes, triple == ARM, triple == X86, lanes == 16
    target.VECTOR_REGISTERS = 16 if lanes == 8 else 32


def assembly(machine: Any, modules: Iterable[Any]) -> str:
    """What a code generator makes of each module's kernels."""
    from rgm.kernels import compiler

    listing = ""
    for kernels in modules:
        module = compiler.translate(kernels)
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        listing += machine.emit_assembly(module)
    return listing


def assemble(cpu: str) -> int:
    triple, lanes, wanted = PROCESSORS[cpu]
    pretend(triple, lanes)
    from rgm.kernels import bfloat16, integer_tiles

    bfloat16.IS_NATIVE, integer_tiles.DOT = (
        bfloat16.is_native(cpu, "", lanes),
        integer_tiles.best_dot(triple, cpu, "", lanes),
    )
    from rgm.kernels import cache

    names = ["rgm.kernels.integer", *(["rgm.kernels.bfloat16"] if bfloat16.IS_NATIVE else [])]
    listing = assembly(target.machine(triple, cpu, ""), map(cache.all_kernels().get, names))
    print(f"{cpu}: {', '.join(f'{listing.count(each)} {each}' for each in wanted)}")
    return 0 if all(each in listing for each in wanted) else 1


def compile_for_arm() -> int:
    pretend(ARM, 4)
    from rgm.kernels import cache

    listing = assembly(target.machine(ARM, "generic", "+neon"), cache.all_kernels().values())
    print(f"aarch64: {listing.count('fmla')} vector multiply-adds in {len(listing.splitlines())} lines of assembly")
    # LLVM calls by name or through an address, as its version and code model have it.
    named = re.findall(r"(?:\tbl?\t|:abs_g0_nc:)(\w+)", listing)
    called = set(named) - set(re.findall(r"^(\w+):", listing, re.MULTILINE))
    print(f"aarch64: calls to {', '.join(sorted(called))}")
    is_portable = "sched_yield" in called and all(map(C_FUNCTIONS.fullmatch, called))
    return 0 if "fmla" in listing and "FPCR" in listing and is_portable else 1


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["lanes", lanes, *tests]:
            sys.exit(test_with_lanes(int(lanes), tests))
        case ["aarch64"]:
            sys.exit(compile_for_arm())
        case ["dot", name, *tests]:
            sys.exit(test_with_dot(name, tests))
        case ["assemble", cpu]:
            sys.exit(assemble(cpu))
    sys.exit(__doc__)
