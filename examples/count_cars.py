"""Tracks the cars in a video, and counts those that cross its middle.

pip install "dusknet[video]" supervision
python examples/count_cars.py VIDEO [WEIGHTS]
"""

import sys

import numpy as np
import supervision as sv

import dusknet

VEHICLES = ["car", "truck", "bus"]


def count(model, video):
    tracker, line = sv.ByteTrack(), None
    for frame in model.stream(video):
        height, width = frame.image.shape[:2]
        line = line or sv.LineZone(sv.Point(0, height // 2), sv.Point(width, height // 2), [sv.Position.CENTER])
        found = frame.detections[np.isin(frame.detections.labels, VEHICLES)]
        # One vehicle can score as two kinds.
        line.trigger(tracker.update_with_detections(found.to_supervision().with_nms(class_agnostic=True)))
    return line.in_count, line.out_count


if __name__ == "__main__":
    up, down = count(dusknet.load(*sys.argv[2:3]), sys.argv[1])
    print(f"{up} drove up the picture, and {down} down")
