"""The `dusknet` command.

Each command is a module with `declare(parser)` and `run(arguments)`. It imports what it needs when it
runs, because for one picture, starting up is most of the time.
"""

import argparse
import gc
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import NoReturn

from dusknet import __version__
from dusknet.cli.terminal import complain
from dusknet.errors import DusknetError

COMMANDS = "detect classify generate check convert new anchors train eval info bench export serve".split()


class _Parser(argparse.ArgumentParser):
    """Reports a usage error in one line."""

    def error(self, message: str) -> NoReturn:
        complain(f"error: {message}; see {self.prog} --help")
        sys.exit(2)


def run(words: Sequence[str]) -> int:
    """Runs the command line `words`, and returns the exit code."""
    parser = _Parser(prog="dusknet", description="Darknet, rebuilt in Python.")
    parser.add_argument("--version", action="version", version=f"dusknet {__version__}")
    choices = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in words[:1] if words and words[0] in COMMANDS else COMMANDS:  # the others would only slow the start
        command = import_module(f"dusknet.cli.{name}")
        own = choices.add_parser(name, help=command.__doc__, description=command.__doc__)
        own.set_defaults(run=command.run, parser=own)
        command.declare(own)
    arguments, unknown = parser.parse_known_args(words or ["--help"])
    if unknown:  # parse_args would point to the help of dusknet itself
        arguments.parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    del arguments.parser
    return reporting(lambda: arguments.run(arguments))


def reporting(command: Callable[[], int | None]) -> int:
    """Runs a command, with one line for each warning and for an error. Returns the exit code."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: complain(f"warning: {message}")
            return command() or 0
    except DusknetError as error:
        complain(f"error: {error}")
    except BrokenPipeError:
        raise
    except OSError as error:
        complain(f"error: {f'{error.filename}: ' if error.filename else ''}{error.strerror or error}")
    except MemoryError:
        complain("error: out of memory; use a smaller size or batch, or fewer threads")
    except KeyboardInterrupt:
        return 130
    return 1


def exit_with(command: Callable[[], int]) -> NoReturn:
    """Runs a command as the whole of this process. Even a fault of dusknet's own ends in one line."""
    # Left alone, NumPy's BLAS starts threads that spin on our cores through the first pictures.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(100_000)  # imports make many objects and no garbage
    if not (sys.stdout and sys.stderr):  # closed by the caller, or absent as under pythonw
        nowhere = open(os.devnull, "w")  # noqa: PTH123, SIM115
        sys.stdout, sys.stderr = sys.stdout or nowhere, sys.stderr or nowhere
    try:
        code = command()
    except BrokenPipeError:  # as after `| head`
        code = 141
    except Exception as error:
        if sys.flags.dev_mode:
            raise
        summary = f"{type(error).__name__}: {error}".strip().splitlines()[0]
        complain(f"error: unexpected {summary} (set PYTHONDEVMODE=1 for a traceback to report)")
        code = 1
    try:
        sys.stdout.flush()
    except OSError:  # Python would fail again as it exits, with a traceback
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        code = code or 1
    gc.freeze()  # spares the exit a last search for garbage
    sys.exit(code)


def main() -> None:
    """The entry point of `dusknet`."""
    exit_with(lambda: run(sys.argv[1:]))
