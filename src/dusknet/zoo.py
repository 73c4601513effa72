"""Models by name: one that comes with dusknet, and some that are fetched from their authors."""

import os
from pathlib import Path
from typing import NamedTuple

from dusknet.errors import DusknetError, suggestion
from dusknet.formats.files import cache_folder

DEFAULT = "yolov4-tiny"
EMBEDDED = "codes"


class Files(NamedTuple):
    cfg: Path
    weights: Path | None
    names: Path | None = None


class Download(NamedTuple):
    url: str
    sha256: str


_DARKNET = "https://raw.githubusercontent.com/AlexeyAB/darknet/59596d7880f6504768df41d6daa586f5cb2b932f/cfg"
_FASTEST = (
    "https://raw.githubusercontent.com/dog-qiuqiu/Yolo-Fastest/96a2900d163196c396e73f3fdab04ca4dd9a2f70"
    "/ModelZoo/yolo-fastest-1.1_coco"
)
_COCO = Download(f"{_DARKNET}/coco.names", "634a1132eb33f8091d60f2c346ababe8b905ae08387037aed883953b7329af84")

MODELS = {
    "yolov4-tiny": (
        Download(f"{_DARKNET}/yolov4-tiny.cfg", "f858e3724962eedf3ac44e3b6cb3f0c3d9ed067c306bb831f539c578b924c90e"),
        Download(
            "https://github.com/AlexeyAB/darknet/releases/download/darknet_yolo_v4_pre/yolov4-tiny.weights",
            "cf9fbfd0f6d4869b35762f56100f50ed05268084078805f0e7989efe5bb8ca87",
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
    """Downloads what is not in the cache yet. DUSKNET_MIRROR names a web folder that has the same files."""
    if name == EMBEDDED:
        stem = Path(__file__).with_name("models") / name
        return Files(stem.with_suffix(".cfg"), stem.with_suffix(".weights"), stem.with_suffix(".names"))
    if name not in MODELS:
        raise DusknetError(f"there is no model {name}{suggestion(name, NAMES) or '; there are ' + ', '.join(NAMES)}")
    return Files(*(_fetched(name, download) for download in MODELS[name]))


def _fetched(model: str, download: Download) -> Path:
    import hashlib

    path = cache_folder() / "models" / download.url.rpartition("/")[2]
    # Importing pooch takes longer than a detection, so a file that is already there does without it.
    if path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest() == download.sha256:
        return path
    import pooch

    mirror = os.environ.get("DUSKNET_MIRROR")
    url = f"{mirror.rstrip('/')}/{path.name}" if mirror else download.url
    try:
        pooch.retrieve(url, f"sha256:{download.sha256}", path.name, path.parent)
    except (OSError, ValueError) as error:
        cause = "it has the wrong SHA-256" if "SHA256" in str(error) else type(error).__name__
        raise DusknetError(
            f"cannot fetch {url} for {model} ({cause}); save it as {path}, or give --cfg and --weights, "
            f"or try --model {EMBEDDED}, which needs no network"
        ) from error
    return path
