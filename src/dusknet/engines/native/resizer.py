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
from dusknet.vision.fit import FILL, Fit
from dusknet.vision.pictures import Pixels

_KEPT = 16


class Resizer:
    def __init__(self, engine: NativeEngine) -> None:
        self._engine = engine
        self._programs: dict[Resize, Program] = {}

    def __call__(self, pixels: Pixels, fit: Fit, gain: float = 1 / 255) -> Array:
        """A batch of one."""
        (width, height), channels = fit.canvas, pixels.shape[2]
        reverse = channels > 1 and pixels.strides[2] < 0  # a BGR array seen as RGB needs no copy
        arguments = [*operands(pixels[..., ::-1] if reverse else pixels, fit)]
        planes = np.empty((1, channels, height, width), np.float32)
        kind = Resize if fit.opencv_zoom is None else FixedPointResize
        program = self._program(kind(channels, height, width, FILL, reverse, gain))
        with self._engine.turn(program) as (workspace, pool):
            workspace.run(pool, [*arguments, planes])
        return planes

    def _program(self, kernel: Resize) -> Program:
        if kernel not in self._programs:
            program = self._engine.program(plan_for(kernel))
            self._programs = dict([*self._programs.items(), (kernel, program)][-_KEPT:])
            return program
        return self._programs[kernel]


def plan_for(kernel: Resize) -> Plan:
    regions = Regions()
    arguments = [regions.external() for _ in range(4)]
    return Plan([Step(kernel, arguments)], regions, arguments)


def operands(pixels: Pixels, fit: Fit) -> tuple[Array, Array, Array]:
    """The pixels, and the tables for columns and rows."""
    if pixels.size >= 2**31:
        raise DusknetError(f"a picture of {fit.picture[0]}x{fit.picture[1]} is too large; cut it into parts")
    if min(pixels.shape[:2]) == 1:  # every sample reads two pixels each way
        pixels = np.pad(pixels, [(0, int(side == 1)) for side in pixels.shape[:2]] + [(0, 0)], "edge")
    _, width, channels = pixels.shape
    return np.ascontiguousarray(pixels), _table(fit, 0, channels), _table(fit, 1, width * channels)


@functools.lru_cache(maxsize=64)
def _table(fit: Fit, axis: int, pitch: int) -> Array:
    coordinates = fit.samples(axis)
    first = coordinates.astype(np.int32).clip(0, max(0, fit.picture[axis] - 2))
    weights = (coordinates - first).astype(np.float32)
    if fit.opencv_zoom is not None:
        weights = (weights * 2048).round() / 2048
    return np.concatenate([first * pitch, weights.view(np.int32), [pitch]], dtype=np.int32)
