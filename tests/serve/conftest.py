import threading
from contextlib import ExitStack

import pytest

import dusknet
from dusknet.serve.app import App
from dusknet.serve.limits import Limits
from dusknet.serve.server import Server

from servers import NAMES, Client
from support import write_detector, write_model


@pytest.fixture(scope="package")
def detector(tmp_path_factory):
    return dusknet.load(*write_detector(tmp_path_factory.mktemp("detector")), NAMES, threads=2)


@pytest.fixture(scope="package")
def classifier(tmp_path_factory):
    files = write_model(tmp_path_factory.mktemp("classifier"), "[conv] filters=2 [avgpool] [softmax]")
    return dusknet.load(*files, NAMES, threads=2)


@pytest.fixture
def serve(detector, classifier):
    """Starts a server on a free loopback port, and gives a client of it."""

    def serve(models=None, key=None, defaults=None, **limits):
        limits = Limits(**limits)
        app = App(models or {"finder": detector, "sorter": classifier}, key, limits, defaults or {})
        server = Server(app, "127.0.0.1", 0, limits.timeout)
        (thread := threading.Thread(target=server.serve_until_stopped)).start()
        stack.callback(thread.join)
        stack.callback(setattr, server, "should_exit", True)
        client = stack.enter_context(Client(server.url))
        client.server, client.scheduler = server, app.scheduler
        return client

    with ExitStack() as stack:
        yield serve


@pytest.fixture
def gate(detector, serve, monkeypatch):
    """After `gate.close()`, each call of the detector notes its thread in `gate.threads` and waits for `gate.set()`."""
    gate, detect = threading.Event(), detector.detect_batch

    def gated(*arguments, **keywords):
        gate.threads.append(threading.current_thread().name)
        assert gate.wait(30)
        return detect(*arguments, **keywords)

    gate.threads, gate.close = [], lambda: monkeypatch.setattr(detector, "detect_batch", gated)
    yield gate
    gate.set()
