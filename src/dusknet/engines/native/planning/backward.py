"""Kernels for the ops that derivatives need."""

from dataclasses import replace

import numpy as np

from dusknet.engines.native.kernels.backward.row_sums import DepthwiseTaps, RowMoments
from dusknet.engines.native.kernels.backward.unpooling import PoolArgmaxKernel, Unpooling
from dusknet.engines.native.kernels.backward.weight_gradients import DirectGradient
from dusknet.engines.native.kernels.base import Epilogue, Kernel
from dusknet.engines.native.kernels.elementwise import Reduction
from dusknet.engines.native.kernels.winograd.tiling import zeros_needed
from dusknet.engines.native.planning.planner import Planner
from dusknet.engines.native.schedule.memory import Address
from dusknet.engines.native.tuning import gradient_costs
from dusknet.graph.fusion import Group
from dusknet.graph.gradient_ops import DepthwiseGradient, MaxUnpool, Moments, PoolArgmax, WeightGradient
from dusknet.graph.tensor import Tensor


class GradientPlanner(Planner):
    def _add(self, group: Group) -> None:
        if isinstance(group.result.op, WeightGradient):
            self._weight_gradient(group.result.op, group.result)
        else:
            super()._add(group)

    def _kernel(self, root: Tensor | None, output: Epilogue) -> tuple[Kernel, list[Address]]:
        if root is None or not isinstance(root.op, Moments | DepthwiseGradient | PoolArgmax | MaxUnpool):
            return super()._kernel(root, output)
        addresses, (source, *others) = zip(*map(self.read, root.inputs), strict=True)
        kernel: Kernel
        match root.op:
            case Moments():
                kernel = RowMoments(output, source, others[0])
            case DepthwiseGradient(rows, columns):
                kernel = DepthwiseTaps(output, source, others[0], rows, columns)
            case PoolArgmax(rows, columns):
                kernel = PoolArgmaxKernel(output, source, rows, columns)
            case MaxUnpool(rows, columns):
                kernel = Unpooling(output, source, others[0], rows, columns)
        return kernel, list(addresses)

    def _weight_gradient(self, op: WeightGradient, root: Tensor) -> None:
        x, gradient, home = root.inputs[0], self.read(root.inputs[1]), self.home(root)
        layouts = self.layout(x.shape), gradient.layout, home.layout
        kernel = gradient_costs.choose(op, *layouts, self.target, self.threads)
        shares = self.new(kernel.result) if kernel.result.samples > 1 else home
        if isinstance(kernel, DirectGradient):
            source, zeros = self.padded(x, op.rows, op.columns), []
        else:
            source = self.read(x)
            zeros = [self.regions.constant(np.zeros(zeros_needed(kernel.columns, source.layout, gradient.layout)))]
        self.step(replace(kernel, source=source.layout), source.address, gradient.address, *zeros, shares.address)
        if shares is not home:
            self.step(Reduction(Epilogue(home.layout), shares.layout, "sum"), shares.address, home.address)
