"""Times inference and training on a GPU, beside a plain PyTorch model, eager and under torch.compile.

python benchmarks/gpu.py [--cfg CFG] [--device cuda]

It needs nothing but the checkout: weights are seeded, and pictures generated. Inference goes from an array on
the host to arrays on the host. dusknet's training is a whole iteration; the plain model's is the bare step.
Most of its few minutes go to torch.compile.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import dusknet
from dusknet.data.adapt import TEMPLATES
from dusknet.layers.architecture import Architecture
from dusknet.layers.parameters import save, seeded
from dusknet.nn import Network
from dusknet.training.loop import Training
from dusknet.training.options import Options

from plain import Plain, bare_step
from timing import ms, print_table, take_turns

PRECISIONS = {"exact": 1e-2, "fast": 3e-2}
"""With the difference from the plain model that each may have. On a GPU that one rounds to TF32."""


def plain_models(network, device):
    model = Plain(network).to(device, memory_format=torch.channels_last)
    return {"eager": model, "torch.compile": torch.compile(model, dynamic=False)}


def warmed(runs, device):
    """Past compiling and recording; and each waits for its device."""

    def waiting(run):
        def call():
            run()
            torch.zeros(1, device=device).item()

        for _ in range(5):
            call()
        return call

    return {name: waiting(run) for name, run in runs.items()}


def inference(cfg, weights, device, batch):
    network, runs = Network.load(cfg, weights), {}
    x = np.random.default_rng(0).random((batch, *network.architecture.input_shape()), np.float32)

    @torch.inference_mode()
    def run_plain(model):
        return [y.cpu().numpy() for y in model(torch.from_numpy(x).to(device, memory_format=torch.channels_last))]

    plain = {name: model.eval() for name, model in plain_models(network, device).items()}
    layers = plain["eager"].results
    for precision, tolerance in PRECISIONS.items():
        model = dusknet.load(cfg, weights, engine="torch", device=device, precision=precision)
        runs[precision] = lambda model=model: model.forward(x, layers)
        for got, expected in zip(runs[precision](), run_plain(plain["eager"]), strict=True):
            assert np.abs(got - expected).max() < tolerance * np.abs(expected).max()
    runs |= {name: lambda m=m: run_plain(m) for name, m in plain.items()}
    return take_turns(warmed(runs, device), seconds=0.2)


def write_dataset(folder, classes):
    random = np.random.default_rng(0)
    (folder / "pictures").mkdir()
    for number in range(64):
        coarse = Image.fromarray(random.integers(256, size=(12, 16, 3), dtype=np.uint8))
        coarse.resize((640, 480)).save(folder / f"pictures/{number}.jpg")
        boxes = np.column_stack(
            [np.arange(number, number + 6) % classes, random.uniform(0.2, 0.6, (6, 4)) / (1, 1, 2, 2)]
        )
        np.savetxt(folder / f"pictures/{number}.txt", boxes, "%d %.4f %.4f %.4f %.4f")
    (folder / "set.names").write_text("".join(f"class{index}\n" for index in range(classes)))
    (folder / "set.data").write_text(f"classes={classes}\ntrain=pictures\nnames=set.names\n")
    return folder / "set.data"


def training(cfg, data, device, folder):
    runs = {}
    for precision in PRECISIONS:
        run = Training(data, cfg, Options(backup=folder / precision, seed=0, device=device, precision=precision))
        runs[precision] = iter(run).__next__
    x = torch.rand(run.task.per_pass, *run.architecture.input_shape()).to(device, memory_format=torch.channels_last)
    runs |= {name: bare_step(m, x, run.task.subdivisions) for name, m in plain_models(run.network, device).items()}
    return take_turns(warmed(runs, device), seconds=0.5)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cfg", type=Path, default=TEMPLATES["compact"], help="a detector")
    parser.add_argument("--device", default="cuda")
    arguments = parser.parse_args()
    torch.backends.cudnn.benchmark = True
    device, architecture = arguments.device, Architecture(arguments.cfg)
    with tempfile.TemporaryDirectory() as name:
        folder, specs = Path(name), architecture.specs_at(None)
        save(weights := folder / "net.weights", specs, seeded(specs), seen=0)
        results = {f"Inference, batch {n}": inference(arguments.cfg, weights, device, n) for n in (1, 32)}
        results["Training"] = training(arguments.cfg, write_dataset(folder, architecture.classes), device, folder)
    print(
        f"\n{torch.cuda.get_device_name(device) if 'cuda' in device else device}, {arguments.cfg.stem}; milliseconds\n"
    )
    rows = [[job, *map(ms, times.values()), f"{times['eager'] / times['fast']:.2f}x"] for job, times in results.items()]
    print_table(["", *results["Training"], "fast against eager"], rows)


if __name__ == "__main__":
    main()
