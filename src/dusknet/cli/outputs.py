"""Where results are written. Nothing but an earlier result is ever replaced."""

import itertools
import json
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from PIL import Image, PngImagePlugin

from dusknet.errors import DusknetError, naming
from dusknet.formats.files import replacing

_SIGNATURE = "Annotated by dusknet"


class Album:
    """A folder of annotated pictures, named after their sources."""

    def __init__(self, folder: Path, inputs: Iterable[Path]) -> None:
        self.folder = folder
        with naming(folder, "make a folder of"):
            folder.mkdir(parents=True, exist_ok=True)
        home = folder.resolve()
        # Folded, because many file systems take two cases for one name.
        self._taken = {path.name.casefold() for path in map(Path.resolve, inputs) if path.parent == home}
        self.paths: list[Path] = []

    def add(self, source: Path, picture: Image.Image) -> None:
        suffix = source.suffix if source.suffix.lower() in (".jpg", ".jpeg", ".png") else ".jpg"
        stems = itertools.chain([source.stem], (f"{source.stem}-{n}" for n in itertools.count(2)))
        path = next(path for stem in stems if self._is_free(path := self.folder / (stem + suffix)))
        self._taken.add(path.name.casefold())
        with replacing(path) as draft:
            if suffix.lower() == ".png":
                notes = PngImagePlugin.PngInfo()
                notes.add_text("Comment", _SIGNATURE)
                picture.save(draft, "PNG", pnginfo=notes, compress_level=1)
            else:
                picture.save(draft, "JPEG", quality=90, comment=_SIGNATURE)
        self.paths.append(path)

    def _is_free(self, path: Path) -> bool:
        if path.name.casefold() in self._taken:
            return False
        return not path.exists() or _SIGNATURE.encode() in _start_of(path)


def _start_of(path: Path) -> bytes:
    if not path.is_file():
        return b""
    with naming(path), path.open("rb") as file:
        return file.read(128)


def refuse_to_replace(path: Path, is_earlier_result: Callable[[bytes], bool]) -> None:
    start = _start_of(path)
    if path.is_dir() or (start and not is_earlier_result(start)):
        raise DusknetError(f"{path}: this exists and is not an earlier result; choose another name")


@contextmanager
def json_array(path: Path) -> Iterator[Callable[[Any], None]]:
    """Gives a function that appends an item. Ctrl-C keeps the items so far. The path - is standard output."""
    interruption = None
    with ExitStack() as stack:
        if str(path) == "-":
            file = sys.stdout
        else:
            refuse_to_replace(path, lambda start: b"".join(start.split()).startswith((b'[{"frame_id"', b"[]")))
            is_device = path.exists() and not path.is_file()
            target = path if is_device else stack.enter_context(replacing(path))
            file = stack.enter_context(target.open("w", encoding="utf-8"))
        separators = itertools.chain(["\n"], itertools.repeat(",\n"))
        file.write("[")
        try:
            yield lambda item: print(next(separators) + json.dumps(item), end="", file=file)
        except KeyboardInterrupt as error:
            interruption = error
        file.write("\n]\n")
    if interruption:
        raise interruption
