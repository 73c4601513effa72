"""The `dusknet` command. Each command imports what it needs when it runs, so that all start quickly."""

import os
import sys
import warnings

import typer

from dusknet.cli import bench, classify, detect, export, info
from dusknet.cli.terminal import complain
from dusknet.errors import DusknetError

app = typer.Typer(
    help="Darknet, rebuilt in Python: run and export .cfg and .weights models.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (detect.detect, classify.classify, info.info, bench.bench, export.export):
    app.command()(command)


def main() -> None:
    # Left alone, NumPy's BLAS starts threads that spin on our cores through the first pictures.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    warnings.showwarning = lambda message, *_, **__: complain(f"warning: {message}")  # type: ignore[assignment]
    try:
        app()
    except DusknetError as error:
        complain(f"error: {error}")
        sys.exit(1)
