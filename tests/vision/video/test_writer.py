"""Annotated videos play, in their source's shape and colours."""

from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image
from videos import playable_frames

from dusknet.vision.sources import Display, Moment, Video
from dusknet.vision.video.writer import VideoWriter

RED = Image.new("RGB", (64, 48), (200, 30, 40))
pytestmark = pytest.mark.filterwarnings("error")


def written(path, frames, **traits):
    moments = [Moment(Video(0), number, number / 25, Fraction(25), None, **traits) for number in range(frames)]
    writer = VideoWriter(path, moments[0], RED.size)
    for moment in moments:
        writer.write(RED, moment)
    return writer


@pytest.mark.parametrize("live", [True, False])
@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".mkv", ".webm", ".avi", ".ts"])
def test_a_video_plays_before_it_is_closed(tmp_path, suffix, live):
    writer = written(path := tmp_path / f"a{suffix}", 200, live=live)
    assert len(playable_frames(path)) >= (170 if live else 130)
    writer.close()
    times = [frame.time for frame in playable_frames(path)]
    assert np.subtract(times, times[0]) == pytest.approx(np.arange(200) / 25, abs=1e-3)


def test_a_closed_copy_states_its_length_and_its_pixel_aspect(tmp_path):
    written(tmp_path / "a.mp4", 60, display=Display(pixel_aspect=Fraction(4, 3))).close()
    with av.open(tmp_path / "a.mp4") as container:
        assert container.streams.video[0].frames == 60
        assert Fraction(container.streams.video[0].sample_aspect_ratio) == Fraction(4, 3)


@pytest.mark.parametrize(
    ("matrix", "tag", "yuv"),
    [(1, 1, (73, 115, 202)), (9, 1, (73, 115, 202)), (5, 6, (86, 107, 202)), (2, 2, (86, 107, 202))],
)
def test_colours_are_stored_as_their_tag_says(tmp_path, matrix, tag, yuv):
    written(tmp_path / "a.mp4", 1, display=Display(matrix=matrix, primaries=9, transfer=18)).close()
    (frame,) = playable_frames(tmp_path / "a.mp4")
    assert (frame.colorspace, frame.color_primaries, frame.color_trc) == (tag, 9, 18)
    assert [bytes(plane)[0] for plane in frame.planes] == pytest.approx(yuv, abs=2)
