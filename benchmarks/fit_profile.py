"""Fits the cost model's prices to this machine, and prints a profile for engines/native/tuning/profiles.py.

python benchmarks/fit_profile.py [--variants 12] [--threads 2] [CFG[:WxH] ...]

It times a spread of candidates for every convolution of the networks, each within its whole network, in float32 and
int16; and for their weight gradients. Only the differences among one problem's candidates decide a choice, so those
are what it fits. A third of the problems are held out, to judge the present and the fitted prices by: the regret is
the time of the candidates that they choose, over that of the fastest ones timed.

A price that only scheduling uses (`barrier`, `l2_byte`...) decides no such choice, and stays as it is.
"""

import argparse
import random
import sys

import numpy as np
from scipy.optimize import least_squares

from dusknet.engines.native.autotune import time_configs
from dusknet.engines.native.engine import NativeEngine
from dusknet.engines.native.instruction_sets import host
from dusknet.engines.native.tuning.cost_model import CostModel
from dusknet.engines.native.tuning.profiles import Profile, profile_for
from dusknet.engines.native.tuning.search import ranked
from dusknet.graph.gradient_ops import WeightGradient
from dusknet.graph.ops import Conv, Input
from dusknet.graph.tensor import Tensor, toposort
from dusknet.layers.architecture import Architecture
from dusknet.layers.parameters import seeded

from timing import find_cfg, machine

NETWORKS = ["yolov4-tiny", "yolov3-tiny:608x352", "yolov7-tiny:320x256"]
TRAINING_BATCH = 4
PRIOR_WEIGHT = 0.3
"""How firmly a price stays where it is, when the timings say little about it."""


def weight_gradients(graph):
    """A graph with the weight gradient of each distinct dense convolution."""
    convolutions = (y for y in toposort(graph) if isinstance(y.op, Conv) and y.op.groups == 1)
    distinct = dict.fromkeys((y.op.rows, y.op.columns, y.inputs[0].shape, y.shape) for y in convolutions)
    return [
        Tensor(WeightGradient(rows, columns), Tensor(Input(f"x{i}"), shape=x), Tensor(Input(f"g{i}"), shape=g))
        for i, (rows, columns, x, g) in enumerate(distinct)
    ]


def measure(entry, variants, threads):
    """For each problem of a network: the problem, the kernels that were timed, and their seconds."""

    def shortlist(problem):
        best, *others = ranked(problem)
        others = others[: 6 * variants]  # the hopeless ones would teach nothing about close calls
        return [best, *random.Random(0).sample(others, min(len(others), variants - 1))]

    name, _, size = entry.partition(":")
    architecture, size = Architecture(find_cfg(name)), tuple(map(int, size.split("x"))) if size else None
    outputs, parameters = architecture.build(size).outputs, seeded(architecture.specs_at(size))
    graph, times = [outputs[index] for index in architecture.choose(None)], {}
    for precision in ("fast", "exact"):
        engine = NativeEngine(parameters, threads, precision)
        times |= time_configs(engine, engine.optimize(graph), shortlist, variants)
    times |= time_configs(engine, weight_gradients(graph), shortlist, variants, TRAINING_BATCH)
    print(f"{entry}: {sum(map(len, times.values()))} kernels of {len(times)} problems", file=sys.stderr)
    return [(p, list(map(p.kernel, seconds)), np.array(list(seconds.values()))) for p, seconds in times.items()]


def cycles(sample, prices):
    problem, kernels, _ = sample
    model = CostModel(problem.target, problem.threads, prices)
    return np.array([model.cycles_with_preparation(kernel, problem.weights_vary) for kernel in kernels])


def regret(samples, prices):
    return sum(s[2][cycles(s, prices).argmin()] for s in samples) / sum(s[2].min() for s in samples)


def fit(samples, start):
    """Each price is the present one times a factor, whose logarithm is fitted. `multiply_add` sets the unit."""
    names = [name for name in Profile._fields if name != "multiply_add"]

    def prices(logs):
        return start._replace(**{n: (getattr(start, n) or 0.1) * np.exp(x) for n, x in zip(names, logs, strict=True)})

    def residuals(logs):
        errors = [np.log(cycles(sample, prices(logs)) / sample[2]) for sample in samples]
        return np.concatenate([*(error - error.mean() for error in errors), PRIOR_WEIGHT * logs])

    result = least_squares(residuals, np.zeros(len(names)), loss="soft_l1", f_scale=0.1, max_nfev=12)
    return Profile(*(float(f"{price:.3g}") for price in prices(result.x)))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", default=NETWORKS, help="paths, or names of cfgs in ../shared")
    parser.add_argument("--variants", type=int, default=12, help="candidates to time for each problem")
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()
    samples = [s for entry in arguments.models for s in measure(entry, arguments.variants, arguments.threads)]
    held_out, present = samples[::3], profile_for(host())
    fitted = fit([sample for index, sample in enumerate(samples) if index % 3], present)
    print(f"{machine(arguments.threads)}\n\n{fitted}\n")
    print(f"Regret on held-out problems: {regret(held_out, present):.3f} now, {regret(held_out, fitted):.3f} fitted")


if __name__ == "__main__":
    main()
