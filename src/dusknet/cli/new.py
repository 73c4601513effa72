"""Write the cfg that dusknet train would choose for a dataset, or fit another to it."""

import os
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from dusknet.cli import options
from dusknet.cli.terminal import say
from dusknet.errors import DusknetError
from dusknet.zoo import NAMES

if TYPE_CHECKING:
    from dusknet.data.datasets import Dataset


def declare(parser: ArgumentParser) -> None:
    add = parser.add_argument
    options.add_data(parser)
    either = parser.add_mutually_exclusive_group().add_argument
    either("--model", metavar="NAME", help="to start from: a named model, or a run's folder")
    either("--cfg", type=options.path, metavar="TEMPLATE", help="compact, fusion, classifier or a cfg, to fit instead")
    add("--names", type=options.path, help="a .names file (default: the one that DATA names)")
    add("--out", type=options.path, metavar="FILE", help="default: DATA's name with .cfg, in the working folder")
    add("--size", type=options.size, metavar="WxH", help="of the network's input (default: chosen, or the template's)")
    add("--iterations", type=options.count, help="default: chosen; for a template, 2000 a class and at least 6000")
    options.add_encoding(parser)


def run(arguments: Namespace) -> None:
    from dusknet.data.adapt import TEMPLATES
    from dusknet.data.discovery import open_dataset
    from dusknet.formats.outputs import writing

    data = open_dataset(arguments.data, arguments.encoding, arguments.names)
    out = arguments.out or Path(f"{data.name}.cfg")
    if os.path.lexists(out):
        raise DusknetError(f"{out} exists; remove it, or choose another name with --out")
    text = (_fitted_template if arguments.cfg else _recipe)(data, out, arguments)
    # Weights that were trained with a cfg need its anchors, which a later run on more data would not make again.
    with writing(out, reproducible=False) as draft:
        draft.write_text(text, "utf-8")
    start = ["--model", arguments.model] if arguments.model not in (None, *NAMES, *TEMPLATES) else []
    say(f"Wrote {out}. Next: {data.command('train', '--cfg', out, *start)}")


def _recipe(data: "Dataset", out: Path, arguments: Namespace) -> str:
    """The recipe for the pictures that training will not set aside. Its reasons are printed."""
    from dusknet.data.splits import with_validation
    from dusknet.data.survey import Survey
    from dusknet.training.recipe import choose_recipe
    from dusknet.utils.cores import default_threads

    survey = Survey(with_validation(data, default_threads())[0], None, ["train"], default_threads())
    survey.raise_or_warn()
    recipe = choose_recipe(survey, out, model=arguments.model, size=arguments.size, iterations=arguments.iterations)
    for reason in recipe.reasons:
        say(reason)
    return recipe.architecture.text


def _fitted_template(data: "Dataset", out: Path, arguments: Namespace) -> str:
    from dusknet.data.adapt import adapt, template
    from dusknet.layers.architecture import Architecture

    architecture = Architecture(template(arguments.cfg))
    text = adapt(architecture, data, arguments.size, arguments.iterations)
    try:
        Architecture(out, text).build()
    except DusknetError as error:
        cause = str(error).removeprefix(str(out)).partition(" ")[2]
        raise DusknetError(f"{architecture.path}: this cannot be fitted to the data's classes: {cause}") from error
    return text
