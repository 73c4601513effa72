"""The steps of a convolution.

Weights that are inputs, as in training, come as [filter][row][column][channel] and are packed in each run.
"""

from dataclasses import replace

import numpy as np

from dusknet.engines.native.kernels.base import Epilogue
from dusknet.engines.native.kernels.gemm.direct import Direct
from dusknet.engines.native.kernels.gemm.folded import Folded, can_fold
from dusknet.engines.native.kernels.gemm.packing import Pack, Packing
from dusknet.engines.native.kernels.gemm.scaled_direct import ScaledDirect
from dusknet.engines.native.kernels.sliding_window import Depthwise, MaxPool
from dusknet.engines.native.kernels.winograd.convolution import Winograd
from dusknet.engines.native.kernels.winograd.tiling import zeros_needed
from dusknet.engines.native.planning.builder import PlanBuilder
from dusknet.engines.native.runtime.program import run_now
from dusknet.engines.native.schedule.memory import Address, Buffer, allocate
from dusknet.engines.native.tuning import cost_model as costs
from dusknet.graph import ops
from dusknet.graph.evaluate import value_of
from dusknet.graph.gradient_ops import FlippedWeights
from dusknet.graph.ops import Array
from dusknet.graph.tensor import Tensor


def add_convolution(
    places: PlanBuilder, conv: ops.Conv, root: Tensor, output: Epilogue, written: list[Address], pools: bool = False
) -> None:
    """If it `pools`, the output takes the largest of each two by two results."""
    x, weight, bias = root.inputs
    kernel: Depthwise | Direct | Winograd
    if conv.groups == x.channels == root.channels:
        kernel = Depthwise(output, places.read(x).layout, conv.rows, conv.columns)
    else:
        kernel = _choose(places, conv, root)
    if pools and isinstance(kernel, Winograd) and kernel.rows.outputs % 2 == kernel.columns.outputs % 2 == 0:
        kernel = replace(kernel, pooling=2)
    elif pools:
        address, whole = places.home(root)
        add_convolution(places, conv, root, Epilogue(whole), [address])
        places.step(MaxPool(output, whole, ops.Window(2, 2), ops.Window(2, 2)), address, *written)
        return
    source = places.padded(x, conv.rows, conv.columns) if isinstance(kernel, Direct) else places.read(x)
    kernel = replace(kernel, output=output, source=source.layout)
    biases = places.regions.constant(kernel.packing.blocks.split(value_of(bias)))
    operands = [source.address, _filters(places, kernel, weight), biases]
    if isinstance(kernel, Winograd):
        operands.append(places.regions.constant(np.zeros(zeros_needed(kernel.columns, kernel.source))))
        operands.append(Address(Buffer(0 if kernel.phase == "all" else kernel.groups * kernel.inputs_size)))
        if kernel.phase == "products":
            places.step(replace(kernel, phase="inputs", output=Epilogue(output.layout)), *operands, written[0])
    places.step(kernel, *operands, *written)


def _choose(places: PlanBuilder, conv: ops.Conv, root: Tensor) -> Direct | Winograd:
    x, weight, _ = root.inputs
    layouts = places.layout(x.shape), places.layout(root.shape)
    unfolded = places.target._replace(adders=False)
    if weight.varies:  # `can_fold` needs to see the weights
        return costs.choose(conv, *layouts, unfolded, places.threads, True)
    kernel = costs.choose(conv, *layouts, places.target, places.threads)
    if getattr(kernel, "scaled", None) == Folded() and not can_fold(_factors(weight)[0]):
        return costs.choose(conv, *layouts, unfolded, places.threads)
    return kernel


def _filters(places: PlanBuilder, kernel: Depthwise | Direct | Winograd, weight: Tensor) -> Address:
    is_stored = isinstance(kernel, ScaledDirect) or (isinstance(kernel, Winograd) and kernel.stored)
    filters = kernel.filters if is_stored else None  # type: ignore[union-attr]
    if weight.varies:
        packed = _pack(places, kernel.packing, weight)
        if filters is None:
            return packed
        places.step(filters, packed, stored := Address(Buffer(filters.floats)))
        return stored
    if isinstance(kernel, Direct) and kernel.groups > 1:
        return places.regions.constant(kernel.pack_groups(value_of(weight)))
    if filters is None:
        address, room = places.regions.room(kernel.packing.floats)
        kernel.packing.write(*_factors(weight), room)
        return address
    kernel.packing.write(*_factors(weight), taps := allocate(kernel.packing.floats))
    stored, room = places.regions.room(filters.floats)
    run_now(replace(filters, pieces=0), (0, filters.pieces, 0, 0), taps, room)
    return stored


def _factors(weight: Tensor) -> tuple[Array, Array]:
    """The weights as they were before a batch norm was folded in, and its gains."""
    if (
        weight.op == ops.Elementwise("multiply")
        and weight.inputs[0].shape == weight.shape
        and len(weight.inputs[1].shape) == 4
    ):
        return value_of(weight.inputs[0]), value_of(weight.inputs[1])
    return value_of(weight), np.ones((1, 1, 1, 1), np.float32)


def _pack(places: PlanBuilder, packing: Packing, weight: Tensor) -> Address:
    given = weight.inputs[0] if isinstance(weight.op, FlippedWeights) else weight
    assert isinstance(given.op, ops.Input)
    _, channels, height, width = given.shape
    start, (filter, channel, row, column) = 0, (height * width * channels, 1, width * channels, channels)
    if isinstance(weight.op, FlippedWeights):
        start, row, column = filter - channels, -row, -column
        filter, channel = (filter, channel) if weight.op.depthwise else (channel, filter)
    packed, source = Address(Buffer(packing.floats)), places.given(given.op.name)._replace(offset=start)
    places.step(Pack(packing, weight.shape, (filter, channel, row, column)), source, packed)
    return packed
