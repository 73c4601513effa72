"""Tracks the cars in a video, and counts those that cross its middle.

pip install ".[track]"
python examples/count_cars.py VIDEO [WEIGHTS]
"""

import sys

import dusknet

VEHICLES = {"car", "truck", "bus"}


def count(model, video):
    """The vehicles that drive up and down. Cars seen from above are often mislabelled, so every class is tracked.

    A track counts as a vehicle if any of its frames labels it as one.
    """
    paths, vehicles = {}, set()
    for frame in model.stream(video, track=True):
        found = frame.detections[frame.detections.track_id > 0]
        for track, label, (_, y, _, _) in zip(found.track_id, found.labels, found.relative, strict=True):
            paths.setdefault(track, []).append(y)
            if label in VEHICLES:
                vehicles.add(track)
    ends = [(paths[track][0], paths[track][-1]) for track in vehicles]
    return sum(first > 0.5 > last for first, last in ends), sum(first < 0.5 < last for first, last in ends)


if __name__ == "__main__":
    up, down = count(dusknet.load(*sys.argv[2:3]), sys.argv[1])
    print(f"{up} drove up the picture, and {down} down")
