"""The options that several commands share."""

import re
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from dusknet.errors import DusknetError

_MODEL, _ENGINE = "Model", "Engine"

Sources = Annotated[list[Path], Argument(help="Pictures, folders, globs, or .txt lists of pictures.")]
Cfg = Annotated[
    Path | None, Option(help="The network. Default: beside the weights, of the same name.", rich_help_panel=_MODEL)
]
Weights = Annotated[Path | None, Option(help="The .weights file.", rich_help_panel=_MODEL)]
Names = Annotated[
    Path | None, Option(help="A .names or .data file. Default: beside the weights.", rich_help_panel=_MODEL)
]
Encoding = Annotated[str, Option(help="Of the class names, such as gbk.", rich_help_panel=_MODEL)]
Size = Annotated[
    str | None, Option(metavar="WxH", help="The network's input size. Default: the cfg's.", rich_help_panel=_MODEL)
]
Letterbox = Annotated[
    bool | None, Option("--letterbox/--stretch", help="Default: the cfg's letter_box.", rich_help_panel=_MODEL)
]
Exif = Annotated[bool, Option(help="Turn pictures upright by their EXIF tag.")]
Engine = Annotated[Literal["native", "torch"], Option(help="A GPU needs torch.", rich_help_panel=_ENGINE)]
Device = Annotated[str, Option(help="cpu, cuda, cuda:1...", rich_help_panel=_ENGINE)]
Precision = Annotated[Literal["exact", "fast"], Option(help="fast may use 16 bits.", rich_help_panel=_ENGINE)]
Threads = Annotated[int | None, Option(help="Default: one for each core.", rich_help_panel=_ENGINE)]


def parse_size(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    match = re.fullmatch(r"([0-9]{1,9})(?:\s*[xX,]\s*([0-9]{1,9}))?", text.strip())
    if not match:
        raise DusknetError(f"--size {text}: give the width and height as in 608x352, or one number for both")
    return int(match[1]), int(match[2] or match[1])
