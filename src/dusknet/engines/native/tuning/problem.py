"""What the search works on: a problem, and the configs that make a kernel of it."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from dusknet.engines.native.codegen.target import Target
from dusknet.engines.native.kernels import Epilogue, Layout
from dusknet.engines.native.kernels.backward.weight_gradients import DirectGradient, WinogradGradient
from dusknet.engines.native.kernels.gemm.direct import Direct
from dusknet.engines.native.kernels.gemm.microkernel import Microkernel
from dusknet.engines.native.kernels.winograd.blocking import Part
from dusknet.engines.native.kernels.winograd.convolution import Winograd
from dusknet.engines.native.kernels.winograd.transforms import Transform, TransposedTransform
from dusknet.graph.gradient_ops import TransposedConv
from dusknet.graph.ops import Conv, Sliding

GemmKernel: TypeAlias = Direct | Winograd | DirectGradient | WinogradGradient


class Config(NamedTuple):
    """The tunable parameters of a kernel. They are plain values, which the cache keeps as JSON."""

    microkernel: str
    mr: int
    nr: int
    tile_height: int = 0
    tile_width: int = 0
    """The outputs of a Winograd tile, or 0 for a direct kernel."""
    mc: int = 0
    kc: int = 0
    stores_filters: bool = False
    shares_inputs: bool = False
    """Whether a stage of its own transforms the inputs, so that threads can share out the filters."""
    m_splits: int = 1
    n_splits: int = 1
    k_splits: int = 1

    def __str__(self) -> str:
        fields = self._asdict().items()
        return " ".join(f"{name}={value}" for name, value in fields if value != self._field_defaults.get(name))


class Problem(NamedTuple):
    """A dense convolution or its weight gradient, with all else that decides which kernel is best for it."""

    op: Sliding
    source: Layout
    result: Layout
    target: Target
    threads: int
    microkernels: tuple[type[Microkernel], ...]
    weights_vary: bool = False
    """Whether a convolution's weights change from run to run, as in training."""
    gradient: Layout | None = None
    """For a weight gradient: the gradient of the convolution's result."""

    def kernel(self, config: Config) -> GemmKernel:
        """The kernel that a config stands for, with an empty epilogue."""
        op, source, gradient, (name, mr, nr, height, width, mc, kc, *_) = self.op, self.source, self.gradient, config
        microkernel = next(kind(mr, nr, self.result.lanes) for kind in self.microkernels if kind.__name__ == name)
        transform = TransposedTransform if isinstance(op, TransposedConv) else Transform
        rows, columns = transform(height, op.rows), transform(width, op.columns)
        if gradient is not None:
            result, splits = self.result._replace(samples=config.k_splits), (config.m_splits, config.n_splits)
            if height:
                return WinogradGradient(result, source, rows, columns, microkernel, gradient, *splits, mc, kc)
            return DirectGradient(result, source, op.rows, op.columns, microkernel, gradient, config.m_splits)
        assert isinstance(op, Conv)
        epilogue, blocking = Epilogue(self.result), (mc, kc, config.stores_filters)
        if height:
            part: Part = "gemm" if config.shares_inputs else "fused"
            return Winograd(epilogue, source, rows, columns, microkernel, *blocking, part)
        return Direct(epilogue, source, op.rows, op.columns, microkernel, op.groups, self.target.l2_bytes)


Chooser: TypeAlias = Callable[[Problem], Config]
