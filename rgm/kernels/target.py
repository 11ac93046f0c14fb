"""The processor that kernels are built for. numba's NUMBA_CPU_NAME and NUMBA_CPU_FEATURES choose another."""

from typing import Any

import llvmlite.binding as llvm
from numba.core import codegen, config

_WIDE_SUM = "define <16 x float> @f(<16 x float> %x) { %y = fadd <16 x float> %x, %x  ret <16 x float> %y }"


def machine(triple: str, cpu: str, features: str) -> Any:
    """LLVM's code generator for a processor."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(triple).create_target_machine(cpu=cpu, features=features, opt=3, jit=True)


def choose(cpu: str | None, features: str | None, host_cpu: str, host_features: str) -> tuple[str, str]:
    """The processor's name and features, from those that the user has set and those of the host.

    A name alone has its own features, less any that the host lacks. Features alone are added to the baseline, or if
    they only subtract, are taken from the host's. Both together are used as they are.
    """
    if features is None:
        lacking = ",".join(each for each in host_features.split(",") if each.startswith("-"))
        return (cpu, lacking) if cpu else (host_cpu, host_features)
    if cpu or "+" in features:
        return cpu or "generic", features
    return host_cpu, ",".join(filter(None, (host_features, features)))


def lanes(triple: str, cpu: str, features: str) -> int:
    """The floats in a processor's widest vector. A name or a feature implies others, so we see what LLVM emits."""
    assembly = machine(triple, cpu, features).emit_assembly(llvm.parse_assembly(_WIDE_SUM))
    return 16 if "zmm" in assembly else 8 if "ymm" in assembly else 4


TRIPLE: str = llvm.get_process_triple()
CPU, FEATURES = choose(config.CPU_NAME, config.CPU_FEATURES, llvm.get_host_cpu_name(), codegen.get_host_cpu_features())
LANES = lanes(TRIPLE, CPU, FEATURES)

IS_ARM = TRIPLE.startswith(("aarch64", "arm64"))
IS_X86 = TRIPLE.startswith("x86_64")
HAS_AVX512 = LANES == 16
VECTOR_REGISTERS = 32 if HAS_AVX512 or IS_ARM else 16
