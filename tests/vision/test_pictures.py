"""From files and arrays to boxes: decoding, resizing, NMS, streams and drawing."""

import io
import itertools

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

import dusknet
from dusknet import DusknetError
from dusknet.engines.native.codegen import jit as compiler
from dusknet.engines.native.codegen.target import host
from dusknet.engines.native.engine import NativeEngine
from dusknet.engines.native.nms import suppress
from dusknet.engines.native.resize import Resizer
from dusknet.engines.native.runtime import program
from dusknet.vision import drawing
from dusknet.vision.boxes import overlap
from dusknet.vision.fit import FILL, Fit
from dusknet.vision.pictures import FORMATS, picture_size, read_picture

from support import REFERENCE, Case, assert_close, noise, photo, write_detector, write_model

IMAGES = np.load(REFERENCE / "images.npz")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return dusknet.load(*write_detector(tmp_path_factory.mktemp("model")), names=["cat", "dog"])


def table(found):
    return np.column_stack([found.xyxy, found.confidence, found.class_id])


def encoded(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


@pytest.mark.parametrize("key", [key for key in IMAGES if not key.endswith("_input")])
def test_resize_is_darknets(key):
    name, _, kind = key.rpartition("_")
    source, expected = IMAGES[f"{name}_input"].transpose(1, 2, 0), IMAGES[key]
    fit = (Fit.letterbox if kind == "letterbox" else Fit.stretch)(source.shape[1::-1], expected.shape[:0:-1])
    # The recorded pictures are floats. Resizing is linear, so they go through as a high and a low byte.
    high, low = np.divmod((source * 255 * 256).round(), 256)
    resize = Resizer(NativeEngine({}, 2))
    (coarse,), (fine,) = (resize(part.astype(np.uint8), fit) for part in (high, low))
    inside = (fit.samples(1)[:, None] >= 0) & (fit.samples(0) >= 0)
    assert (coarse[:, ~inside] == FILL).all()
    assert_close(coarse + fine / 256 * inside, expected)


def test_resize_keeps_the_last_row_that_the_c_program_loses():
    white = Resizer(NativeEngine({}, 1))(np.full((1018, 9, 3), 255, np.uint8), Fit.stretch((9, 1018), (416, 416)))
    assert_close(white, np.ones_like(white))


@pytest.mark.parametrize("zoom", [None, 0])
@pytest.mark.parametrize(("channels", "spare"), [(1, 0), (1, 1), (3, 0), (3, 1), (3, 2), (4, 0)])
def test_resize_reads_any_view_as_it_reads_a_copy(zoom, channels, spare):
    resize, whole = Resizer(NativeEngine({}, 1)), (noise(23, 31, channels + spare) * 255).astype(np.uint8)
    crop, colours = whole[2:, 1:-3, spare:], whole[..., :channels]
    turned = [np.rot90(colours, turns) for turns in range(4)]
    for view in (
        crop,
        crop[..., ::-1],
        crop[::-1],
        crop[:1],
        crop[::2, ::2],
        np.broadcast_to(crop[0], crop.shape),
        *turned,
    ):
        fit = Fit.letterbox(view.shape[1::-1], (19, 12))._replace(opencv_zoom=zoom)
        assert np.array_equal(resize(view, fit), resize(view.copy(), fit))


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
    expected = np.atleast_3d(image.convert(mode)).mean((0, 1)) / 255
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
    ],
    ids=range(7),
)
def test_bad_pictures_are_errors(model, picture, message):
    with pytest.raises(DusknetError, match=message):
        model.detect(picture)


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_that_is_cut_short_anywhere_is_an_error(progressive):
    data = encoded(Image.fromarray(photo(17, 9)), "JPEG", progressive=progressive)
    for length in range(len(data) - 2):
        with pytest.raises(DusknetError):
            read_picture(data[:length])


def test_boxes_are_best_first_in_source_pixels_and_clipped(model):
    loose, clipped = (model.detect(photo(200, 90), clip=clip) for clip in (False, True))
    assert (np.diff(loose.confidence) <= 0).all()
    assert loose.xyxy.min() < 0
    assert (clipped.xyxy == loose.xyxy.clip(0, [200, 90, 200, 90])).all()
    assert_close(loose.xyxy[:, 2:] - loose.xyxy[:, :2], loose.relative[:, 2:] * (200, 90))
    assert len(model.detect(photo(200, 90), nms=0)) > len(loose)
    nothing = model.detect(photo(), threshold=1)
    assert (nothing.xyxy.shape, repr(nothing)) == ((0, 4), "<Detections: nothing>")


def test_a_letterboxed_picture_gives_the_boxes_of_its_canvas(tmp_path):
    model, strip = dusknet.load(*write_detector(tmp_path), letterbox=True), photo(64, 20)
    x = np.full((1, 3, 48, 64), 0.5, np.float32)
    x[0, :, 14:34] = strip.transpose(2, 0, 1) / 255
    rows = model.forward(x)[0].reshape(2, 7, 12, 16)
    anchor, _, row, column = np.unravel_index((rows[:, 4:5] * rows[:, 5:]).argmax(), (2, 2, 12, 16))
    best = model.detect(strip, clip=False).xyxy[0]
    assert_close((best[:2] + best[2:]) / 2, 4 * (rows[anchor, :2, row, column] + (column, row)) - (0, 14))


@pytest.mark.parametrize("lanes", [4, 8, 16])
@pytest.mark.parametrize("exponent", [None, 0.6, 1])
@pytest.mark.parametrize("classes", [1, 7, 200])
def test_nms_on_crowds_is_the_plain_greedy_one(exponent, classes, lanes, monkeypatch):
    monkeypatch.setattr(compiler, "host", lambda: host()._replace(lanes=lanes))
    monkeypatch.setattr(program, "_function_of", compiler.function_of)
    boxes, scores = noise(700, 4) * np.float32([1, 1, 0.4, 0.4]), noise(700, seed=1)
    boxes[:9], boxes[9:20, 2:] = boxes[0], 0
    class_id, measure, kept = (noise(700, seed=2) * classes).astype(int), overlap(boxes, boxes, exponent), []
    for index in np.argsort(-scores):
        if not any(measure[better, index] > 0.3 and class_id[better] == class_id[index] for better in kept):
            kept.append(index)
    assert suppress(boxes, scores, class_id, 0.3, exponent).tolist() == kept


def test_stream_takes_folders_globs_lists_and_iterables_in_order(model, tmp_path):
    paths = [tmp_path / f"{index:02}.{'PNG' if index % 2 else 'bmp'}" for index in range(12)]
    for index, path in enumerate(paths):
        Image.fromarray(photo(seed=index)).save(path)
    (tmp_path / "._00.bmp").write_text("a macOS fork")
    (tmp_path / "list.txt").write_text("\r\n".join(path.name for path in paths) + "\r\n\r\n")
    expected = [table(model.detect(path)) for path in paths]
    for source in (tmp_path, f"{tmp_path}/*", tmp_path / "list.txt", paths, iter(map(str, paths))):
        frames = list(model.stream(source))
        assert [frame.source for frame in frames] == paths
        assert all((table(f.detections) == rows).all() for f, rows in zip(frames, expected, strict=True))
        assert (frames[3].image == photo(seed=3)).all()
    with pytest.raises(DusknetError, match="no pictures"):
        list(model.stream(f"{tmp_path}/*.gif"))


def test_stream_copes_with_an_endless_source_that_reuses_its_buffer(model):
    def camera(buffer):
        for seed in itertools.count():
            buffer[...] = photo(seed=seed)
            yield buffer

    for seed, frame in zip(range(10), model.stream(camera(photo())), strict=False):
        assert (table(frame.detections) == table(model.detect(photo(seed=seed)))).all()


def test_stream_raises_in_turn_or_reports(model):
    sources, errors = [photo(), b"junk", photo()], []
    frames = model.stream(sources)
    assert next(frames).source is None
    with pytest.raises(DusknetError):
        next(frames)
    assert len(list(model.stream(sources, on_error=errors.append))) == 2
    assert len(errors) == 1


def test_classify_takes_the_centre(tmp_path):
    model = dusknet.load(
        *write_model(tmp_path, "[connected] output=6 [softmax] [cost]", width=8, height=8), list("abcdef")
    )
    wide = photo(20, 8)
    probabilities = model.forward(wide[None, :, 6:14].transpose(0, 3, 1, 2) / np.float32(255))[0].ravel()
    names, shares = zip(*model.classify(wide, top=3), strict=True)
    assert names == tuple("abcdef"[index] for index in np.argsort(-probabilities)[:3])
    assert_close(shares, np.sort(probabilities)[:2:-1])
    with pytest.raises(DusknetError, match="use classify"):
        model.detect(wide)


def test_classify_multiplies_down_a_tree():
    case = Case("layers/softmax_tree")
    model, pixels = dusknet.load(case.cfg, case.weights), photo(5, 3)
    given = model.forward(pixels[None].transpose(0, 3, 1, 2) / np.float32(255))[0].ravel()
    assert dict(model.classify(pixels, top=10))["8"] == pytest.approx(given[0] * given[3] * given[8], rel=1e-4)


def test_recurrent_state_persists_until_reset():
    case = Case("recurrent/conv_lstm")
    model = dusknet.load(case.cfg, case.weights)
    stepwise = np.concatenate([model.forward(moment, steps=1)[0] for moment in np.split(case.input, 3)])
    case.check([stepwise])
    with pytest.raises(DusknetError, match="call reset"):
        model.forward(case.input[:1], steps=1)
    model.reset()
    case.check(model.forward(case.input))


def test_drawing_marks_a_copy(model):
    pixels = np.zeros((300, 400, 3), np.uint8)
    found = dusknet.Detections(
        np.float32([[0.5, 0.5, 0.5, 0.4]]), np.float32([0.9]), np.array([1]), model.names, (400, 300), True
    )
    drawn = np.asarray(found.draw(pixels))
    assert not pixels.any()
    assert tuple(drawn[150, 100]) == tuple(drawn[210, 200]) == drawing.colour_of(1)
    assert not drawn[100:200, 110:290].any()
    assert drawn[80:90, 100:130].any()


def test_labels_in_other_scripts_are_not_empty_boxes():
    if not drawing._installed_fonts(20):
        pytest.skip("needs a system font such as DejaVu Sans")
    assert len({drawing._lettering(word, 20, None).tobytes() for word in ("кот", "пёс", "γάτ")}) == 3


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize("exif", [True, False])
def test_a_header_gives_the_size_that_decoding_gives(tmp_path, kind, exif):
    """Training and scoring place boxes by the one, and pixels by the other."""
    path, tags = tmp_path / "picture", Image.Exif()
    for orientation in range(1, 9):
        tags[ExifTags.Base.Orientation] = orientation
        Image.fromarray(photo(9, 5)).save(path, kind, exif=tags)
        assert picture_size(path, exif) == read_picture(path, exif=exif).shape[1::-1]


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA"])
def test_a_turned_tiff_is_upright(tmp_path, mode):
    image, tags = Image.fromarray(photo(9, 5)).convert(mode), Image.Exif()
    tags[ExifTags.Base.Orientation] = 6
    image.save(tmp_path / "turned.tif", exif=tags)
    assert np.array_equal(read_picture(tmp_path / "turned.tif"), np.rot90(image.convert("RGB"), -1))
