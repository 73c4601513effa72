"""Everything that one run of `dusknet detect` writes and shows."""

import functools
import os
import sys
from argparse import Namespace
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from PIL import Image

from dusknet.cli.annotated import AnnotatedWriter
from dusknet.cli.outputs import json_array
from dusknet.cli.recording import numbered
from dusknet.cli.terminal import counted, say
from dusknet.cli.viewer import viewer
from dusknet.errors import DusknetError
from dusknet.inference.model import Model
from dusknet.inference.results import result_of
from dusknet.inference.streaming import Frame
from dusknet.inference.table import CsvWriter
from dusknet.vision.pictures import to_pillow
from dusknet.vision.sources import Video


class Outputs(ExitStack):
    """The outputs that the command's options ask for. Each frame goes to all of them, and they finish on exit."""

    def __init__(self, arguments: Namespace) -> None:
        super().__init__()
        self._arguments = arguments
        self._folder: Path = arguments.out or Path("prelabels" if arguments.labels else "predictions")
        self._json, self._csv = arguments.json, arguments.csv
        if self._json and self._json == self._csv:
            raise DusknetError(f"--json and --csv are both {self._json}; give each its own")
        if arguments.shard:  # shards that are given the same names must not overwrite one another's results
            shard = "{}-of-{}".format(*arguments.shard)
            self._folder /= shard
            self._json, self._csv = (_of_shard(path, shard) for path in (self._json, self._csv))
        if arguments.labels and not arguments.out:
            self._folder = next(path for path in numbered(self._folder) if not os.path.lexists(path))
        # Inside a dataset, crops would be taken for its pictures.
        self._crops_folder = Path(f"{self._folder.absolute()}-crops") if arguments.labels else self._folder / "crops"
        self._report = sys.stderr if "-" in (str(self._json), str(self._csv)) else None
        # The live view has a pane for each live source, and one for all the others.
        self._panes: dict[object, Image.Image] = {}

    def open(self, model: Model, sources: Sequence[Path | Video]) -> None:
        """Opens each output, so that one that cannot be written is refused before the work."""
        given, enter = self._arguments, self.enter_context
        self._labels = None
        if given.labels:
            from dusknet.inference.prelabels import LabelWriter

            self._labels = enter(LabelWriter(self._folder, given.labels, model.names, given.classes))
        self._append = enter(json_array(self._json)) if self._json else None
        self._table = enter(CsvWriter(self._csv)) if self._csv else None
        draws = not given.labels and (given.out or not (self._json or self._csv or given.crops or given.show))
        self._copies = enter(AnnotatedWriter(self._folder, sources, model.threads)) if draws else None
        self._crops = enter(AnnotatedWriter(self._crops_folder, sources, model.threads)) if given.crops else None
        self._view = enter(viewer(given.port)) if given.show else None

    def add(self, frame: Frame, frame_id: int) -> None:
        if self._arguments.blur:  # first, so that no output can reach the sharp pixels
            frame = frame.blurred()
        draw = functools.cache(functools.partial(_drawn, frame, self._arguments.font))
        if self._append:
            self._append(result_of(frame, frame_id), live=frame.is_live)
        if self._table:
            self._table.add(frame)
        if self._labels is not None:
            self._labels.add(frame)
        if self._view:
            self._panes[frame.source if frame.is_live else None] = draw()
            self._view.show(*self._panes.values())
        if self._copies:
            self._copies.add(frame, draw)
        if self._crops:
            self._crops.add_crops(frame)

    def say(self, text: str) -> None:
        """Prints a line for people, on standard error if the results take standard output."""
        say(text, self._report)

    def say_where(self) -> None:
        if self._copies and self._copies.count:
            place = self._copies.last_path if self._copies.count == 1 else self._folder
            self.say(f"{'Blurred' if self._arguments.blur else 'Annotated'}: {place}")
        if self._crops and self._crops.count:
            self.say(f"{counted(self._crops.count, 'crop')}: {self._crops_folder}")
        if self._labels:
            pictures = counted(len(self._labels), "picture")
            self.say(f"A model's labels for {pictures}, to be reviewed before training: {self._folder}")
        for path in (self._json, self._csv):
            if path and str(path) != "-":
                self.say(f"Results: {path}")


def _of_shard(path: Path | None, shard: str) -> Path | None:
    return path.parent / f"{path.stem}.{shard}{path.suffix}" if path and str(path) != "-" else path


def _drawn(frame: Frame, font: Path | None) -> Image.Image:
    return to_pillow(frame.image) if frame.is_blurred else frame.detections.draw(frame.image, font=font)
