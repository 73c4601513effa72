"""Find objects in pictures and videos."""

import functools
import re
import sys
import time
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from dusknet.cli import options
from dusknet.cli.problems import Problems
from dusknet.cli.terminal import counted, say, with_progress
from dusknet.errors import DusknetError

if TYPE_CHECKING:
    from PIL import Image

    from dusknet.inference.streaming import Frame
    from dusknet.vision.sources import Video


def declare(parser: ArgumentParser) -> None:
    options.add_sources(parser, "a picture, video, folder, glob, .txt list, stream address or camera number")
    add = parser.add_argument
    add(
        "--out",
        type=options.path,
        metavar="DIR",
        help="for annotated copies (default: predictions; none with --json or --show)",
    )
    add("--json", type=options.path, metavar="FILE", help="for results in Darknet's schema; - prints them")
    add("--show", action="store_true", help="watch in a browser")
    add("--port", default="0", metavar="[HOST:]PORT", help="for --show (default: a free one, for this machine only)")
    options.add_detection(parser)
    add("--shard", type=_shard, metavar="I/N", help="take every Nth source, from the Ith on; I counts from 0")
    add(
        "--font",
        type=options.path,
        metavar="FILE",
        help="for labels (default: an installed one with their letters)",
    )
    options.add_model(parser, letterbox=True)
    options.add_engine(parser)


def _shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", text.strip())
    if not match or int(match[1]) >= int(match[2]):
        raise ArgumentTypeError("give it as in 0/4, 1/4, 2/4 and 3/4")
    return int(match[1]), int(match[2])


def run(arguments: Namespace) -> int:
    from dusknet.cli.annotated import AnnotatedWriter
    from dusknet.cli.outputs import json_array, terminating_gently
    from dusknet.cli.viewer import viewer
    from dusknet.inference.results import result_of, visible
    from dusknet.vision.detections import tally

    problems, json, folder = Problems(), arguments.json, arguments.out or Path("predictions")
    if not (sources := problems.find(arguments.sources)):
        return problems.exit_code
    every_source, (shard, shards) = sources, arguments.shard or (0, 1)
    if arguments.shard:  # shards that are given the same names must not overwrite one another's results
        sources, folder = sources[shard::shards], folder / f"{shard}-of-{shards}"
        json = json.parent / f"{json.stem}.{folder.name}{json.suffix}" if json and str(json) != "-" else json
    model = options.load_model(arguments)
    model.free_parameters()
    frames = model.stream(sources, arguments.threshold, arguments.nms, tile=arguments.tile, on_error=problems.report)
    report = sys.stderr if str(json) == "-" else None
    totals: Counter[str] = Counter()
    panes: dict[object, Image.Image] = {}  # in the live view, one for each live source and one for all the others
    done, start = 0, time.perf_counter()
    with terminating_gently(), ExitStack() as stack:
        append = stack.enter_context(json_array(json)) if json else None
        draws = arguments.out or not (json or arguments.show)
        annotated = stack.enter_context(AnnotatedWriter(folder, every_source, model.threads)) if draws else None
        view = stack.enter_context(viewer(arguments.port)) if arguments.show else None
        for frame in with_progress(frames, _length(sources), "Detecting"):
            frame, done = replace(frame, detections=visible(frame.detections)), done + 1
            totals.update(frame.detections.labels)
            if frame.moment is None:
                say(f"{frame.source}: {frame.detections}", report)
            if append:
                number = frame.moment.number if frame.moment else shard + shards * (done + problems.unread - 1)
                append(result_of(frame, 1 + number), live=frame.is_live)
            draw = functools.cache(functools.partial(_drawn, frame, arguments.font))
            if view:
                panes[frame.source if frame.is_live else None] = draw()
                view.show(*panes.values())
            if annotated:
                annotated.add(frame, draw)
        if done + problems.unread > 1:
            unread = f"; {problems.unread} could not be read" if problems.unread else ""
            say(
                f"{counted(done, 'picture')} in {time.perf_counter() - start:.2f} s: {tally(totals, 6)}{unread}", report
            )
    if annotated and annotated.count:
        say(f"Annotated: {annotated.last_path if annotated.count == 1 else folder}", report)
    if json and not report:
        say(f"Results: {json}")
    return problems.exit_code


def _drawn(frame: "Frame", font: Path | None) -> "Image.Image":
    return frame.detections.draw(frame.image, font=font)


def _length(sources: Sequence["Path | Video"]) -> int | None:
    """The number of pictures and frames, for the progress bar, if it is known."""
    videos = [source for source in sources if not isinstance(source, Path)]
    if not videos:
        return len(sources)
    try:
        from dusknet.vision.video.reader import frame_count
    except DusknetError:  # PyAV is missing, which each video reports in its turn
        return None

    lengths = [length for video in videos if (length := frame_count(video))]
    return len(sources) - len(videos) + sum(lengths) if len(lengths) == len(videos) else None
