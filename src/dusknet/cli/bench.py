"""Time a network alone, layer by layer. Without weights it runs on seeded ones."""

import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from dusknet.cli import options
from dusknet.cli.terminal import counted, say, show_table

if TYPE_CHECKING:
    from dusknet.engines.base import Timing

T = TypeVar("T")


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("--batch", type=options.count, default=1, help="pictures in each call (default: 1)")
    parser.add_argument("--seconds", type=float, default=2, help="how long to measure (default: 2)")
    options.add_model(parser)
    options.add_engine(parser)


def run(arguments: Namespace) -> None:
    import numpy as np

    from dusknet.engines.native.codegen.target import host
    from dusknet.graph.passes import flops_by_layer
    from dusknet.inference.loading import find_files
    from dusknet.inference.model import Settings, seeded_model

    cfg, weights, _ = find_files(arguments.model or arguments.cfg, arguments.weights)
    model = options.load_model(arguments) if weights else seeded_model(cfg, Settings(**options.settings(arguments)))
    batch, seconds, native = arguments.batch, arguments.seconds, model.settings.engine == "native"
    x = np.random.default_rng(0).random((batch, model.channels, *model.size[::-1]), np.float32)
    flops = flops_by_layer(model.architecture.build(model.size).outputs)

    def timed() -> float:
        start = time.perf_counter()
        model.forward(x, steps=1)
        return time.perf_counter() - start

    each = np.median(_repeat(timed, seconds)) / batch
    if native:
        _show_profile(_repeat(model.profile, seconds / 2), [layer.kind for layer in model.architecture.layers])
    where = f"{host().name}, {counted(model.threads, 'thread')}" if native else f"torch on {arguments.device}"
    say(
        f"{cfg.stem} at {model.size[0]}x{model.size[1]}, {where}: {1e3 * each:.2f} ms a picture, "
        f"{1 / each:.1f} a second, as if {flops.total() / each / 1e9:.0f} GFLOP/s"
    )


def _repeat(measure: Callable[[], T], seconds: float) -> list[T]:
    measure()  # the first run also maps memory
    results, end = [measure()], time.perf_counter() + seconds
    while time.perf_counter() < end:
        results.append(measure())
    return results


def _show_profile(runs: "list[list[Timing]]", kinds: list[str]) -> None:
    import statistics

    times = [statistics.median(timing.seconds for timing in stage) for stage in zip(*runs, strict=True)]
    rows = []
    for (layers, kernels, _), seconds in zip(runs[0], times, strict=True):
        first, last = min(layers), max(layers)
        span = f"{first}-{last}" if last > first else first
        rows.append((span, kinds[first], ", ".join(kernels), f"{1e3 * seconds:.3f}", f"{seconds / sum(times):.1%}"))
    show_table([">layer", "kind", "kernels", ">ms", ">share"], rows)
