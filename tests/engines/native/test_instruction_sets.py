"""Which row of the table a processor gets."""

import pytest

from dusknet.engines.native.instruction_sets import microkernels, target_for
from dusknet.engines.native.kernels.gemm.int16 import Int16
from dusknet.engines.native.kernels.gemm.microkernel import Float32


@pytest.mark.parametrize(
    ("triple", "features", "isa", "fast"),
    [
        ("x86_64-unknown-linux-gnu", "+avx2,+avx512f,+avx512bw", "AVX-512", [Float32, Int16]),
        ("x86_64-unknown-linux-gnu", "+avx2,+avx512f,-avx512bw", "AVX2", [Float32, Int16]),
        ("x86_64-pc-windows-msvc", "+avx2,-avx512f", "AVX2", [Float32, Int16]),
        ("x86_64-apple-darwin", "+avx,-avx2", "128-bit", [Float32]),
        ("arm64-apple-darwin", "", "NEON", [Float32]),
        ("riscv64-unknown-linux-gnu", "+v", "128-bit", [Float32]),
    ],
)
def test_a_processor_gets_the_first_row_that_it_can_run(triple, features, isa, fast):
    target = target_for(triple, "generic", features)
    assert (target.isa, microkernels(target, "exact"), microkernels(target, "fast")) == (isa, [Float32], fast)
