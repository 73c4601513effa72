"""Find the anchors that fit a dataset's boxes."""

from argparse import ArgumentParser, Namespace

from dusknet.cli import options
from dusknet.cli.terminal import say
from dusknet.errors import warn


def declare(parser: ArgumentParser) -> None:
    add = parser.add_argument
    options.add_data(parser)
    add("--count", type=options.count, help="of anchors (default: the cfg's num, or 9)")
    add("--seed", type=options.natural, default=0, help="of the search (default: 0)")
    options.add_model(parser, letterbox=True)


def run(arguments: Namespace) -> None:
    from dusknet.data.anchors import find_anchors
    from dusknet.data.discovery import open_dataset
    from dusknet.inference.loading import find_files
    from dusknet.layers.architecture import Architecture

    data = open_dataset(arguments.data, arguments.encoding, arguments.names)
    size, count, letterbox, cell, masked = arguments.size or (416, 416), 9, False, None, set[int]()
    if arguments.cfg or arguments.weights or arguments.model:
        architecture = Architecture(find_files(arguments.model or arguments.cfg, arguments.weights).cfg)
        size, letterbox = architecture.size(arguments.size), architecture.net.letter_box
        for index, head in architecture.heads.items():
            count, cell = head.num, architecture.anchor_unit(index, size)
            masked.update(getattr(head, "own_anchors", ()))
    letterbox = letterbox if arguments.letterbox is None else arguments.letterbox
    anchors = find_anchors(
        data.detector_samples("train", None), arguments.count or count, size, letterbox, arguments.seed
    )
    say(f"anchors={anchors.text(cell)}")
    say(f"# For {size[0]}x{size[1]}. A box's mean IoU with its best anchor is {anchors.fit:.3f}.")
    if masked and (unowned := set(range(len(anchors.sizes))) - masked):
        problem = f"no mask has anchor {min(unowned)}, so no head would learn its boxes"
        warn(f"{architecture.path}: {problem}; to set the masks too, run: {data.refit_command(architecture.path)}")
