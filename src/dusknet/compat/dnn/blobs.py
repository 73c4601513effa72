"""cv2.dnn.blobFromImage and blobFromImages, which resize by OpenCV's rule and not by Darknet's."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dusknet.compat.image import resizer
from dusknet.errors import DusknetError
from dusknet.graph.ops import Array
from dusknet.vision.fit import Fit

_CV_32F = 5


def blobFromImage(
    image: Array,
    scalefactor: Any = 1.0,
    size: Sequence[int] | None = None,
    mean: Any = None,
    swapRB: bool = False,
    crop: bool = False,
    ddepth: int = _CV_32F,
) -> Array:
    if not isinstance(image, np.ndarray) or image.dtype not in (np.uint8, np.float32) or ddepth != _CV_32F:
        raise DusknetError("blobFromImage takes a uint8 or float32 array and gives float32; was the picture read?")
    image = np.atleast_3d(image)
    picture, channels = (image.shape[1], image.shape[0]), image.shape[2]
    canvas = (int(size[0]), int(size[1])) if size is not None and all(size) else picture
    zoom = max(np.divide(canvas, picture))
    scaled = (round(picture[0] * zoom), round(picture[1] * zoom)) if crop else canvas
    fit = Fit(picture, scaled, canvas, opencv_zoom=zoom if crop else 0)
    if swapRB and channels > 2:
        image = image[..., ::-1] if channels == 3 else image[..., [2, 1, 0, 3]]
    scale = np.asarray(scalefactor, np.float32)
    scale = np.pad(scale, (0, 4))[:channels, None, None] if scale.ndim else scale
    shift = np.pad(np.ravel(0 if mean is None else mean), (0, 4))[:channels, None, None].astype(np.float32)
    if image.dtype == np.uint8 and not shift.any() and scale.ndim == 0:
        return resizer()(image, fit, float(scale))
    blob = resizer()(image, fit, 1) if image.dtype == np.uint8 else _resize_floats(image, fit)
    return np.asarray((blob - shift) * scale, np.float32)


def blobFromImages(
    images: Sequence[Array],
    scalefactor: Any = 1.0,
    size: Any = None,
    mean: Any = None,
    swapRB: bool = False,
    crop: bool = False,
    ddepth: int = _CV_32F,
) -> Array:
    size = size if size is not None and all(size) else images[0].shape[1::-1]
    return np.concatenate([blobFromImage(image, scalefactor, size, mean, swapRB, crop, ddepth) for image in images])


def _resize_floats(image: Array, fit: Fit) -> Array:
    """Bilinear resizing of a float picture to NCHW. The native resizer takes only 8-bit pixels."""
    planes = image.transpose(2, 0, 1)[None]
    for axis in (0, 1):
        weight, first = np.modf(fit.samples(axis))
        near, far = (planes.take(first.astype(int) + step, 3 - axis, mode="clip") for step in (0, 1))
        planes = near + (far - near) * weight.reshape(-1, *[1] * axis)
    return planes
