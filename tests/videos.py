"""Clips, and cameras and web servers on 127.0.0.1, for the tests of video."""

import io
import itertools
import threading
import time
from contextlib import contextmanager, suppress
from fractions import Fraction
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest import mock

import av
import numpy as np
import pytest
from PIL import Image

from support import photo

SECRET = "S3cretWord"


def write_clip(path, places=range(50), codec="libx264", *, sound=0, format=None, options=None, **encoder):
    """A moving pattern of 64x48. `places` count 25ths of a second, and `sound` is its length in seconds."""
    pattern = photo(16, 12).repeat(4, 0).repeat(4, 1)
    with av.open(str(Path(path).absolute()), "w", format, container_options=options) as container:
        stream = container.add_stream(codec, 25, {"g": "10"}, width=64, height=48)
        for key, value in encoder.items():
            setattr(stream.codec_context, key, value)
        audio = container.add_stream("aac", 8000, layout="mono") if sound else None
        for index, place in enumerate(places):
            frame = av.VideoFrame.from_ndarray(np.roll(pattern, 3 * index, axis=1), "rgb24")
            frame.pts, frame.time_base = place, Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
        if audio:
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000 * sound), np.float32), "fltp", "mono")
            silence.sample_rate, silence.pts = 8000, 0
            container.mux(audio.encode(silence) + audio.encode())
    return Path(path)


def playable_frames(path):
    """The frames that a player shows before it gives up."""
    frames = []
    with suppress(av.FFmpegError, IndexError), av.open(str(path)) as container:
        frames.extend(container.decode(video=0))
    return frames


def encoded(pixels, format="JPEG", **options):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, format, **options)
    return file.getvalue()


def visible_files(folder):
    return sorted(path.relative_to(folder).as_posix() for path in Path(folder).rglob("[!.]*") if path.is_file())


@contextmanager
def serving(answer):
    """Gives the address of a web server that calls `answer` with each request."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            with suppress(OSError):
                answer(self)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server, mock.patch.dict("os.environ", no_proxy="127.0.0.1"):
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def send(request, body, *, with_length=True):
    request.send_response(200)
    if with_length:
        request.send_header("Content-Length", str(len(body)))
    request.end_headers()
    request.wfile.write(body)


def send_mjpeg(request, frames=6000):
    """What a camera sends: a JPEG every 10 ms."""
    jpeg = encoded(photo(64, 48))
    request.send_response(200)
    request.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
    request.end_headers()
    for _ in range(frames):
        request.wfile.write(
            b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%s\r\n" % (len(jpeg), jpeg)
        )
        time.sleep(0.01)


def camera_that_goes_away():
    """An `answer` that sends a few frames to the first request, and refuses the others."""
    requests = itertools.count()
    return lambda request: request.send_error(503) if next(requests) else send_mjpeg(request, 10)


@contextmanager
def full_disk_at(size):
    """No file can grow past this many bytes."""
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
