"""The functions of darknet.py in AlexeyAB's and hank-ai's forks, with the same arguments and return shapes."""

import ctypes
import hashlib
import os
import threading
from collections.abc import Mapping, Sequence
from ctypes import POINTER, byref, c_char_p, c_float, c_int, c_void_p, pointer  # noqa: F401 (scripts use darknet.c_int)
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dusknet import __version__
from dusknet.compat.devices import gpu_or_cpu
from dusknet.compat.hierarchy import check_tree_threshold
from dusknet.compat.image import IMAGE
from dusknet.compat.log import VERSION_LINE, open_log
from dusknet.compat.structures import BOX, DETECTION, DETNUMPAIR, METADATA, Boxes  # noqa: F401 (as above)
from dusknet.compat.suppression import zero_suppressed
from dusknet.data.discovery import open_dataset
from dusknet.engines.native.nms import suppress
from dusknet.errors import DusknetError
from dusknet.formats.files import user_path
from dusknet.graph.ops import Array
from dusknet.inference.model import load
from dusknet.inference.postprocess import Candidates
from dusknet.layers.decoder import Rows
from dusknet.vision.boxes import corners
from dusknet.vision.drawing import draw_boxes as draw_on_canvas
from dusknet.vision.fit import Fit
from dusknet.vision.pictures import read_picture, to_pillow, with_channels

Text = str | bytes | os.PathLike[str]
NamedBox = tuple[Any, Any, tuple[float, ...]]
"""One detection of darknet.py: a class name, a confidence, and a box's centre x, centre y, width and height."""

_device = "cpu"
_log: Path | None = None


class Network:
    """What the C library's network pointer stands for."""

    def __init__(self, cfg: Text, weights: Text) -> None:
        self.model = load(_path(cfg), _path(weights), device=_device, exif=False)
        self.last = threading.local()  # each thread's latest outputs
        self.skipped_classes: set[int] = set()


class LoadedNetwork(NamedTuple):
    """What `load_network` returns: this triple in AlexeyAB's fork, and its network in hank-ai's. It acts as both."""

    network: Network
    class_names: list[str]
    class_colors: dict[str, tuple[int, ...]]

    def __getattr__(self, name: str) -> Any:
        return getattr(self.network, name)


def _path(text: Text) -> Path:
    return user_path(os.fsdecode(text))


def version_string() -> bytes:
    return __version__.encode()


version_short = version_string


def show_version_info() -> None:
    if _log:
        open_log(_log).close()  # opening it writes the version line
    else:
        print(VERSION_LINE)


def set_output_stream(filename: Text | None) -> None:
    """Sends the library's messages to a file, or to standard output again. The version line is the only one."""
    global _log

    _log = _path(filename).absolute() if filename else None


def set_verbose(flag: bool) -> None:
    """Does nothing: there are no load messages to turn on."""


def set_gpu(index: int) -> None:
    """Networks loaded from now on use that GPU, if PyTorch is installed and sees it. Otherwise they use the CPU."""
    global _device

    _device = gpu_or_cpu(index)


def init_cpu() -> None:
    set_gpu(-1)


def load_net(cfg: Text, weights: Text, clear: int = 0, batch: int = 1) -> Network:
    return Network(cfg, weights)


load_net_custom = load_net


def load_meta(data: Text) -> METADATA:
    names = open_dataset(_path(data)).names(None)
    return METADATA(len(names), [name.encode() for name in names])


def load_network(config_file: Text, data_file: Text, weights: Text, batch_size: int = 1) -> LoadedNetwork:
    network = Network(config_file, weights)
    names = open_dataset(_path(data_file)).names(len(network.model.names))
    return LoadedNetwork(network, names, class_colors(names))


def network_width(net: Network) -> int:
    return net.model.size[0]


def network_height(net: Network) -> int:
    return net.model.size[1]


def network_dimensions(net: Network, *out: Any) -> tuple[int, int, int]:
    """Width, height and channels. They are also stored in `out`: three c_int, or pointers to them."""
    dimensions = (*net.model.size, net.model.channels)
    for place, value in zip(out, dimensions, strict=False):
        _store(place, value)
    return dimensions


def _store(place: Any, value: int) -> None:
    """Fills an `int *` argument, for which ctypes takes a pointer, a reference or the c_int itself."""
    ctypes.cast(byref(place) if isinstance(place, c_int) else place, POINTER(c_int))[0] = value


def add_skipped_class(net: Network, class_id: int) -> None:
    net.skipped_classes.add(class_id)


def del_skipped_class(net: Network, class_id: int) -> None:
    net.skipped_classes.discard(class_id)


def clear_skipped_classes(net: Network) -> None:
    net.skipped_classes.clear()


def class_colors(names: Sequence[Any]) -> dict[Any, tuple[int, ...]]:
    """A colour for each name: the same in every run, and the same as in hank-ai's fork."""
    return {name: tuple(hashlib.md5(str(name).encode(), usedforsecurity=False).digest()[:3]) for name in names}


def make_image(w: int, h: int, c: int) -> IMAGE:
    return IMAGE(w, h, c)


def copy_image_from_bytes(image: IMAGE, data: Any) -> None:
    size = image.w * image.h * image.c
    if isinstance(data, ctypes.c_char_p | ctypes._Pointer):
        data = ctypes.string_at(data, size)
    pixels = np.frombuffer(bytes(data), np.uint8)
    if len(pixels) != size:
        raise DusknetError(f"{len(pixels):,} bytes for an image of {image.w}x{image.h}x{image.c}; resize it first")
    image.fill(pixels.reshape(image.h, image.w, image.c))


def load_image(path: Text, w: int = 0, h: int = 0, c: int = 0) -> IMAGE:
    pixels = read_picture(_path(path), alpha=c == 4)
    image = IMAGE.from_pixels(with_channels(pixels, c) if c else pixels)
    return image.resized(Fit.stretch((image.w, image.h), (w, h))) if w and h else image


def letterbox_image(image: IMAGE, w: int, h: int) -> IMAGE:
    return image.resized(Fit.letterbox((image.w, image.h), (w, h)))


def rgbgr_image(image: IMAGE) -> None:
    image.planes()[:] = image.planes()[::-1].copy()


def predict_image(net: Network, image: IMAGE, letterbox: bool = False) -> Array:
    """Runs the network, keeps its outputs for `get_network_boxes`, and returns the last of them, flattened."""
    fit = (Fit.letterbox if letterbox else Fit.stretch)((image.w, image.h), net.model.size)
    if image.is_floats and fit.picture == fit.canvas:
        net.last.outputs = net.model.forward(image.planes()[None], steps=1)
    else:
        net.last.outputs = net.model.run(image.pixels(), fit)
    return np.ravel(net.last.outputs[-1])


def predict_image_letterbox(net: Network, image: IMAGE) -> Array:
    return predict_image(net, image, letterbox=True)


def predict(net: Network, data: Any) -> Array:
    return predict_image(net, IMAGE(*net.model.size, net.model.channels, data))


network_predict = predict


def reset_rnn(net: Network) -> None:
    net.model.reset()


def get_network_boxes(
    net: Network,
    w: int,
    h: int,
    thresh: float,
    hier: float,
    map: Any,
    relative: int,
    count: Any,
    letter: int = 0,
    sample: int = 0,
) -> Boxes:
    """The boxes of this thread's latest prediction, for a w x h picture. Their number is stored in `count`."""
    check_tree_threshold(net.model, hier)
    rows = net.model.heads.rows(net.last.outputs, thresh, sample)
    boxes = (Fit.letterbox if letter else Fit.stretch)((w, h), net.model.size).to_picture(rows.boxes)
    scale = np.array([1, 1] * 2 if relative else [w, h] * 2, np.float32)
    if count is not None:
        _store(count, len(boxes))
    scores = rows.scores * (rows.scores > thresh)
    scores[:, list(net.skipped_classes.intersection(range(scores.shape[1])))] = 0
    return Boxes(Rows(boxes * scale, rows.objectness, scores))


def network_predict_batch(
    net: Network,
    image: IMAGE,
    batch: int,
    w: int,
    h: int,
    thresh: float,
    hier: float,
    map: Any,
    relative: int,
    letter: int,
) -> list[DETNUMPAIR]:
    x = np.ctypeslib.as_array(image.data, (batch, net.model.channels, *net.model.size[::-1]))
    net.last.outputs = net.model.forward(x, steps=1)
    each = (get_network_boxes(net, w, h, thresh, hier, map, relative, None, letter, i) for i in range(batch))
    return [DETNUMPAIR(len(boxes), boxes) for boxes in each]


def do_nms_sort(detections: Boxes, count: int, classes: int, iou: float) -> None:
    """Suppresses within each class, by zeroing scores."""
    zero_suppressed(detections.rows.boxes, detections.rows.scores, iou)


def do_nms_obj(detections: Boxes, count: int, classes: int, iou: float) -> None:
    """Suppresses across classes, ranked by objectness, by zeroing scores."""
    boxes, objectness, scores = detections.rows
    lost = np.delete(np.arange(len(boxes)), suppress(boxes, objectness[:, 0], np.zeros(len(boxes), int), iou))
    objectness[lost] = scores[lost] = 0


def remove_negatives(detections: Boxes, class_names: Sequence[Any], num: int) -> list[NamedBox]:
    found = Candidates.among(detections.rows, 0)
    return [
        (class_names[c], score, tuple(box)) for box, score, c in zip(*(part.tolist() for part in found), strict=True)
    ]


def remove_negatives_faster(detections: Boxes, class_names: Sequence[Any], num: int) -> list[NamedBox]:
    best = (found for found in detections if found.best_class_idx >= 0)
    return [(class_names[found.best_class_idx], float(found.prob.max()), tuple(found.bbox)) for found in best]


def decode_detection(detections: Sequence[NamedBox]) -> list[NamedBox]:
    return [(str(label), str(round(confidence * 100, 2)), box) for label, confidence, box in detections]


def _detect(net: Network, names: Sequence[Any], image: IMAGE, thresh: float, hier: float, nms: float) -> list[NamedBox]:
    predict_image(net, image)
    boxes = get_network_boxes(net, image.w, image.h, thresh, hier, None, 0, None)
    if nms:
        do_nms_sort(boxes, len(boxes), len(names), nms)
    return remove_negatives(boxes, names, len(boxes))


def detect_image(
    network: Network,
    class_names: Sequence[str],
    image: IMAGE,
    thresh: float = 0.5,
    hier_thresh: float = 0.5,
    nms: float = 0.45,
) -> list[NamedBox]:
    """The detections in an image. As in darknet.py, confidences are percentages in strings, and sorted as strings."""
    return sorted(
        decode_detection(_detect(network, class_names, image, thresh, hier_thresh, nms)), key=lambda found: found[1]
    )


def detect(
    net: Network, meta: METADATA, image: Text, thresh: float = 0.5, hier_thresh: float = 0.5, nms: float = 0.45
) -> list[NamedBox]:
    """The detections in a file, in pjreddie's form: names as bytes, confidences from 0 to 1, best first."""
    return sorted(_detect(net, meta.names, load_image(image), thresh, hier_thresh, nms), key=lambda found: -found[1])


def classify(net: Network, meta: METADATA, image: IMAGE) -> list[tuple[bytes, float]]:
    return sorted(zip(meta.names, predict_image(net, image).tolist(), strict=False), key=lambda pair: -pair[1])


def bbox2points(bbox: Sequence[float]) -> tuple[int, int, int, int]:
    x, y, w, h = bbox
    return round(x - w / 2), round(y - h / 2), round(x + w / 2), round(y + h / 2)


def draw_boxes(detections: Sequence[NamedBox], image: Array, colors: Mapping[Any, Sequence[int]]) -> Array:
    """Draws the detections on `image` in place, and returns it."""
    canvas, boxes = to_pillow(image), np.reshape([box for _, _, box in detections], (-1, 4))
    captions = [f"{label} [{float(confidence):.2f}]" for label, confidence, _ in detections]
    draw_on_canvas(canvas, corners(boxes), [tuple(colors[label]) for label, _, _ in detections], captions)
    image[...] = canvas
    return image


def print_detections(detections: Sequence[NamedBox], coordinates: bool = False) -> None:
    print("\nObjects:")
    for label, confidence, (x, y, w, h) in detections:
        place = f"    (left_x: {x:.0f}   top_y:  {y:.0f}   width:   {w:.0f}   height:  {h:.0f})"
        print(f"{label}: {confidence}%{place if coordinates else ''}")


def free_image(*_: object) -> None:
    """Does nothing: Python frees an object when nothing refers to it."""


free_detections = free_batch_detections = free_network_ptr = free_ptrs = free_image
