import cv2
import numpy as np
import pytest
from PIL import Image, ImageFile

from dusknet import DusknetError
from dusknet.vision.pictures import decode_and_tell_if_turned, picture_size, read_picture

from pictures import encoded
from support import photo

PHOTO = Image.fromarray(photo(320, 240))
FILES = {
    "JPEG": encoded(PHOTO, "JPEG"),
    "grey JPEG": encoded(PHOTO.convert("L"), "JPEG", optimize=True),
    "progressive JPEG": encoded(PHOTO, "JPEG", progressive=True),
    "JPEG with restarts": encoded(PHOTO, "JPEG", restart_marker_blocks=2, subsampling=0),
    **{kind: encoded(PHOTO, kind) for kind in ("PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP")},
}


@pytest.mark.parametrize(
    ("kind", "missing"), [(kind, n) for kind in FILES for n in ([1, 2] if kind == "GIF" else [1, 2, 3, 10, 30])]
)
def test_a_file_without_its_last_bytes_is_read(tmp_path, kind, missing):
    (path := tmp_path / "picture").write_bytes(FILES[kind][:-missing])
    assert (read_picture(path) != read_picture(FILES[kind])).mean() < 0.02
    assert (picture_size(path), decode_and_tell_if_turned(path)) == (PHOTO.size, False)
    assert not ImageFile.LOAD_TRUNCATED_IMAGES
    if "JPEG" in kind:
        assert np.array_equal(read_picture(path), cv2.imread(str(path))[..., ::-1])


@pytest.mark.parametrize("kind", FILES)
def test_a_file_without_a_real_part_is_an_error(tmp_path, kind):
    for share in (0.001, 0.01, 0.1, 0.3, 0.5, 0.7, 0.9):
        (path := tmp_path / "picture").write_bytes(FILES[kind][: int(share * len(FILES[kind]))])
        for read in (read_picture, decode_and_tell_if_turned):
            with pytest.raises(DusknetError, match="picture: "):
                read(path)


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_that_ends_before_its_last_scan_is_an_error(progressive):
    data = encoded(Image.fromarray(photo(17, 9)), "JPEG", progressive=progressive)
    for length in range(3, data.rindex(b"\xff\xda") + 10):
        with pytest.raises(DusknetError, match="truncated"):
            read_picture(data[:length])


def test_a_whole_jpeg_with_a_damaged_end_or_a_grey_bottom_is_read():
    padded = Image.new("RGB", (320, 320), (128, 128, 128))
    padded.paste(PHOTO)
    for data in (encoded(padded, "JPEG"), FILES["progressive JPEG"]):
        for end in (b"", b"\xff\x33junk"):
            assert np.array_equal(read_picture(data[:-2] + end), read_picture(data))
