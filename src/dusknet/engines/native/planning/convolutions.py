"""The steps of a convolution and of its weight gradient: padding, packing, transforms, and the kernel itself.

Weights that are inputs, as in training, come as [filter][row][column][channel] and are packed in each run.
"""

import functools
from dataclasses import replace

import numpy as np

from dusknet.engines.native.codegen import F32
from dusknet.engines.native.kernels import Epilogue
from dusknet.engines.native.kernels.backward.weight_gradients import DirectGradient, WinogradGradient
from dusknet.engines.native.kernels.gemm.direct import Direct
from dusknet.engines.native.kernels.gemm.packing import Pack, Packing
from dusknet.engines.native.kernels.reduction import Reduction
from dusknet.engines.native.kernels.sliding_window import Depthwise, MaxPool
from dusknet.engines.native.kernels.winograd.convolution import Winograd
from dusknet.engines.native.kernels.winograd.filters import FilterTransform
from dusknet.engines.native.kernels.winograd.tiling import zeros_needed
from dusknet.engines.native.kernels.winograd.transforms import Transform
from dusknet.engines.native.planning.builder import PlanBuilder
from dusknet.engines.native.runtime.program import run_now
from dusknet.engines.native.schedule.memory import Address, Buffer
from dusknet.graph import ops
from dusknet.graph.evaluate import value_of, weight_factors
from dusknet.graph.gradient_ops import FlippedWeights, WeightGradient
from dusknet.graph.ops import Array
from dusknet.graph.tensor import Tensor


def add_convolution(plan: PlanBuilder, y: Tensor, epilogue: Epilogue, written: list[Address], pools: bool) -> None:
    """Adds a convolution's steps; with `pools`, a 2x2 max pool too. `written` has the epilogue's addresses."""
    conv, (x, weight, bias) = y.op, y.inputs
    assert isinstance(conv, ops.Conv)
    if conv.groups == x.channels == y.channels:
        kernel: object = Depthwise(epilogue, plan.read(x).layout, conv.rows, conv.columns)
    else:
        kernel = plan.gemm_kernel(conv, x, plan.layout(y.shape), weights_vary=weight.varies)
    assert isinstance(kernel, Depthwise | Direct | Winograd)
    if pools and isinstance(kernel, Winograd) and kernel.rows.outputs % 2 == kernel.columns.outputs % 2 == 0:
        kernel = replace(kernel, pooling=2)
    elif pools:
        address, whole = plan.destination(y)
        add_convolution(plan, y, Epilogue(whole), [address], pools=False)
        plan.add_step(MaxPool(epilogue, whole, ops.Window(2, 2), ops.Window(2, 2)), address, *written)
        return
    source = plan.padded(x, conv.rows, conv.columns) if isinstance(kernel, Direct) else plan.read(x)
    kernel = replace(kernel, epilogue=epilogue, source=source.layout)
    biases = plan.regions.constant(kernel.packing.panels.split(value_of(bias)))
    operands = [source.address, _prepare_weights(plan, kernel, weight), biases]
    if isinstance(kernel, Winograd):
        operands.append(plan.regions.constant(np.zeros(zeros_needed(kernel.columns, kernel.source))))
        operands.append(Address(Buffer(kernel.shared_a_size, kernel.microkernel.operand)))
        if kernel.part == "gemm":
            plan.add_step(replace(kernel, part="inputs", epilogue=Epilogue(epilogue.layout)), *operands, written[0])
    plan.add_step(kernel, *operands, *written)


def add_weight_gradient(plan: PlanBuilder, op: WeightGradient, y: Tensor) -> None:
    x, gradient, result = y.inputs[0], plan.read(y.inputs[1]), plan.destination(y)
    kernel = plan.gemm_kernel(op, x, result.layout, gradient=gradient.layout)
    assert isinstance(kernel, DirectGradient | WinogradGradient)
    partial = plan.new_map(kernel.result) if kernel.result.samples > 1 else result
    if isinstance(kernel, DirectGradient):
        source, zeros = plan.padded(x, op.rows, op.columns), []
    else:
        source = plan.read(x)
        zeros = [plan.regions.constant(np.zeros(zeros_needed(kernel.columns, source.layout, gradient.layout)))]
    plan.add_step(replace(kernel, source=source.layout), source.address, gradient.address, *zeros, partial.address)
    if partial is not result:
        plan.add_step(Reduction(Epilogue(result.layout), partial.layout, "sum"), partial.address, result.address)


def _prepare_weights(plan: PlanBuilder, kernel: Depthwise | Direct | Winograd, weight: Tensor) -> Address:
    """Packs the weights, and transforms or quantizes them if the kernel needs that: once, or else in every run."""
    transform = kernel.filters if isinstance(kernel, Winograd) and kernel.stores_filters else None
    if isinstance(kernel, Direct) and kernel.microkernel.quantized:
        identity, microkernel = Transform(1, ops.Window(1)), replace(kernel.microkernel, mr=0)
        transform = FilterTransform(identity, identity, microkernel, kernel.k, kernel.panels.number)
    if weight.varies:
        packed = _add_packing(plan, kernel.packing, weight)
        if transform is None:
            return packed
        plan.add_step(transform, packed, address := Address(Buffer(transform.elements, transform.microkernel.operand)))
        return address
    if isinstance(kernel, Direct) and kernel.groups > 1:
        return plan.regions.constant(kernel.pack_groups(value_of(weight)))
    size = (transform.elements, transform.microkernel.operand) if transform else (kernel.packing.elements, F32)
    address, room = plan.regions.reserve(*size)
    plan.packing_jobs.append(functools.partial(_pack_constant, weight, kernel.packing, transform, room))
    return address


def _pack_constant(weight: Tensor, packing: Packing, transform: FilterTransform | None, room: Array) -> None:
    packing.write(*weight_factors(weight), taps := np.zeros(packing.elements, np.float32) if transform else room)
    if transform:  # with blocks=0, layers of any size share the code
        run_now(replace(transform, blocks=0), (0, transform.blocks, 0, 0), taps, room)


def _add_packing(plan: PlanBuilder, packing: Packing, weight: Tensor) -> Address:
    """Adds a step that packs weights which are an input. Flipping them only changes the strides that it reads by."""
    given = weight.inputs[0] if isinstance(weight.op, FlippedWeights) else weight
    assert isinstance(given.op, ops.Input)
    _, channels, height, width = given.shape
    start, (filter, channel, row, column) = 0, (height * width * channels, 1, width * channels, channels)
    if isinstance(weight.op, FlippedWeights):
        start, row, column = filter - channels, -row, -column
        filter, channel = (filter, channel) if weight.op.depthwise else (channel, filter)
    packed, source = Address(Buffer(packing.elements)), plan.input(given.op.name)._replace(offset=start)
    plan.add_step(Pack(packing, weight.shape, (filter, channel, row, column)), source, packed)
    return packed
