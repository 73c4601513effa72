"""Results as the commands and the server report them, in Darknet's JSON."""

from collections import Counter, defaultdict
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


class Totals:
    """How much of each class a run has found: its boxes, or where there are track ids, its objects."""

    def __init__(self) -> None:
        self._boxes = Counter[str]()
        self._scores: dict[int, dict[str, float]] = defaultdict(lambda: defaultdict(float))

    def add(self, found: Detections) -> None:
        if found.track_id is None:
            self._boxes.update(found.labels)
            return
        for track, label, score in zip(found.track_id.tolist(), found.labels, found.confidence.tolist(), strict=True):
            if track > 0:
                self._scores[track][label] += score

    def counts(self) -> Counter[str]:
        """An object counts once, as the class with its highest summed score."""
        return self._boxes + Counter(max(scores, key=scores.__getitem__) for scores in self._scores.values())


def result_of(frame: Frame, frame_id: int, *, darknet_only: bool = False) -> dict[str, Any]:
    """A frame's entry in Darknet's JSON, with the picture's size, and for a video its time."""
    timing = {"time": round(frame.moment.time, 6)} if frame.moment else {}
    size = {} if darknet_only else dict(zip(("width", "height"), frame.detections.size, strict=True))
    objects = frame.detections.to_json(darknet_only=darknet_only)
    return {"frame_id": frame_id, "filename": str(frame.source), **timing, **size, "objects": objects}
