"""Takes the metadata out of JPEG and PNG files, since Pillow refuses a picture for faults in parts that hold no pixel.

The EXIF orientation is the only metadata that dusknet uses.
"""

import io
import struct
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import IO, Any

JPEG_SIGNATURE, PNG_SIGNATURE = b"\xff\xd8\xff", b"\x89PNG\r\n\x1a\n"

_EXIF_PREFIX, _ORIENTATION_TAG = b"Exif\0\0", 0x0112
_HEX_EXIF_KEY = "Raw profile type exif"
"""The PNG text in which ImageMagick and GIMP store EXIF."""
_SOS, _APP0, _APP1, _APP14 = 0xDA, 0xE0, 0xE1, 0xEE


def without_metadata(file: IO[bytes], *, header_only: bool = False) -> tuple[IO[bytes], dict[str, Any]]:
    """The file for Pillow to open, and the EXIF that was taken out, under the keys of Pillow's `Image.info`.

    With `header_only` the compressed pixels are left out too. Other formats pass unchanged.
    """
    start = file.read(len(PNG_SIGNATURE))
    if start.startswith(JPEG_SIGNATURE):
        return _bare_jpeg(file, header_only)
    if start == PNG_SIGNATURE:
        return _bare_png(file, header_only)
    file.seek(0)
    return file, {}


def orientation_in(info: Mapping[Any, Any]) -> int:
    """The EXIF orientation, from 1 (upright) to 8. EXIF that cannot be understood is no EXIF."""
    with suppress(struct.error, ValueError, LookupError):
        exif = bytes(info.get("exif") or bytes.fromhex(info[_HEX_EXIF_KEY].split(maxsplit=2)[2]))
        tiff = exif.removeprefix(_EXIF_PREFIX).removeprefix(_EXIF_PREFIX)  # some writers double it
        order = {b"II": "<", b"MM": ">"}[tiff[:2]]
        (directory,) = struct.unpack_from(f"{order}I", tiff, 4)
        (count,) = struct.unpack_from(f"{order}H", tiff, directory)
        for entry in range(directory + 2, directory + 2 + 12 * count, 12):
            tag, kind = struct.unpack_from(f"{order}HH", tiff, entry)
            if tag == _ORIENTATION_TAG:
                (value,) = struct.unpack_from(order + ("I" if kind == 4 else "H"), tiff, entry + 8)
                return int(value) if 1 <= value <= 8 else 1
    return 1


def _bare_jpeg(file: IO[bytes], header_only: bool) -> tuple[IO[bytes], dict[str, Any]]:
    kept, info = [JPEG_SIGNATURE[:2]], dict[str, Any]()
    file.seek(2)
    for marker, body in _jpeg_segments(file):
        if marker == _APP1 and body.startswith(_EXIF_PREFIX):
            info.setdefault("exif", body)
        # JFIF and Adobe segments say which colour space the samples are in.
        is_colour_space = (marker, body[:5]) in ((_APP0, b"JFIF\0"), (_APP14, b"Adobe")) and len(body) >= 12
        if marker < _APP0 or is_colour_space:
            kept += struct.pack(">BBH", 0xFF, marker, len(body) + 2), body
    return io.BytesIO(b"".join([*kept, b"" if header_only else file.read()])), info


def _jpeg_segments(file: IO[bytes]) -> Iterator[tuple[int, bytes]]:
    """Each segment's marker and body, up to the first scan's header. Stray bytes between segments are passed over."""
    previous = b""
    while byte := file.read(1):
        is_segment = previous == b"\xff" and 0xC0 <= byte[0] < 0xFF and not 0xD0 <= byte[0] <= 0xD9
        previous = byte
        if is_segment:
            length = max(0, int.from_bytes(file.read(2)) - 2)
            if len(body := file.read(length)) < length:
                return
            yield byte[0], body
            if byte[0] == _SOS:
                return


def _bare_png(file: IO[bytes], header_only: bool) -> tuple[IO[bytes], dict[str, Any]]:
    chunks, compressed, info = dict[bytes, bytes](), list[bytes](), dict[str, Any]()
    size, position = file.seek(0, io.SEEK_END), len(PNG_SIGNATURE)
    while position + 8 <= size:
        file.seek(position)
        length, kind = struct.unpack(">I4s", file.read(8))
        position += 12 + length
        if kind == b"IEND":
            break
        body = b"" if header_only and kind == b"IDAT" else file.read(min(length, size))
        if kind == b"IDAT":
            compressed.append(body)
        elif kind in (b"IHDR", b"PLTE", b"tRNS") and not compressed:
            chunks.setdefault(kind, body)
        elif kind == b"eXIf":
            info.setdefault("exif", body)
        elif body.startswith(key := f"{_HEX_EXIF_KEY}\0".encode()):
            with suppress(zlib.error):
                text = body.removeprefix(key)
                text = zlib.decompressobj().decompress(text[1:], 1 << 20) if kind == b"zTXt" else text.lstrip(b"\0")
                info[_HEX_EXIF_KEY] = text.decode("latin-1")
    if not _is_valid_transparency(chunks):
        chunks.pop(b"tRNS", None)
    header = PNG_SIGNATURE + b"".join(png_chunk(*chunk) for chunk in chunks.items())
    return io.BytesIO(header + png_chunk(b"IDAT", b"".join(compressed)) + png_chunk(b"IEND", b"")), info


def _is_valid_transparency(chunks: Mapping[bytes, bytes]) -> bool:
    """Whether the tRNS chunk has the length that the colour type (grey, RGB or palette) calls for."""
    lengths = {b"\0": [2], b"\2": [6], b"\3": range(1, len(chunks.get(b"PLTE", b"")) // 3 + 1)}
    return len(chunks.get(b"tRNS", b"")) in lengths.get(chunks.get(b"IHDR", b"")[9:10], ())


def png_chunk(kind: bytes, body: bytes) -> bytes:
    """A chunk of a PNG file, with its length and checksum."""
    return b"".join([len(body).to_bytes(4), kind, body, zlib.crc32(body, zlib.crc32(kind)).to_bytes(4)])
