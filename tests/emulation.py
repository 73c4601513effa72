"""Runs a plan's NEON kernels under qemu-user, as a bare program with no C library."""

import shutil
import subprocess

import numpy as np

from dusknet.engines.native.codegen import cache, jit
from dusknet.engines.native.instruction_sets import target_for
from dusknet.engines.native.kernels.base import ARENA, FLAGS, SCRATCH
from dusknet.engines.native.runtime.dispatcher import COUNTER_STRIDE, Job, Lead
from dusknet.engines.native.schedule.call_table import Schedule
from dusknet.engines.native.tuning.cost_model import CostModel

NEON = target_for("aarch64-unknown-linux-gnu", "cortex-a72", "+neon")
TOOLS = ("qemu-aarch64", "aarch64-linux-gnu-as", "aarch64-linux-gnu-ld")
AVAILABLE = all(map(shutil.which, TOOLS))
_KERNEL_MARK = 1 << 60


def emulate(plan, inputs, output_shapes, folder):
    schedule = Schedule(plan.steps, CostModel(NEON, 2))
    generators = [*dict.fromkeys(schedule.kernels), Lead()]
    symbols = [cache.key_for(generator, NEON) for generator in generators]
    for generator, symbol in zip(generators, symbols, strict=True):
        (folder / f"{symbol}.o").write_bytes(jit.object_code(generator, NEON))
    table = schedule.table(lambda kernel: _KERNEL_MARK + generators.index(kernel))

    sizes = [int(np.prod(shape)) for shape in output_shapes]
    regions = [address.buffer.region for address in plan.arguments]
    given = {**plan.regions.constants, **dict(zip(regions, inputs, strict=False))}
    blank = {SCRATCH: schedule.scratch_bytes // 4, ARENA: schedule.arena_bytes // 4, FLAGS: 2}
    outputs = dict(zip(regions[len(inputs) :], sizes, strict=True))
    job = {
        Job.TABLE: "table", Job.COUNTERS: "counters", Job.REGIONS: "regions", Job.LAST_STAGE: len(schedule.stages),
        Job.THREADS: 1, Job.SPINS: 1, Job.TICKET: 1,
    }  # fmt: skip

    lines = [".global _start", "_start:", "ldr x0, =job", "ldr x1, =thread", f"bl {symbols[-1]}"]
    for region, size in outputs.items():
        lines += ["mov x0, 1", f"ldr x1, =region{region}", f"ldr x2, ={4 * size}", "mov x8, 64", "svc 0"]  # write
    lines += ["mov x0, 0", "mov x8, 93", "svc 0", ".data", ".balign 64", "thread: .quad 0"]  # exit
    lines += ["job:", *(f".quad {job.get(word, 0)}" for word in range(Job.SIZE))]
    lines += ["table:", *(f".quad {symbols[w - _KERNEL_MARK] if w >= _KERNEL_MARK else w}" for w in table.tolist())]
    lines += ["regions:", *(f".quad region{region}" for region in range(plan.regions.count))]
    lines += [f"counters: .zero {16 * COUNTER_STRIDE * len(schedule.stages)}"]
    for region, size in (blank | outputs).items():
        lines += [".balign 64", f"region{region}: .fill {size}, 4, 0x7fc00000"]  # NaN, so that junk shows
    for region, array in given.items():
        data = array.tobytes()
        used = len(data.rstrip(b"\0"))
        (folder / f"region{region}").write_bytes(data[:used] + bytes(min(len(data) - used, 1 << 18) + 64))
        lines += [".balign 64", f'region{region}: .incbin "region{region}"']
    (folder / "main.s").write_text("\n".join(lines) + "\n")

    emulator, assembler, linker = TOOLS
    subprocess.run([assembler, "main.s", "-o", "main.o"], cwd=folder, check=True)
    subprocess.run([linker, "main.o", *(f"{symbol}.o" for symbol in symbols), "-o", "main"], cwd=folder, check=True)
    result = subprocess.run([emulator, "./main"], cwd=folder, check=True, stdout=subprocess.PIPE, timeout=120)
    arrays = np.split(np.frombuffer(result.stdout, np.float32), np.cumsum(sizes)[:-1])
    return [array.reshape(shape) for array, shape in zip(arrays, output_shapes, strict=True)]
