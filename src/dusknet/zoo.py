"""Models by name: one that comes with dusknet, and some that are fetched from where they are published."""

import os
import sys
from pathlib import Path
from typing import IO, NamedTuple

from dusknet.errors import DusknetError, naming, suggestion
from dusknet.formats.files import cache_folder, replacing

DEFAULT = "yolov4-tiny"
EMBEDDED = "codes"


class Files(NamedTuple):
    """The files of a model."""

    cfg: Path
    weights: Path | None
    names: Path | None = None


class Download(NamedTuple):
    """Where a file is published, and the hash that it must have."""

    url: str
    sha256: str


_DARKNET = "https://raw.githubusercontent.com/AlexeyAB/darknet/59596d7880f6504768df41d6daa586f5cb2b932f/cfg"
_RELEASES = "https://github.com/AlexeyAB/darknet/releases/download"
_HANK = "https://github.com/hank-ai/darknet/releases/download/v2.0"
_FASTEST = (
    "https://raw.githubusercontent.com/dog-qiuqiu/Yolo-Fastest/96a2900d163196c396e73f3fdab04ca4dd9a2f70"
    "/ModelZoo/yolo-fastest-1.1_coco"
)
_COCO = Download(f"{_DARKNET}/coco.names", "634a1132eb33f8091d60f2c346ababe8b905ae08387037aed883953b7329af84")

MODELS = {
    "yolov3-tiny": (
        Download(f"{_DARKNET}/yolov3-tiny.cfg", "84eb7a675ef87c906019ff5a6e0effe275d175adb75100dcb47f0727917dc2c7"),
        Download(f"{_HANK}/yolov3-tiny.weights", "dccea06f59b781ec1234ddf8d1e94b9519a97f4245748a7d4db75d5b7080a42c"),
        _COCO,
    ),
    "yolov3": (
        Download(f"{_DARKNET}/yolov3.cfg", "370c7b08d2350fd105a79af9b106c02217d659cd2a5c1e8319a65fa4ced610fa"),
        Download(f"{_HANK}/yolov3.weights", "523e4e69e1d015393a1b0a441cef1d9c7659e3eb2d7e15f793f060a21b32f297"),
        _COCO,
    ),
    "yolov4-tiny": (
        Download(f"{_DARKNET}/yolov4-tiny.cfg", "f858e3724962eedf3ac44e3b6cb3f0c3d9ed067c306bb831f539c578b924c90e"),
        Download(
            f"{_RELEASES}/darknet_yolo_v4_pre/yolov4-tiny.weights",
            "cf9fbfd0f6d4869b35762f56100f50ed05268084078805f0e7989efe5bb8ca87",
        ),
        _COCO,
    ),
    "yolov4": (
        Download(f"{_DARKNET}/yolov4.cfg", "a6d0f8e5c62cc8378384f75a8159b95fa2964d4162e33351b00ac82e0fc46a34"),
        Download(
            f"{_RELEASES}/darknet_yolo_v3_optimal/yolov4.weights",
            "e8a4f6c62188738d86dc6898d82724ec0964d0eb9d2ae0f0a9d53d65d108d562",
        ),
        _COCO,
    ),
    "yolov7-tiny": (
        Download(f"{_DARKNET}/yolov7-tiny.cfg", "9fbd49151721a52d23112717c0d66552363c899befb8920a7c6857f4d9d8ba46"),
        Download(
            f"{_RELEASES}/yolov4/yolov7-tiny.weights",
            "06be302b1564f2e2c3e1db1f5ec02477ac05d0ae82405a8c1b2b8e4111101b66",
        ),
        _COCO,
    ),
    "yolo-fastest-1.1": (
        Download(
            f"{_FASTEST}/yolo-fastest-1.1.cfg", "f6df5775c1e862998cf69046eba9265be3ae84dfe8b2caab7529823f0795bf70"
        ),
        Download(
            f"{_FASTEST}/yolo-fastest-1.1.weights", "1c445c42bbd6df63edea2cc69f99667b5650d663ca11e34b116240740cd42890"
        ),
        _COCO,
    ),
    "yolo-fastest-1.1-xl": (
        Download(
            f"{_FASTEST}/yolo-fastest-1.1-xl.cfg", "c458427acc4fbeabceff4528ef7b65b066c0308ce599460f8ba299eba63abad3"
        ),
        Download(
            f"{_FASTEST}/yolo-fastest-1.1-xl.weights",
            "fac5fb41786c1f38f04972a658443b189f48720d7d117f9a044100e98a35b0c5",
        ),
        _COCO,
    ),
}
NAMES = (EMBEDDED, *MODELS)


def fetch(name: str) -> Files:
    """A model's files. Those not yet in the cache are downloaded, from the web folder DUSKNET_MIRROR if it is set."""
    if name == EMBEDDED:
        stem = Path(__file__).with_name("models") / name
        return Files(stem.with_suffix(".cfg"), stem.with_suffix(".weights"), stem.with_suffix(".names"))
    if name not in MODELS:
        raise DusknetError(f"there is no model {name}{suggestion(name, NAMES) or '; there are ' + ', '.join(NAMES)}")
    return Files(*(_fetched(name, download) for download in MODELS[name]))


def _fetched(model: str, download: Download) -> Path:
    """A file in the cache, downloaded if it is missing or damaged. A cache that has it is only read."""
    path = cache_folder() / "models" / download.url.rpartition("/")[2]
    with naming(path):
        if path.is_file() and _sha256(path) == download.sha256:
            return path
    folder, mark, query = os.environ.get("DUSKNET_MIRROR", "").strip().partition("?")
    url = f"{folder.rstrip('/')}/{path.name}{mark}{query}" if folder else download.url
    try:
        with replacing(path) as draft:
            with draft.open("wb") as file:
                failure = _download(url, file)
            if failure or _sha256(draft) != download.sha256:
                raise _NotFetched(failure or "it has the wrong SHA-256")
    except DusknetError as error:
        raise DusknetError(f"{error}; to fetch {model}, set DUSKNET_CACHE to a folder that you can write") from error
    except _NotFetched as error:
        from dusknet.formats.addresses import public_name

        raise DusknetError(
            f"cannot fetch {public_name(url)} for {model} ({error}); save it as {path}, "
            f"or give --cfg and --weights, or try --model {EMBEDDED}, which needs no network"
        ) from None
    return path


class _NotFetched(Exception):
    """A download failed. The message gives the cause, without the address."""


def _download(url: str, file: IO[bytes]) -> str | None:
    """Downloads into `file`, and returns why that failed, if it did.

    The libraries' own exceptions and logs would show a mirror's password.
    """
    import logging

    import pooch  # importing it takes longer than a detection

    print(f"Downloading {url.partition('?')[0].rpartition('/')[2]}", file=sys.stderr)
    log = logging.getLogger("urllib3.connectionpool")
    was_disabled, log.disabled = log.disabled, True
    try:
        pooch.downloaders.choose_downloader(url, progressbar=sys.stderr.isatty())(url, file, None)
    except (OSError, ValueError) as error:
        status = getattr(getattr(error, "response", None), "status_code", None)
        return f"HTTP {status}" if status else getattr(error, "strerror", None) or type(error).__name__
    finally:
        log.disabled = was_disabled
    return None


def _sha256(path: Path) -> str:
    import hashlib

    return hashlib.sha256(path.read_bytes()).hexdigest()
