"""The cost model's prices, in one profile for each processor family. benchmarks/fit_profile.py fits a new one."""

import re
from typing import NamedTuple

from dusknet.engines.native.codegen.target import Target


class Profile(NamedTuple):
    """Prices in cycles. The defaults were fitted on Zen 3, with AVX2."""

    # One k step of a microkernel
    multiply_add: float = 0.5
    load: float = 0.5
    latency: float = 4.5  # of a multiply-add, which is the least that a step can take
    load_stall: float = 0.05  # added for each load, and twice for a load of B, which comes from further away
    # Around a direct convolution's microkernel
    register_tile: float = 10  # to start and finish one
    window_address: float = 4  # for each row of A that needs an address of its own
    # Quantization
    quantized_row: float = 12  # to find the scale of a row of A
    quantized_vector: float = 1.5  # to scale and round a vector of it
    dequantized_vector: float = 1.25  # to take an accumulator back to float32
    # Winograd convolution, for each vector that is stored
    input_transform: float = 4
    filter_transform: float = 2.1
    spilled_filter_transform: float = 0  # more, if the transformed filters do not stay in L2
    output_transform: float = 2.5
    accumulator_store: float = 1.1  # at the end of a block of channels
    # Winograd weight gradients, for each vector that is stored
    gradient_transform: float = 5
    spilled_gradient_transform: float = 6  # more, if the points do not stay in L2
    tap_transform: float = 3
    # Memory, for each byte
    l2_byte: float = 1 / 64  # moved within the threads' own caches
    l3_byte: float = 1 / 8  # moved beyond them
    streamed_byte: float = 0.0125  # read from beyond L2 behind a GEMM
    spilled_byte: float = 0.075  # written beyond L2
    shared_byte: float = 0.2  # written in one stage and read in the next
    partial_sum_byte: float = 0.125  # written by one k split and added to the others
    memory_byte: float = 0.25  # read from main memory, with nothing else to do
    hidden_memory_byte: float = 0.025  # read from main memory behind a GEMM
    # Kernels without a GEMM, and epilogues
    vector_load: float = 0.6
    vector_op: float = 0.3
    copied_element: float = 0.5
    # Threads
    barrier: float = 2500  # between two stages
    extra_stage: float = 5000  # for a convolution that needs a second one
    smallest_task: float = 10_000  # less work is not worth handing to another thread


OPS_PER_FUNCTION = {"exp": 17, "sigmoid": 27, "tanh": 33, "power": 40, "divide": 10, "sqrt": 13}
"""The price of each slow function of an epilogue, in multiples of `vector_op`."""

ZEN_3 = Profile()
ZEN_5 = Profile(
    input_transform=1.9,
    filter_transform=2.6,
    spilled_filter_transform=1.4,
    output_transform=2.9,
    accumulator_store=0.6,
    streamed_byte=0.01125,
    spilled_byte=0.03,
    hidden_memory_byte=0.0125,
)

FAMILIES = {"AVX-512 .*": ZEN_5, ".*": ZEN_3}
"""Patterns of an instruction set and LLVM's name for the CPU; the first match counts. Intel and Arm have no fit yet."""


def profile_for(target: Target) -> Profile:
    return next(profile for pattern, profile in FAMILIES.items() if re.match(pattern, f"{target.isa} {target.cpu}"))
