"""The plan builder: a plan's steps so far, and the buffer of each tensor."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from dusknet.engines.base import Precision
from dusknet.engines.native.codegen import per_line
from dusknet.engines.native.codegen.target import Target
from dusknet.engines.native.instruction_sets import microkernels
from dusknet.engines.native.kernels import Epilogue, Kernel, Layout, round_up
from dusknet.engines.native.kernels.base import FLAGS
from dusknet.engines.native.kernels.elementwise import Axis, Resample
from dusknet.engines.native.kernels.transpose import NchwToNhwc, NhwcToNchw
from dusknet.engines.native.schedule.memory import INPUT_FLAG, OUTPUT_FLAG, Address, Buffer, MapView, Regions
from dusknet.engines.native.schedule.plan import AnyStep, Step
from dusknet.engines.native.tuning import search
from dusknet.engines.native.tuning.problem import Chooser, Config, GemmKernel, Problem
from dusknet.graph import ops
from dusknet.graph.evaluate import value_of
from dusknet.graph.ops import BATCH, Array, Shape
from dusknet.graph.tensor import Tensor

Margins = tuple[int, int, int, int]
"""Padding above, below, left and right."""


def _dimensions(shape: Shape) -> tuple[int, int, int]:
    """Any shape as channels, height and width."""
    channels, *cells = shape[1:] if shape[0] in (1, BATCH) else shape
    return abs(channels), abs(math.prod(cells[:-1])), abs(math.prod(cells[-1:]))


class PlanBuilder:
    """Collects a plan's steps and buffers. `choose` gives each dense convolution its config, in the search's place."""

    def __init__(
        self, target: Target, threads: int, batch: int, precision: Precision, choose: Chooser | None = None
    ) -> None:
        self.target, self.threads, self.batch = target, threads, batch
        self._choose: Chooser = choose or search.choose  # type: ignore[assignment]
        self._microkernels = tuple(microkernels(target, precision))
        self.regions = Regions()
        self.steps: list[AnyStep] = []
        self.layer: int | None = None
        self.choice: tuple[Problem, Config] | None = None
        """The layer and the choice of kernel that the next steps belong to."""
        self.packing_jobs: list[Callable[[], None]] = []
        """The packing of constant weights, which is most of a load's time, and which threads can share."""
        self.inputs: dict[str, Address] = {}
        self.views: dict[Tensor, MapView] = {}
        self._padded: dict[tuple[Tensor, Margins], MapView] = {}

    def add_step(self, kernel: Kernel, *operands: Address) -> None:
        self.steps.append(Step(kernel, list(operands), self.layer, self.choice))

    def gemm_kernel(self, op: ops.Sliding, x: Tensor, result: Layout, **fields: Any) -> GemmKernel:
        """Chooses the kernel for a dense convolution of `x`, or its weight gradient. `fields` are Problem's others."""
        problem = Problem(op, self.layout(x.shape), result, self.target, self.threads, self._microkernels, **fields)
        self.choice = problem, self._choose(problem)
        return problem.kernel(self.choice[1])

    def layout(self, shape: Shape, margins: Margins = (0, 0, 0, 0)) -> Layout:
        (channels, height, width), (above, below, left, right) = _dimensions(shape), margins
        lanes, samples = self.target.lanes_for(channels), self.batch if shape[0] == BATCH else 1
        stride = round_up(channels, lanes)
        # With a stride of many cache lines, neighbouring pixels would fight over the same few cache sets.
        stride += 0 if stride % (16 * per_line()) else per_line()
        return Layout(channels, above + height + below, left + width + right, lanes, stride, samples)

    def new_map(self, layout: Layout) -> MapView:
        return MapView(Address(Buffer(layout.pixels * layout.stride, layout.dtype)), layout)

    def destination(self, tensor: Tensor) -> MapView:
        """The map that a tensor is written to."""
        if tensor not in self.views:
            self.views[tensor] = self.new_map(self.layout(tensor.shape))
        return self.views[tensor]

    def read(self, tensor: Tensor, rank: int = 0) -> MapView:
        """The map that a tensor is read from. An input or a constant is laid out on first use, as if it had `rank`."""
        if tensor not in self.views:
            if not isinstance(tensor.op, ops.Input):
                value = value_of(tensor.inputs[0] if tensor.varies else tensor)
                return self._constant(value.reshape((1,) * (rank - value.ndim) + value.shape))
            if isinstance(tensor.op, ops.Scalar):
                return MapView(self.input(tensor.op.name), Layout(1, 1, 1, 1, 1, self.batch))
            self.views[tensor] = self._copied(tensor, (0, 0, 0, 0))
        return self.views[tensor]

    def padded(self, tensor: Tensor, rows: ops.Window, columns: ops.Window) -> MapView:
        """Like `read`, but with the zero padding that these windows need."""
        margins = (rows.before, rows.after, columns.before, columns.after)
        if not any(margins):
            return self.read(tensor)
        if (tensor, margins) not in self._padded:
            self._padded[tensor, margins] = self._copied(tensor, margins)
        return self._padded[tensor, margins]

    def input(self, name: str) -> Address:
        """The caller's own array for an input."""
        return self.inputs.get(name) or self.inputs.setdefault(name, self.regions.external())

    def output(self, tensor: Tensor) -> Address:
        """Adds a step that copies a tensor to an NCHW array of the caller's."""
        view, planes = self.read(tensor), self.regions.external()
        self.add_step(NhwcToNchw(view.layout), view.address, Address(Buffer(0, region=FLAGS), OUTPUT_FLAG), planes)
        return planes

    def _copied(self, tensor: Tensor, margins: Margins) -> MapView:
        view, (top, _, left, _) = self.new_map(self.layout(tensor.shape, margins)), margins
        if isinstance(tensor.op, ops.Input):
            kernel = NchwToNhwc(view.layout, top, left, *_dimensions(tensor.shape)[1:])
            self.add_step(
                kernel, self.input(tensor.op.name), Address(Buffer(0, region=FLAGS), INPUT_FLAG), view.address
            )
        else:
            address, source = self.read(tensor)
            self.add_step(Resample(Epilogue(view.layout), source, Axis(-top), Axis(-left)), address, view.address)
        return view

    def _constant(self, value: Array) -> MapView:
        channels, height, width = _dimensions(value.shape)
        lanes = self.target.lanes_for(channels)
        layout = Layout(channels, height, width, lanes, round_up(channels, lanes))
        return MapView(self.regions.constant(to_nhwc(value, layout)), layout)


def to_nhwc(array: Array, layout: Layout) -> Array:
    by_pixel = array.reshape(layout.channels, layout.pixels).T
    return np.pad(by_pixel, ((0, 0), (0, layout.padded - layout.channels)), "edge")
