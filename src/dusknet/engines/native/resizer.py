"""Pictures to network inputs, on the engine's threads."""

import functools

import numpy as np

from dusknet.engines.native.engine import NativeEngine
from dusknet.engines.native.kernels.resize import FixedPointResize, Resize
from dusknet.engines.native.memory import Regions
from dusknet.engines.native.plan import Plan, Step
from dusknet.engines.native.program import Program
from dusknet.errors import DusknetError
from dusknet.graph.ops import Array
from dusknet.recent import Recent
from dusknet.vision.fit import FILL, Fit
from dusknet.vision.pictures import Pixels


class Resizer:
    def __init__(self, engine: NativeEngine) -> None:
        self._engine = engine
        self._programs: Recent[Resize, Program] = Recent(16)

    def __call__(self, pixels: Pixels, fit: Fit, gain: float = 1 / 255) -> Array:
        """A batch of one."""
        (width, height), channels = fit.canvas, pixels.shape[2]
        reverse = channels > 1 and pixels.strides[2] < 0  # a BGR array seen as RGB needs no copy
        arguments = [*operands(pixels[..., ::-1] if reverse else pixels, fit)]
        planes = np.empty((1, channels, height, width), np.float32)
        kind = Resize if fit.opencv_zoom is None else FixedPointResize
        kernel = kind(channels, height, width, FILL, reverse, gain)
        program = self._programs.get(kernel, lambda: self._engine.program(plan_for(kernel)))
        with self._engine.turn(program) as (workspace, pool):
            workspace.run(pool, [*arguments, planes])
        return planes


def plan_for(kernel: Resize) -> Plan:
    regions = Regions()
    arguments = [regions.external() for _ in range(4)]
    return Plan([Step(kernel, arguments)], regions, arguments)


def readable(pixels: Pixels) -> Pixels:
    """As the kernels need them: contiguous, and two pixels each way at least, since every sample reads those."""
    if pixels.size >= 2**31:
        raise DusknetError(f"a picture of {pixels.shape[1]}x{pixels.shape[0]} is too large; cut it into parts")
    if min(pixels.shape[:2]) == 1:
        pixels = np.pad(pixels, [(0, int(side == 1)) for side in pixels.shape[:2]] + [(0, 0)], "edge")
    return np.ascontiguousarray(pixels)


def operands(pixels: Pixels, fit: Fit) -> tuple[Array, Array, Array]:
    """The pixels, and the tables for columns and rows."""
    pixels = readable(pixels)
    _, width, channels = pixels.shape
    return pixels, _table(fit, 0, channels), _table(fit, 1, width * channels)


@functools.lru_cache(maxsize=64)
def _table(fit: Fit, axis: int, pitch: int) -> Array:
    coordinates = fit.samples(axis)
    first = coordinates.astype(np.int32).clip(0, max(0, fit.picture[axis] - 2))
    weights = (coordinates - first).astype(np.float32)
    if fit.opencv_zoom is not None:
        weights = (weights * 2048).round() / 2048
    return np.concatenate([first * pitch, weights.view(np.int32), [pitch]], dtype=np.int32)
