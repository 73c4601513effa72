"""Times a whole training iteration beside plain PyTorch's bare channels-last step: no loading, no real loss.

python benchmarks/training.py [DATA CFG...]
"""

import sys
import tempfile
from pathlib import Path

import torch

from dusknet.engines.torch.engine import use_threads
from dusknet.training.loop import Training
from dusknet.training.options import Options

from plain import Plain, bare_step
from timing import SHARED, machine, ms, print_table, take_turns

THREADS = 2


def race(data, cfg, backup):
    training = Training(data, cfg, Options(backup=backup, seed=0, device="cpu", threads=THREADS))
    iterations, task = iter(training), training.task
    plain = Plain(training.network).to(memory_format=torch.channels_last)
    x = torch.rand(task.per_pass, *training.architecture.input_shape()).contiguous(memory_format=torch.channels_last)
    step = bare_step(plain, x, task.subdivisions)

    def theirs():
        use_threads(THREADS)  # dusknet leaves PyTorch with one
        step()

    times = take_turns({"dusknet": lambda: next(iterations), "plain": theirs}, seconds=2.5)
    label = f"{cfg.stem} {x.shape[3]}x{x.shape[2]}, batch {task.rows}"
    return [label, ms(times["dusknet"]), ms(times["plain"]), f"**{times['plain'] / times['dusknet']:.2f}x**"]


def main():
    bccd = SHARED / "data" / "bccd"
    data, *cfgs = map(Path, sys.argv[1:] or [bccd / "bccd.data", bccd / "bccd-tiny.cfg", bccd / "bccd-finetune.cfg"])
    with tempfile.TemporaryDirectory() as backup:
        rows = [race(data, cfg, Path(backup)) for cfg in cfgs]
    print(f"{machine(THREADS)}; milliseconds\n")
    print_table(["Recipe", "dusknet, whole iteration", "PyTorch, bare step", "Speed"], rows)


if __name__ == "__main__":
    main()
