"""`darknet detector demo`: detection in a video or a camera's frames, with Darknet's output lines."""

import json
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from dusknet.cli.outputs import json_array, save_picture, terminating_gently
from dusknet.cli.recording import Recording
from dusknet.cli.viewer import viewer
from dusknet.compat.command import lines
from dusknet.compat.command.arguments import Arguments
from dusknet.errors import DusknetError, warn
from dusknet.formats.files import user_path
from dusknet.graph.ops import Array
from dusknet.inference.model import Model
from dusknet.inference.results import result_of, visible
from dusknet.inference.streaming import Frame, Streamer
from dusknet.vision.detections import Detections
from dusknet.vision.live import Kind, LiveServer
from dusknet.vision.pictures import Pixels, to_pillow
from dusknet.vision.sources import Video, find_sources


def demo(arguments: Arguments, data: str, cfg: str, weights: str, name: str = "") -> None:
    model, threshold = arguments.model(data, cfg, weights), arguments.get("thresh", 0.25)
    nms, skipped = arguments.get("nms", 0.45), arguments.get("skip_classes", ())
    source, *others = find_sources(name) if name else [Video(arguments.get("c", 0))]
    if others:
        raise DusknetError(f"{name}: detector demo takes one video; for several, run dusknet detect")
    video = source if isinstance(source, Video) else Video(source)
    if arguments.get("avgframes", 1) > 1:
        detect = _averaging(model, threshold, nms, arguments["avgframes"])
        frames = Streamer(model.read, lambda pictures: list(map(detect, pictures)), 1).frames(video)
    else:
        frames = model.stream(video, threshold, nms)
    with terminating_gently(), ExitStack() as stack:
        deliver = _outputs(arguments, video, stack)
        start = before = time.perf_counter()
        for count, frame in enumerate(frames, 1):
            found, now = visible(frame.detections, skipped), time.perf_counter()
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
    """Opens the files and servers that the flags ask for, and gives a function that sends a frame to them all."""

    def server(flag: str, kind: Kind) -> LiveServer | None:
        return stack.enter_context(LiveServer(arguments[flag], kind)) if arguments.get(flag, "-1") != "-1" else None

    out = user_path(arguments["out_filename"]) if arguments["out_filename"] else None
    if out and out.exists() and isinstance(video.source, Path) and out.resolve() == video.source.resolve():
        raise DusknetError(f"{out}: this is the input; choose another name")
    json_name = arguments["json_file_output"]
    append = stack.enter_context(json_array(user_path(json_name))) if json_name else None
    recording: Recording | None = None
    results, screens = server("json_port", "json"), [server("mjpeg_port", "mjpeg")]
    if not (arguments["dont_show"] or arguments["benchmark"] or arguments["prefix"]):
        screens.append(stack.enter_context(viewer()))

    def deliver(frame: Frame, count: int) -> None:
        nonlocal recording
        if frame.moment is None:
            raise DusknetError(f"{video}: this is a picture, and no video; run dusknet detect on it")
        result = result_of(frame, count, darknet_only=True)
        if append:
            append(result, live=frame.is_live)
        if results:
            results.publish(lambda: json.dumps(result).encode())
        if not (out or any(screens) or arguments["prefix"]):
            return
        picture = to_pillow(frame.image) if arguments["dontdraw_bbox"] else frame.detections.draw(frame.image)
        if out and not recording:
            recording = stack.enter_context(Recording(out, frame.moment, picture.size))
            if recording.path != out:
                warn(f"{out} exists, so this recording is {recording.path}")
        if recording:
            recording.write(picture, frame.moment)
        if arguments["prefix"]:
            save_picture(picture, user_path(f"{arguments['prefix']}_{count:08d}.jpg"), reproducible=not frame.is_live)
        for screen in filter(None, screens):
            if count % (max(0, arguments.get("s", 0)) + 1) == 0:
                screen.show(picture)

    return deliver


def _averaging(model: Model, threshold: float, nms: float, frames: int) -> Callable[[Pixels], Detections]:
    """A detector that steadies the boxes by a running mean of the heads' outputs over about `frames` frames."""
    means: list[Array] = []

    def detect(pixels: Pixels) -> Detections:
        fit = model.fit(pixels)
        outputs = model.run(pixels, fit)
        means[:] = [mean + (output - mean) / frames for mean, output in zip(means or outputs, outputs, strict=True)]
        found = model.heads.candidates(means, fit, threshold).after_nms(nms, model.heads.nms_exponent)
        return Detections(*found, model.names, fit.picture)

    return detect
