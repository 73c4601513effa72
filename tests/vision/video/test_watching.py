"""Live sources: reconnecting, giving up, and the pace of HLS."""

import itertools
import threading
from collections import Counter
from pathlib import Path

import pytest
from videos import SECRET, send, send_mjpeg, serving, write_clip

import dusknet
from dusknet import DusknetError, DusknetWarning
from dusknet.vision.sources import Video
from dusknet.vision.video import watching
from dusknet.vision.video.reader import VideoReader

from support import write_detector


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(watching, "_SECONDS_BETWEEN_TRIES", 0.01)
    return dusknet.load(*write_detector(tmp_path))


def test_a_camera_reconnects_and_at_last_is_given_up(model, monkeypatch):
    monkeypatch.setattr(watching, "_SECONDS_TO_GIVE_UP", 0)
    connections, frames = itertools.count(), []

    def answer(request):
        send_mjpeg(request, 10) if next(connections) < 3 else request.send_error(503)

    with serving(answer) as address, pytest.warns(DusknetWarning, match="reconnecting") as warnings:  # noqa: SIM117
        with pytest.raises(DusknetError, match=r"127\.0\.0\.1.*cannot read it") as failure:
            frames.extend(model.stream(f"{address.replace('//', f'//me:{SECRET}@')}/cam?token={SECRET}"))
    numbers, times = [frame.moment.number for frame in frames], [frame.moment.time for frame in frames]
    assert numbers == sorted(set(numbers))
    assert numbers[-1] >= 20
    assert times == sorted(times)
    assert SECRET not in repr([frames, failure.value, [warning.message for warning in warnings]])


@pytest.mark.filterwarnings("ignore:.*reconnecting")
def test_a_lost_camera_holds_up_no_other_and_comes_back(model):
    connections, seen, is_back = itertools.count(), Counter(), threading.Event()

    def answer(request):
        if request.path == "/door" or is_back.is_set():
            send_mjpeg(request)
        else:
            request.send_error(503) if next(connections) else send_mjpeg(request, 3)

    with serving(answer) as address:
        for frame in model.stream([f"{address}/yard", f"{address}/door"]):
            seen[frame.source.rpartition("/")[2]] += 1
            if seen["door"] == 30:
                is_back.set()
            if seen["yard"] == 10:
                break
    assert seen["door"] >= 30


def test_hls_is_paced_by_its_timestamps_and_ends_with_its_broadcast(model):
    playlist = write_clip("live.m3u8", range(60), options={"hls_time": "0.8", "hls_list_size": "0"}).read_bytes()
    requests, waits = itertools.count(), []

    def answer(request):
        is_first = request.path == "/live.m3u8" and next(requests) == 0
        send(request, playlist.replace(b"#EXT-X-ENDLIST", b"") if is_first else Path(request.path[1:]).read_bytes())

    class NeverStopped:
        wait = waits.append

    with serving(answer) as address, pytest.warns(DusknetWarning, match="the stream ended"):
        moments = list(watching.Watch(NeverStopped()).moments(VideoReader(Video(f"{address}/live.m3u8"))))
    assert len(moments) == 60
    assert max(waits) > 1  # nothing has really waited, so the last frames come seconds early
