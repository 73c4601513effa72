"""Reads requests' bodies and decodes their pictures, within the limits. Nothing is written to disk."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple

from PIL.Image import DecompressionBombError
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect, Request

from dusknet.errors import DusknetError
from dusknet.serve.limits import Limits
from dusknet.serve.scheduler import hung_up, overloaded
from dusknet.vision.pictures import Pixels, picture_size, view_picture

_FULL_BODIES = 8
"""The memory that all bodies share, as a number of the largest."""
_MOST_FIELDS, _MOST_FIELD_BYTES = 32, 2**16


class Upload(NamedTuple):
    """A request's body: a picture by itself, or a form with a picture and other fields."""

    picture: bytes
    filename: str
    """As the client gave it. It is only ever sent back."""
    fields: dict[str, str]


def is_form(request: Request) -> bool:
    """Whether the body is a form. Any other is a picture, since `curl --data-binary` calls it URL-encoded."""
    return request.headers.get("content-type", "").lower().startswith("multipart/form-data")


class Uploads:
    """Bodies are counted by the bytes that have arrived, so that a client which stalls keeps nobody else out."""

    def __init__(self, limits: Limits) -> None:
        self._limits, self._largest, self._held = limits, limits.megabytes * 10**6, 0

    @asynccontextmanager
    async def read(self, request: Request) -> AsyncIterator[Upload]:
        """Gives a request's body, which counts against the shared memory until the block ends."""
        size = 0

        async def chunks() -> AsyncGenerator[bytes, None]:
            nonlocal size
            async for chunk in request.stream():
                size, self._held = size + len(chunk), self._held + len(chunk)
                self._check_size(size)
                if self._held > _FULL_BODIES * self._largest:
                    raise overloaded()
                yield chunk

        self._check_size(int(request.headers.get("content-length", 0)))
        try:
            yield await self._parse(request, chunks())
        finally:
            self._held -= size

    def decode(self, picture: bytes, *, alpha: bool, exif: bool) -> Pixels:
        """A picture's pixels. One that is too large is refused by its header."""
        if not picture:
            raise HTTPException(400, "there is no picture; send one as the body, or as a file in a multipart form")
        try:
            width, height = picture_size(picture)
            if width * height > self._limits.megapixels * 10**6:
                limit = f"the limit is {self._limits.megapixels} megapixels (--max-megapixels)"
                raise HTTPException(413, f"the picture is {width}x{height}, and {limit}")
            return view_picture(picture, alpha=alpha, exif=exif)
        except DusknetError as error:
            status = 413 if isinstance(error.__cause__, DecompressionBombError) else 400
            raise HTTPException(status, str(error)) from None

    def _check_size(self, size: int) -> None:
        if size > self._largest:
            raise HTTPException(413, f"the body is over the limit of {self._limits.megabytes} MB (--max-megabytes)")

    async def _parse(self, request: Request, chunks: AsyncGenerator[bytes, None]) -> Upload:
        try:
            async with asyncio.timeout(self._limits.timeout):
                if is_form(request):
                    return await self._parse_form(request, chunks)
                return Upload(b"".join([chunk async for chunk in chunks]), "", {})
        except TimeoutError:
            message = f"the body took over {self._limits.timeout} s to arrive (--timeout)"
            raise HTTPException(408, message, {"Connection": "close"}) from None
        except MultiPartException as error:
            raise HTTPException(400, f"cannot read the form: {error.message}") from None
        except ClientDisconnect:
            raise hung_up() from None

    async def _parse_form(self, request: Request, chunks: AsyncGenerator[bytes, None]) -> Upload:
        parser = MultiPartParser(
            request.headers, chunks, max_files=1, max_fields=_MOST_FIELDS, max_part_size=_MOST_FIELD_BYTES
        )
        parser.spool_max_size = self._largest
        picture, filename, fields = b"", "", {}
        for name, value in (await parser.parse()).multi_items():
            if isinstance(value, str):
                fields[name] = value
            else:
                with value.file as file:
                    picture, filename = file.read(), value.filename or ""
        return Upload(picture, filename, fields)
