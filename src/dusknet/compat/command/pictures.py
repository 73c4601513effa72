"""detector test, detect and classifier predict: one picture, or paths from standard input."""

import io
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

from dusknet.cli.outputs import json_array, save_picture
from dusknet.cli.problems import Problems
from dusknet.cli.terminal import complain, printable
from dusknet.compat.command import lines
from dusknet.compat.command.arguments import Arguments, file_name
from dusknet.compat.command.outputs import set_aside
from dusknet.errors import DusknetError
from dusknet.formats.labels import label_paths
from dusknet.formats.outputs import writing
from dusknet.inference.loading import beside
from dusknet.inference.model import Model
from dusknet.inference.results import result_of, visible
from dusknet.inference.streaming import Frame
from dusknet.layers.architecture import Architecture
from dusknet.vision.detections import Detections
from dusknet.vision.pictures import Pixels

_PREDICTIONS = Path("predictions.jpg")


def test(
    arguments: Arguments, data: str | None, cfg: str, weights: str, image: str = "", threshold: float = 0.25
) -> int:
    model, problems, predictions = arguments.model(data, cfg, weights), Problems(), _Predictions()
    with json_array(Path(arguments["out"])) if arguments["out"] else nullcontext() as append:
        for number, name, pixels in _pictures(model, image, problems, predictions.save):
            lines.print_heads(model)
            start = time.perf_counter()
            found = model.detect(pixels, arguments.get("thresh", threshold), arguments.get("nms", 0.45))
            found = visible(found, arguments.get("skip_classes", ()))
            _print_time(name, start)
            for rows in lines.by_box(found):
                for row in rows:
                    print(lines.score(found, row) + (lines.place(found, row) if arguments["ext_output"] else ""))
            if arguments["benchmark_layers"]:
                lines.print_profile(model)
            if append:
                append(result_of(Frame(name, pixels, found), number, darknet_only=True))
            if arguments["save_labels"]:
                _save_labels(Path(name), found)
            predictions.latest = Frame(name, pixels, found)
            if not arguments["dont_show"] and predictions.save():
                complain(f"Saved {_PREDICTIONS}")
    predictions.save()
    return problems.exit_code


class _Predictions:
    """predictions.jpg, which shows the latest picture. Drawing waits for `save`, so most of a list is never drawn."""

    def __init__(self) -> None:
        self.latest: Frame | None = None

    def save(self) -> bool:
        """Writes the latest picture, unless that is done or the picture is this very file. Tells whether it did."""
        frame, self.latest = self.latest, None
        if frame is None:
            return False
        with suppress(OSError):
            if _PREDICTIONS.samefile(str(frame.source)):
                return False
        set_aside(_PREDICTIONS)
        save_picture(frame.detections.draw(frame.image), _PREDICTIONS)
        return True


def detect(arguments: Arguments, cfg: str, weights: str, image: str = "") -> int:
    """`darknet detect`. The C program always takes cfg/coco.data's names; this, only for a nameless 80-class model."""
    data, described = Path("cfg/coco.data"), Architecture(Path(cfg))
    is_coco = data.is_file() and described.classes == 80 and not beside(Path(weights), ".names")
    return test(arguments, str(data) if is_coco else None, cfg, weights, image, threshold=0.24)


def predict(arguments: Arguments, data: str, cfg: str, weights: str, image: str = "") -> int:
    model, problems = arguments.model(data, cfg, weights), Problems()
    top = arguments["t"] or arguments.data_file(data).count("top") or 1
    for _, name, pixels in _pictures(model, image, problems):
        print(*model.size)
        start = time.perf_counter()
        ranking = model.classify(pixels, top)
        _print_time(name, start)
        for label, probability in ranking:
            print(f"{printable(label)}: {probability:f}")
    return problems.exit_code


def _print_time(name: str, start: float) -> None:
    print(f"{printable(name)}: Predicted in {1e3 * (time.perf_counter() - start):f} milli-seconds.")


def _pictures(
    model: Model, image: str, problems: Problems, before_waiting: Callable[[], object] = lambda: None
) -> Iterator[tuple[int, str, Pixels]]:
    """Each readable picture with its frame id and name. The others go to `problems`."""
    for number, typed in enumerate([image] if image else _paths_from_stdin(before_waiting), 1):
        try:
            name = file_name(typed)
            yield number, name, model.read(name)
        except DusknetError as error:
            problems.report(error)


def _paths_from_stdin(before_waiting: Callable[[], object]) -> Iterator[str]:
    """Prompts for paths. `before_waiting` runs before a prompt that has no answer yet: the sender may look at files."""
    stdin: Any = sys.stdin.buffer if sys.stdin else io.BytesIO()
    unread = b""
    while True:
        if b"\n" not in unread:
            before_waiting()
        print("Enter Image Path: ", end="", flush=True)
        while b"\n" not in unread and (chunk := stdin.read1()):
            unread += chunk
        if not unread:
            return
        line, _, unread = unread.partition(b"\n")
        if name := os.fsdecode(line).strip("\ufeff\r\n \"'"):
            yield name


def _save_labels(picture: Path, found: Detections) -> None:
    """Writes a label file for the picture, with each box's best class, unless the picture has one."""
    beside, *elsewhere = label_paths(picture)
    if existing := next((path for path in (beside, *elsewhere) if path.exists()), None):
        complain(f"warning: {existing} exists, so -save_labels leaves it as it is")
        return
    path = next((path for path in elsewhere if path.parent.is_dir()), beside)
    rows = (f"{found.class_id[r]} " + " ".join(f"{v:2.4f}" for v in found.relative[r]) for r, *_ in lines.by_box(found))
    with writing(path, reproducible=False) as draft:  # people go on to correct labels
        draft.write_text("".join(f"{row}\n" for row in rows))
