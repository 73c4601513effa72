"""The interface between a Model and the engine that runs its graphs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias

from dusknet.graph.ops import Array
from dusknet.graph.passes import Graph
from dusknet.graph.tensor import Tensor
from dusknet.vision.fit import Fit
from dusknet.vision.pictures import Pixels

EngineName = Literal["native", "torch"]
Precision = Literal["exact", "fast"]

Arrays = Mapping[str, Array]
DeviceArray: TypeAlias = Any
"""An array where an engine keeps it: NumPy's, or a tensor on a GPU. Both kinds can be indexed and compared alike."""


class Timing(NamedTuple):
    """The time of one stage, with the layer and the label of each of its kernels."""

    layers: list[int]
    kernels: list[str]
    seconds: float


class Executable(Protocol):
    """A compiled graph. It takes the graph's inputs by name, as NumPy's arrays or the engine's own."""

    def __call__(self, inputs: Mapping[str, DeviceArray]) -> list[DeviceArray]:
        """New arrays with the graph's outputs. It raises NotFiniteError at a NaN or an infinity."""

    def profile(self, inputs: Arrays) -> list[Timing]:
        """Runs one sample, a stage at a time."""


class Engine(Protocol):
    batch: int
    """The number of pictures that it is best given at once."""

    @property
    def use_thread_context(self) -> Callable[[], None] | None:
        """None, or a function that gives the calling thread workspaces of its own, to run graphs without a lock."""

    def compile(self, graph: Graph) -> Executable: ...

    def view(self, output: Tensor) -> Callable[[DeviceArray], DeviceArray]:
        """A function for a tensor that only rearranges one input. Unlike `compile`, it avoids a copy where it can."""

    def prepare_picture(self, pixels: Pixels) -> Pixels:
        """Readies a decoded picture for `preprocess`. It is thread-safe, so that the decoding threads do it."""

    def preprocess(self, pictures: Sequence[Pixels], fits: Sequence[Fit]) -> DeviceArray:
        """Resizes at most `batch` pictures into a network's input."""

    def download(self, arrays: Sequence[DeviceArray]) -> list[Array]: ...
