import io
import random
import traceback

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps, features

import dusknet
from dusknet import DusknetError
from dusknet.vision.pictures import FORMATS, decode_and_tell_if_turned, picture_size, read_picture, with_channels

from pictures import encoded
from support import assert_close, noise, photo, write_detector, write_model


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return dusknet.load(*write_detector(tmp_path_factory.mktemp("model")), names=["cat", "dog"])


def table(found):
    return np.column_stack([found.xyxy, found.confidence, found.class_id])


def test_every_form_of_a_picture_gives_the_same_boxes(model, tmp_path):
    pixels = photo()
    expected = table(model.detect(pixels))
    assert len(expected) > 3
    image, path = Image.fromarray(pixels), tmp_path / "really a PNG.JPG"
    path.write_bytes(encoded(image))
    frozen, spaced = pixels.copy(), np.repeat(pixels, 2, 1)[:, ::2]
    frozen.flags.writeable = False
    files = [encoded(image, kind) for kind in ("BMP", "TIFF", "PPM")] + [encoded(image, "WEBP", lossless=True)]
    for form in (path, str(path), image, image.convert("RGBA"), frozen, spaced, np.asfortranarray(pixels), *files):
        assert (table(model.detect(form)) == expected).all()
    assert (table(model.detect(pixels[..., ::-1].copy(), bgr=True)) == expected).all()


def test_grey_palette_sixteen_bit_and_cmyk():
    grey = photo()[..., 0]
    for image in (Image.fromarray(grey), Image.fromarray(grey).convert("P"), Image.fromarray(grey * np.uint16(257))):
        assert (read_picture(encoded(image)) == grey[..., None]).all()
    red = Image.new("RGB", (16, 16), (200, 30, 30))
    assert_close(read_picture(encoded(red.convert("CMYK"), "JPEG")).astype(int), np.asarray(red), 0.02)


def test_progressive_jpeg_and_a_gif_that_is_named_jpg(tmp_path):
    image = Image.fromarray(photo())
    assert (read_picture(encoded(image, "JPEG", progressive=True)) == read_picture(encoded(image, "JPEG"))).all()
    (tmp_path / "a.jpg").write_bytes(encoded(image.quantize(), "GIF"))
    assert (read_picture(tmp_path / "a.jpg") == np.asarray(image.quantize().convert("RGB"))).all()


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA"])
def test_networks_of_one_three_and_four_channels(tmp_path, mode):
    image = Image.fromarray(np.dstack([photo(9, 7), photo(9, 7, seed=1)[..., :1]]))
    model = dusknet.load(*write_model(tmp_path, "[avgpool]", channels=len(mode)))
    shown = image if mode == "RGBA" else Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    expected = np.atleast_3d(shown.convert(mode)).mean((0, 1)) / 255
    assert_close(model.probabilities(encoded(image)), expected)


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_pictures_are_turned_upright(orientation, kind):
    upright, tags = photo(), Image.Exif()
    tags[0x0112] = orientation
    mirrored = upright[:, ::-1] if orientation in (2, 4, 5, 7) else upright
    stored = np.rot90(mirrored, {1: 0, 2: 0, 3: 2, 4: 2, 5: 1, 6: 1, 7: 3, 8: 3}[orientation])
    data = encoded(Image.fromarray(stored), kind, exif=tags)
    assert (read_picture(data) == upright).all()
    assert (read_picture(Image.open(io.BytesIO(data))) == upright).all()
    assert kind == "TIFF" or (read_picture(data, exif=False) == stored).all()


@pytest.mark.parametrize("orientation", range(10))
@pytest.mark.parametrize("options", [{}, {"progressive": True, "subsampling": 0}, {"keep_rgb": True}], ids=range(3))
def test_a_jpeg_gives_pillows_own_pixels_however_it_is_turned(model, orientation, options):
    tags = Image.Exif()
    tags[ExifTags.Base.Orientation] = orientation
    data = encoded(Image.fromarray(photo(301, 259)), "JPEG", exif=tags, **options)
    stored = Image.open(io.BytesIO(data))
    upright, (frame,) = np.asarray(ImageOps.exif_transpose(stored)), model.stream([data])
    assert np.array_equal(read_picture(data, exif=False), stored)
    for pixels in (read_picture(data), frame.image):
        assert pixels.flags.c_contiguous and np.array_equal(pixels, upright)
    for found in (model.detect(data), frame.detections):
        assert np.array_equal(table(found), table(model.detect(upright)))


@pytest.mark.parametrize(
    ("picture", "message"),
    [
        (b"", "not a picture"),
        (encoded(Image.fromarray(photo()), "JPEG")[:1500], "truncated"),
        ("missing.jpg", "missing.jpg: cannot read it: No such file"),
        (noise(8, 8, 3), "must be uint8"),
        (np.zeros((3, 48, 64), np.uint8), "takes 3 channels, but the picture has 64"),
        (np.zeros((0, 8, 3), np.uint8), "height x width x channels"),
        (None, "not NoneType"),
        (Image.new("F", (8, 8)), "no fixed range"),
    ],
    ids=range(8),
)
def test_bad_pictures_are_errors(model, picture, message):
    with pytest.raises(DusknetError, match=message):
        model.detect(picture)


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize("exif", [True, False])
def test_a_header_gives_the_size_that_decoding_gives(tmp_path, kind, exif):
    """Training and scoring place boxes by the one, and pixels by the other."""
    if kind == "AVIF" and not features.check("avif"):
        pytest.skip("needs a Pillow with AVIF")
    path, tags = tmp_path / "picture", Image.Exif()
    upright = read_picture(encoded(Image.fromarray(photo(9, 5)), kind))
    for orientation in range(1, 9):
        tags[ExifTags.Base.Orientation] = orientation
        Image.fromarray(photo(9, 5)).save(path, kind, exif=tags)
        assert picture_size(path, exif) == read_picture(path, exif=exif).shape[1::-1]
        assert decode_and_tell_if_turned(path) == (not np.array_equal(read_picture(path), upright))


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA"])
def test_a_turned_tiff_is_upright(tmp_path, mode):
    image, tags = Image.fromarray(photo(9, 5)).convert(mode), Image.Exif()
    tags[ExifTags.Base.Orientation] = 6
    image.save(tmp_path / "turned.tif", exif=tags)
    assert np.array_equal(read_picture(tmp_path / "turned.tif"), np.rot90(image.convert("RGB"), -1))


INK = np.tril(np.full((8, 8), 255, np.uint8))


def ink_in(mode):
    """Black ink where INK is 255, on a ground that is transparent, and black or nearly so."""
    if mode in ("RGBA", "LA", "PA"):
        image = Image.new("L", (8, 8)).convert(mode)
        image.putalpha(Image.fromarray(INK))
        return image
    image = Image.fromarray((INK == 0).astype(np.uint16 if mode == "I;16" else np.uint8)).convert(mode)
    image.info["transparency"] = (1, 1, 1) if mode == "RGB" else 1
    return image


@pytest.mark.parametrize(
    "case", "RGBA:PNG RGBA:TIFF RGBA:WEBP LA:PNG LA:TIFF PA:TIFF P:PNG P:GIF L:PNG RGB:PNG I;16:PNG".split()
)
def test_ink_on_a_transparent_ground_lies_on_white(case):
    mode, kind = case.split(":")
    for picture in (ink_in(mode), encoded(ink_in(mode), kind, lossless=True)):
        assert (read_picture(picture) == 255 - INK[..., None]).all()
        assert (read_picture(picture, alpha=True)[..., 3] == INK).all()


def test_white_ink_lies_on_black_and_an_unused_alpha_is_dropped():
    assert (with_channels(np.dstack([np.full((8, 8, 3), 255, np.uint8), INK]), 1)[..., 0] == INK).all()
    assert (with_channels(np.dstack([photo(8, 8), 0 * INK]), 3) == photo(8, 8)).all()


def test_paths_as_users_give_them(tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    Image.fromarray(photo()).save(tmp_path / "a.png")
    assert (read_picture("~/a.png") == photo()).all()
    for path, message in [("", "path is empty"), ("rtsp://admin:secret@camera/a.jpg", "address")]:
        with pytest.raises(DusknetError, match=message) as caught:
            read_picture(path)
        assert "secret" not in "".join(traceback.format_exception(caught.value, limit=0))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "TIFF"])
def test_a_damaged_file_gives_pixels_or_a_dusknet_error(kind, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100_000)
    rng, whole, outcomes = random.Random(0), encoded(Image.fromarray(photo(17, 9)), kind), set()
    for _ in range(200):
        data = bytearray(whole[: rng.choice([None, rng.randrange(1, len(whole))])])
        data[rng.randrange(len(data))] = rng.choice([0, 1, 255, rng.randrange(256)])
        try:
            outcomes.add(read_picture(data).shape[2])
        except DusknetError as error:
            outcomes.add(str(error).partition(":")[0])
    assert outcomes == {3, "the picture"}
