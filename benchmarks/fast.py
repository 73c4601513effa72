"""Times precision="fast" beside "exact" and OpenVINO, and measures its error beside that of bfloat16.

python benchmarks/fast.py [CFG[:WxH[:BATCH[:THREADS]]] ...]

Where the processor has no bfloat16, OpenVINO cannot use it; the error is then that of PyTorch's emulation.
"""

import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

from dusknet.inference.model import Model
from dusknet.nn import Network

from peers import openvino
from race import STANDARD, prepare
from timing import machine, ms, print_table, take_turns

THREADS = 2


def emulated_bfloat16(job):
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
        return [
            y.float().numpy() for y in Network.load(job.cfg, job.weights).eval()(torch.from_numpy(job.x), job.layers)
        ]


def race(exact, job):
    fast = Model(exact.architecture, exact.parameters, exact.names, exact.settings._replace(precision="fast"))
    bfloat16, truth = openvino(job, "bf16"), exact.forward(job.x, job.layers)
    results = fast.forward(job.x, job.layers), bfloat16() if bfloat16 else emulated_bfloat16(job)
    errors = [max(np.linalg.norm(y - t) / np.linalg.norm(t) for y, t in zip(ys, truth, strict=True)) for ys in results]
    runs = {
        "fast": lambda: fast.forward(job.x),
        "exact": lambda: exact.forward(job.x),
        f"OpenVINO {'bfloat16' if bfloat16 else 'float32'}": bfloat16 or openvino(job),
    }
    return take_turns(runs), errors


def main():
    rows, ratios = [], []
    for entry in sys.argv[1:] or STANDARD[:5]:
        with tempfile.TemporaryDirectory() as folder:
            label, model, job = prepare(entry, THREADS, Path(folder))
            times, errors = race(model, job)
        ratios.append([time / times["fast"] for time in list(times.values())[1:]])
        rows.append(
            [label, *map(ms, times.values()), *(f"{r:.2f}x" for r in ratios[-1]), *(f"{e:.0e}" for e in errors)]
        )
    print(f"\n{machine(THREADS)}; milliseconds, and relative RMS errors\n")
    print_table(["Model", *times, "Against exact", "Against OpenVINO", "Error", "bfloat16's error"], rows)
    print("\nGeometric means:", *(f"{statistics.geometric_mean(column):.2f}x" for column in zip(*ratios, strict=True)))


if __name__ == "__main__":
    main()
