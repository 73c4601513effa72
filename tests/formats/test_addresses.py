"""Addresses are shown without their secrets."""

import random
import re
from pathlib import Path

import pytest

from dusknet.formats import addresses
from dusknet.formats.addresses import is_address, public_name, with_public_names

PLACES = [
    "rtsp://admin:{}@10.0.0.2:554/door",
    "rtsp://nvr/user=admin&password={}&channel=1&stream=0.sdp",
    "rtsp://nvr/user=admin_password={}_channel=1_stream=0.sdp",
    "rtsp://nvr/admin/{}/ch1",
    "rtsps://nvr:7441/{}?enableSrtp",
    "rtmp://tv.example/live/{}",
    "http://nvr/video.cgi?user=me@home.example&pwd={}",
    "http://nvr/video;session={}",
    "http://nvr/video#{}",
    "http://nvr/{}.jpg",
    "srt://nvr:9000?passphrase={}",
    "rtsp:/admin:{}@nvr/door",
    "rtsp//admin:{}@nvr/door",
    "rtsp:admin:{}@nvr/door",
    "rstp://admin:{}@nvr/door",
    "rtsp://admin:{}10.0.0.2/door",
    "admin:{}@nvr/door",
    "10.0.0.2/user=admin&password={}",
    "nvr.example:554/{}",
]


@pytest.mark.parametrize("place", PLACES)
def test_no_piece_of_a_secret_is_shown_wherever_it_is(place):
    draw = random.Random(0)
    for _ in range(100):
        address = place.format("Qx7Z" + "".join(draw.choices("@/:?#&=%!-_.", k=draw.randrange(3))) + "Wv9Y")
        assert is_address(address)
        for shown in (public_name(address), with_public_names(f"{address}: cannot read '{address}'")):
            assert not re.search("Qx7Z|Wv9Y", shown), address
        assert with_public_names(f"{public_name(address)}: lost") == f"{public_name(address)}: lost"


@pytest.mark.parametrize(
    "address",
    [
        "rtsp://10.0.0.2:554/Streaming/Channels/101",
        "rtsp://[::1]/cam/realmonitor?channel=2&subtype=0",
        "http://nvr/axis-cgi/mjpg/video.cgi",
        "https://tv.example/front-door/index.m3u8",
        "https://photos.example/IMG_20240101_120000.jpg",
    ],
)
def test_harmless_addresses_are_shown_whole(address):
    assert public_name(address) == public_name(address.replace("://", "://admin:p@ss@")) == address


def test_hidden_parts_tell_cameras_apart_in_every_run_and_only_with_this_users_key(tmp_path, monkeypatch):
    def names(cache):
        monkeypatch.setenv("DUSKNET_CACHE", str(cache))
        addresses._fingerprint_key.cache_clear()
        return [public_name(f"rtsp://nvr/{token}") for token in ("a1B2c3", "d4E5f6")]

    first, second = names(tmp_path / "mine")
    assert re.fullmatch(r"rtsp://nvr/\*\*\*#[0-9a-f]{8}", first)
    assert first != second
    assert names(tmp_path / "mine") == [first, second] != names(tmp_path / "theirs")
    assert len(set(names(tmp_path / "mine/fingerprint.key/unwritable"))) == 2


def test_paths_are_no_addresses(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a&b=c.jpg").touch()
    for name in ("a&b=c.jpg", r"C:\icons\logo@2x.png", "http_cache/a.jpg", "class=cat/a.jpg", "shot?.jpg", "a//b.jpg"):
        assert not is_address(name)
        assert with_public_names(f"{name}: cannot read it") == f"{name}: cannot read it"
