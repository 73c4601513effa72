"""Write a cfg for a dataset: its classes, filters, anchors and schedule."""

import os
from argparse import ArgumentParser, Namespace
from pathlib import Path

from dusknet.cli import options
from dusknet.cli.terminal import say
from dusknet.errors import DusknetError


def declare(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("data", type=options.path, metavar="DATA", help="a .data file")
    add(
        "--cfg",
        type=options.path,
        default=Path("compact"),
        metavar="TEMPLATE",
        help="compact (default), fusion, classifier, or any cfg",
    )
    add("--model", metavar="NAME", help="take a named model's cfg as the template")
    add("--names", type=options.path, help="a .names file (default: the one that DATA names)")
    add("--out", type=options.path, metavar="FILE", help="default: DATA's name with .cfg, in the working folder")
    add("--size", type=options.size, metavar="WxH", help="of the network's input (default: the template's)")
    add("--iterations", type=options.count, help="default: 2000 for each class, and at least 6000")
    options.add_encoding(parser)


def run(arguments: Namespace) -> None:
    from dusknet.data.adapt import adapt, template
    from dusknet.data.discovery import open_dataset
    from dusknet.formats.outputs import writing
    from dusknet.layers.architecture import Architecture
    from dusknet.zoo import fetch

    out = arguments.out or Path(f"{arguments.data.stem}.cfg")
    if os.path.lexists(out):
        raise DusknetError(f"{out} exists; remove it, or choose another name with --out")
    architecture = Architecture(fetch(arguments.model).cfg if arguments.model else template(arguments.cfg))
    data = open_dataset(arguments.data, arguments.encoding, arguments.names)
    text = adapt(architecture, data, arguments.size, arguments.iterations)
    # Weights that were trained with a cfg need its anchors, which a later run on more data would not make again.
    with writing(out, reproducible=False) as draft:
        draft.write_text(text, "utf-8")
        try:
            Architecture(draft).build()
        except DusknetError as error:
            cause = str(error).removeprefix(str(draft)).partition(" ")[2]
            raise DusknetError(f"{architecture.path}: this cannot be fitted to the data's classes: {cause}") from error
    start = ["--model", arguments.model] if arguments.model else []
    say(f"Wrote {out}. Next: {data.command('train', '--cfg', out, *start)}")
