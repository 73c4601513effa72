"""The `darknet` command, with Darknet's arguments, output lines and files."""

import sys
from collections.abc import Sequence
from contextlib import nullcontext
from importlib import import_module
from pathlib import Path

from dusknet import cli
from dusknet.compat.command.arguments import SWITCHES, VALUED, Arguments, file_name, shown
from dusknet.compat.command.outputs import logging_to
from dusknet.compat.log import VERSION_LINE
from dusknet.errors import DusknetError, suggestion

# Each command's module, function and positional arguments. A module is imported only when its command runs.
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
_GROUPS = {name.split()[0] for name in COMMANDS if " " in name}


def run(words: Sequence[str]) -> int:
    """Runs a command line, and returns its exit code."""

    def logged() -> int:
        arguments = Arguments(words)
        with logging_to(Path(arguments["log"])) if arguments["log"] else nullcontext():
            return cli.reporting(lambda: _dispatch(arguments))  # inside, so that the log has the errors too

    return cli.reporting(logged)


def _dispatch(arguments: Arguments) -> int | None:
    words = ["calc_anchors" if word in ("calcanchors", "calc-anchors") else word for word in arguments.positional]
    if arguments["version"] or words == ["version"]:
        print(VERSION_LINE)
        return 0
    if arguments["help"] or words in (["help"], []):
        _print_help()
        return 0
    name = next((name for name in (" ".join(words[:2]), words[0]) if name in COMMANDS), None)
    if name is None:
        asked = " ".join(map(shown, words[: 2 if words[0] in _GROUPS else 1]))
        nearest = suggestion(asked, COMMANDS) if asked not in _GROUPS else ""
        raise DusknetError(f"darknet {asked} is not supported{nearest or '; see darknet help'}")
    module, function, usage = COMMANDS[name]
    given, slots = words[len(name.split()) :], [slot.strip("[]") for slot in usage.split()]
    if not len(slots) - usage.count("[") <= len(given) <= len(slots):
        raise DusknetError(f"usage: darknet {name} {usage}")
    if words[0] == "detector":
        given = _ordered_by_suffix(given, slots[: len(given)])
    given = [word if slot == "VIDEO" else file_name(word) for slot, word in zip(slots, given, strict=False)]
    status: int | None = getattr(import_module(f"{__name__}.{module}"), function)(arguments, *given)
    return status


def _ordered_by_suffix(words: list[str], slots: list[str]) -> list[str]:
    """Moves the .data, .cfg and .weights files to their slots, because hank-ai's fork takes them in any order."""
    others, placed = list(words), {}
    for slot in slots:
        if word := next((word for word in others if word.upper().endswith(f".{slot}")), None):
            others.remove(word)
            placed[slot] = word
    return [placed.get(slot) or others.pop(0) for slot in slots]


def _print_help() -> None:
    print(
        VERSION_LINE, "\nCommands:", *(f"  darknet {name} {usage}" for name, (*_, usage) in COMMANDS.items()), sep="\n"
    )
    for title, flags in (("Switches", SWITCHES), ("Flags that take a value", VALUED)):
        print(f"\n{title}:", *(f"-{flag}" for flag in sorted(flags)))


def main() -> None:
    cli.exit_with(lambda: run(sys.argv[1:]))
