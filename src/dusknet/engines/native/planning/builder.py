"""A plan while it is made: its steps so far, and where each tensor lies."""

import math

import numpy as np

from dusknet.engines.base import THRESHOLD
from dusknet.engines.native.codegen.target import LINE, Target
from dusknet.engines.native.kernels.base import FLAGS, Epilogue, Kernel, Layout, round_up
from dusknet.engines.native.kernels.elementwise import Axis, Resample
from dusknet.engines.native.kernels.transpose import NchwToNhwc, NhwcToNchw
from dusknet.engines.native.schedule.memory import INPUT_FLAG, OUTPUT_FLAG, Address, Buffer, Regions, View
from dusknet.engines.native.schedule.plan import AnyStep, Step
from dusknet.graph import ops
from dusknet.graph.evaluate import value_of
from dusknet.graph.ops import BATCH, Array, Shape
from dusknet.graph.tensor import Tensor

Margins = tuple[int, int, int, int]
"""Above, below, left and right."""


def _dimensions(shape: Shape) -> tuple[int, int, int]:
    """Any shape as channels, height and width."""
    channels, *cells = shape[1:] if shape[0] in (1, BATCH) else shape
    return abs(channels), abs(math.prod(cells[:-1])), abs(math.prod(cells[-1:]))


class PlanBuilder:
    def __init__(self, target: Target, threads: int, batch: int = 1) -> None:
        self.target, self.threads, self.batch = target, threads, batch
        self.regions = Regions()
        self.steps: list[AnyStep] = []
        self.layer: int | None = None
        """Whose work the next steps are."""
        self.inputs: dict[str, Address] = {}
        self.views: dict[Tensor, View] = {}
        self._padded: dict[tuple[Tensor, Margins], View] = {}

    def step(self, kernel: Kernel, *operands: Address) -> None:
        self.steps.append(Step(kernel, list(operands), self.layer))

    def layout(self, shape: Shape, margins: Margins = (0, 0, 0, 0)) -> Layout:
        (channels, height, width), (above, below, left, right) = _dimensions(shape), margins
        lanes, samples = self.target.lanes_for(channels), self.batch if shape[0] == BATCH else 1
        stride = round_up(channels, lanes)
        # With a stride of many lines, neighbouring pixels would fight over the same few cache sets.
        stride += 0 if stride % (16 * LINE) else LINE
        return Layout(channels, above + height + below, left + width + right, lanes, stride, samples)

    def new(self, layout: Layout) -> View:
        return View(Address(Buffer(layout.pixels * layout.stride)), layout)

    def home(self, tensor: Tensor) -> View:
        """Where a tensor is written."""
        if tensor not in self.views:
            self.views[tensor] = self.new(self.layout(tensor.shape))
        return self.views[tensor]

    def read(self, tensor: Tensor, rank: int = 0) -> View:
        if tensor not in self.views:
            if not isinstance(tensor.op, ops.Input):
                value = value_of(tensor.inputs[0] if tensor.varies else tensor)
                return self._constant(value.reshape((1,) * (rank - value.ndim) + value.shape))
            if tensor.op.name == THRESHOLD:  # only ever read as one float
                return View(self.given(THRESHOLD), Layout(1, 1, 1, 1, 1))
            self.views[tensor] = self._copied(tensor, (0, 0, 0, 0))
        return self.views[tensor]

    def padded(self, tensor: Tensor, rows: ops.Window, columns: ops.Window) -> View:
        margins = (rows.before, rows.after, columns.before, columns.after)
        if not any(margins):
            return self.read(tensor)
        if (tensor, margins) not in self._padded:
            self._padded[tensor, margins] = self._copied(tensor, margins)
        return self._padded[tensor, margins]

    def given(self, name: str) -> Address:
        """An input, as the caller holds it."""
        return self.inputs.get(name) or self.inputs.setdefault(name, self.regions.external())

    def export(self, tensor: Tensor) -> Address:
        view, planes = self.read(tensor), self.regions.external()
        self.step(NhwcToNchw(view.layout), view.address, _flag(OUTPUT_FLAG), planes)
        return planes

    def _copied(self, tensor: Tensor, margins: Margins) -> View:
        view, (above, _, left, _) = self.new(self.layout(tensor.shape, margins)), margins
        if isinstance(tensor.op, ops.Input):
            kernel = NchwToNhwc(view.layout, above, left, *_dimensions(tensor.shape)[1:])
            self.step(kernel, self.given(tensor.op.name), _flag(INPUT_FLAG), view.address)
        else:
            source = self.read(tensor)
            self.step(
                Resample(Epilogue(view.layout), source.layout, Axis(-above), Axis(-left)), source.address, view.address
            )
        return view

    def _constant(self, value: Array) -> View:
        channels, height, width = _dimensions(value.shape)
        lanes = self.target.lanes_for(channels)
        layout = Layout(channels, height, width, lanes, round_up(channels, lanes))
        return View(self.regions.constant(channels_last(value, layout)), layout)


def _flag(offset: int) -> Address:
    return Address(Buffer(0, FLAGS), offset)


def channels_last(array: Array, layout: Layout) -> Array:
    by_pixel = array.reshape(layout.channels, layout.pixels).T
    return np.pad(by_pixel, ((0, 0), (0, layout.padded - layout.channels)), "edge")
