"""Continue a text with a character model."""

import os
import sys
from argparse import ArgumentParser, Namespace

from dusknet.cli import options


def declare(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--prompt", default="\n", help="the text to continue")
    add("--length", type=options.count, default=1000, help="in bytes (default: 1000)")
    add(
        "--temperature",
        type=options.non_negative,
        default=0.7,
        help="0 takes the likeliest byte each time (default: 0.7)",
    )
    add("--seed", type=options.natural, help="repeats a text (default: random)")
    options.add_model(parser)
    options.add_engine(parser)


def run(arguments: Namespace) -> None:
    from dusknet.cli.terminal import say
    from dusknet.inference.generate import generate

    prompt = os.fsencode(arguments.prompt)
    text = prompt + bytes(
        generate(options.load_model(arguments), prompt, arguments.length, arguments.temperature, arguments.seed)
    )
    for line in text.decode(errors="replace").replace("\r\n", "\n").expandtabs().split("\n"):
        say(line, sys.stdout)
