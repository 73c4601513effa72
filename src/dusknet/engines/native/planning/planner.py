"""The planner: gives each fused group of ops a kernel, and each result a buffer."""

import math
import operator

import numpy as np

from dusknet.engines.native.kernels import Epilogue, Kernel, Term
from dusknet.engines.native.kernels.backward.row_sums import DepthwiseTaps, RowMoments
from dusknet.engines.native.kernels.backward.unpooling import Argmax, Unpooling
from dusknet.engines.native.kernels.elementwise import Axis, Elementwise, Gather, Resample
from dusknet.engines.native.kernels.reduction import DepthMax, Reduction
from dusknet.engines.native.kernels.sliding_window import MaxPool
from dusknet.engines.native.planning.builder import PlanBuilder, to_nhwc
from dusknet.engines.native.planning.convolutions import add_convolution, add_weight_gradient
from dusknet.engines.native.schedule.memory import Address, MapView
from dusknet.engines.native.schedule.plan import NumpyStep, Pause, Plan
from dusknet.graph import gradient_ops, ops
from dusknet.graph.evaluate import value_of
from dusknet.graph.fusion import FusedGroup, Kind, fuse, kind_of, split_for_kernels
from dusknet.graph.passes import Graph
from dusknet.graph.tensor import Tensor
from dusknet.utils.prefetch import prefetching_map


def _parts(concat: Tensor) -> list[tuple[Tensor | None, int, int]]:
    """The parts of a concatenation or a padding of channels: each one's tensor (None for zeros), start and width."""
    sources: list[Tensor | None] = list(concat.inputs)
    widths = [source.channels for source in concat.inputs]
    if isinstance(concat.op, ops.Pad):
        before, after = concat.op.margins[1]
        sources, widths = [None, *sources, None], [before, *widths, after]
    return [(source, sum(widths[:i]), widths[i]) for i, source in enumerate(sources) if widths[i]]


class Planner(PlanBuilder):
    def plan(self, graph: Graph, pause: int = 0) -> Plan:
        """Plans a graph. With `pause`, a run halts after that many outputs, which must be the earliest."""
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
            self.choice = None
            for index in indices.get(group.result, ()):
                outputs[index] = self.output(group.result)
                if len(outputs) == pause:
                    self.steps.append(Pause())
        list(prefetching_map(operator.call, self.packing_jobs, self.threads, depth=len(self.packing_jobs)))
        arguments = [*self.inputs.values(), *(outputs[index] for index in range(len(graph)))]
        return Plan(self.steps, self.regions, arguments, list(self.inputs))

    def _place_parts(self, concat: Tensor) -> None:
        """Has the parts of a route written straight into its buffer, where whole vectors fit their slot."""
        if kind_of(concat) is not Kind.CONCAT:
            return
        for source, start, width in _parts(concat):
            lanes = self.target.lanes_for(width)
            if source is None or source in self.views or width % lanes or not source.varies:
                continue
            if kind_of(source) not in (Kind.EXTERNAL, Kind.VIEW):
                self.views[source] = self.destination(concat).channels(start, width, lanes)

    def _add(self, group: FusedGroup) -> None:
        result, root = group.result, group.root
        kind = kind_of(result)
        if kind is Kind.VIEW:
            assert isinstance(result.op, ops.Slice)
            lanes = self.target.lanes_for(result.channels)
            self.views[result] = self.read(result.inputs[0]).channels(result.op.start, result.channels, lanes)
        elif kind is Kind.CONCAT:
            self._add_concat(result)
        elif kind is Kind.NUMPY:
            inputs = [(self.read(x), ops.with_batch(x.shape)) if x.varies else value_of(x) for x in result.inputs]
            self.steps.append(NumpyStep(result.op, inputs, self.destination(result), self.layer))
        elif isinstance(result.op, gradient_ops.WeightGradient):
            add_weight_gradient(self, result.op, result)
        elif kind is not Kind.EXTERNAL:
            epilogue, written = self._epilogue(group)
            if (conv := group.pooled or root) is not None and isinstance(conv.op, ops.Conv):
                add_convolution(self, conv, epilogue, written, pools=conv is not root)
            else:
                kernel, sources = self._kernel(root, epilogue)
                self.add_step(kernel, *sources, *written)

    def _add_concat(self, concat: Tensor) -> None:
        """Copies in the parts that could not be placed, with vectors narrow enough to spare their neighbours."""
        for source, start, width in _parts(concat):
            slot = self.destination(concat).channels(start, width, math.gcd(width, self.target.lanes))
            if source is None:
                self.add_step(Elementwise(Epilogue(slot.layout, (Term("number"),))), slot.address)
            elif (view := self.read(source)).address != slot.address:
                copy = Epilogue(slot.layout, (Term("operand", (0,)),), (view.layout,))
                self.add_step(Elementwise(copy), slot.address, view.address)

    def _epilogue(self, group: FusedGroup) -> tuple[Epilogue, list[Address]]:
        """A group's epilogue, and the addresses of its destination and operands."""
        terms: dict[Tensor, Term] = {} if group.root is None else {group.root: Term("result")}
        operands: list[MapView] = []
        for tensor in group.epilogue:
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
        destination = self.destination(group.result)
        epilogue = Epilogue(destination.layout, tuple(terms.values()), tuple(view.layout for view in operands))
        return epilogue, [destination.address, *(view.address for view in operands)]

    def _kernel(self, root: Tensor | None, epilogue: Epilogue) -> tuple[Kernel, list[Address]]:
        """The kernel for a group, with the operands that come before those of its epilogue."""
        if root is None:
            return Elementwise(epilogue), []
        if kind_of(root) is Kind.GATHER:
            return self._gather(root, epilogue)
        addresses, (source, *others) = zip(*map(self.read, root.inputs), strict=True)
        kernel: Kernel
        match root.op:
            case ops.MaxPool(rows, columns):
                kernel = MaxPool(epilogue, source, rows, columns)
            case ops.DepthMax():
                kernel = DepthMax(epilogue, source)
            case ops.Reduce(function):
                kernel = Reduction(epilogue, source, function)
            case ops.Upsample(factor):
                kernel = Resample(epilogue, source, Axis(repeat=factor), Axis(repeat=factor))
            case ops.Pad((_, _, (above, _), (left, _))):
                kernel = Resample(epilogue, source, Axis(-above), Axis(-left))
            case ops.Slice(axis, start, _, step):
                kernel = Resample(epilogue, source, *(Axis(start, step) if a == axis else Axis() for a in (2, 3)))
            case gradient_ops.Moments():
                kernel = RowMoments(epilogue, source, others[0])
            case gradient_ops.DepthwiseGradient(rows, columns):
                kernel = DepthwiseTaps(epilogue, source, others[0], rows, columns)
            case gradient_ops.PoolArgmax(rows, columns):
                kernel = Argmax(epilogue, source, rows, columns)
            case gradient_ops.MaxUnpool(rows, columns):
                kernel = Unpooling(epilogue, source, others[0], rows, columns)
        return kernel, list(addresses)

    def _gather(self, root: Tensor, epilogue: Epilogue) -> tuple[Kernel, list[Address]]:
        """The kernel for a chain of rearrangements. Its table is their reference, run on the source's offsets."""
        chain = [root]
        while kind_of(chain[-1]) is Kind.GATHER:
            chain += chain[-1].inputs
        source = chain.pop()
        address, layout = self.read(source)
        offsets = np.add.outer(np.arange(layout.channels), np.arange(layout.pixels) * layout.stride)
        table = (offsets + 1).reshape(ops.with_batch(source.shape))
        for tensor in reversed(chain):
            table = tensor.op.reference(table)
        entries = self.regions.constant(to_nhwc(table, epilogue.layout))
        return Gather(epilogue, pads=not table.all()), [address, entries]
