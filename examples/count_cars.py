"""Tracks the cars in a video, and counts those that cross its middle.

pip install "dusknet[video]" supervision trackers
python examples/count_cars.py VIDEO [WEIGHTS]
"""

import sys

from trackers import ByteTrackTracker

import dusknet

VEHICLES = {"car", "truck", "bus"}


def count(model, video):
    """The vehicles that drive up and down. Cars seen from above are often mislabelled, so every class is tracked.

    A track counts as a vehicle if any of its frames labels it as one.
    """
    tracker = ByteTrackTracker(track_activation_threshold=0.25, high_conf_det_threshold=0.25)
    paths, vehicles = {}, set()
    for frame in model.stream(video, threshold=0.1):
        tracked = tracker.update(frame.detections.to_supervision().with_nms(class_agnostic=True))
        tracked = tracked[tracked.tracker_id >= 0]
        for (_, top, _, bottom), _, _, _, track, data in tracked:
            paths.setdefault(track, []).append((top + bottom) / 2 / len(frame.image))
            if data["class_name"] in VEHICLES:
                vehicles.add(track)
    ends = [(paths[track][0], paths[track][-1]) for track in vehicles]
    return sum(first > 0.5 > last for first, last in ends), sum(first < 0.5 < last for first, last in ends)


if __name__ == "__main__":
    up, down = count(dusknet.load(*sys.argv[2:3]), sys.argv[1])
    print(f"{up} drove up the picture, and {down} down")
