"""A run's CSV file, which a spreadsheet may lock or save in its own way at any time.

The rows live in memory and in the state file. The CSV file is a copy, which is written again when it falls behind.
"""

import csv
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import webencodings

from dusknet.errors import DusknetError, naming, warn
from dusknet.formats.files import replacing
from dusknet.training.folder import stamp, unused
from dusknet.training.records import COLUMNS, Progress, from_table


class Metrics:
    """A CSV file with a row for each iteration. A failure to write it never ends the run."""

    def __init__(self, path: Path, metric: str, history: Sequence[Progress]) -> None:
        self.history = list(history)
        self._path, self._header = path, ",".join([*COLUMNS[:-1], metric]) + "\r\n"
        self._stamp: tuple[int, int] | None = None
        """The file's stamp when it last had every row; None while it is behind."""
        self.catch_up()

    def append(self, progress: Progress) -> None:
        """Adds a row to the history, and to the file unless that is locked or has been changed."""
        self.history.append(progress)
        is_untouched, self._stamp = self._is_current(), None
        if is_untouched:
            with suppress(OSError):
                with self._path.open("ab") as file:
                    file.write(_line(progress).encode())
                self._stamp = stamp(self._path)

    def catch_up(self) -> DusknetError | None:
        """Writes the whole file, unless it is current. Returns the error that prevented it, if any."""
        if not self._is_current():
            try:
                self._rewrite()
            except DusknetError as error:
                return error
        return None

    def close(self) -> None:
        """Leaves every row on the disk: under another name, if the file is still locked."""
        if error := self.catch_up():
            spare = self._spare_name()
            with suppress(DusknetError):
                with replacing(spare) as draft:
                    draft.write_bytes(self._text())
                warn(f"{error}; all of its rows are in {spare}")
                return
            warn(str(error))

    def _is_current(self) -> bool:
        return self._stamp is not None and self._stamp == stamp(self._path)

    def _rewrite(self) -> None:
        text = self._text()
        with naming(self._path):
            found = self._path.read_bytes() if self._path.exists() else b""
        with replacing(self._path) as draft:
            draft.write_bytes(text)
            # A file that only lacks rows, or has rows that a resumed run will repeat, is the run's own.
            if not (text.startswith(found) or found.startswith(text)):
                kept = self._path.rename(self._spare_name())
                warn(f"{self._path} is not as this run wrote it; that version is kept as {kept}")
        self._stamp = stamp(self._path)

    def _spare_name(self) -> Path:
        return unused(self._path.with_suffix(""), ".csv")

    def _text(self) -> bytes:
        return (self._header + "".join(map(_line, self.history))).encode()


def _line(progress: Progress) -> str:
    figures = ("" if value is None else f"{value:.6g}" for value in progress[1 : len(COLUMNS)])
    return ",".join([str(progress.iteration), *figures]) + "\r\n"


def read_history(path: Path, iterations: int) -> list[Progress]:
    """The rows up to that iteration, also as a spreadsheet has saved them, for a run whose state file has none."""
    with naming(path):
        text, _ = webencodings.decode(path.read_bytes() if path.exists() else b"", "utf-8")
    lines = text.splitlines()
    # The columns' names hold neither commas nor semicolons, so the header shows the delimiter.
    header = next((line.lower() for line in lines if "average" in line.lower()), "").replace("average ", "average_")
    rows, delimiter = {}, max(",;\t", key=header.count)
    names = [re.sub(r"^(map\d+|top1)$", "score", name.strip('" ')) for name in header.split(delimiter)]
    for line in lines:
        with suppress(ValueError, csv.Error):  # the header, a title, or a row that a crash has damaged
            cells = dict(zip(names, next(csv.reader([line], delimiter=delimiter)), strict=False))
            row = [float(cells.get(name, "").replace(",", ".").strip() or "nan") for name in COLUMNS]
            if all(map(math.isfinite, row[:-1])) and row[0] <= iterations:
                rows[row[0]] = row
    return from_table(np.array(sorted(rows.values())))
