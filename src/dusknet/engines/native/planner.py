"""Gives each group of ops a kernel, and each result a place in memory."""

import dataclasses
import math

import numpy as np

from dusknet.engines.native import costs
from dusknet.engines.native.fusion import Group, Kind, fuse, kind_of, split_for_kernels
from dusknet.engines.native.kernels.base import FLAGS, Kernel, Layout, Output, Term, round_up
from dusknet.engines.native.kernels.boundary import Export, Import
from dusknet.engines.native.kernels.direct import Direct
from dusknet.engines.native.kernels.pointwise import Axis, DepthMax, Lookup, Pointwise, Reduction, Resample
from dusknet.engines.native.kernels.sliding import Depthwise, MaxPool
from dusknet.engines.native.memory import INPUT_FLAG, OUTPUT_FLAG, Address, Buffer, Regions, View
from dusknet.engines.native.plan import NumpyStep, Plan, Step
from dusknet.engines.native.target import LINE, Target
from dusknet.graph import ops
from dusknet.graph.evaluate import value_of
from dusknet.graph.ops import BATCH, Array, Shape
from dusknet.graph.passes import Graph
from dusknet.graph.tensor import Tensor

Margins = tuple[int, int, int, int]
"""Above, below, left and right."""


def plan(graph: Graph, target: Target, threads: int) -> tuple[Plan, list[str]]:
    """The plan for one sample. Its arguments are the inputs, whose names come with it, then the outputs."""
    graph = split_for_kernels(graph)
    planner = _Planner(target, threads)
    groups = fuse(graph)
    for group in reversed(groups):
        planner.place_parts(group.result)
    for group in groups:
        planner.add(group)
    outputs = [planner.export(output) for output in graph]
    return Plan(planner.steps, planner.regions, [*planner.inputs.values(), *outputs]), list(planner.inputs)


def sample_shape(tensor: Tensor) -> Shape:
    return tuple(1 if size == BATCH else size for size in tensor.shape)


def _dimensions(shape: Shape) -> tuple[int, int, int]:
    """Any shape as channels, height and width."""
    channels, *cells = shape[1:] if shape[0] in (1, BATCH) else shape
    return abs(channels), abs(math.prod(cells[:-1])), abs(math.prod(cells[-1:]))


def _parts(join: Tensor) -> list[tuple[Tensor | None, int, int]]:
    """What a concatenation or a padding of channels holds (None is zeros), where, and how wide."""
    sources: list[Tensor | None] = list(join.inputs)
    widths = [source.channels for source in join.inputs]
    if isinstance(join.op, ops.Pad):
        before, after = join.op.margins[1]
        sources, widths = [None, *sources, None], [before, *widths, after]
    return [(source, sum(widths[:i]), widths[i]) for i, source in enumerate(sources) if widths[i]]


class _Planner:
    def __init__(self, target: Target, threads: int) -> None:
        self.target, self.threads = target, threads
        self.regions = Regions()
        self.steps: list[Step | NumpyStep] = []
        self.inputs: dict[str, Address] = {}
        self._views: dict[Tensor, View] = {}
        self._layer: int | None = None

    def place_parts(self, join: Tensor) -> None:
        """Has the parts of a route written straight into its buffer, where whole vectors fit their slot."""
        if kind_of(join) is not Kind.JOIN:
            return
        for source, start, width in _parts(join):
            lanes = self.target.lanes_for(width)
            if source is None or source in self._views or width % lanes or not source.varies:
                continue
            if kind_of(source) not in (Kind.GIVEN, Kind.VIEW):
                self._views[source] = self._home(join).channels(start, width, lanes)

    def add(self, group: Group) -> None:
        result, root = group.result, group.root
        self._layer = (root or result).layer
        kind = kind_of(result)
        if kind is Kind.VIEW:
            assert isinstance(result.op, ops.Slice)
            lanes = self.target.lanes_for(result.channels)
            self._views[result] = self._read(result.inputs[0]).channels(result.op.start, result.channels, lanes)
        elif kind is Kind.JOIN:
            self._join(result)
        elif kind is Kind.NUMPY:
            inputs = [(self._read(x), sample_shape(x)) if x.varies else value_of(x) for x in result.inputs]
            self.steps.append(NumpyStep(result.op, inputs, self._home(result), self._layer))
        elif kind is not Kind.GIVEN:
            output, written = self._output(group)
            for kernel, sources in self._kernels(root, output):
                self._step(kernel, *sources, *written)

    def export(self, tensor: Tensor) -> Address:
        view, planes = self._read(tensor), self.regions.external()
        self._layer = tensor.layer
        self._step(Export(view.layout), view.address, _flag(OUTPUT_FLAG), planes)
        return planes

    def _step(self, kernel: Kernel, *operands: Address) -> None:
        self.steps.append(Step(kernel, list(operands), self._layer))

    def _layout(self, channels: int, height: int, width: int) -> Layout:
        lanes = self.target.lanes_for(channels)
        stride = round_up(channels, lanes)
        # With a stride of many lines, neighbouring pixels would fight over the same few cache sets.
        return Layout(channels, height, width, lanes, stride + (0 if stride % (16 * LINE) else LINE))

    def _new(self, channels: int, height: int, width: int) -> View:
        layout = self._layout(channels, height, width)
        return View(Address(Buffer(layout.pixels * layout.stride)), layout)

    def _home(self, tensor: Tensor) -> View:
        """Where a tensor is written."""
        if tensor not in self._views:
            self._views[tensor] = self._new(*_dimensions(tensor.shape))
        return self._views[tensor]

    def _read(self, tensor: Tensor, rank: int = 0) -> View:
        if tensor not in self._views:
            if isinstance(tensor.op, ops.Input):
                self._views[tensor] = self._imported(tensor.op.name, tensor.shape, (0, 0, 0, 0))
            else:
                value = value_of(tensor.inputs[0] if tensor.varies else tensor)
                return self._constant(value.reshape((1,) * (rank - value.ndim) + value.shape))
        return self._views[tensor]

    def _constant(self, value: Array) -> View:
        channels, height, width = _dimensions(value.shape)
        lanes = self.target.lanes_for(channels)
        layout = Layout(channels, height, width, lanes, round_up(channels, lanes))
        return View(self.regions.constant(_channels_last(value, layout)), layout)

    def _imported(self, name: str, shape: Shape, margins: Margins) -> View:
        (channels, height, width), (above, below, left, right) = _dimensions(shape), margins
        view = self._new(channels, above + height + below, left + width + right)
        planes = self.inputs.get(name) or self.inputs.setdefault(name, self.regions.external())
        self._step(Import(view.layout, above, left, height, width), planes, _flag(INPUT_FLAG), view.address)
        return view

    def _padded(self, tensor: Tensor, margins: Margins) -> View:
        if not any(margins):
            return self._read(tensor)
        if isinstance(tensor.op, ops.Input):
            return self._imported(tensor.op.name, tensor.shape, margins)
        source, (above, below, left, right) = self._read(tensor), margins
        view = self._new(tensor.channels, above + source.layout.height + below, left + source.layout.width + right)
        kernel = Resample(Output(view.layout), source.layout, Axis(-above), Axis(-left))
        self._step(kernel, source.address, view.address)
        return view

    def _join(self, join: Tensor) -> None:
        """Copies in the parts that could not be placed, with vectors narrow enough to spare their neighbours."""
        for source, start, width in _parts(join):
            slot = self._home(join).channels(start, width, math.gcd(width, self.target.lanes))
            if source is None:
                self._step(Pointwise(Output(slot.layout, (Term("number"),))), slot.address)
            elif (view := self._read(source)).address != slot.address:
                copy = Output(slot.layout, (Term("operand", (0,)),), (view.layout,))
                self._step(Pointwise(copy), slot.address, view.address)

    def _output(self, group: Group) -> tuple[Output, list[Address]]:
        """A group's formula, and the addresses of its destination and operands."""
        terms: dict[Tensor, Term] = {} if group.root is None else {group.root: Term("result")}
        operands: list[View] = []
        for tensor in group.formula:
            assert isinstance(tensor.op, ops.Elementwise)
            sources, number = tensor.inputs, 0.0
            if tensor.op.function == "power":
                sources, number = sources[:1], value_of(sources[1]).item()
            for source in sources:
                if source in terms:
                    continue
                if math.prod(source.shape) == 1:  # no batch, so a constant
                    terms[source] = Term("number", number=value_of(source).item())
                else:
                    terms[source] = Term("operand", (len(operands),))
                    operands.append(self._read(source, len(tensor.shape)))
            terms[tensor] = Term(tensor.op.function, tuple(map(list(terms).index, sources)), number)
        home = self._home(group.result)
        output = Output(home.layout, tuple(terms.values()), tuple(view.layout for view in operands))
        return output, [home.address, *(view.address for view in operands)]

    def _kernels(self, root: Tensor | None, output: Output) -> list[tuple[Kernel, list[Address]]]:
        """The kernels for a group, each with the operands that come before those of its output."""
        if root is None:
            return [(Pointwise(output), [])]
        if kind_of(root) is Kind.LOOKUP:
            return [self._lookup(root, output)]
        if isinstance(root.op, ops.Conv):
            return self._convolution(root.op, root, output)
        address, source = self._read(root.inputs[0])
        kernel: Kernel
        match root.op:
            case ops.MaxPool(rows, columns):
                kernel = MaxPool(output, source, rows, columns)
            case ops.DepthMax():
                kernel = DepthMax(output, source)
            case ops.Reduce(function):
                kernel = Reduction(output, source, function)
            case ops.Upsample(factor):
                kernel = Resample(output, source, Axis(repeat=factor), Axis(repeat=factor))
            case ops.Pad((_, _, (above, _), (left, _))):
                kernel = Resample(output, source, Axis(-above), Axis(-left))
            case ops.Slice(axis, start, _, step):
                kernel = Resample(output, source, *(Axis(start, step) if a == axis else Axis() for a in (2, 3)))
        return [(kernel, [address])]

    def _lookup(self, root: Tensor, output: Output) -> tuple[Kernel, list[Address]]:
        """Finds the table by running the ops' own meaning on the offsets of the source's elements."""
        chain = [root]
        while kind_of(chain[-1]) is Kind.LOOKUP:
            chain += chain[-1].inputs
        source = chain.pop()
        address, layout = self._read(source)
        offsets = np.add.outer(np.arange(layout.channels), np.arange(layout.pixels) * layout.stride)
        table = (offsets + 1).reshape(sample_shape(source))
        for tensor in reversed(chain):
            table = tensor.op.compute(table)
        entries = self.regions.constant(_channels_last(table, output.layout))
        return Lookup(output, pads=not table.all()), [address, entries]

    def _convolution(self, conv: ops.Conv, root: Tensor, output: Output) -> list[tuple[Kernel, list[Address]]]:
        x, weight, bias = root.inputs[0], value_of(root.inputs[1]), value_of(root.inputs[2])
        if conv.groups == x.channels == root.channels:
            address, source = self._read(x)
            depthwise = Depthwise(output, source, conv.rows, conv.columns)
            return [(depthwise, [address, self.regions.constant(depthwise.pack(weight, bias))])]

        layouts = (self._layout(*_dimensions(tensor.shape)) for tensor in (x, root))
        kernel = costs.choose(conv, *layouts, self.target, self.threads)
        margins = (conv.rows.before, conv.rows.after, conv.columns.before, conv.columns.after)
        view = self._padded(x, margins) if isinstance(kernel, Direct) else self._read(x)
        kernel = dataclasses.replace(kernel, output=output, source=view.layout)
        operands = [view.address, *map(self.regions.constant, kernel.pack(weight, bias))]
        if isinstance(kernel, Direct):
            return [(kernel, operands)]
        if kernel.phase == "all":
            return [(kernel, [*operands, Address(Buffer(0))])]
        operands.append(Address(Buffer(kernel.groups * kernel.inputs_size)))
        return [(dataclasses.replace(kernel, phase="inputs"), operands), (kernel, operands)]


def _flag(offset: int) -> Address:
    return Address(Buffer(0, FLAGS), offset)


def _channels_last(array: Array, layout: Layout) -> Array:
    by_pixel = array.reshape(layout.channels, layout.pixels).T
    return np.pad(by_pixel, ((0, 0), (0, layout.padded - layout.channels)), "edge")
