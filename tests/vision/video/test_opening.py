"""Opening addresses and cameras. Cameras are stand-ins for PyAV's calls, since a test cannot count on one."""

import socket
import socketserver
import sys
import threading
from types import SimpleNamespace

import av
import pytest
from videos import SECRET

from dusknet import DusknetError
from dusknet.formats.addresses import with_public_names
from dusknet.vision.sources import Video
from dusknet.vision.video.opening import open_video


@pytest.mark.parametrize("scheme", ["rtsp://", "HTTP://", "rstp://", "rtsp:/", ""])
def test_a_failure_names_the_camera_and_holds_its_password_nowhere(scheme, monkeypatch, capfd):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with (
        socket.socket() as refusing,
        pytest.raises(DusknetError, match=r"127\.0\.0\.1.*(refused|write an address)") as failure,
    ):
        refusing.bind(("127.0.0.1", 0))
        open_video(Video(f"{scheme}me:{SECRET}@127.0.0.1:{refusing.getsockname()[1]}/door?token={SECRET}"))
    assert with_public_names(str(failure.value)) == str(failure.value)
    assert failure.value.__context__ is None
    assert SECRET not in repr(failure.value) + capfd.readouterr().err


def test_rtsp_asks_for_tcp_and_then_for_udp():
    transports = []

    class Camera(socketserver.StreamRequestHandler):
        def handle(self):
            while request := b"".join(iter(lambda: self.rfile.readline().lstrip(), b"")).decode():
                fields = dict(line.split(": ", 1) for line in request.splitlines()[1:])
                body = "v=0\r\nm=video 0 RTP/AVP 33\r\na=control:track\r\n" * request.startswith("DESCRIBE")
                transports.extend(fields.get("Transport", "").split(";")[:1] * ("Transport" in fields))
                status = "461 Unsupported Transport" if "Transport" in fields else "200 OK"
                head = f"RTSP/1.0 {status}\r\nCSeq: {fields['CSeq']}\r\nContent-Length: {len(body)}\r\n\r\n"
                self.wfile.write((head + body).encode())

    with socketserver.TCPServer(("127.0.0.1", 0), Camera) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        with pytest.raises(DusknetError):
            open_video(Video(f"rtsp://127.0.0.1:{server.server_address[1]}/door"))
    assert transports[:2] == ["RTP/AVP/TCP", "RTP/AVP/UDP"]


def test_cameras_by_number_on_each_system(monkeypatch):
    def open_camera(file, format, options=None):
        if options and options["framerate"] != "25":
            raise OSError(5, "Input/output error")
        return format, file

    kinds = {"Microphone": "audio", "Built-in": "video", "USB": "video"}
    devices = [SimpleNamespace(name=f"@{name}", description=name, media_types=[kind]) for name, kind in kinds.items()]
    monkeypatch.setattr(av, "open", open_camera)
    monkeypatch.setattr(av, "enumerate_input_devices", {"dshow": devices}.get)
    wanted = {"linux": ("v4l2", "/dev/video1"), "darwin": ("avfoundation", "1:none"), "win32": ("dshow", "video=@USB")}
    for system, opened in wanted.items():
        monkeypatch.setattr(sys, "platform", system)
        assert open_video(Video(1)) == opened
    with pytest.raises(DusknetError, match="no such camera; 0 is Built-in, 1 is USB"):
        open_video(Video(2))
