from fractions import Fraction

import numpy as np
import pytest

import dusknet
from dusknet.inference.results import Totals
from dusknet.inference.selection import Selection
from dusknet.inference.tracking import tracked
from dusknet.vision.sources import Moment, Video

from support import photo, write_detector

NAMES = ["car", "phone"]


def frame(video, number, *rows):
    """Each row is a class and the centre of a box."""
    boxes = np.float32([[x, y, 0.2, 0.2] for _, x, y in rows]).reshape(-1, 4)
    classes, scores = np.array([row[0] for row in rows], int), np.full(len(rows), 0.5, np.float32)
    found = dusknet.Detections(boxes, scores, classes, NAMES, (800, 600))
    return dusknet.Frame("v", photo(), found, Moment(video, number, number / 10, Fraction(10), photo))


def counts(frames, classes=None):
    totals = Totals()
    for each in tracked((each for each in frames), Selection(NAMES, 0.25, 0.45, classes), None):
        totals.add(each.detections)
    return totals.counts()


def test_an_object_counts_once_through_gaps_and_mistaken_classes():
    video, seen = Video("v"), [[0]] * 8 + [[]] * 3 + [[1]] * 25 + [[0, 1]] * 4
    frames = [frame(video, n, *((each, 0.1 + n / 50, 0.3) for each in classes)) for n, classes in enumerate(seen)]
    frames[20] = frame(video, 20, (1, 0.5, 0.3), (0, 0.9, 0.9))  # a false box, in one frame only
    assert counts(frames) == {"phone": 1}
    assert counts(frames, "car") == {"car": 1}


def test_cameras_that_take_turns_have_their_own_ids():
    videos = Video("a"), Video("b")
    assert counts([frame(video, n, (0, 0.5, 0.5)) for n in range(6) for video in videos]) == {"car": 2}


@pytest.mark.parametrize("options", [{}, {"classes": "phone"}, {"nms": 0}])
def test_tracking_adds_ids_and_changes_no_box(tmp_path, options):
    model = dusknet.load(*write_detector(tmp_path), names=NAMES)
    *_, before, last = (each.detections for each in model.stream([photo()] * 5, track=True, **options))
    assert np.array_equal(last.relative, model.detect(photo(), **options).relative)
    assert [each["track_id"] for each in last.to_json()] == before.track_id.tolist()
    assert last[1:].track_id.tolist() == last.track_id[1:].tolist()
