"""The machine code of the GEMM's inner loop."""

import re

import pytest

from dusknet.engines.native.codegen.jit import assembly

from graphs import FOREIGN, chosen_kernel, foreign_assembly


@pytest.mark.parametrize(("name", "register"), [("AVX-512", "zmm"), ("AVX2", "ymm"), ("NEON", r"v\d+\.4s")])
@pytest.mark.parametrize("size", [1, 3], ids=["direct", "winograd"])
def test_accumulators_stay_in_full_width_registers(name, register, size):
    blocks = re.split(r"^\.LBB\w+:", foreign_assembly(chosen_kernel(FOREIGN[name], size), name), flags=re.MULTILINE)
    loops = [re.split(r"^\s+(?:j\w+|b\.\w+)\s", block, flags=re.MULTILINE)[0] for block in blocks]
    hottest = max(loops, key=lambda code: len(re.findall("vfmadd|fmla", code)))
    assert re.search(register, hottest)
    assert not re.search(r"mm\d+.*\(%rsp\)|\(%rsp\).*mm\d|q\d+, \[(sp|x29)", hottest)


def test_on_zen_3_a_shift_makes_room_for_each_store():
    zen_3 = FOREIGN["AVX2"]._replace(cpu="znver3")
    kernel = chosen_kernel(zen_3, 1)
    assert assembly(kernel, zen_3).count("vpsrld") == kernel.microkernel.mr * kernel.microkernel.vectors
