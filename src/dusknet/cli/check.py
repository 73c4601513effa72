"""Report everything that is wrong or doubtful in a dataset."""

import functools
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from dusknet.cli import options
from dusknet.cli.terminal import counted, say, show_table, with_progress
from dusknet.errors import DusknetError

if TYPE_CHECKING:
    from dusknet.data.survey import Survey

_EXAMPLES_PER_FINDING, _SHEET_PICTURES = 3, 16


def declare(parser: ArgumentParser) -> None:
    add = parser.add_argument
    options.add_data(parser)
    add("--cfg", type=options.path, help="also check the data against this network")
    add("--names", type=options.path, help="a .names file (default: the one that DATA names)")
    add(
        "--sheet",
        type=options.path,
        default=Path("check.jpg"),
        metavar="FILE",
        help="for some pictures with their labels (default: check.jpg)",
    )
    options.add_encoding(parser)
    options.add_exif(parser)


def run(arguments: Namespace) -> int:
    from dusknet.data.discovery import open_dataset
    from dusknet.data.survey import Survey
    from dusknet.formats.outputs import check_replaceable
    from dusknet.layers.architecture import Architecture
    from dusknet.utils.cores import default_threads

    if arguments.sheet.suffix.lower() not in (".jpg", ".jpeg", ".png"):
        raise DusknetError(f"--sheet {arguments.sheet}: give a name that ends in .jpg or .png")
    try:
        check_replaceable(arguments.sheet)
    except DusknetError as error:
        raise DusknetError(f"--sheet {error}") from error
    data = open_dataset(arguments.data, arguments.encoding, arguments.names, arguments.exif)
    architecture = Architecture(arguments.cfg) if arguments.cfg else None
    if architecture:
        architecture.build()
    keys = list(data.splits) or ["train"]
    survey = Survey(
        data, architecture, keys, default_threads(), functools.partial(with_progress, description="Reading")
    )

    say(f"{data.format}, {counted(len(survey.names), 'class')}")
    show_table(["class", *(f">{key}" for key in keys)], zip(survey.names, *map(survey.counts, keys), strict=True))
    for key, samples in survey.samples.items():
        say(f"{key}: {counted(len(samples), 'picture')}")
    for level, kinds in (("warning", survey.warnings), ("error", survey.errors)):
        for kind, examples in kinds.items():
            say(f"{level}: {kind}: {len(examples)}")
            for example in list(dict.fromkeys(examples))[:_EXAMPLES_PER_FINDING]:
                say(f"  {example}")
    if not survey.errors:
        say("No errors.")
    if data.includes(arguments.sheet):
        say(f"{arguments.sheet} is not drawn, since it would become a picture of the dataset; give another --sheet.")
    else:
        _draw_sheet(survey, keys[0], arguments.sheet, arguments.exif)
    return 1 if survey.errors else 0


def _draw_sheet(survey: "Survey", key: str, path: Path, exif: bool) -> None:
    """Draws a contact sheet of pictures spread evenly over a list, with their labels."""
    import numpy as np

    from dusknet.data.datasets import DetectorSample
    from dusknet.formats.outputs import writing
    from dusknet.vision.pictures import read_picture
    from dusknet.vision.sheet import contact_sheet

    samples = [sample for sample in survey.samples[key] if sample.path not in survey.unreadable]
    shown = samples[:: max(1, len(samples) // _SHEET_PICTURES)][:_SHEET_PICTURES]
    cells = [
        (
            read_picture(s.path, exif=exif),
            s.labels if isinstance(s, DetectorSample) else np.array([[s.class_id, 0.5, 0.5, 1, 1]]),
        )
        for s in shown
    ]
    if cells:
        with writing(path) as draft:
            contact_sheet(cells, survey.names, [s.path.name for s in shown]).save(draft, quality=90)
        say(f"Some pictures with their labels: {path}")
