"""Clients and pictures for the tests of `dusknet serve`. All traffic stays on loopback."""

import http.client
import io
import json
import socket
import time

import requests
from PIL import Image

from support import photo

NAMES = ['<img src=x onerror="document.title=1">', '</span><script>document.title=2</script>&amp; "猫"']
KEY = "0123456789abcdef-secret"


class Client(requests.Session):
    def __init__(self, url):
        super().__init__()
        self.url, self.trust_env, self._sockets = url, False, []

    def request(self, method, path, **options):
        return super().request(method, self.url + path, timeout=30, **options)

    def send_raw(self, data):
        """Opens a connection, sends these bytes, and gives the socket."""
        self._sockets.append(socket.create_connection(("127.0.0.1", int(self.url.rpartition(":")[2])), timeout=30))
        self._sockets[-1].sendall(data)
        return self._sockets[-1]

    def close(self):
        for each in self._sockets:
            each.close()
        super().close()


def raw_post(body, path="/detect", length=None):
    return f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length or len(body)}\r\n\r\n".encode() + body


def answer_on(connection):
    """The status and the JSON that a socket receives."""
    with http.client.HTTPResponse(connection) as response:
        response.begin()
        return response.status, json.loads(response.read())


def refusal(response, status):
    assert response.status_code == status, response.text
    assert response.json()["success"] is False
    return response.json()["error"]


def encoded(seed=0, kind="PNG", size=(80, 60), **options):
    Image.fromarray(photo(*size, seed)).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def until(condition):
    for _ in range(6000):
        if condition():
            return
        time.sleep(0.005)
    raise AssertionError("it never happened")
