"""Write a model as ONNX, after checking the file against dusknet's own results."""

from argparse import ArgumentParser, Namespace

from dusknet.cli import options
from dusknet.cli.terminal import say


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("out", type=options.path, metavar="OUT.onnx")
    parser.add_argument("--raw", action="store_true", help="give the heads' outputs instead of boxes and scores")
    options.add_model(parser, letterbox=True)


def run(arguments: Namespace) -> None:
    from dusknet.export.onnx_file import export

    error = export(options.load_model(arguments), arguments.out, raw=arguments.raw)
    say(f"Wrote {arguments.out}. Under ONNX Runtime it matches dusknet to {error:.0e} at batches 1 and 3.")
