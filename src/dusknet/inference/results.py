"""Results as the commands and the server report them, in Darknet's JSON."""

from collections.abc import Sequence
from typing import Any

from dusknet.inference.streaming import Frame
from dusknet.vision.detections import Detections


def visible(found: Detections, skipped: Sequence[range] = ()) -> Detections:
    """Leaves out the classes whose name begins with dont_show, as Darknet does, and those whose id is `skipped`."""
    shown = [
        not (found.names[index].startswith("dont_show") or any(index in ids for ids in skipped))
        for index in found.class_id.tolist()
    ]
    return found if all(shown) else found[shown]


def result_of(frame: Frame, frame_id: int, *, darknet_only: bool = False) -> dict[str, Any]:
    """A frame's entry in Darknet's JSON, with the picture's size, and for a video its time."""
    timing = {"time": round(frame.moment.time, 6)} if frame.moment else {}
    size = {} if darknet_only else dict(zip(("width", "height"), frame.detections.size, strict=True))
    objects = frame.detections.to_json(darknet_only=darknet_only)
    return {"frame_id": frame_id, "filename": str(frame.source), **timing, **size, "objects": objects}
