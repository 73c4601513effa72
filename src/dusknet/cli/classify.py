"""Name the likeliest classes of pictures."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from dusknet.cli import options
from dusknet.cli.problems import Problems
from dusknet.cli.terminal import say, with_progress
from dusknet.errors import DusknetError


def declare(parser: ArgumentParser) -> None:
    options.add_sources(parser, "a picture, folder, glob or .txt list")
    parser.add_argument("--top", type=options.count, default=5, help="how many classes to show (default: 5)")
    options.add_model(parser)
    options.add_engine(parser)


def run(arguments: Namespace) -> int:
    problems = Problems()
    if not (pictures := problems.find(arguments.sources)):
        return problems.exit_code
    model = options.load_model(arguments)
    model.free_parameters()
    for path in with_progress(pictures, len(pictures), "Classifying"):
        try:
            if not isinstance(path, Path):
                raise DusknetError(f"{path}: classify takes only picture files")
            pixels = model.read(path)
        except DusknetError as error:
            problems.report(error)
            continue
        say(f"{path}: " + ", ".join(f"{name} {share:.1%}" for name, share in model.classify(pixels, arguments.top)))
    return problems.exit_code
