"""Annotated videos on disk."""

from contextlib import suppress
from fractions import Fraction

import pytest
from PIL import Image
from videos import full_disk_at, playable_frames, visible_files

from dusknet import DusknetError, DusknetWarning
from dusknet.cli.recording import Recording
from dusknet.vision.sources import Moment, Video

from support import photo


def record(path, frames, live=False):
    moments = [Moment(Video(0), number, number / 25, Fraction(25), None, live) for number in range(frames)]
    with Recording(path, moments[0], (64, 48)) as recording:
        for moment in moments:
            recording.write(Image.fromarray(photo(64, 48, moment.number)), moment)


def lengths(folder):
    return {name: len(playable_frames(folder / name)) for name in visible_files(folder)}


def test_a_copy_replaces_a_copy_and_nothing_replaces_a_live_recording(tmp_path):
    for frames, live in ((1, False), (2, False), (3, True), (4, True)):
        record(tmp_path / "a.mp4", frames, live)
    with pytest.raises(DusknetError, match="choose another name"):
        record(tmp_path / "a-2.mp4", 5)
    assert lengths(tmp_path) == {"a.mp4": 2, "a-2.mp4": 3, "a-3.mp4": 4}


def test_an_interrupted_copy_replaces_no_whole_one(tmp_path):
    record(tmp_path / "a.mp4", 3)
    moment = Moment(Video(0), 0, 0, Fraction(25), None)
    with pytest.warns(DusknetWarning, match=r"a\.mp4 stays as it was"):
        for name in ("a.mp4", "b.mp4"):
            with suppress(KeyboardInterrupt), Recording(tmp_path / name, moment, (64, 48)) as recording:
                recording.write(Image.new("RGB", (64, 48)), moment)
                raise KeyboardInterrupt
    assert lengths(tmp_path) == {"a.mp4": 3, "a.partial.mp4": 1, "b.mp4": 1}


@pytest.mark.parametrize(
    ("share", "live"),
    [(0.5, True), (0.5, False), (0.95, False), (0.9999, False)],
    ids=["live", "midway", "in the last second", "in the index"],
)
def test_a_full_disk_is_reported_and_spoils_no_earlier_result(tmp_path, share, live):
    record(path := tmp_path / "a.mp4", 150, live)
    with pytest.raises(DusknetError, match="cannot write it"), full_disk_at(int(share * path.stat().st_size)):
        record(path, 150, live)
    assert lengths(tmp_path)["a.mp4"] == 150
    assert lengths(tmp_path)["a-2.mp4" if live else "a.partial.mp4"] >= 50


@pytest.mark.parametrize("name", ["a.txt", "a", "a.wav"])
def test_a_name_that_is_no_videos_leaves_no_file(tmp_path, name):
    with pytest.raises(DusknetError, match=r"must end in \.mp4"):
        record(tmp_path / name, 1)
    assert not visible_files(tmp_path)
