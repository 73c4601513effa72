"""detector demo."""

import json
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from dusknet.cli.outputs import (
    is_annotated,
    json_array,
    refuse_to_replace,
    result_of,
    save_picture,
    terminating_gently,
    video_file,
)
from dusknet.cli.viewer import viewer
from dusknet.compat.command import lines
from dusknet.compat.command.arguments import Arguments
from dusknet.errors import DusknetError
from dusknet.graph.ops import Array
from dusknet.inference.model import Model
from dusknet.inference.streaming import Frame, Streamer
from dusknet.vision.detections import Detections
from dusknet.vision.live import Kind, LiveServer
from dusknet.vision.pictures import Pixels, to_pillow
from dusknet.vision.sources import Video, find_sources


def demo(arguments: Arguments, data: str, cfg: str, weights: str, name: str = "") -> None:
    model, threshold = arguments.model(data, cfg, weights), arguments.get("thresh", 0.25)
    source = find_sources(name)[0] if name else Video(arguments.get("c", 0), live=True)
    video = source if isinstance(source, Video) else Video(source)
    if arguments.get("avgframes", 1) > 1:
        detect = _averaging(model, threshold, arguments["avgframes"])
        frames = Streamer(model.read, lambda pictures: list(map(detect, pictures)), 1).frames(video)
    else:
        frames = model.stream(video, threshold)
    with terminating_gently(), ExitStack() as stack:
        deliver = _outputs(arguments, video, stack)
        start = before = time.perf_counter()
        for count, frame in enumerate(frames, 1):
            found, now = lines.visible(frame.detections), time.perf_counter()
            deliver(replace(frame, detections=found), count)
            print("\033[H\033[J" * sys.stdout.isatty() + "Objects:\n")
            for rows in lines.by_box(found):
                scores = ", ".join(f"{lines.score(found, row)} " for row in rows)
                print(scores + (lines.place(found, rows[0]) if arguments["ext_output"] else ""))
            print(f"\nFPS:{1 / (now - before):.1f} \t AVG_FPS:{count / (now - start):.1f}", flush=True)
            before = now
            if 0 < arguments.get("time_limit_sec", 0) < now - start:
                break
    if arguments["benchmark_layers"]:
        lines.print_profile(model)


def _outputs(arguments: Arguments, video: Video, stack: ExitStack) -> Callable[[Frame, int], None]:
    def server(flag: str, kind: Kind) -> LiveServer | None:
        return stack.enter_context(LiveServer(arguments[flag], kind)) if arguments.get(flag, "-1") != "-1" else None

    record = append = None
    if arguments["out_filename"]:
        out = Path(arguments["out_filename"])
        if out.exists() and isinstance(video.source, Path) and out.resolve() == video.source.resolve():
            raise DusknetError(f"{out}: this is the input; choose another name")
        refuse_to_replace(out, lambda _: is_annotated(out))
        record = stack.enter_context(video_file(out))
    if arguments["json_file_output"]:
        append = stack.enter_context(json_array(Path(arguments["json_file_output"])))
    results, screens = server("json_port", "json"), [server("mjpeg_port", "mjpeg")]
    if not (arguments["dont_show"] or arguments["benchmark"] or arguments["prefix"]):
        screens.append(stack.enter_context(viewer()))

    def deliver(frame: Frame, count: int) -> None:
        assert frame.moment is not None
        result = result_of(frame, count)
        if append:
            append(result)
        if results:
            results.publish(lambda: json.dumps(result).encode())
        if not (record or any(screens) or arguments["prefix"]):
            return
        picture = to_pillow(frame.image) if arguments["dontdraw_bbox"] else frame.detections.draw(frame.image)
        if record:
            record(picture, frame.moment)
        if arguments["prefix"]:
            still = Path(f"{arguments['prefix']}_{count:08d}.jpg")
            refuse_to_replace(still, lambda _: is_annotated(still))
            save_picture(picture, still)
        for screen in filter(None, screens):
            if count % (max(0, arguments.get("s", 0)) + 1) == 0:
                screen.show(picture)

    return deliver


def _averaging(model: Model, threshold: float, frames: int) -> Callable[[Pixels], Detections]:
    """Steadies the boxes by a running mean of the heads' outputs."""
    means: list[Array] = []

    def detect(pixels: Pixels) -> Detections:
        fit = model.fit(pixels)
        outputs = model.run(pixels, fit)
        means[:] = [mean + (output - mean) / frames for mean, output in zip(means or outputs, outputs, strict=True)]
        found = model.heads.candidates(means, fit, threshold).suppressed(0.45, model.heads.nms_exponent)
        return Detections(*found, model.names, fit.picture)

    return detect
