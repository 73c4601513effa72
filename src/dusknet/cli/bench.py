import statistics
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, TypeVar

from typer import Option

from dusknet.cli import options
from dusknet.cli.terminal import counted, say, show_table

if TYPE_CHECKING:
    from dusknet.engines.base import Timing

T = TypeVar("T")


def bench(
    cfg: options.Cfg = None,
    weights: options.Weights = None,
    names: options.Names = None,
    batch: Annotated[int, Option(min=1, help="Pictures in each call.")] = 1,
    seconds: Annotated[float, Option(min=0, help="How long to measure.")] = 2.0,
    profile: Annotated[bool, Option(help="Show where the native engine's time goes.")] = True,
    size: options.Size = None,
    engine: options.Engine = "native",
    device: options.Device = "cpu",
    precision: options.Precision = "exact",
    threads: options.Threads = None,
) -> None:
    """Time the network alone, layer by layer. Without weights it runs on seeded ones."""
    import numpy as np

    from dusknet.engines.native.target import host
    from dusknet.graph.passes import flops_by_layer
    from dusknet.loading import cfg_and_weights
    from dusknet.model import Settings, load, seeded_model

    cfg, weights = cfg_and_weights(cfg, weights)
    settings = Settings(options.parse_size(size), None, engine, device, precision, threads)
    model = load(cfg, weights, names, **settings._asdict()) if weights else seeded_model(cfg, settings)
    x = np.random.default_rng(0).random((batch, model.channels, *model.size[::-1]), np.float32)
    flops = flops_by_layer(model.architecture.build(model.size).outputs)

    def timed() -> float:
        start = time.perf_counter()
        model.forward(x, steps=1)
        return time.perf_counter() - start

    each = statistics.median(_repeat(timed, seconds)) / batch
    if profile and engine == "native":
        _show_profile(_repeat(model.profile, seconds / 2), [layer.kind for layer in model.architecture.layers])
    where = f"{host().name}, {counted(model.threads, 'thread')}" if engine == "native" else f"torch on {device}"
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
    times = [statistics.median(timing.seconds for timing in stage) for stage in zip(*runs, strict=True)]
    rows = []
    for (layers, kernels, _), seconds in zip(runs[0], times, strict=True):
        first, last = min(layers), max(layers)
        span = f"{first}-{last}" if last > first else first
        rows.append((span, kinds[first], ", ".join(kernels), f"{1e3 * seconds:.3f}", f"{seconds / sum(times):.1%}"))
    show_table([">layer", "kind", "kernels", ">ms", ">share"], rows)
