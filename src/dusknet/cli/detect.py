"""Find objects in pictures and videos."""

import math
import re
import time
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from dusknet.cli import options
from dusknet.cli.problems import Problems
from dusknet.cli.terminal import counted, with_progress
from dusknet.errors import DusknetError

if TYPE_CHECKING:
    from dusknet.vision.sources import Video

_STREAM_OPTIONS = ("threshold", "nms", "classes", "agnostic_nms", "tile", "every", "track")


def declare(parser: ArgumentParser) -> None:
    options.add_sources(parser, "a picture, video, folder, glob, .txt list, stream address or camera number")
    add = parser.add_argument
    add(
        "--out",
        type=options.path,
        metavar="DIR",
        help="for annotated copies (default: predictions; none with --json, --csv, --crops or --show), or for --labels",
    )
    add("--json", type=options.path, metavar="FILE", help="for results in Darknet's schema; - prints them")
    add("--csv", type=options.path, metavar="FILE", help="for a table with a row for each box; - prints it")
    add("--labels", choices=["yolo", "voc", "coco"], help="write a dataset to review, to --out (default: prelabels)")
    add("--crops", action="store_true", help="save what is in each box, in a folder for each class")
    add("--blur", action="store_true", help="blur the boxes in all that is saved or shown, in place of drawing them")
    add("--every", type=options.count, default=1, metavar="N", help="take every Nth frame of a video")
    add("--track", action="store_true", help="give each object an id from frame to frame, and count objects")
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
    from dusknet.cli.detect_outputs import Outputs
    from dusknet.cli.outputs import terminating_gently
    from dusknet.inference.results import Totals, visible
    from dusknet.vision.detections import tally

    problems = Problems()
    if not (every_source := problems.find(arguments.sources)):
        return problems.exit_code
    shard, shards = arguments.shard or (0, 1)
    sources, outputs = every_source[shard::shards], Outputs(arguments)
    model = options.load_model(arguments)
    model.free_parameters()
    keywords = {key: getattr(arguments, key) for key in _STREAM_OPTIONS}
    frames = model.stream(sources, **keywords, on_error=problems.report)
    totals, done, start = Totals(), 0, time.perf_counter()
    with terminating_gently(), outputs:
        outputs.open(model, every_source)
        for frame in with_progress(frames, _length(sources, arguments.every), "Detecting"):
            frame, done = replace(frame, detections=visible(frame.detections)), done + 1
            totals.add(frame.detections)
            if frame.moment is None:
                outputs.say(f"{frame.source}: {frame.detections}")
            number = frame.moment.number if frame.moment else shard + shards * (done + problems.unread - 1)
            outputs.add(frame, 1 + number)
        if done + problems.unread > 1:
            unread = f"; {problems.unread} could not be read" if problems.unread else ""
            seconds, found = time.perf_counter() - start, tally(totals.counts(), 6)
            found = f"{counted(totals.counts().total(), 'object')} tracked: {found}" if arguments.track else found
            outputs.say(f"{counted(done, 'picture')} in {seconds:.2f} s: {found}{unread}")
    outputs.say_where()
    return problems.exit_code


def _length(sources: Sequence["Path | Video"], every: int) -> int | None:
    """The number of pictures and frames, for the progress bar, if it is known."""
    videos = [source for source in sources if not isinstance(source, Path)]
    if not videos:
        return len(sources)
    try:
        from dusknet.vision.video.reader import frame_count
    except DusknetError:  # PyAV is missing, which each video reports in its turn
        return None

    lengths = [math.ceil(length / every) for video in videos if (length := frame_count(video))]
    return len(sources) - len(videos) + sum(lengths) if len(lengths) == len(videos) else None
