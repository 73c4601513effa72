"""Operator fusion: sorts a graph's ops into groups, each of which one kernel computes."""

from enum import Enum, auto

from dusknet.graph import gradient_ops, ops
from dusknet.graph.ops import BATCH, Window
from dusknet.graph.passes import Graph, consumers, rewrite
from dusknet.graph.reordering import is_2x2_pool
from dusknet.graph.tensor import Tensor, toposort


class Kind(Enum):
    """What it takes to compute a tensor."""

    EXTERNAL = auto()  # nothing: an input, a constant that stands for every sample, or flipped weights
    VIEW = auto()  # nothing: it is some channels of another map
    CONCAT = auto()  # a buffer in which other maps lie side by side
    ELEMENTWISE = auto()  # a term in some kernel's epilogue
    KERNEL = auto()  # a kernel of its own
    GATHER = auto()  # a table of offsets, for a rearrangement with no simpler description
    NUMPY = auto()  # its NumPy reference


def kind_of(tensor: Tensor) -> Kind:
    op, rank = tensor.op, len(tensor.shape)
    is_map = rank <= 4 and tensor.shape[0] in (BATCH, 1)
    match op:
        case ops.Input() | ops.Repeat() | gradient_ops.FlippedWeights():
            return Kind.EXTERNAL
        case ops.Slice(axis=1, step=1) if is_map:
            return Kind.VIEW
        case ops.Concat(axis=1) if is_map:
            return Kind.CONCAT
        case ops.Pad(margins) if is_map and not any(map(any, margins[2:])):
            return Kind.CONCAT
        case ops.Pad(((0, 0), (0, 0), _, _)) | ops.Upsample():
            return Kind.KERNEL
        case ops.Slice(axis=2 | 3) if is_map and rank == 4:
            return Kind.KERNEL
        case ops.Movement():
            return Kind.GATHER
        case ops.Elementwise() if is_map:
            return Kind.ELEMENTWISE
        case ops.Conv() | ops.MaxPool() | ops.DepthMax() | ops.Reduce() | gradient_ops.BackwardOp() if is_map:
            return Kind.KERNEL
    return Kind.NUMPY


def split_for_kernels(graph: Graph) -> list[Tensor]:
    """Splits the ops that are cheaper as two."""

    def rule(x: Tensor) -> Tensor:
        match x.op:
            case ops.MaxPool(rows, columns) if min(rows.size, columns.size) > 3:
                across = Tensor(ops.MaxPool(Window(1), columns), *x.inputs)  # first, so that the same cell wins a tie
                return Tensor(ops.MaxPool(rows, Window(1)), across)
            case ops.Reduce(function, axes) if {2, 3} <= set(axes) and min(x.inputs[0].shape[2:]) > 1 and x.varies:
                each_row = Tensor(ops.Reduce(function, (3,)), *x.inputs)  # threads can share these, and bands hold them
                return Tensor(ops.Reduce(function, tuple(axis for axis in axes if axis != 3)), each_row)
            case ops.Pad((_, channels, rows, columns)):
                return x.inputs[0].pad(rows, columns).pad(channels, (0, 0), (0, 0))
        return x

    return rewrite(graph, rule)


class FusedGroup:
    """At most one op that needs a kernel of its own, the root, and the elementwise ops after it, the epilogue."""

    def __init__(self, result: Tensor) -> None:
        self.result = result
        self.root: Tensor | None = None
        self.epilogue: list[Tensor] = []
        self.pooled: Tensor | None = None
        """If the root is a 2x2 max pool: the convolution before it, provided that nothing else reads that."""

    def add(self, tensor: Tensor) -> None:
        if kind_of(tensor) is Kind.ELEMENTWISE:
            self.epilogue.insert(0, tensor)
        else:
            self.root = tensor

    def can_take(self, tensor: Tensor) -> bool:
        starts_it = self.root is None and kind_of(tensor) in (Kind.KERNEL, Kind.GATHER)
        if isinstance(tensor.op, gradient_ops.WeightGradient):  # its kernels take no epilogue
            return False
        return tensor.shape == self.result.shape and (starts_it or kind_of(tensor) is Kind.ELEMENTWISE)


def fuse(graph: Graph) -> list[FusedGroup]:
    """The fused groups, in the order in which they run. Only a group's result goes to memory."""
    readers, outputs = consumers(graph), set(graph)
    group_of: dict[Tensor, FusedGroup] = {}
    groups = []
    for tensor in reversed(toposort(graph)):
        if not tensor.varies:
            continue
        reader_kinds = {kind_of(reader) for reader in readers[tensor]} if tensor not in outputs else set()
        if kind_of(tensor) is Kind.GATHER and reader_kinds == {Kind.GATHER}:
            continue  # a chain of gathers is one gather
        if isinstance(tensor.op, ops.Conv) and reader_kinds and list(map(is_2x2_pool, readers[tensor])) == [True]:
            group_of[readers[tensor][0]].pooled = tensor
            continue
        reader_groups = {group_of[each] for each in readers[tensor]} if reader_kinds == {Kind.ELEMENTWISE} else set()
        if len(reader_groups) != 1 or not (group := reader_groups.pop()).can_take(tensor):
            groups.append(group := FusedGroup(tensor))
        group.add(tensor)
        group_of[tensor] = group
    return groups[::-1]
