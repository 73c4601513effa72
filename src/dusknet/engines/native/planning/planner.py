"""Gives each group of ops a kernel, and each result a place in memory."""

import math

import numpy as np

from dusknet.engines.native.kernels.base import Epilogue, Kernel, Term
from dusknet.engines.native.kernels.elementwise import Axis, DepthMax, Elementwise, Lookup, Reduction, Resample
from dusknet.engines.native.kernels.sliding_window import MaxPool
from dusknet.engines.native.planning.builder import PlanBuilder, channels_last
from dusknet.engines.native.planning.convolutions import add_convolution
from dusknet.engines.native.schedule.memory import Address, View
from dusknet.engines.native.schedule.plan import NumpyStep, Pause, Plan
from dusknet.graph import ops
from dusknet.graph.evaluate import value_of
from dusknet.graph.fusion import Group, Kind, fuse, kind_of, split_for_kernels
from dusknet.graph.ops import BATCH, Shape
from dusknet.graph.passes import Graph
from dusknet.graph.tensor import Tensor


def sample_shape(tensor: Tensor) -> Shape:
    return tuple(1 if size == BATCH else size for size in tensor.shape)


def _parts(join: Tensor) -> list[tuple[Tensor | None, int, int]]:
    """What a concatenation or a padding of channels holds (None is zeros), where, and how wide."""
    sources: list[Tensor | None] = list(join.inputs)
    widths = [source.channels for source in join.inputs]
    if isinstance(join.op, ops.Pad):
        before, after = join.op.margins[1]
        sources, widths = [None, *sources, None], [before, *widths, after]
    return [(source, sum(widths[:i]), widths[i]) for i, source in enumerate(sources) if widths[i]]


class Planner(PlanBuilder):
    def plan(self, graph: Graph, pause: int = 0) -> tuple[Plan, list[str]]:
        """The plan's arguments are the inputs, whose names come with it, then the outputs.

        With `pause`, a run halts once it has given that many outputs. They must be the graph's earliest.
        """
        graph = split_for_kernels(graph)
        groups = fuse(graph)
        for group in reversed(groups):
            self._place_parts(group.result)
        indices: dict[Tensor, list[int]] = {}
        for index, output in enumerate(graph):
            indices.setdefault(output, []).append(index)
        outputs: dict[int, Address] = {}
        for group in groups:
            self.layer = (group.pooled or group.root or group.result).layer
            self._add(group)
            for index in indices.get(group.result, ()):
                outputs[index] = self.export(group.result)
                if len(outputs) == pause:
                    self.steps.append(Pause())
        arguments = [*self.inputs.values(), *(outputs[index] for index in range(len(graph)))]
        return Plan(self.steps, self.regions, arguments), list(self.inputs)

    def _place_parts(self, join: Tensor) -> None:
        """Has the parts of a route written straight into its buffer, where whole vectors fit their slot."""
        if kind_of(join) is not Kind.JOIN:
            return
        for source, start, width in _parts(join):
            lanes = self.target.lanes_for(width)
            if source is None or source in self.views or width % lanes or not source.varies:
                continue
            if kind_of(source) not in (Kind.GIVEN, Kind.VIEW):
                self.views[source] = self.home(join).channels(start, width, lanes)

    def _add(self, group: Group) -> None:
        result, root = group.result, group.root
        kind = kind_of(result)
        if kind is Kind.VIEW:
            assert isinstance(result.op, ops.Slice)
            lanes = self.target.lanes_for(result.channels)
            self.views[result] = self.read(result.inputs[0]).channels(result.op.start, result.channels, lanes)
        elif kind is Kind.JOIN:
            self._join(result)
        elif kind is Kind.NUMPY:
            inputs = [(self.read(x), sample_shape(x)) if x.varies else value_of(x) for x in result.inputs]
            self.steps.append(NumpyStep(result.op, inputs, self.home(result), self.layer))
        elif kind is not Kind.GIVEN:
            output, written = self._output(group)
            if (conv := group.pooled or root) is not None and isinstance(conv.op, ops.Conv):
                add_convolution(self, conv.op, conv, output, written, pools=conv is not root)
            else:
                kernel, sources = self._kernel(root, output)
                self.step(kernel, *sources, *written)

    def _join(self, join: Tensor) -> None:
        """Copies in the parts that could not be placed, with vectors narrow enough to spare their neighbours."""
        for source, start, width in _parts(join):
            slot = self.home(join).channels(start, width, math.gcd(width, self.target.lanes))
            if source is None:
                self.step(Elementwise(Epilogue(slot.layout, (Term("number"),))), slot.address)
            elif (view := self.read(source)).address != slot.address:
                copy = Epilogue(slot.layout, (Term("operand", (0,)),), (view.layout,))
                self.step(Elementwise(copy), slot.address, view.address)

    def _output(self, group: Group) -> tuple[Epilogue, list[Address]]:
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
                if not source.varies and math.prod(source.shape) == 1:
                    terms[source] = Term("number", number=value_of(source).item())
                else:
                    terms[source] = Term("operand", (len(operands),))
                    operands.append(self.read(source, len(tensor.shape)))
            terms[tensor] = Term(tensor.op.function, tuple(map(list(terms).index, sources)), number)
        home = self.home(group.result)
        output = Epilogue(home.layout, tuple(terms.values()), tuple(view.layout for view in operands))
        return output, [home.address, *(view.address for view in operands)]

    def _kernel(self, root: Tensor | None, output: Epilogue) -> tuple[Kernel, list[Address]]:
        """The kernel for a group, with the operands that come before those of its output."""
        if root is None:
            return Elementwise(output), []
        if kind_of(root) is Kind.LOOKUP:
            return self._lookup(root, output)
        address, source = self.read(root.inputs[0])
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
        return kernel, [address]

    def _lookup(self, root: Tensor, output: Epilogue) -> tuple[Kernel, list[Address]]:
        """Finds the table by running the ops' own meaning on the offsets of the source's elements."""
        chain = [root]
        while kind_of(chain[-1]) is Kind.LOOKUP:
            chain += chain[-1].inputs
        source = chain.pop()
        address, layout = self.read(source)
        offsets = np.add.outer(np.arange(layout.channels), np.arange(layout.pixels) * layout.stride)
        table = (offsets + 1).reshape(sample_shape(source))
        for tensor in reversed(chain):
            table = tensor.op.reference(table)
        entries = self.regions.constant(channels_last(table, output.layout))
        return Lookup(output, pads=not table.all()), [address, entries]
