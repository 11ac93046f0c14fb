"""The processor that kernels are built for. numba's NUMBA_CPU_NAME and NUMBA_CPU_FEATURES choose another."""

import llvmlite.binding as llvm
from numba.core import codegen, config

TRIPLE: str = llvm.get_process_triple()
CPU: str = llvm.get_host_cpu_name() if config.CPU_NAME is None else config.CPU_NAME
FEATURES: str = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES

_ENABLED = set(FEATURES.split(","))
IS_ARM = TRIPLE.startswith(("aarch64", "arm64")) or "+neon" in _ENABLED
IS_X86 = TRIPLE.startswith("x86_64") and not IS_ARM
HAS_AVX512 = "+avx512f" in _ENABLED

LANES = 16 if HAS_AVX512 else 8 if "+avx" in _ENABLED else 4
VECTOR_REGISTERS = 32 if HAS_AVX512 or IS_ARM else 16
