"""Detections as CSV, with a row for each box."""

import csv
import os
import re
import shutil
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import TextIO

from dusknet.errors import naming
from dusknet.formats.files import PathLike, user_path
from dusknet.formats.outputs import check_replaceable, is_stream, writing
from dusknet.inference.streaming import Frame

_COLUMNS = "filename frame time width height class_id name confidence left top right bottom track_id".split()
_BEFORE_A_FORMULA = re.compile(r"(?:^|(?<=[;\t\r\n]))(?=[\s\"]*[=+\-@])")
"""Where a spreadsheet could see a formula begin. In many countries it splits cells at semicolons, despite quotes."""


class CsvWriter(ExitStack):
    """A table that grows as NAME.partial-*.csv, and takes its own name on exit. The path - is standard output."""

    def __init__(self, path: PathLike) -> None:
        super().__init__()
        self._path, self._is_live, self._has_frames, self._is_broken = user_path(path), False, False, False
        with naming(self._path, "write"):
            self._file = sys.stdout if str(path) == "-" else self._open()
        self._writer = csv.writer(self._file, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
        self._file.write(",".join(_COLUMNS) + "\n")

    def add(self, frame: Frame) -> None:
        """Writes a row for each of the frame's boxes."""
        found, moment = frame.detections, frame.moment
        when = (moment.number + 1, round(moment.time, 6)) if moment else ("", "")
        picture = (_as_text(str(frame.source or "")), *when, *found.size)
        self._is_live, self._has_frames = self._is_live or frame.is_live, True
        try:
            with naming(self._path, "write"):
                for each in found.to_json():
                    box = (each["class_id"], _as_text(each["name"]), each["confidence"], *each["box"].values())
                    self._writer.writerow((*picture, *box, each.get("track_id")))
                self._file.flush()
        except Exception:
            self._is_broken = True
            raise

    def _open(self) -> TextIO:
        check_replaceable(path := self._path)
        if not is_stream(path):
            import tempfile  # every run of detect imports this module

            path.parent.mkdir(parents=True, exist_ok=True)
            descriptor, name = tempfile.mkstemp(".csv", f"{path.stem[:50]}.partial-", path.parent)
            os.close(descriptor)
            self.callback(self._finish, path := Path(name))
        return self.enter_context(path.open("a", encoding="utf-8", newline=""))

    def _finish(self, partial: Path) -> None:
        """An earlier table stays if this run read nothing, or could not write all of its rows."""
        if self._is_broken:
            return
        if self._has_frames:
            with writing(self._path, reproducible=not self._is_live) as draft:
                shutil.copyfile(partial, draft)
        partial.unlink()


def _as_text(cell: str) -> str:
    """The text with an apostrophe before whatever a spreadsheet would take for a formula."""
    return _BEFORE_A_FORMULA.sub("'", cell.encode(errors="backslashreplace").decode())
