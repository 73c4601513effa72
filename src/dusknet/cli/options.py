"""The options that several commands share."""

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dusknet.errors import DusknetError
from dusknet.formats.files import user_path
from dusknet.zoo import DEFAULT, NAMES

if TYPE_CHECKING:
    from dusknet.inference.model import Model

_MOST_THREADS = 1024


def add_sources(parser: ArgumentParser, kinds: str) -> None:
    """Adds the SOURCE arguments, whose help is `kinds`, and --no-exif."""
    parser.add_argument("sources", nargs="+", metavar="SOURCE", help=kinds)
    add_exif(parser)


def add_data(parser: ArgumentParser) -> None:
    kinds = "a folder or zip of labelled pictures, a .data file, a data.yaml or a COCO JSON"
    parser.add_argument("data", type=path, metavar="DATA", help=kinds)


def add_encoding(parser: ArgumentParser) -> None:
    parser.add_argument("--encoding", default="utf-8", help="of the class names, such as gbk (default: utf-8)")


def add_exif(parser: ArgumentParser) -> None:
    parser.add_argument("--no-exif", dest="exif", action="store_false", help="do not turn pictures upright")


def add_model(parser: ArgumentParser, *, letterbox: bool = False, several: bool = False) -> None:
    """Adds the options that name a model and its size, and with `letterbox` those for how pictures are resized.

    With `several`, --model may be repeated and gives a list.
    """
    add_encoding(parser)
    group = parser.add_argument_group("model")
    add, either = group.add_argument, group.add_mutually_exclusive_group().add_argument
    models = f"a run's folder, or {', '.join(NAMES)} (default without files: {DEFAULT})"
    if several:
        either(
            "--model",
            type=model,
            action="append",
            metavar="[NAME=]MODEL",
            help=f"a .weights file, {models}; may be repeated",
        )
    else:
        either("--model", type=model, metavar="NAME", help=models)
    either("--cfg", type=path, help="the network (default: beside the weights, of the same name)")
    add("--weights", type=path, help="the .weights file")
    add("--names", type=path, help="a .names or .data file (default: beside the weights, of the same name)")
    add("--size", type=size, metavar="WxH", help="of the network's input (default: the cfg's)")
    if letterbox:
        add("--letterbox", action="store_const", const=True, help="keep proportions (default: the cfg's letter_box)")
        add("--stretch", dest="letterbox", action="store_const", const=False, help="fill the whole input")


def add_detection(parser: ArgumentParser) -> None:
    """Adds the options that are keywords of `Model.detect`, for `detect` and `serve`."""
    add = parser.add_argument
    meaning = "the score to exceed, or a JSON file with one for each class, as eval --json writes (default: 0.25)"
    add("--threshold", type=threshold, default=0.25, metavar="SCORE|FILE", help=meaning)
    add("--classes", metavar="NAME,NAME", help="report only these classes")
    add("--nms", type=float, default=0.45, help="the overlap above which the worse box goes (default: 0.45)")
    add("--agnostic-nms", action="store_true", help="a box also suppresses those of other classes")
    add("--tile", action="store_true", help="also look at overlapping tiles, for small objects in large pictures")


def add_engine(parser: ArgumentParser) -> None:
    """Adds the options for where and how a model runs."""
    add = parser.add_argument_group("engine").add_argument
    add("--engine", choices=["native", "torch"], help="default: native on the CPU, else torch")
    add("--device", default="cpu", help="cpu, cuda, cuda:1... (default: cpu)")
    add_precision(add)
    add("--threads", type=threads, help="default: one for each core")


def add_precision(add: Callable[..., object]) -> None:
    add("--precision", choices=["exact", "fast"], default="exact", help="fast allows 16 bits (default: exact)")


def settings(arguments: Namespace) -> dict[str, Any]:
    """The parsed options that are keywords of `dusknet.load`'s settings."""
    from dusknet.inference.model import Settings

    return {key: value for key, value in vars(arguments).items() if key in Settings._fields}


def load_model(arguments: Namespace) -> "Model":
    """The model that the options of `add_model` and `add_engine` describe."""
    from dusknet.inference.model import load

    return load(
        arguments.model or arguments.cfg,
        arguments.weights,
        arguments.names,
        encoding=arguments.encoding,
        **settings(arguments),
    )


def path(text: str) -> Path:
    """The type of every option that names a file or folder. A shell leaves the ~ of --out=~/boxes as it is."""
    try:
        return user_path(text)
    except DusknetError as error:
        raise ArgumentTypeError(error) from None


def model(text: str) -> str:
    """The type of --model. An unset shell variable must not stand for the default model."""
    if not text.strip():
        raise ArgumentTypeError("it is empty; name a model, a run's folder or a .weights file")
    return text


def threshold(text: str) -> float | dict[str, float]:
    """The type of an option that is a score, or a file with one for each class."""
    with suppress(ValueError):
        return float(text)
    from dusknet.inference.selection import read_thresholds

    try:
        if not (file := user_path(text)).exists():
            raise DusknetError(f"{text} is neither a number, such as 0.4, nor a file")
        return read_thresholds(file)
    except (DusknetError, OSError) as error:
        raise ArgumentTypeError(error) from None


def size(text: str) -> tuple[int, int]:
    """The type of an option that is WxH, or one number for both."""
    match = re.fullmatch(r"([0-9]{1,9})(?:\s*[xX,]\s*([0-9]{1,9}))?", text.strip())
    if not match:
        raise ArgumentTypeError("give the width and height as in 608x352, or one number for both")
    return int(match[1]), int(match[2] or match[1])


def count(text: str) -> int:
    """The type of an option that is a whole number from 1."""
    if not re.fullmatch(r"[1-9][0-9]{0,9}", text):
        raise ArgumentTypeError("give a whole number, 1 or more")
    return int(text)


def threads(text: str) -> int:
    """The type of --threads."""
    if count(text) > _MOST_THREADS:
        raise ArgumentTypeError(f"give at most {_MOST_THREADS}; more threads than cores gain nothing")
    return int(text)


def natural(text: str) -> int:
    """The type of an option that is a whole number from 0."""
    return 0 if text == "0" else count(text)


def non_negative(text: str) -> float:
    """The type of an option that is a finite number from 0."""
    if not 0 <= float(text) < float("inf"):
        raise ArgumentTypeError("give a number, 0 or more")
    return float(text)


def share(text: str) -> float:
    """The type of an option that is a number from 0 to 1."""
    if not 0 <= float(text) <= 1:
        raise ArgumentTypeError("give a number from 0 to 1")
    return float(text)
