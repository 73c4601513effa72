"""A Darknet network as an ordinary torch.nn.Module."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from dusknet.errors import DusknetError, needing

with needing("train"):
    import torch

from dusknet.engines.torch.lowering import PRIMITIVES, lower
from dusknet.formats.files import PathLike, user_path
from dusknet.formats.weights import read_weights
from dusknet.graph.passes import expand_activations
from dusknet.layers import parameters
from dusknet.layers.architecture import Architecture

_KEPT = 64
"""Lowered variants that a network keeps; random=1 goes through a few dozen sizes."""


class _Variant(NamedTuple):
    """Everything on which a network's lowered code depends, apart from its weights."""

    shape: tuple[int, ...]
    layers: tuple[int, ...] | None
    training: tuple[bool, ...]
    steps: int
    stateful: bool
    device: torch.device
    dtype: torch.dtype


class LayerArrays(torch.nn.Module):
    """Holds the parameters and running statistics of a layer, or of one block of a layer."""

    def __init__(self, kind: str = "") -> None:
        super().__init__()
        self.kind = kind

    def extra_repr(self) -> str:
        shapes = [f"{name}={tuple(p.shape)}" for name, p in self.named_parameters(recurse=False)]
        return ", ".join(filter(None, [self.kind, *shapes]))

    def register(self, name: str, value: torch.Tensor, learned: bool) -> None:
        """Adds an array under a dotted name, as a parameter if it is `learned` and else as a buffer."""
        block, dot, rest = name.partition(".")
        if dot:
            if not hasattr(self, block):
                self.add_module(block, LayerArrays())
            getattr(self, block).register(rest, value, learned)
        elif learned:
            self.register_parameter(name, torch.nn.Parameter(value))
        else:
            self.register_buffer(name, value)


class Network(torch.nn.Module):
    """A Darknet network whose arrays are named like `layers.12.weight`. `layers[12].eval()` freezes its statistics."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        self.specs = architecture.specs_at(None)
        self.seen = 0
        """Pictures seen in training, as the header of a .weights file has it."""
        self.recurrent = bool(architecture.build().states)
        self.layers = torch.nn.ModuleList(LayerArrays(layer.kind) for layer in architecture.layers)
        # Drawing the seed from PyTorch lets torch.manual_seed repeat the start.
        values = parameters.initialise(self.specs, int(torch.randint(2**62, (), device="cpu")))
        for spec in self.specs:
            holder: Any = self.layers[spec.layer]
            holder.register(spec.name.split(".", 2)[2], torch.from_numpy(values[spec.name]), spec.learned)
        self._paths = [(spec.layer, spec.name.split(".")[2:]) for spec in self.specs]
        self._lowered: dict[str, tuple[torch.nn.Module, list[str]]] = {}

    @classmethod
    def load(cls, cfg: PathLike, weights: PathLike | None = None) -> "Network":
        """Reads a network. A backbone file fills the first layers, and the others are initialised as in Darknet."""
        network = cls(Architecture(user_path(cfg)))
        if weights is not None:
            stored = read_weights(user_path(weights))
            network.assign(parameters.unpack(network.specs, stored, partial=True))
            network.seen = stored.seen
        return network

    def assign(self, arrays: parameters.Parameters) -> None:
        """Sets the parameters and statistics that `arrays` names, and leaves the others."""
        self.load_state_dict({name: torch.from_numpy(array) for name, array in arrays.items()}, strict=False)

    def arrays(self) -> parameters.Parameters:
        """A float32 copy of every parameter and statistic."""
        tensors = (t.detach().to("cpu", torch.float32, copy=True).contiguous() for t in self.tensors())
        return {spec.name: tensor.numpy() for spec, tensor in zip(self.specs, tensors, strict=True)}

    def save(self, path: PathLike) -> None:
        """Writes a .weights file that C Darknet reads. Any file at `path` is replaced once the new one is whole."""
        path = user_path(path)
        parameters.save(path.resolve() if path.is_symlink() else path, self.specs, self.arrays(), self.seen)

    def forward(
        self,
        x: torch.Tensor,
        layers: Sequence[int] | None = None,
        steps: int | None = None,
        state: dict[str, torch.Tensor] | None = None,
    ) -> list[torch.Tensor]:
        """The outputs of `layers`, as `Model.forward` gives them, at any size that the network can take.

        Recurrent state starts at zero in each call. To carry it on, pass the same dict as `state`.
        """
        if x.dim() == 2:
            x = x[..., None, None]
        steps = self.architecture.steps_for(x.shape[0], steps) if self.recurrent else 1
        tensors = self.tensors()
        key = self._lower(
            tuple(operator.index(side) for side in x.shape[1:]),
            None if layers is None else tuple(layers),
            tuple(layer.training for layer in self.layers),
            steps,
            bool(state),
            x.device,
            x.dtype if not tensors else tensors[0].dtype,
        )
        run, states = self._lowered[key]
        results: list[torch.Tensor] = run(x, *tensors, *(state[name] for name in states) if state else ())
        count = len(results) - len(states)
        if state is not None:
            state.update(zip(states, results[count:], strict=True))
        return results[:count]

    def tensors(self) -> list[torch.Tensor]:
        """The arrays in the order of `specs`, looked up at each call, since torch.func may swap them."""
        tensors = []
        for layer, path in self._paths:
            found: Any = self.layers[layer]
            for name in path:
                found = getattr(found, name)
            tensors.append(found)
        return tensors

    @torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
    def _lower(self, *fields: Any) -> str:
        """Lowers a `_Variant` once, and returns its key in `_lowered`. torch.compile runs this without tracing it."""
        variant, architecture = _Variant(*fields), self.architecture
        key = repr(variant)
        if key not in self._lowered:
            channels = architecture.input_shape()[0]
            if len(variant.shape) != 3 or variant.shape[0] != channels:
                raise DusknetError(f"a sample's shape is {variant.shape}, not ({channels}, height, width)")
            size = (variant.shape[2], variant.shape[1])
            architecture.specs_at(size)
            training = {index for index, trains in enumerate(variant.training) if trains}
            net = architecture.build(size, training=training, steps=variant.steps, stateful=variant.stateful)
            graph, states = net.graph(architecture.choose(variant.layers))
            names = ["input", *(spec.name for spec in self.specs), *(states if variant.stateful else ())]
            module = lower(expand_activations(graph, keep=PRIMITIVES), names, variant.device, variant.dtype)
            self._lowered = dict([*self._lowered.items(), (key, (module, states))][-_KEPT:])
        return key

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_lowered": {}}  # type: ignore[no-untyped-call]
