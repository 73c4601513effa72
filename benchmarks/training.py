"""Times a whole training iteration beside plain PyTorch's bare channels-last step: no loading, no real loss.

python benchmarks/training.py [DATA CFG]
"""

import sys
import tempfile
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn

from dusknet.train.loop import Options, Training

from timing import SHARED, machine, ms, print_table, take_turns

THREADS = 2


class Plain(nn.Module):
    """The network as one would write it by hand, up to its heads."""

    def __init__(self, architecture):
        super().__init__()
        self.layers, self.blocks = architecture.layers, nn.ModuleDict()
        net = architecture.build()
        for index, (layer, x) in enumerate(zip(self.layers, [net.input, *net.outputs], strict=False)):
            if layer.kind == "convolutional":
                normed, shape = (
                    layer.batch_normalize,
                    (x.channels, layer.filters, layer.size, layer.stride, layer.margin),
                )
                self.blocks[str(index)] = nn.Sequential(
                    nn.Conv2d(*shape, groups=layer.groups, bias=not normed),
                    nn.BatchNorm2d(layer.filters) if normed else nn.Identity(),
                    {"leaky": nn.LeakyReLU(0.1, inplace=True), "mish": nn.Mish(), "linear": nn.Identity()}[
                        layer.activation.name
                    ],
                )

    def forward(self, x):
        seen, heads = [], []
        for index, layer in enumerate(self.layers):
            match layer.kind:
                case "convolutional":
                    x = self.blocks[str(index)](x)
                case "route":
                    parts = [
                        seen[i].chunk(layer.groups, 1)[layer.group_id] if layer.groups > 1 else seen[i]
                        for i in layer.sources
                    ]
                    x = torch.cat(parts, 1) if len(parts) > 1 else parts[0]
                case "shortcut":
                    x = x + seen[layer.sources[0]]
                case "maxpool":
                    x = F.max_pool2d(x, layer.size, layer.stride, (layer.size - 1) // 2)
                case "upsample":
                    x = F.interpolate(x, scale_factor=layer.stride)
                case "yolo":
                    heads.append(x)
                case other if other != "dropout":
                    raise NotImplementedError(other)
            seen.append(x)
        return heads


def main():
    bccd = SHARED / "data" / "bccd"
    data, cfg = map(Path, sys.argv[1:] or [bccd / "bccd.data", bccd / "bccd-tiny.cfg"])
    with tempfile.TemporaryDirectory() as backup:
        training = Training(data, cfg, Options(backup=Path(backup), seed=0, device="cpu", threads=THREADS))
        iterations, plain = iter(training), Plain(training.architecture).to(memory_format=torch.channels_last)
        optimiser = torch.optim.SGD(plain.parameters(), 1e-4, momentum=0.9, weight_decay=5e-4)
        x = torch.rand(training.task.per_pass, *training.architecture.input_shape())
        x = x.contiguous(memory_format=torch.channels_last)

        def bare_step():
            optimiser.zero_grad()
            for _ in range(training.task.subdivisions):
                sum(head.square().mean() for head in plain(x)).backward()
            optimiser.step()

        times = take_turns({"dusknet": lambda: next(iterations), "plain": bare_step}, seconds=2.5)
    print(f"{machine(THREADS)}; milliseconds\n")
    row = [cfg.stem, ms(times["dusknet"]), ms(times["plain"]), f"{times['dusknet'] / times['plain']:.2f}"]
    print_table(["Recipe", "dusknet, whole iteration", "PyTorch, bare step", "Ratio of times"], [row])


if __name__ == "__main__":
    main()
