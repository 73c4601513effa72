"""Video files, live sources, the live view and tiles. Every server here is the test's own, on loopback."""

import io
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

import dusknet
from dusknet import DusknetError, cli
from dusknet.inference.postprocess import Candidates, look_at_tiles
from dusknet.vision import video
from dusknet.vision.live import LiveServer
from dusknet.vision.sources import find_sources

from support import SHARED, needs_shared, photo, real_model, write_detector, write_video

TIMES = [0, 0.04, 0.08, 0.3, 0.34, 1.0]


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return dusknet.load(*write_detector(tmp_path))


def test_frames_come_in_order_with_their_times(model):
    write_video("a:b.mp4", TIMES)
    frames = list(model.stream("a:b.mp4"))
    assert [frame.moment.number for frame in frames] == list(range(len(TIMES)))
    assert [frame.moment.time for frame in frames] == pytest.approx(TIMES)
    for frame in frames:
        assert frame.source == Path("a:b.mp4")
        assert frame.image[-1, -1, 0] == pytest.approx(20 * frame.moment.number, abs=4)
        assert (frame.detections.xyxy == model.detect(frame.image).xyxy).all()


def test_annotated_video_keeps_timing_and_stands_upright(model):
    write_video("turned.mov", TIMES, rotation=90)
    write_video("turned.mp4", TIMES[:2])
    for _ in range(2):
        assert (
            cli.run("detect turned.mov turned.mp4 --weights net.weights --out . --json r.json --threshold 1".split())
            == 0
        )
    assert sorted(path.name for path in Path().glob("*.mp4")) == ["turned-2.mp4", "turned-3.mp4", "turned.mp4"]
    with av.open("turned-2.mp4") as container:
        frames = list(container.decode(video=0))
    assert [frame.time for frame in frames] == pytest.approx(TIMES, abs=1e-3)
    pixels = frames[0].to_ndarray(format="rgb24")
    assert pixels.shape == (64, 48, 3)
    assert pixels[-4, 4].min() > 200  # the white corner, turned anticlockwise
    assert [entry["time"] for entry in json.loads(Path("r.json").read_text())] == TIMES + TIMES[:2]


def test_a_bad_video_is_named_and_the_rest_go_on(model, capsys):
    Path("bad.mp4").write_text("not a video")
    write_video("good.mkv", TIMES)
    assert cli.run(["detect", "bad.mp4", "good.mkv", "--weights", "net.weights"]) == 1
    assert "bad.mp4: cannot read it" in capsys.readouterr().err
    assert [path.name for path in Path("predictions").iterdir()] == ["good.mp4"]


@pytest.fixture
def camera(monkeypatch):
    """An MJPEG camera that hangs up after each half second, and is gone once `off` is set."""
    monkeypatch.setattr(video, "_PATIENCE", 0.02)
    monkeypatch.setattr(video, "_RECONNECTIONS", 3)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    file = io.BytesIO()
    Image.fromarray(photo(64, 48)).save(file, "JPEG")

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(503 if server.off else 200)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            server.connections += 1
            for _ in range(0 if server.off else 50):
                head = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(file.getvalue())
                self.wfile.write(head + file.getvalue() + b"\r\n")
                time.sleep(0.01)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.off, server.connections, server.handle_error = False, 0, lambda *_: None
        server.url = f"http://me:secret@127.0.0.1:{server.server_port}/cam?token=secret"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.filterwarnings("ignore:.*reconnecting")
def test_a_live_source_drops_stale_frames_reconnects_and_keeps_its_password(model, camera):
    numbers = []
    with pytest.raises(DusknetError, match=r"127\.0\.0\.1") as failure:
        for frame in model.stream(camera.url):
            numbers.append(frame.moment.number)
            assert "secret" not in frame.source
            camera.off = camera.connections >= 3
            time.sleep(0.1)
    assert "secret" not in str(failure.value)
    assert numbers == sorted(set(numbers))
    assert numbers[-1] > 100 > 2 * len(numbers)


@pytest.mark.skipif(os.name == "nt", reason="needs signals")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_a_playable_video_and_whole_json(model, camera, number):
    words = ["detect", camera.url, "--weights", "net.weights", "--out", "out", "--json", "r.json"]
    with subprocess.Popen([sys.executable, "-m", "dusknet", *words]) as process:
        while process.poll() is None and (not Path("r.json").exists() or Path("r.json").read_text().count("\n") < 6):
            time.sleep(0.05)
        process.send_signal(number)
    assert process.returncode == 130
    with av.open("out/live.mp4") as container:
        assert abs(len(list(container.decode(video=0))) - len(json.loads(Path("r.json").read_text()))) <= 1
    assert "secret" not in Path("r.json").read_text()


def test_what_sources_are(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = ["0", "/dev/video2", "rtsp://u:p@ss@127.0.0.1/a", "http://127.0.0.1/a.mp4?key=1", "a.MKV"]
    found = [(str(source), source.live) for name in names for source in find_sources(name)]
    shown = ["camera 0", str(Path("/dev/video2")), "rtsp://127.0.0.1/a", "http://127.0.0.1/a.mp4", "a.MKV"]
    assert found == list(zip(shown, [True, True, True, False, False], strict=True))


def ask(server, path="/", **headers):
    connection = HTTPConnection("127.0.0.1", server.server_port, timeout=20)
    connection.request("GET", path, headers=headers)
    return connection.getresponse()


def test_the_live_view_serves_this_machine_only_and_waits_for_nobody():
    with LiveServer("0", "page") as server, socket.create_connection(server.server_address) as stuck:
        assert server.server_address[0] == "127.0.0.1"
        assert ask(server, Host="elsewhere.example").status == 403
        assert b'src="/stream"' in ask(server).read()
        stuck.sendall(b"GET /stream HTTP/1.0\r\n\r\n")
        ask(server, "/stream").close()
        for _ in range(40):  # far more than the socket of a client that never reads can hold
            server.publish(lambda: bytes(1 << 20))
            time.sleep(0.002)
        server.show(Image.new("RGB", (33, 22)))
        watcher = ask(server, "/stream")
        header = [watcher.readline() for _ in range(4)]
        assert Image.open(io.BytesIO(watcher.read(int(header[2].split()[1])))).size == (33, 22)


def test_the_json_port_gives_one_array():
    with LiveServer("0", "json") as server:
        server.publish(lambda: b'{"frame_id": 1}')
        listener = ask(server)
        start = listener.read(17)
        server.publish(lambda: b'{"frame_id": 2}')
    assert json.loads(start + listener.read()) == [{"frame_id": 1}, {"frame_id": 2}]


@pytest.mark.parametrize("seed", range(5))
def test_tiles_find_each_object_once_and_whole(seed):
    """With a detector that sees exactly the part of each object that is in view, if that is not too small."""
    random, picture, placed = np.random.default_rng(seed), np.zeros((1300, 1700, 1), np.uint8), []
    while len(placed) < 40:
        width, height = np.exp(random.uniform(np.log(20), np.log(400)) + random.uniform(0, 0.3, 2)).astype(int)
        left, top = random.integers(1700 - width), random.integers(1300 - height)
        if not (place := picture[top : top + height, left : left + width]).any():
            placed.append((left, top, left + width, top + height))
            place[...] = len(placed)

    def look(part):
        extent, boxes = np.array(part.shape[1::-1]), []
        for number in np.unique(part[::4, ::4])[1:]:
            (left, right), (top, bottom) = (np.flatnonzero((part == number).any((axis, 2)))[[0, -1]] for axis in (0, 1))
            boxes.append(
                np.array([(left + right + 1) / 2, (top + bottom + 1) / 2, right + 1 - left, bottom + 1 - top])
                / [*extent, *extent]
            )
        boxes = np.array([box for box in boxes if min(box[2:]) > 0.04], np.float32).reshape(-1, 4)
        return Candidates(boxes, random.random(len(boxes)), np.zeros(len(boxes), int))

    found = dusknet.Detections(*look_at_tiles(look, picture, (416, 416), 0.45), ["thing"], (1700, 1300))
    assert sorted(map(tuple, found.xyxy.round().astype(int))) == sorted(placed)


@needs_shared
@pytest.mark.parametrize("name", ["yolov4-tiny", "yolo-fastest-1.1-xl"])
def test_tiling_a_mosaic_finds_what_its_pictures_give(name):
    from dusknet.vision.boxes import overlap

    model, mosaic, expected = real_model(name), Image.new("RGB", (4000, 3000)), []
    for index, path in enumerate(sorted((SHARED / "data/coco80/images").iterdir())[:64]):
        picture, (row, column) = Image.open(path).convert("RGB").resize((500, 375)), divmod(index, 8)
        mosaic.paste(picture, (500 * column, 375 * row))
        found = model.detect(picture)
        expected.append(np.column_stack([(found.relative + np.array([column, row, 0, 0])) / 8, found.class_id]))
    expected, tiled = np.vstack(expected), model.detect(mosaic, tile=True)
    share = ((overlap(expected[:, :4], tiled.relative) > 0.5) & (expected[:, 4:] == tiled.class_id)).any(1).mean()
    twice = np.triu((overlap(tiled.relative, tiled.relative) > 0.7) & (tiled.class_id[:, None] == tiled.class_id), 1)
    print(f"{name}: {share:.1%} of {len(expected)}, in {len(tiled)} boxes; {len(model.detect(mosaic))} without tiles")
    assert not twice.any()
    if name == "yolo-fastest-1.1-xl" and 0.75 <= share < 0.8:
        pytest.xfail(f"a known shortfall: {share:.0%} with this small model, whose boxes change much with the view")
    assert share >= 0.8
