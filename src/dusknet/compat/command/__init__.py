"""The `darknet` command, with Darknet's arguments, output lines and files."""

import sys
from collections.abc import Sequence
from importlib import import_module

from dusknet import cli
from dusknet.compat.command.arguments import Arguments
from dusknet.errors import DusknetError, suggestion

# Each command's module and function, and its positional arguments.
COMMANDS = {
    "detector test": ("pictures", "test", "DATA CFG WEIGHTS [IMAGE]"),
    "detector demo": ("demo", "demo", "DATA CFG WEIGHTS [VIDEO]"),
    "detector train": ("training", "train_detector", "DATA CFG [WEIGHTS]"),
    "detector map": ("scoring", "mean_average_precision", "DATA CFG WEIGHTS"),
    "detector valid": ("scoring", "valid", "DATA CFG WEIGHTS"),
    "detector recall": ("scoring", "recall", "DATA CFG WEIGHTS"),
    "detector calc_anchors": ("tools", "calc_anchors", "DATA"),
    "detect": ("pictures", "detect", "CFG WEIGHTS [IMAGE]"),
    "classifier predict": ("pictures", "predict", "DATA CFG WEIGHTS [IMAGE]"),
    "classifier train": ("training", "train_classifier", "DATA CFG [WEIGHTS]"),
    "classifier valid": ("scoring", "valid_classifier", "DATA CFG WEIGHTS"),
    "rnn train": ("training", "train_rnn", "CFG [WEIGHTS]"),
    "rnn generate": ("tools", "generate_text", "CFG WEIGHTS"),
    "partial": ("tools", "partial", "CFG WEIGHTS OUT N"),
    "ops": ("tools", "operations", "CFG"),
    "speed": ("tools", "speed", "CFG [COUNT]"),
}


def run(words: Sequence[str]) -> int:
    return cli.reporting(lambda: _dispatch(Arguments(words)))


def _dispatch(arguments: Arguments) -> int | None:
    words = arguments.positional
    name = next((name for name in (" ".join(words[:2]), " ".join(words[:1])) if name in COMMANDS), None)
    if name is None:
        asked = " ".join(words[: 2 if words[:1] and words[0] in ("detector", "classifier", "rnn") else 1])
        remedy = suggestion(asked, COMMANDS) or f"; there are {', '.join(COMMANDS)}"
        raise DusknetError(f"darknet {asked} is not supported{remedy}" if words else f"darknet needs a command{remedy}")
    module, function, usage = COMMANDS[name]
    given = words[len(name.split()) :]
    if not len(usage.split()) - usage.count("[") <= len(given) <= len(usage.split()):
        raise DusknetError(f"usage: darknet {name} {usage}")
    status: int | None = getattr(import_module(f"{__name__}.{module}"), function)(arguments, *given)
    return status


def main() -> None:
    cli.exit_with(lambda: run(sys.argv[1:]))
