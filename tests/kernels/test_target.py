"""The width of the vectors, for each way of naming a processor."""

import pytest

from rgm.kernels import target

X86 = "x86_64-unknown-linux-gnu"
AVX512 = "skylake-avx512", "+avx,+avx2,+avx512f,+avx512vl,+fma,-sse4a"
AVX2 = "znver1", "+avx,+avx2,-avx512f,-avx512vl,+fma"


@pytest.mark.parametrize(
    ("host", "cpu", "features", "lanes"),
    [
        (AVX512, None, None, 16),
        (AVX2, None, None, 8),
        (AVX512, None, "+avx2,+fma", 8),
        (AVX512, None, "-avx512f", 8),
        (AVX512, None, "", 16),
        (AVX512, "haswell", None, 8),
        (AVX512, "x86-64-v3", "", 8),
        (AVX512, "nehalem", None, 4),
        (AVX512, "generic", "", 4),
        (AVX2, "skylake-avx512", None, 8),
        (AVX2, "skylake-avx512", "", 16),
    ],
)
def test_a_name_or_features_choose_the_width(host, cpu, features, lanes):
    assert target.lanes(X86, *target.choose(cpu, features, *host)) == lanes


@pytest.mark.parametrize(
    ("triple", "cpu", "lanes"),
    [
        ("aarch64-unknown-linux-gnu", "neoverse-v1", 4),
        ("arm64-apple-darwin", "apple-m1", 4),
        ("x86_64-pc-windows-msvc", "haswell", 8),
    ],
)
def test_the_width_on_other_systems(triple, cpu, lanes):
    assert target.lanes(triple, cpu, "") == lanes
