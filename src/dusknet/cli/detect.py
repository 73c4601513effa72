import sys
import time
from collections import Counter
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

from typer import Option

from dusknet.cli import options
from dusknet.cli.problems import Problems
from dusknet.cli.terminal import counted, say, with_progress


def detect(
    sources: options.Sources,
    cfg: options.Cfg = None,
    weights: options.Weights = None,
    names: options.Names = None,
    out: Annotated[
        Path | None, Option(help="The folder for annotated pictures. Default: predictions, or none with --json.")
    ] = None,
    json: Annotated[Path | None, Option(help="A file for Darknet's JSON results; - prints them.")] = None,
    threshold: Annotated[float, Option("--threshold", "--thresh", help="The score to exceed.")] = 0.25,
    nms: Annotated[float, Option(help="The overlap above which the worse of two boxes goes.")] = 0.45,
    font: Annotated[Path | None, Option(help="A font file for the labels.")] = None,
    exif: options.Exif = True,
    size: options.Size = None,
    letterbox: options.Letterbox = None,
    encoding: options.Encoding = "utf-8",
    engine: options.Engine = "native",
    device: options.Device = "cpu",
    precision: options.Precision = "exact",
    threads: options.Threads = None,
) -> None:
    """Find objects in pictures."""
    from dusknet.cli.outputs import Album, json_array
    from dusknet.model import load
    from dusknet.vision.detections import tally

    problems = Problems()
    pictures = problems.find(sources)
    model = load(
        cfg, weights, names, size=options.parse_size(size), letterbox=letterbox, engine=engine, device=device,
        precision=precision, threads=threads, exif=exif, encoding=encoding,
    )  # fmt: skip
    frames = model.stream(pictures, threshold, nms, on_error=problems.report)
    album = Album(out or Path("predictions"), pictures) if out or not json else None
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
                album.add(source, found.draw(image, font=font))

    if len(pictures) > 1:
        say(f"{counted(done, 'picture')} in {time.perf_counter() - start:.2f} s: {tally(totals)}", report)
    if album and album.paths:
        say(f"Annotated: {album.paths[0] if len(album.paths) == 1 else album.folder}", report)
    if json and not report:
        say(f"Results: {json}")
    problems.finish()
