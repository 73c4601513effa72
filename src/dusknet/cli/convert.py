"""Write a dataset in another format, with copies of its pictures."""

import functools
from argparse import ArgumentParser, Namespace

from dusknet.cli import options
from dusknet.cli.terminal import counted, say, with_progress
from dusknet.errors import warn


def declare(parser: ArgumentParser) -> None:
    add = parser.add_argument
    options.add_data(parser)
    add("out", type=options.path, metavar="OUT", help="a new or empty folder")
    add("--to", choices=["darknet", "yolo", "voc", "coco"], required=True, help="the format to write")
    add("--names", type=options.path, help="a file of the class names, in order (default: DATA's own)")
    options.add_encoding(parser)
    options.add_exif(parser)


def run(arguments: Namespace) -> None:
    from dusknet.data.conversion import check_free, write_dataset
    from dusknet.data.discovery import open_dataset
    from dusknet.data.findings import Findings

    check_free(arguments.out)
    data = open_dataset(arguments.data, arguments.encoding, arguments.names, arguments.exif)
    names, found = data.names(), Findings(data.command("check"))
    splits = {split: data.detector_samples(split, len(names), found) for split in data.splits or ["train"]}
    found.raise_or_warn()
    track = functools.partial(with_progress, description="Writing")
    write_dataset(arguments.out, arguments.to, names, splits, arguments.exif, track)

    samples = [sample for each in splits.values() for sample in each]
    lost = sum(len(sample.difficult) + len(sample.crowds) for sample in samples)
    if lost and arguments.to in ("darknet", "yolo"):
        warn(f"boxes that are left out, as {arguments.to} cannot mark them as difficult or as crowds: {lost}")
    counts = ", ".join(f"{len(each):,} {split}" for split, each in splits.items())
    say(f"Wrote {counted(len(samples), 'picture')} ({counts}) of {counted(len(names), 'class')} to {arguments.out}")
