"""calc_anchors, partial, rnn generate, ops and speed."""

import os
import re
import sys
import time
from pathlib import Path

import numpy as np

from dusknet.compat.command.arguments import Arguments
from dusknet.compat.command.outputs import writing_fixed_name
from dusknet.data.anchors import find_anchors
from dusknet.errors import DusknetError
from dusknet.formats.outputs import writing
from dusknet.formats.weights import read_weights
from dusknet.graph.passes import flops_by_layer
from dusknet.inference.generate import generate
from dusknet.inference.model import Settings, seeded_model
from dusknet.layers import parameters
from dusknet.layers.architecture import Architecture


def calc_anchors(arguments: Arguments, data: str) -> None:
    # Only hank-ai's fork can do without a size, and its default is 6 clusters where AlexeyAB's is 5.
    count = arguments.get("num_of_clusters", 5 if arguments["width"] and arguments["height"] else 6)
    size, files = (arguments.get("width", 416), arguments.get("height", 416)), arguments.data_file(data)
    samples = files.detector_samples("train", files.count("classes"))
    print(f"\n num_of_clusters = {count}, width = {size[0]}, height = {size[1]} ")
    print(f" read labels from {len(samples)} images ")
    anchors, labels = find_anchors(samples, count, size), np.concatenate([sample.labels for sample in samples])
    counts = np.bincount(labels[:, 0].astype(int), minlength=files.count("classes") or 0)
    counters = "counters_per_class = " + ", ".join(map(str, counts))
    text = ", ".join(f"{w:3.0f},{h:3.0f}" if size[0] > 32 else f"{w:2.4f},{h:2.4f}" for w, h in anchors.sizes)
    for name, content in (("counters_per_class.txt", counters), ("anchors.txt", text)):
        with writing_fixed_name(Path(name)) as draft:
            draft.write_text(content)
    print(f"\n{counters}\n\n avg IoU = {100 * anchors.fit:2.2f} % \n\nSaving anchors to the file: anchors.txt ")
    print(f"anchors = {text}")
    if arguments["show"]:
        from dusknet.evaluation.plots import plot

        with plot(Path("cloud.png"), (6, 6), writing_fixed_name) as axes:
            axes.scatter(labels[:, 3] * size[0], labels[:, 4] * size[1], s=2, alpha=0.4)
            axes.scatter(*anchors.sizes.T, color="tab:red")
            axes.set(xlabel="width", ylabel="height")


def partial(arguments: Arguments, cfg: str, weights: str, out: str, count: str) -> None:
    if not re.fullmatch("[0-9]{1,9}", count):
        raise DusknetError(f"{count} is not a number of layers; usage: darknet partial CFG WEIGHTS OUT N")
    if os.path.realpath(out) in map(os.path.realpath, (cfg, weights)):
        raise DusknetError(f"{out}: this is an input; choose another name")
    specs = Architecture(Path(cfg)).specs_at(None)
    arrays = parameters.unpack(specs, read_weights(Path(weights)), partial=True)
    kept = [spec for spec in specs if spec.layer < int(count)]
    if missing := [spec.layer for spec in kept if spec.name not in arrays]:
        raise DusknetError(f"{weights}: it ends before layer {missing[0]}")
    with writing(Path(out)) as draft:
        parameters.save(draft, kept, arrays, seen=0)
    print(f"Saving weights to {out}", file=sys.stderr)


def generate_text(arguments: Arguments, cfg: str, weights: str) -> None:
    prompt, model = os.fsencode(arguments.get("seed", "\n\n")), arguments.model(None, cfg, weights)
    seed = None if arguments["srand"] is None else abs(arguments["srand"])
    text = bytes(generate(model, prompt, arguments.get("len", 1000), arguments.get("temp", 0.7), seed))
    sys.stdout.buffer.write(prompt + text + b"\n")


def operations(arguments: Arguments, cfg: str) -> None:
    count = flops_by_layer(Architecture(Path(cfg)).build().outputs).total()
    print(f"Floating Point Operations: {count}\nFloating Point Operations: {count / 1e9:.2f} Bn")


def speed(arguments: Arguments, cfg: str, count: str = "1000") -> None:
    if not re.fullmatch("[1-9][0-9]{0,8}", count):
        raise DusknetError(f"{count} is not a number of runs; usage: darknet speed CFG [COUNT]")
    model = seeded_model(cfg, Settings())
    x, start = np.zeros((1, model.channels, *model.size[::-1]), np.float32), time.perf_counter()
    for _ in range(int(count)):
        model.forward(x, steps=1)
    seconds = time.perf_counter() - start
    print(f"\n{count} evals, {seconds:f} Seconds")
    print(f"Speed: {seconds / int(count):f} sec/eval\nSpeed: {int(count) / seconds:f} Hz")
