"""Find objects in pictures."""

import sys
import time
from argparse import ArgumentParser, Namespace
from collections import Counter
from contextlib import nullcontext
from pathlib import Path

from dusknet.cli import options
from dusknet.cli.problems import Problems
from dusknet.cli.terminal import counted, say, with_progress


def declare(parser: ArgumentParser) -> None:
    options.add_sources(parser)
    add = parser.add_argument
    add("--out", type=Path, metavar="DIR", help="for annotated pictures (default: predictions, or none with --json)")
    add("--json", type=Path, metavar="FILE", help="for results in Darknet's schema; - prints them")
    add("--threshold", type=float, default=0.25, help="the score to exceed (default: 0.25)")
    add("--nms", type=float, default=0.45, help="the overlap above which the worse box goes (default: 0.45)")
    add("--font", type=Path, metavar="FILE", help="for the labels (default: an installed one that has their letters)")
    options.add_model(parser, letterbox=True)
    options.add_engine(parser)


def run(arguments: Namespace) -> int:
    from dusknet.cli.outputs import Album, json_array
    from dusknet.vision.detections import tally

    problems, json = Problems(), arguments.json
    if not (pictures := problems.find(arguments.sources)):
        return problems.exit_code
    model = options.load_model(arguments)
    frames = model.stream(pictures, arguments.threshold, arguments.nms, on_error=problems.report)
    album = Album(arguments.out or Path("predictions"), pictures) if arguments.out or not json else None
    report = sys.stderr if str(json) == "-" else None
    totals: Counter[str] = Counter()
    done, start = 0, time.perf_counter()
    with json_array(json) if json else nullcontext() as append:
        for source, image, found in with_progress(frames, len(pictures), "Detecting"):
            assert source is not None
            done += 1
            totals.update(found.labels)
            say(f"{source}: {found}", report)
            if append:
                append({"frame_id": done + problems.unread, "filename": str(source), "objects": found.to_json()})
            if album:
                album.add(source, found.draw(image, font=arguments.font))

    if len(pictures) > 1:
        unread = f"; {problems.unread} could not be read" if problems.unread else ""
        say(f"{counted(done, 'picture')} in {time.perf_counter() - start:.2f} s: {tally(totals, 6)}{unread}", report)
    if album and album.paths:
        say(f"Annotated: {album.paths[0] if len(album.paths) == 1 else album.folder}", report)
    if json and not report:
        say(f"Results: {json}")
    return problems.exit_code
