"""The live view, on loopback."""

import io
import json
import socket
import time
from http.client import HTTPConnection

import pytest
from PIL import Image

from dusknet import DusknetError
from dusknet.vision.live import LiveServer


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


def test_several_pictures_are_shown_side_by_side():
    with LiveServer("0", "mjpeg") as server:
        server.show(*(Image.new("RGB", (64, 64), colour) for colour in ("red", "lime", "blue")))
        grid = Image.open(io.BytesIO(server.newest()))
    corners = [grid.getpixel((x, y)) for y in (8, 56) for x in (8, 56)]
    assert [[level > 127 for level in pixel] for pixel in corners] == [[1, 0, 0], [0, 1, 0], [0, 0, 1], [0, 0, 0]]


def test_the_json_port_gives_one_array():
    with LiveServer("0", "json") as server:
        server.publish(lambda: b'{"frame_id": 1}')
        listener = ask(server)
        start = listener.read(17)
        server.publish(lambda: b'{"frame_id": 2}')
    assert json.loads(start + listener.read()) == [{"frame_id": 1}, {"frame_id": 2}]


@pytest.mark.parametrize("address", ["", "web", "70000", "127.0.0.1:"])
def test_an_address_needs_a_port(address):
    with pytest.raises(DusknetError, match="give PORT or HOST:PORT"):
        LiveServer(address, "page")
