"""Models by name. Downloads come from a server on this machine."""

import functools
import hashlib
import logging
import os
import sys
import threading
import traceback
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from videos import SECRET

import dusknet
from dusknet import DusknetError, zoo
from dusknet.formats.addresses import public_name

from support import ROOT, SHARED, needs_shared, write_detector


@pytest.fixture
def server(tmp_path, monkeypatch):
    served = tmp_path / "served"
    served.mkdir()
    (served / "net.names").write_text("cat\ndog\n")
    files = (*write_detector(served), served / "net.names")
    server = ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(SimpleHTTPRequestHandler, directory=served))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    server.url = f"http://127.0.0.1:{server.server_port}"
    downloads = tuple(zoo.Download(f"{server.url}/{f.name}", hashlib.sha256(f.read_bytes()).hexdigest()) for f in files)
    monkeypatch.setitem(zoo.MODELS, zoo.DEFAULT, downloads)
    monkeypatch.setenv("DUSKNET_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("DUSKNET_MIRROR", raising=False)
    yield server
    stop(server)


def stop(server):
    server.shutdown()
    server.server_close()


def test_the_default_model_is_fetched_once_and_repaired(server, tmp_path, capsys):
    assert dusknet.load().names == ["cat", "dog"]
    (tmp_path / "cache/models/net.weights").write_bytes(b"damaged")
    assert dusknet.load("yolov4-tiny").names == ["cat", "dog"]
    stop(server)
    assert dusknet.load().names == ["cat", "dog"]


@pytest.mark.parametrize("terminal", [True, False])
def test_a_terminal_shows_a_downloads_progress(server, monkeypatch, capsys, terminal):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    zoo.fetch(zoo.DEFAULT)
    out, err = capsys.readouterr()
    assert (out, "Downloading net.weights" in err, "100%" in err) == ("", True, terminal)


def test_a_wrong_download_is_not_kept(server, tmp_path):
    (tmp_path / "served/net.weights").write_bytes(b"<html>")
    with pytest.raises(DusknetError, match="wrong SHA-256"):
        dusknet.load()
    assert [path.name for path in (tmp_path / "cache/models").iterdir()] == ["net.cfg"]


def test_offline_the_message_says_what_to_do(server):
    stop(server)
    with pytest.raises(DusknetError, match=r"cannot fetch .*net\.cfg .*save it as .*--model codes"):
        dusknet.load()


def test_a_mirror(server, monkeypatch):
    elsewhere = tuple(d._replace(url=d.url.replace("/net", "/gone/net")) for d in zoo.MODELS[zoo.DEFAULT])
    monkeypatch.setitem(zoo.MODELS, zoo.DEFAULT, elsewhere)
    monkeypatch.setenv("DUSKNET_MIRROR", server.url)
    assert dusknet.load().names == ["cat", "dog"]


@pytest.mark.parametrize("mirror", ["http://me:{1}@{0}", "http://{0}/?token={1}", "http://{0}/{1}", "me:{1}@{0}"])
def test_a_mirrors_secret_is_in_no_output_log_or_exception(server, monkeypatch, capfd, caplog, mirror):
    monkeypatch.setenv("DUSKNET_MIRROR", mirror.format(server.url.removeprefix("http://"), SECRET))
    monkeypatch.setattr(SimpleHTTPRequestHandler, "log_message", lambda *_: None)
    caplog.set_level(logging.DEBUG)
    try:
        shown = str(zoo.fetch(zoo.DEFAULT))
    except DusknetError as error:
        assert "127.0.0.1" in str(error)
        shown = "".join(traceback.format_exception(error.__context__ or error))
    assert ("net.weights" in shown) == (mirror in ("http://me:{1}@{0}", "http://{0}/?token={1}"))
    assert SECRET not in shown + caplog.text + capfd.readouterr().err


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX permissions")
def test_downloads_follow_the_umask_and_a_full_cache_is_only_read(server, monkeypatch):
    previous = os.umask(0o027)
    try:
        files = zoo.fetch(zoo.DEFAULT)
    finally:
        os.umask(previous)
    assert {file.stat().st_mode & 0o777 for file in files} == {0o640}
    monkeypatch.setattr(zoo, "replacing", None)
    assert zoo.fetch(zoo.DEFAULT) == files


def test_a_cache_that_cannot_be_written_gets_a_remedy(server, tmp_path):
    (tmp_path / "cache").write_text("a file")
    with pytest.raises(DusknetError, match=r"cannot write it.*set DUSKNET_CACHE"):
        zoo.fetch(zoo.DEFAULT)


def test_the_models_own_addresses_are_shown_whole():
    for download in (download for downloads in zoo.MODELS.values() for download in downloads):
        assert public_name(download.url) == download.url


def test_a_mistyped_name():
    with pytest.raises(DusknetError, match="did you mean yolov4-tiny"):
        dusknet.load("yolo4-tiny")


@needs_shared
def test_the_hashes_are_those_of_the_authors_files():
    downloads = {d.url.rpartition("/")[2]: d.sha256 for files in zoo.MODELS.values() for d in files}
    assert downloads.pop("yolov4-tiny.weights") in (SHARED / "README.md").read_text()
    for name in ("yolov3-tiny", "yolov3", "yolov4", "yolov7-tiny"):
        del downloads[f"{name}.weights"]  # too large to keep
    for name, sha256 in downloads.items():
        assert hashlib.sha256(next(SHARED.glob(f"*/{name}")).read_bytes()).hexdigest() == sha256


def test_the_embedded_model_finds_the_shipped_pictures_codes():
    assert zoo.fetch("codes").weights.stat().st_size < 1_500_000
    found = dusknet.load("codes").detect(ROOT / "examples" / "codes" / "parcel.jpg", threshold=0.5)
    assert sorted(found.labels) == ["QR code", "QR code", "barcode", "barcode"]
