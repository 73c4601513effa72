"""Files and downloads, as cameras, editors and servers really give them."""

import time
from pathlib import Path

import av
import numpy as np
import pytest
from videos import encoded, send, send_mjpeg, serving, write_clip

from dusknet import DusknetError, DusknetWarning
from dusknet.vision.sources import Video
from dusknet.vision.video.reader import VideoReader, frame_count

from support import photo

pytestmark = pytest.mark.filterwarnings("error::dusknet.DusknetWarning")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def times(source):
    with VideoReader(Video(source)) as reader:
        assert reader.kind == "finite"
        return [moment.time for moment in reader.moments()]


def evenly(frames):
    return pytest.approx(np.arange(frames) / 25, abs=1e-3)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.flv", "a.ts", "a.h264"])
def test_times_begin_at_zero_and_follow_the_frames(name):
    assert times(write_clip(name)) == evenly(50)


@pytest.mark.parametrize("starts", [(1000, 0), (0, 0), (0, 90_000)])
def test_time_runs_on_where_recordings_were_joined(starts):
    parts = [write_clip("part.ts", range(start, start + 20)).read_bytes() for start in starts]
    Path("joined.ts").write_bytes(b"".join(parts))
    assert times(Path("joined.ts")) == evenly(40)


def test_a_pause_is_kept():
    assert times(write_clip("a.mkv", [0, 1, 1000])) == pytest.approx([0, 0.04, 40])


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.flv"])
def test_a_cut_is_reported_after_the_frames_before_it(name):
    clip, moments = write_clip(name, range(100), options={"movflags": "faststart"} if name == "a.mp4" else None), []
    clip.write_bytes(clip.read_bytes()[: clip.stat().st_size * 2 // 3])
    with pytest.raises(DusknetError, match=r"ends after .* of its 4\.\d s"), VideoReader(Video(clip)) as reader:
        moments.extend(reader.moments())
    assert len(moments) > 40


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_longer_sound_and_a_trimmed_start_are_no_cuts(name):
    assert times(write_clip(name, sound=5)) == evenly(50)
    assert times(write_clip("trimmed.mp4", range(-25, 25))) == evenly(25)


@pytest.mark.parametrize(("name", "options"), [("a.mp4", {}), ("a.avi", {"codec": "mjpeg", "pix_fmt": "yuvj420p"})])
def test_a_damaged_packet_costs_no_more_than_its_group(name, options):
    clip = write_clip(name, **options)
    with av.open(name) as container:
        packet = [bytes(packet) for packet in container.demux()][20]
    clip.write_bytes(clip.read_bytes().replace(packet, bytes(len(packet)), 1))
    with pytest.warns(DusknetWarning, match=f"{name}: it is damaged"):
        found = times(clip)
    assert len(found) >= 40
    assert found[-1] == pytest.approx(49 / 25)


def test_what_has_no_frames_says_so():
    with av.open("sound.wav", "w") as container:
        container.add_stream("pcm_s16le", 8000)
        container.start_encoding()
    clip = write_clip("blank.avi", [0], "mjpeg", pix_fmt="yuvj420p")
    with av.open("blank.avi") as container:
        packet = bytes(next(container.demux()))
    clip.write_bytes(clip.read_bytes().replace(packet, bytes(len(packet))))
    for name, message in (("sound.wav", "it has no video"), ("blank.avi", "none of its frames can be decoded")):
        with pytest.raises(DusknetError, match=message):
            times(Path(name))
    assert [frame_count(Video(source)) for source in (write_clip("a.mp4"), Path("sound.wav"), 0)] == [50, None, None]


@pytest.mark.parametrize(
    ("matrix", "range", "red"),
    [(1, 1, (200, 29, 30)), (1, 2, (191, 41, 41)), (6, 1, (186, 12, 32)), (8, 1, (186, 12, 32))],
    ids=["BT.709", "BT.709 in full range", "BT.601", "a tag that FFmpeg refuses"],
)
def test_colours_follow_the_matrix_and_the_range(matrix, range, red):
    with av.open("a.mp4", "w") as container:
        stream = container.add_stream("libx264", 25, {"crf": "1"}, width=64, height=48)
        stream.codec_context.colorspace, stream.codec_context.color_range = matrix, range
        frame = av.VideoFrame(64, 48, "yuv420p")
        for plane, level in zip(frame.planes, (73, 111, 203), strict=True):
            plane.update(bytes([level]) * plane.buffer_size)
        container.mux(stream.encode(frame) + stream.encode())
    with VideoReader(Video(Path("a.mp4"))) as reader:
        assert next(reader.moments()).pixels()[0, 0] == pytest.approx(red, abs=2)


@pytest.mark.parametrize("with_length", [True, False])
@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_a_download_is_finite_whatever_its_address_says(name, with_length):
    clip = write_clip(name, range(700)).read_bytes()
    with serving(lambda request: send(request, clip, with_length=with_length)) as address:
        assert times(f"{address}/live.jpg?id=7") == evenly(700)


@pytest.mark.parametrize("with_length", [True, False])
def test_a_long_mp4_with_its_index_at_its_end_comes_from_a_server_that_cannot_seek(with_length):
    clip = write_clip("a.mp4", range(400), "mjpeg", pix_fmt="yuvj420p", qmax=2).read_bytes()
    assert clip.rindex(b"moov") > 500_000
    with serving(lambda request: send(request, clip, with_length=with_length)) as address:
        assert times(address) == evenly(400)


@pytest.mark.parametrize(("format", "options"), [("mpegts", None), ("mp4", {"movflags": "frag_keyframe+empty_moov"})])
def test_a_stream_that_sends_a_backlog_and_then_keeps_time_is_live(format, options):
    clip = write_clip("clip", range(500), format=format, options=options).read_bytes()

    def answer(request):
        send(request, clip[: len(clip) // 2], with_length=False)
        for start in range(len(clip) // 2, len(clip), step := len(clip) // 500):
            request.wfile.write(clip[start : start + step])
            time.sleep(1 / 25)

    with serving(answer) as address, VideoReader(Video(address)) as reader:
        assert reader.kind == "live"


def test_a_download_that_breaks_off_is_reported():
    clip = write_clip("a.ts").read_bytes()

    def answer(request):
        request.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (2 * len(clip), clip))

    with serving(answer) as address, pytest.raises(DusknetError, match="cannot read it"):
        times(address)


def test_a_finished_playlist_is_finite_even_without_its_suffix():
    write_clip("list.m3u8", options={"hls_time": "1", "hls_list_size": "0"})
    with serving(lambda request: send(request, Path(request.path[1:].replace("play", "list.m3u8")).read_bytes())) as at:
        assert times(f"{at}/play") == evenly(50)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "GIF"])
def test_a_picture_at_an_address_gives_its_file(format):
    content = encoded(photo(), format)
    with serving(lambda request: send(request, content)) as address, VideoReader(Video(f"{address}/a.mp4")) as reader:
        assert (reader.kind, reader.picture()) == ("picture", content)


@pytest.mark.parametrize("path", ["/video.jpg?size=1", "/video.mp4"])
def test_a_camera_is_live_whatever_its_address_says(path):
    with serving(send_mjpeg) as address, VideoReader(Video(address + path)) as reader:
        assert reader.kind == "live"
        assert next(reader.moments()).live
