"""Show each layer's shape, parameters and arithmetic. Weights and names are checked if they are given."""

from argparse import ArgumentParser, Namespace
from collections import Counter

from dusknet.cli import options
from dusknet.cli.terminal import counted, say, show_table


def declare(parser: ArgumentParser) -> None:
    options.add_model(parser)


def run(arguments: Namespace) -> None:
    from dusknet.formats.weights import read_weights
    from dusknet.graph.ops import describe
    from dusknet.graph.passes import flops_by_layer
    from dusknet.inference.loading import class_names, find_files
    from dusknet.layers.architecture import Architecture
    from dusknet.layers.parameters import unpack

    cfg, weights, _ = find_files(arguments.model or arguments.cfg, arguments.weights)
    architecture = Architecture(cfg)
    net = architecture.build(arguments.size)
    flops, sizes = flops_by_layer(net.outputs), Counter[int]()
    for spec in net.parameters.values():
        sizes[spec.layer] += spec.size
    rows = (
        (
            i,
            layer.kind,
            layer.summary(),
            describe(output.shape) if layer.has_output else "",
            f"{sizes[i]:,}" if sizes[i] else "",
            f"{flops[i] / 1e6:,.1f}" if flops[i] else "",
        )
        for i, (layer, output) in enumerate(zip(architecture.layers, net.outputs, strict=True))
    )
    show_table([">layer", "kind", "options", ">output", ">parameters", ">MFLOPs"], rows)
    say(
        f"{cfg.name}: input {describe(net.input.shape)}, {counted(len(net.outputs), 'layer')}, "
        f"{counted(sizes.total(), 'parameter')}, {flops.total() / 1e9:.3f} GFLOPs"
    )
    if weights:
        stored = read_weights(weights)
        unpack(list(net.parameters.values()), stored)
        say(f"{weights.name} fits, and has seen {counted(stored.seen, 'picture')}")
    if arguments.names:
        names = class_names(arguments.names, architecture.classes, arguments.encoding)
        say(f"{arguments.names.name} names {counted(len(names), 'class')}")
