"""Races dusknet against the installed peers: network only, float32, seeded weights, outputs checked.

python benchmarks/race.py [CFG[:WxH[:BATCH[:THREADS]]] ...]
"""

import argparse
import os
import re
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx

from dusknet.engines.native import engine
from dusknet.engines.native.instruction_sets import host, target_for
from dusknet.export.onnx_graph import to_onnx
from dusknet.inference.model import Settings, seeded_model
from dusknet.layers.parameters import save

from peers import PEERS, Job
from timing import find_cfg, machine, ms, print_table, take_turns

STANDARD = ["yolov4-tiny", "yolov3-tiny", "yolov7-tiny", "yolov3", "yolov4", "yolo-fastest-1.1", "yolo-fastest-1.1-xl"]


def prepare(entry, threads, folder):
    name, size, batch, threads = re.fullmatch(r"(.*?)(?::(\d+x\d+|)(?::(\d+)(?::(\d+))?)?)?", entry).groups(threads)
    cfg = find_cfg(name)
    size = tuple(map(int, size.split("x"))) if "x" in str(size) else None
    model = seeded_model(cfg, Settings(size=size, threads=int(threads)))
    architecture, batch = model.architecture, int(batch) if isinstance(batch, str) else 1
    x = np.random.default_rng(0).random((batch, model.channels, *model.size[::-1]), np.float32)
    layers = [index - 1 for index in architecture.choose(None)]
    job = Job(cfg, folder / "net.weights", folder / "net.onnx", layers, x, model.threads)
    save(job.weights, architecture.specs_at(size), model.parameters, seen=0)
    net = architecture.build(size)
    proto = to_onnx({f"layer_{index}": net.outputs[index] for index in layers}, net.input, model.parameters, {})
    for value in (*proto.graph.input, *proto.graph.output):
        value.type.tensor_type.shape.dim[0].dim_value = batch
    onnx.save(proto, job.onnx)
    label = f"{cfg.stem} {model.size[0]}x{model.size[1]}"
    return label + f", batch {batch}" * (batch > 1) + ", 1 thread" * (model.threads == 1), model, job


def race(model, job, peers):
    runs, expected = {"dusknet": lambda: model.forward(job.x)}, model.forward(job.x, job.layers)
    for name in peers:
        try:
            run = PEERS[name](job)
            pairs = zip(run(), expected, strict=True)
            error = max(np.abs(np.reshape(got, ours.shape) - ours).max() / np.abs(ours).max() for got, ours in pairs)
        except ImportError:
            continue
        except Exception as failure:
            print(f"{name} cannot run {job.cfg.stem}: {failure}", file=sys.stderr)
            continue
        if error <= 1e-3:
            runs[name] = run
        else:
            print(f"{name} differs from dusknet by {error:.0e} on {job.cfg.stem}, and is left out", file=sys.stderr)
    return take_turns(runs)


def draw(results, names, title, path):
    from matplotlib.figure import Figure

    axes = Figure(figsize=(10, 3.6), layout="constrained").subplots()
    fastest = [min(time for name, time in times.items() if name != "dusknet") for times in results.values()]
    for index, name in enumerate(names):
        speeds = [best / times.get(name, np.inf) for best, times in zip(fastest, results.values(), strict=True)]
        places = np.arange(len(results)) + (index - (len(names) - 1) / 2) / (len(names) + 1)
        bars = axes.bar(places, speeds, 1 / (len(names) + 1), label=name, alpha=1 if name == "dusknet" else 0.5)
        if name == "dusknet":
            axes.bar_label(bars, fmt="%.2fx")
    axes.set_xticks(range(len(results)), [label.replace(" ", "\n", 1) for label in results], fontsize=8)
    axes.set(ylabel="Speed against the fastest peer", title=title, ymargin=0.1)
    axes.figure.legend(loc="outside right center", frameon=False)
    axes.figure.savefig(path, dpi=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", default=STANDARD, help="paths, or names of cfgs in ../shared")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--peers", type=lambda text: text.split(","), default=list(PEERS), help=",".join(PEERS))
    parser.add_argument("--avx2", action="store_true", help="hold dusknet and OpenVINO to AVX2, and race those two")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="also draw the results")
    arguments = parser.parse_args()
    if arguments.avx2:
        os.environ["ONEDNN_MAX_CPU_ISA"], arguments.peers = "AVX2", ["OpenVINO"]
        features = re.sub(r"\+(?=avx512|avx10)", "-", host().features)
        engine.host = lambda: target_for(host().triple, host().cpu, features)._replace(l2_bytes=host().l2_bytes)
    results = {}
    for entry in arguments.models:
        with tempfile.TemporaryDirectory() as folder:
            label, model, job = prepare(entry, arguments.threads, Path(folder))
            results[label] = race(model, job, arguments.peers)
            print(label, {name: ms(time) for name, time in results[label].items()}, file=sys.stderr)
    names = [name for name in ("dusknet", *PEERS) if any(name in times for times in results.values())]
    rows, ratios = [], []
    for label, times in results.items():
        ratios.append(min((t for name, t in times.items() if name != "dusknet"), default=np.nan) / times["dusknet"])
        rows.append([label, *(ms(times[name]) if name in times else "" for name in names), f"**{ratios[-1]:.2f}x**"])
    print(f"\n{machine(arguments.threads)}; milliseconds\n")
    print_table(["Model", *names, "Against the fastest"], rows)
    print(f"\nGeometric mean: {statistics.geometric_mean(ratios):.2f}x")
    if arguments.chart:
        draw(results, names, machine(arguments.threads), arguments.chart)


if __name__ == "__main__":
    main()
