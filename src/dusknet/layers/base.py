"""What a layer is, and the builder through which it reaches the rest of the network."""

from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any, ClassVar, TypeVar, dataclass_transform

from dusknet.formats.cfg import Section
from dusknet.graph import ops
from dusknet.graph.ops import BATCH, Shape, ShapeError, describe
from dusknet.graph.tensor import Tensor, concat, toposort, zeros
from dusknet.layers.options import Configurable, OptionError, configurable, option_fields, training_setting
from dusknet.layers.parameters import ParameterSpec


class Layer(Configurable):
    """One kind of cfg section: its options as dataclass fields, and how it lowers to ops."""

    kind: ClassVar[str]
    aliases: ClassVar[tuple[str, ...]]
    takes_flat: ClassVar[bool] = False
    """Whether the layer can follow a route of different sizes, whose output has no shape."""
    has_output: ClassVar[bool] = True
    sized_weights: ClassVar[bool] = False
    """Whether the number of weights depends on the width and height of the layer's input."""

    training: ClassVar[Mapping[str, Any]] = {
        "learning_rate": 1.0,
        "stopbackward": 0,
        "onlyforward": False,
        "dont_update": False,
        "burnin_update": 0,
        "train_only_bn": False,
        "clip": 0.0,
        "dontload": False,
        "dontloadscales": False,
    }
    inert: ClassVar[tuple[str, ...]] = ("stream", "wait_stream")

    def build(self, x: Tensor, net: "Builder") -> Tensor:
        """The layer's output, given the previous layer's."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"[{self.kind}] {self.summary()}".rstrip()

    def summary(self) -> str:
        """The options that differ from their defaults."""
        words = []
        for key, field in option_fields(type(self)).items():
            value, like = getattr(self, field.name), field.metadata.get("like")
            if value != (getattr(self, like) if like else field.default) and key != "anchors":
                shown = ",".join(map(str, value)) if isinstance(value, tuple) else value
                words.append(key if value is True else str(value) if key == "activation" else f"{key}={shown}")
        return " ".join(words)


LAYERS: dict[str, type[Layer]] = {}
L = TypeVar("L", bound=type[Layer])


@dataclass_transform()
def layer(kind: str, *aliases: str) -> Callable[[L], L]:
    """Registers a class as the meaning of the section [kind]. Its fields become that section's options."""

    def register(cls: L) -> L:
        cls.kind, cls.aliases = kind, aliases
        LAYERS.update(dict.fromkeys((name.lower() for name in (kind, *aliases)), cls))
        return configurable(cls)

    return register


Step = Callable[..., Sequence[Tensor]]
"""One time step: from the input and each state, to the output and each new state."""


class Builder:
    """A network's graph while it is built. Layers are added in order, and each sees those before it."""

    def __init__(
        self,
        layers: Sequence[Layer],
        sections: Sequence[Section],
        shape: Shape,
        *,
        training: Container[int],
        steps: int,
        stateful: bool,
        time_steps: int,
    ) -> None:
        self.layers, self._sections = layers, sections
        self._training = training
        self.steps = steps
        self.time_steps = time_steps  # the cfg's own, which sets [conv_lstm]'s default state_constrain
        self.input = Tensor(ops.Input("input"), shape=(BATCH, *shape))
        self.outputs: list[Tensor] = []
        self.parameters: dict[str, ParameterSpec] = {}
        self.states: dict[str, Tensor] = {}  # each recurrent state's next value, by the name of its input
        self._stateful = stateful

    @property
    def index(self) -> int:
        """The index of the layer that is being built."""
        return len(self.outputs)

    @property
    def training(self) -> bool:
        """Whether the layer that is being built is in training mode."""
        return self.index in self._training

    def graph(self, layers: Sequence[int]) -> tuple[list[Tensor], list[str]]:
        """The layers' outputs followed by the next values of the states that they depend on, and their names."""
        outputs = [self.outputs[index] for index in layers]
        involved = {f"layers.{tensor.layer}" for tensor in toposort(outputs)} if self.states else set()
        states = [name for name in self.states if name.rpartition(".")[0] in involved]
        return [*outputs, *(self.states[name] for name in states)], states

    def output(self, index: int, shape: Shape | None = None) -> Tensor:
        """An earlier layer's output, which must have `shape` if one is given."""
        found = self.outputs[index]
        if shape is not None and found.shape != shape:
            raise ShapeError(f"layer {index} gives {describe(found.shape)} where {describe(shape)} is needed")
        return found

    def setting(self, key: str) -> Any:
        """The value of a training key of the layer that is being built."""
        return training_setting(type(self.layers[self.index]), self._sections[self.index], key)

    def parameter(self, name: str, shape: Shape, *, owner: int | None = None, **traits: Any) -> Tensor:
        """Declares the next array of the .weights file, or refers to that of the layer `owner`."""
        full_name = f"layers.{self.index if owner is None else owner}.{name}"
        if owner is None:
            traits["optional"] = traits.get("optional") or self.setting("dontload")
            self.parameters[full_name] = ParameterSpec(full_name, self.index, shape, **traits)
        elif full_name not in self.parameters or self.parameters[full_name].shape != shape:
            raise OptionError(f"layer {owner} has no {name} of shape {shape} to share", "share_index")
        return Tensor(ops.Parameter(full_name), shape=shape)

    def recur(self, x: Tensor, step: Step, **state_shapes: Shape) -> Tensor:
        """Runs `step` over the time steps of `x`, whose rows are time-major. State starts at zero."""
        by_time = x.reshape(self.steps, BATCH, *x.shape[1:])
        moments = [by_time.slice(0, t, t + 1).reshape(*x.shape) for t in range(self.steps)]
        if self.steps == 1:
            moments = [x]
        names = [f"layers.{self.index}.{name}" for name in state_shapes]
        states = [
            Tensor(ops.Input(name), shape=(BATCH, *shape))
            if self._stateful
            else Tensor(ops.Repeat(), zeros(1, *shape), moments[0])
            for name, shape in zip(names, state_shapes.values(), strict=True)
        ]
        outputs = []
        for moment in moments:
            output, *states = step(moment, *states)
            outputs.append(output)
        self.states.update(zip(names, states, strict=True))
        return concat(outputs, 0)
