"""What a name stands for."""

import os
from pathlib import Path

import pytest
from videos import SECRET, encoded, write_clip

from dusknet import DusknetError, DusknetWarning
from dusknet.vision.sources import Video, find_sources, pictures_under, read_list

from support import photo

needs_links = pytest.mark.skipif(os.name == "nt", reason="needs symbolic links")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def touch(*names):
    for path in map(Path, names):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()


def test_cameras_addresses_and_videos():
    names = ["0", "/dev/video2", f"rtsp://u:{SECRET}@127.0.0.1/a", "a.MKV", "00001.m2ts"]
    found = [source for name in names for source in find_sources(name)]
    assert all(isinstance(source, Video) for source in found)
    assert list(map(str, found)) == ["camera 0", "camera 2", "rtsp://127.0.0.1/a", "a.MKV", "00001.m2ts"]
    assert SECRET not in repr(found)


def test_without_a_known_suffix_the_content_decides():
    Path("photo.bin").write_bytes(encoded(photo()))
    write_clip("download", format="mp4")
    assert find_sources("photo.bin") == [Path("photo.bin")]
    assert isinstance(find_sources("download")[0], Video)


def test_a_list_holds_files_addresses_and_cameras():
    touch("in/a.jpg")
    Path("in/all.txt").write_text(f'\ufeff# door\r\na.jpg\r\n\r\n "rtsp://u:{SECRET}@127.0.0.1/a" \r\n1\r\n', "utf-8")
    picture, address, camera = find_sources("in/all.txt")
    assert (picture, address.source, camera.source) == (Path("in/a.jpg"), f"rtsp://u:{SECRET}@127.0.0.1/a", 1)
    with pytest.raises(DusknetError, match=r"all.txt:4: rtsp://127.0.0.1/a is an address") as refusal:
        read_list(Path("in/all.txt"))
    assert SECRET not in str(refusal.value)


def test_hidden_folders_are_skipped_but_one_may_be_asked_for():
    touch("set/b/1.jpg", "set/a.PNG", "set/.ipynb_checkpoints/a.png", "set/._a.png", "set/@eaDir/a/THUMB.jpg")
    assert pictures_under(Path("set")) == [Path("set/a.PNG"), Path("set/b/1.jpg")]
    assert len(pictures_under(Path("set/.ipynb_checkpoints"))) == 1


@needs_links
def test_links_are_followed_once_and_never_upwards():
    touch("set/own/1.jpg", "disk/2.jpg", "valid/3.jpg")
    links = {"set/far": "../disk", "set/alias": "own", "set/own/up": "../..", "disk/back": "../set"}
    for link, target in links.items():
        Path(link).symlink_to(target)
    assert pictures_under(Path("set")) == [Path("set/far/2.jpg"), Path("set/own/1.jpg")]
    Path("set/unmounted").symlink_to("../gone")
    with pytest.warns(DusknetWarning, match="unmounted: this link leads nowhere"):
        assert len(pictures_under(Path("set"))) == 2


@pytest.mark.parametrize("find", [pictures_under, lambda folder: find_sources(str(folder))])
def test_pictures_of_other_formats_are_named(find):
    touch("set/a.jpg", "set/a.txt", "set/b.HEIC", "set/c.tga")
    with pytest.warns(DusknetWarning, match="b.HEIC and 1 more: passed over"):
        assert find(Path("set")) == [Path("set/a.jpg")]
