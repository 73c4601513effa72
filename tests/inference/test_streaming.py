"""`Model.stream`."""

import io
import itertools
import queue
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageSequence
from videos import encoded, send, send_mjpeg, serving, write_clip

import dusknet
from dusknet import DusknetError
from dusknet.inference.streaming import Streamer

from support import photo, write_detector, write_video

PHOTOS = [photo(seed=seed) for seed in range(12)]


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return dusknet.load(*write_detector(tmp_path), threads=2)


def assert_the_photos(frames, model):
    for frame, pixels in zip(frames, PHOTOS, strict=True):
        assert np.array_equal(frame.image, pixels)
        assert np.array_equal(frame.detections.xyxy, model.detect(pixels).xyxy)


def test_folders_globs_lists_and_iterables_keep_their_order(model, tmp_path):
    paths = [tmp_path / f"{index:02}.{'PNG' if index % 2 else 'bmp'}" for index in range(12)]
    for pixels, path in zip(PHOTOS, paths, strict=True):
        Image.fromarray(pixels).save(path)
    Path("._00.bmp").write_text("a macOS fork")
    (tmp_path / "list.txt").write_text("\r\n".join(map(str, paths)) + "\r\n\r\n")
    for source in (tmp_path, f"{tmp_path}/*", tmp_path / "list.txt", paths, iter(map(str, paths))):
        frames = list(model.stream(source))
        assert [frame.source for frame in frames] == paths
        assert_the_photos(frames, model)
    assert_the_photos(model.stream(np.stack(PHOTOS)), model)


def one_array():
    buffer = photo()
    for buffer[...] in PHOTOS:
        yield buffer


def one_bytearray():
    buffer = bytearray()
    for buffer[:] in (encoded(pixels, "BMP") for pixels in PHOTOS):
        yield buffer


def one_image():
    Path("pages.tif").write_bytes(
        encoded(PHOTOS[0], "TIFF", save_all=True, append_images=map(Image.fromarray, PHOTOS[1:]))
    )
    with Image.open("pages.tif") as image:
        yield from ImageSequence.Iterator(image)


def one_file():
    for pixels in PHOTOS:
        Image.fromarray(pixels).save("shot.png")
        yield "shot.png"
        Path("shot.png").unlink()


@pytest.mark.parametrize("source", [one_array, one_bytearray, one_image, one_file])
def test_a_source_may_change_what_it_has_given(model, source):
    assert_the_photos(list(model.stream(source())), model)


@pytest.mark.parametrize("batch", [1, 8])
def test_a_result_does_not_wait_for_the_next_picture(model, batch):
    requests = queue.Queue()
    streamer = Streamer(model.read, lambda pictures: list(map(model.detect, pictures)), 2, None, batch)
    frames = streamer.frames(requests.get(timeout=30) for _ in PHOTOS)
    assert_the_photos((requests.put(pixels) or next(frames) for pixels in PHOTOS), model)


def test_an_endless_source_is_read_only_a_little_ahead(model):
    counter = itertools.count()
    frames = model.stream(photo() for _ in counter)
    assert len(list(itertools.islice(frames, 20))) == 20
    frames.close()
    assert next(counter) <= 20 + 2 * model.threads


def test_errors_come_in_their_turn(model):
    Path("empty").mkdir()
    Path("junk.jpg").write_text("junk")
    broken = Image.open(io.BytesIO(encoded(photo(), "PNG")[:200]))
    sources, events = [photo(), b"junk", "empty", "junk.jpg", "gone.mp4", broken, io.BytesIO(), photo()], []
    frames = model.stream(sources)
    assert next(frames).source is None
    with pytest.raises(DusknetError):
        next(frames)
    for _ in model.stream(iter(sources), on_error=lambda error: events.append(str(error).partition(":")[0])):
        events.append("frame")
    assert events[:6] == ["frame", "the picture", "empty", "junk.jpg", "gone.mp4", "the picture"]
    assert events[6:] == [events[6], "frame"]


def test_a_videos_frames_come_in_order_with_their_times(model):
    times = [0, 0.04, 0.08, 0.3, 0.34, 1.0]
    write_video("a:b.mp4", times)
    frames = list(model.stream("a:b.mp4"))
    assert [frame.moment.number for frame in frames] == list(range(len(times)))
    assert [frame.moment.time for frame in frames] == pytest.approx(times)
    for frame in frames:
        assert frame.source == Path("a:b.mp4")
        assert frame.image[-1, -1, 0] == pytest.approx(20 * frame.moment.number, abs=4)
        assert (frame.detections.xyxy == model.detect(frame.image).xyxy).all()


def test_pictures_at_addresses_give_what_their_files_give(model):
    with serving(lambda request: send(request, encoded(PHOTOS[int(request.path[1:])], "PNG"))) as address:
        frames = list(model.stream(addresses := [f"{address}/{index}" for index in range(12)]))
    assert [(frame.source, frame.moment) for frame in frames] == [(address, None) for address in addresses]
    assert_the_photos(frames, model)


def test_cameras_take_turns_with_one_another_and_with_a_file(model):
    clip, seen = write_clip("clip.mp4"), Counter()
    with serving(send_mjpeg) as address:
        sources = [f"{address}/door", clip, f"{address}/yard"]
        for frame in model.stream(sources):
            seen[frame.source] += 1
            if min(seen[source] for source in sources) >= 20:
                break
    assert seen[clip] == 50
