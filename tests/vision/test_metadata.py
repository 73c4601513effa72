import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image

from dusknet.vision.metadata import png_chunk
from dusknet.vision.pictures import picture_size, read_picture

from pictures import encoded
from support import photo

pytestmark = pytest.mark.filterwarnings("error")

PHOTO = Image.fromarray(photo())
XMP = b'<x:xmpmeta><rdf:Description tiff:Orientation="6"/></x:xmpmeta>'
TURNED = b"MM\0*" + struct.pack(">IHHHIHHI", 8, 1, 0x0112, 3, 1, 6, 0, 0)


def segment(marker, body):
    return struct.pack(">BBH", 0xFF, marker, len(body) + 2) + body


IN_JPEG = {
    "garbage for EXIF": segment(0xE1, b"Exif\0\0garbage here"),
    "half an EXIF header": segment(0xE1, b"Exif\0\0MM\0*"),
    "EXIF that points past its end": segment(0xE1, b"Exif\0\0II*\0\xff\xff\0\0"),
    "a turn, then missing entries": segment(0xE1, b"Exif\0\0" + TURNED[:9] + b"\x40" + TURNED[10:]),
    "a turn in XMP": segment(0xE1, b"http://ns.adobe.com/xap/1.0/\0" + XMP),
    "a short colour profile": segment(0xE2, b"ICC_PROFILE\0"),
    "a broken index of pictures": segment(0xE2, b"MPF\0junk"),
    "short JFIF and Adobe segments": segment(0xE0, b"JFIF\0") + segment(0xEE, b"Adobe"),
    "a short Photoshop block": segment(0xED, b"Photoshop 3.0\x008BIM\x04\x04"),
    "a thumbnail": segment(0xEF, encoded(PHOTO.resize((8, 8)), "JPEG")),
    "stray bytes": segment(0xFE, b"note") + b"\0\0junk\xff\xff",
}
IN_PNG = {
    "garbage for EXIF": png_chunk(b"eXIf", b"garbage here"),
    "a turn": png_chunk(b"eXIf", TURNED),
    "a turn in XMP": png_chunk(b"iTXt", b"XML:com.adobe.xmp\0\0\0\0\0" + XMP),
    "a long comment": png_chunk(b"zTXt", b"Comment\0\0" + zlib.compress(b"a" * 2_000_000)),
    "a wrong checksum": png_chunk(b"tEXt", b"a\0b")[:-1] + b"x",
    "a broken colour profile": png_chunk(b"iCCP", b"name\0\7junk"),
    "short chunks": png_chunk(b"pHYs", b"\0") + png_chunk(b"sRGB", b"") + png_chunk(b"tRNS", b"\0"),
}


@pytest.mark.parametrize(
    ("kind", "start", "metadata"),
    [pytest.param("JPEG", 2, data, id=f"JPEG with {name}") for name, data in IN_JPEG.items()]
    + [pytest.param("PNG", 33, data, id=f"PNG with {name}") for name, data in IN_PNG.items()],
)
def test_any_metadata_gives_what_opencv_shows(tmp_path, kind, start, metadata):
    clean, path = encoded(PHOTO, kind), tmp_path / "picture"
    path.write_bytes(clean[:start] + metadata + clean[start:])
    shown = cv2.imread(str(path))[..., ::-1]
    assert np.array_equal(read_picture(path), shown)
    assert picture_size(path) == shown.shape[1::-1]


def test_a_png_is_turned_by_exif_after_its_pixels_or_in_a_text():
    clean, text = encoded(PHOTO), f"\nexif\n  32\n{(b'Exif' + bytes(2) + TURNED).hex()}\n".encode()
    key = b"Raw profile type exif\0"
    for chunk in [(b"eXIf", TURNED), (b"tEXt", key + text), (b"zTXt", key + b"\0" + zlib.compress(text))]:
        assert np.array_equal(read_picture(clean[:-12] + png_chunk(*chunk) + clean[-12:]), np.rot90(PHOTO, -1))


def test_xmp_turns_no_format():
    for data in (encoded(PHOTO, "TIFF", tiffinfo={700: XMP}), encoded(PHOTO, "WEBP", lossless=True, xmp=XMP)):
        assert np.array_equal(read_picture(data), PHOTO)
