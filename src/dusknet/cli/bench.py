"""Time a network alone, layer by layer. Without weights it runs on seeded ones."""

import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from dusknet.cli import options
from dusknet.cli.terminal import counted, say, show_table
from dusknet.errors import DusknetError

if TYPE_CHECKING:
    from dusknet.engines.base import Timing
    from dusknet.engines.native.engine import NativeEngine
    from dusknet.engines.native.schedule.plan import Stage
    from dusknet.inference.model import Model

T = TypeVar("T")


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("--batch", type=options.count, default=1, help="pictures in each call (default: 1)")
    parser.add_argument("--seconds", type=float, default=2, help="how long to measure (default: 2)")
    either = parser.add_mutually_exclusive_group().add_argument
    either("--tune", action="store_true", help="first time each layer's best few kernels, and keep the winners")
    either("--plan", action="store_true", help="print each stage's kernels and their parameters instead")
    either("--assembly", type=options.natural, metavar="LAYER", help="print the machine code of a layer instead")
    options.add_model(parser)
    options.add_engine(parser)


def run(arguments: Namespace) -> None:
    import numpy as np

    from dusknet.graph.passes import flops_by_layer
    from dusknet.inference.loading import find_files
    from dusknet.inference.model import Settings, seeded_model

    cfg, weights, _ = find_files(arguments.model or arguments.cfg, arguments.weights)

    def load() -> "Model":
        return options.load_model(arguments) if weights else seeded_model(cfg, Settings(**options.settings(arguments)))

    model = load()
    if arguments.plan or arguments.assembly is not None:
        return _show_plan(model) if arguments.plan else _show_assembly(model, arguments.assembly)
    if arguments.tune:
        _tune(model)
        model = load()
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
    say(
        f"{cfg.stem} at {model.size[0]}x{model.size[1]}, {model.engine}: {1e3 * each:.2f} ms a picture, "
        f"{1 / each:.1f} a second, as if {flops.total() / each / 1e9:.0f} GFLOP/s"
    )
    return None


def _native(model: "Model") -> tuple["NativeEngine", "list[Stage]"]:
    from dusknet.engines.native.engine import NativeEngine, NativeExecutable

    executable, _ = model.runner.compiled(model.architecture.choose(None))
    if not (isinstance(model.engine, NativeEngine) and isinstance(executable, NativeExecutable)):
        raise DusknetError("--tune, --plan and --assembly are for the native engine; leave out --engine and --device")
    return model.engine, executable.program.schedule.stages


def _tune(model: "Model") -> None:
    from dusknet.engines.native.autotune import tune

    changed, problems, gain = tune(_native(model)[0], model.runner.graph(model.architecture.choose(None))[0])
    say(f"Tuned {counted(problems, 'shape')} of convolution: {changed} changed kernel, for {gain:.3f} times the speed.")


def _show_plan(model: "Model") -> None:
    rows = (
        (number, len(stage.tasks), step.layer or 0, step.label, step.choice[1] if step.choice else "")
        for number, stage in enumerate(_native(model)[1])
        for step in stage.steps
    )
    show_table([">stage", ">tasks", ">layer", "kernel", "config"], rows)


def _show_assembly(model: "Model", layer: int) -> None:
    from dusknet.engines.native.codegen.jit import assembly
    from dusknet.engines.native.schedule.plan import Step

    engine, stages = _native(model)
    steps = [step for stage in stages for step in stage.steps if isinstance(step, Step) and step.layer == layer]
    if not steps:
        raise DusknetError(f"layer {layer} has no kernel of its own; --plan shows the layers that have")
    for step in steps:
        print(f"# {step.label}\n{assembly(step.kernel, engine.target)}")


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
