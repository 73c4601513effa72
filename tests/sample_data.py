"""Small datasets, written into the working folder, and the commands that read them."""

import re
import shlex
import zlib
from pathlib import Path

from PIL import Image

from dusknet import cli
from dusknet.data.discovery import open_dataset

from support import photo

BOX = "0 0.5 0.5 0.4 0.4\n"


def write(path, text):
    (path := Path(path)).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, "utf-8")
    return path


def write_picture(path, labels=BOX):
    """A PNG, whatever the suffix, that differs from those of other paths. Its labels go beside it."""
    (path := Path(path)).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(photo(seed=zlib.crc32(bytes(path)))).save(path, "PNG")
    if labels is not None:
        write(path.with_suffix(".txt"), labels)
    return path


def data_file(path="obj.data", **options):
    return open_dataset(write(path, "".join(f"{key}={value}\n" for key, value in options.items())))


def run_suggested(text):
    """Runs the command that a message suggests, as typed. Gives its exit code."""
    return cli.run(shlex.split(re.search(r"(?:run|Next): dusknet ([^)\n]*)", text)[1]))
