"""Times each of the five core layers alone, beside PyTorch eager in the better of its two memory layouts.

dusknet's time is that of the layer's own kernels, between maps in the engine's layout, as inside a network.
It includes one call from Python, which a network pays once and not for each layer.
"Copy" is a plain copy, by PyTorch, of as many bytes as the layer must read and write.

python benchmarks/core_layers.py
"""

import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import torch
import torch.nn.functional as F

from dusknet.engines.native.schedule import stages
from dusknet.engines.native.schedule.row_fusion import fusable
from dusknet.inference.model import Settings, seeded_model

from timing import machine, ms, print_table, seconds_for, take_turns

THREADS = 2
SIZES = {"small": (64, 26), "large": (128, 152)}
SOURCES = "[activation] activation=relu [route] layers=0 [activation] activation=tanh [activation] activation=loggy"
"""Makes three maps: layers 0, 2 and 3."""


def lrn(c):
    squares = F.pad(c * c, (0, 0, 0, 0, 2, 2))
    energy = F.avg_pool3d(squares[:, None], (5, 1, 1), 1, divisor_override=1)[:, 0] - squares[:, 4:5]
    return c * (1 + 1e-4 * energy) ** -0.75


# The section, the same in PyTorch, and the maps that it reads and writes.
LAYERS = {
    "sam": ("[sam] from=0 activation=leaky", lambda a, b, c, w: F.leaky_relu_(c * a, 0.1), 3),
    "shortcut": (
        "[shortcut] from=0,2 weights_type=per_channel",
        lambda a, b, c, w: (c * w[0]).addcmul_(a, w[1]).addcmul_(b, w[2]),
        4,
    ),
    "normalization": ("[normalization]", lambda a, b, c, w: lrn(c), 2),
    "route": ("[route] layers=0,2,3", lambda a, b, c, w: torch.cat([a, b, c], 1), 6),
    "route, copying": ("[route] layers=0,2,3 groups=2", lambda *x: torch.cat([m.chunk(2, 1)[0] for m in x[:3]], 1), 3),
    "maxpool 2/2": ("[maxpool] size=2 stride=2", lambda a, b, c, w: F.max_pool2d(c, 2), 1.25),
    "maxpool 9/1": ("[maxpool] size=9 stride=1", lambda a, b, c, w: F.max_pool2d(c, 9, 1, 4), 2),
}


def is_own(step):
    return step.layer == 4 and step.label != "to NCHW"


def race(section, eager, maps, channels, side, folder):
    cfg = folder / "net.cfg"
    cfg.write_text("\n".join(f"[net] width={side} height={side} channels={channels} {SOURCES} {section}".split()))
    x, layers = np.random.default_rng(0).random((1, channels, side, side), np.float32), [0, 2, 3, 4]
    # Fused with its neighbours, as it normally is, the layer would have no time of its own.
    with mock.patch.object(stages, "fusable", lambda step, model: fusable(step, model) if is_own(step) else None):
        model = seeded_model(cfg, Settings(threads=THREADS))
        *sources, ours = map(torch.from_numpy, model.forward(x, layers))
    weights = torch.from_numpy(model.parameters.get("layers.4.weight", np.ones((3, 1))))[..., None, None]
    torch.testing.assert_close(eager(*sources, weights), ours, rtol=1e-4, atol=1e-5)
    last = [source.contiguous(memory_format=torch.channels_last) for source in sources]
    origin, copy = torch.ones(2, int(x.size * maps / 2))

    program = model.runner.compiled(tuple(layers))[0].program
    own = [index for index, stage in enumerate(program.schedule.stages) if is_own(stage.steps[0])]

    def own_kernels(count):
        with model.engine.acquire(program) as (workspace, _):
            workspace._reset()
            return seconds_for(lambda: workspace._run_stages(own[0], own[0] + count)) if own else 0

    runs = {
        "dusknet": lambda: own_kernels(len(own) and own[-1] + 1 - own[0]),
        "call": lambda: own_kernels(0),
        "planar": lambda: seconds_for(lambda: eager(*sources, weights)),
        "last": lambda: seconds_for(lambda: eager(*last, weights)),
        "copy": lambda: seconds_for(lambda: copy.copy_(origin)),
    }
    times = take_turns(runs, rounds=3, seconds=0.15, measure=lambda run: run())
    return times["dusknet"], times["call"], min(times["planar"], times["last"]), times["copy"]


def main():
    torch.set_num_threads(THREADS)
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for name, layer in LAYERS.items():
            for channels, side in SIZES.values():
                ours, call, eager, copy = race(*layer, channels, side, Path(folder))
                ratio = f"{eager / ours:.1f}x" if ours else "no work"
                rows.append([f"{name}, {side}x{side}x{channels}", ms(ours), ms(call), ms(eager), ms(copy), ratio])
    print(f"{machine(THREADS)}; milliseconds\n")
    print_table(["Layer", "dusknet", "Of that, the call", "PyTorch", "Copy", "Against PyTorch"], rows)


if __name__ == "__main__":
    main()
