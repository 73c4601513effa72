import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image

from dusknet.vision.metadata import PNG_SIGNATURE, png_chunk
from dusknet.vision.pictures import read_picture

from pictures import encoded
from support import noise, photo

WRITERS = {
    "PNG": (".png", []),
    "TIFF": (".tif", [cv2.IMWRITE_TIFF_COMPRESSION, 1]),
    "LZW TIFF": (".tif", []),
    "PNM": (".pnm", []),
}


def sensed(pixels, bits):
    """The pixels as a sensor of that depth gives them, with noise in the low bits."""
    return pixels.astype(np.uint16) << (bits - 8) | (noise(*pixels.shape) * 2 ** (bits - 8)).astype(np.uint16)


@pytest.mark.parametrize("kind", WRITERS)
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_values_in_a_wider_type_give_their_high_8_bits(kind, channels, bits):
    (suffix, options), pixels = WRITERS[kind], photo()[..., :channels]
    data = cv2.imencode(suffix, sensed(pixels, bits)[..., ::-1], options)[1].tobytes()
    assert (read_picture(data) == pixels).all()


@pytest.mark.parametrize(("colour_type", "channels"), [(4, 1), (6, 3)], ids=["grey", "RGB"])
def test_12_bits_with_a_16_bit_alpha(colour_type, channels):
    pixels = photo(9, 7)[..., :channels]
    samples = np.dstack([sensed(pixels, 12), np.full((7, 9), 0xFFFF)]).astype(">u2")
    header = png_chunk(b"IHDR", struct.pack(">IIBBxxx", 9, 7, 16, colour_type))
    rows = png_chunk(b"IDAT", zlib.compress(b"".join(b"\0" + row.tobytes() for row in samples)))
    assert (read_picture(PNG_SIGNATURE + header + rows) == pixels).all()


@pytest.mark.parametrize("shift", [0, 4, 16])
def test_values_in_32_bits(shift):
    image = Image.fromarray(photo()[..., 0].astype(np.int32) << shift)
    assert (read_picture(image) == photo()[..., :1]).all()
    assert (read_picture(encoded(image, "TIFF")) == photo()[..., :1]).all()


@pytest.mark.parametrize("factor", [256, 257])
def test_a_dark_picture_that_was_widened_from_8_bits_stays_dark(factor):
    dark = photo()[..., 0] // 20
    assert (read_picture(encoded(Image.fromarray(dark * np.uint16(factor)))) == dark[..., None]).all()


def test_unsigned_values_that_fill_32_bits():
    grey = photo()[..., 0]
    signed, unsigned = (struct.pack("<HHII", 339, 3, 1, sample_format) for sample_format in (2, 1))
    data = encoded(Image.fromarray(grey.astype(np.int32) << 24), "TIFF").replace(signed, unsigned)
    assert (read_picture(data) == grey[..., None]).all()
