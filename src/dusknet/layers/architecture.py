"""A whole cfg: its layers, and the graph that they make at a given size."""

import functools
import operator
from collections.abc import Container, Sequence
from pathlib import Path
from typing import Any

from dusknet.errors import DusknetError, suggestion
from dusknet.formats.cfg import Section, read_cfg
from dusknet.formats.files import read_text
from dusknet.graph.ops import Shape, ShapeError, StopGradient
from dusknet.graph.passes import attribute
from dusknet.graph.tensor import Tensor
from dusknet.layers.base import LAYERS, Builder, Layer
from dusknet.layers.head import Head
from dusknet.layers.net import Net
from dusknet.layers.options import OptionError, configure, training_setting
from dusknet.layers.parameters import ParameterSpec

Size = tuple[int, int]
"""Width and height."""

_MOST_LAYERS, _MOST_PARAMETERS = 10_000, 2**31


class Architecture:
    """A cfg's layers. It holds no weights, so one set of weights serves every size and mode."""

    def __init__(self, path: Path, text: str | None = None) -> None:
        """Reads the cfg at `path`; or takes `text`, which need not be written there yet."""
        self.path, self.text = path, read_text(path) if text is None else text
        self.net_section, *self.sections = read_cfg(path, self.text)
        header = self.net_section.header
        if len(self.sections) > _MOST_LAYERS:
            raise self.sections[_MOST_LAYERS].header.error(f"a network may have {_MOST_LAYERS:,} layers; remove some")
        if self.net_section.kind not in (Net.kind, *Net.aliases):
            raise header.error(f"a cfg starts with [net], not with {header.text}")
        self.net = configure(Net, self.net_section, 0)
        if not (self.net.width * self.net.height * self.net.channels or self.net.inputs):
            raise header.error("[net] needs width, height and channels")
        self.layers = [_layer(section, index) for index, section in enumerate(self.sections)]
        if not any(layer.has_output for layer in self.layers):
            raise header.error("the network has no layers; add some after [net]")

    @functools.cached_property
    def heads(self) -> dict[int, Head]:
        """The detection heads, by layer index."""
        return {index: layer for index, layer in enumerate(self.layers) if isinstance(layer, Head)}

    @property
    def classes(self) -> int:
        """The number of classes. A network without heads has one for each channel of its output."""
        if self.heads:
            return max(head.classes for head in self.heads.values())
        return self.build().outputs[self.choose(None)[0]].channels

    def setting(self, index: int | None, key: str) -> Any:
        """A training key of a layer, or of [net] for None."""
        if index is None:
            return training_setting(Net, self.net_section, key)
        return training_setting(type(self.layers[index]), self.sections[index], key)

    def class_layers(self, classes: int) -> dict[int, int]:
        """The layers whose width depends on the number of classes, and their widths for that many."""
        weighted, widths = sorted({spec.layer for spec in self.specs_at(None)}), {}
        for index in self.heads or self.choose(None):
            if feeders := [layer for layer in weighted if layer <= index]:
                widths[feeders[-1]] = self.heads[index].input_width(classes) if self.heads else classes
        if not widths:
            raise DusknetError(f"{self.path}: no layer with weights comes before the output")
        return widths

    def anchor_unit(self, index: int, size: Size) -> tuple[float, float] | None:
        """The pixels in a unit of a head's anchors; None if they are in pixels."""
        if not self.heads[index].anchors_in_cells:
            return None
        _, _, rows, columns = self.build(size).outputs[index].shape
        return size[0] / columns, size[1] / rows

    def size(self, size: Size | None = None) -> Size:
        """The input's width and height: `size` after checking, or else the cfg's."""
        _, height, width = self.input_shape(size)
        return width, height

    def specs_at(self, size: Size | None) -> list[ParameterSpec]:
        """The parameters in file order, after checking that the same ones serve at this size."""
        specs = list(self.build(size).parameters.values())
        if size is not None and any(layer.sized_weights for layer in self.layers):
            for spec, own in zip(specs, self.build().parameters.values(), strict=True):
                if spec.shape != own.shape:
                    section, net = self.sections[spec.layer], self.net
                    problem = (
                        f"[{section.kind}] has weights for each cell, so the size must be {net.width}x{net.height}"
                    )
                    raise section.header.error(problem)
        return specs

    def steps_for(self, rows: int, steps: int | None) -> int:
        """Checks the time steps of a recurrent network's input. The default is the cfg's."""
        steps = self.net.time_steps if steps is None else steps
        if steps < 1 or rows % steps:
            raise DusknetError(f"{rows} rows cannot be {steps} time steps; give steps x batch rows, or set steps")
        return steps

    def input_shape(self, size: Size | None = None) -> Shape:
        """The input's channels, height and width, at `size` or else at the cfg's."""
        net = self.net
        if not net.width * net.height * net.channels:
            if size not in (None, (1, 1)):
                raise DusknetError(f"{self.path}: the network takes vectors, so it has no size to set")
            return (net.inputs, 1, 1)
        try:
            width, height = map(operator.index, (net.width, net.height) if size is None else size)
        except (TypeError, ValueError):
            raise DusknetError(f"size is {size!r}; give (width, height) in whole pixels") from None
        if min(width, height) < 1:
            raise DusknetError(f"size {width}x{height}: width and height must be 1 or more")
        return (net.channels, height, width)

    def choose(self, layers: Sequence[int] | None) -> tuple[int, ...]:
        """Checks a choice of layers. The default is every head, or else the last layer with an output."""
        count = len(self.layers)
        if layers is None:
            return tuple(self.heads) or (max(i for i in range(count) if self.layers[i].has_output),)
        for index in layers:
            if not -count <= index < count:
                raise DusknetError(f"{self.path}: there is no layer {index}; they run from 0 to {count - 1}")
            if not self.layers[index].has_output:
                section = self.sections[index]
                raise section.header.error(f"layer {index} is [{section.kind}], which has no output")
        return tuple(int(index) % count for index in layers)

    def build(
        self, size: Size | None = None, *, training: Container[int] = (), steps: int = 1, stateful: bool = False
    ) -> Builder:
        """Lowers every layer to ops; those whose index is in `training` act as they do in training.

        Recurrent state is an input if `stateful`, and else starts at zero.
        """
        try:
            net = self._builder(self.input_shape(size), training, steps, stateful)
        except ShapeError as error:
            problem = f"an input of {error}; choose a smaller size"
            raise self.net_section.header.error(problem) if size is None else DusknetError(problem) from None
        try:
            _add_layers(net)
        except OptionError as error:
            section = self.sections[net.index]
            line = section.options.get(error.key or "", section.header)
            others = self._filter_advice_after(net.index) if error.key == "classes" else ""
            raise line.error(f"[{section.kind}] {error}{others}") from None
        except ShapeError as error:
            section, (height, width) = self.sections[net.index], net.input.shape[2:]
            remedy = self._size_advice(width, height)
            raise section.header.error(f"[{section.kind}] {error}{remedy}") from None
        if (count := sum(spec.size for spec in net.parameters.values())) > _MOST_PARAMETERS:
            largest = max(net.parameters.values(), key=lambda spec: spec.size)
            problem = f"the network has {count:,} parameters, and may have {_MOST_PARAMETERS:,}; shrink this layer"
            raise self.sections[largest.layer].header.error(problem)
        return net

    def _builder(self, shape: Shape, training: Container[int] = (), steps: int = 1, stateful: bool = False) -> Builder:
        return Builder(
            self.layers,
            self.sections,
            shape,
            training=training,
            steps=steps,
            stateful=stateful,
            time_steps=self.net.time_steps,
        )

    def _filter_advice_after(self, index: int) -> str:
        """A clause that names the wrong `filters` before the later heads, so that one edit can mend them all."""
        advice = ""
        for later, head in self.heads.items():
            needed, line = head.input_width(head.classes), self.sections[later - 1].options.get("filters")
            if later > index and line and getattr(self.layers[later - 1], "filters", needed) != needed:
                advice += f"; line {line.number} needs filters={needed} too, not {line.text}"
        return advice

    def _size_advice(self, width: int, height: int) -> str:
        """A clause that names the round sizes on either side that work, at the finest multiple that has any."""
        for multiple in (2**power for power in range(1, 9)):
            below = tuple(max(multiple, side // multiple * multiple) for side in (width, height))
            above = tuple(-(-side // multiple) * multiple for side in (width, height))
            sizes = dict.fromkeys((below, above))
            if all(self._works_at(*size) for size in sizes):
                nearest = " or ".join(f"{w}x{h}" for w, h in sizes)
                return f" at input size {width}x{height}; use {nearest}"
        if self._works_at(*(own := self.size())):
            return f" at input size {width}x{height}; use a size nearer to the cfg's {own[0]}x{own[1]}"
        return "; check the sizes of the layers that it takes"

    def _works_at(self, width: int, height: int) -> bool:
        """Whether every layer's shapes agree at this input size."""
        try:
            _add_layers(self._builder((self.net.channels or self.net.inputs, height, width)))
        except (OptionError, ShapeError):
            return False
        return True


def _layer(section: Section, index: int) -> Layer:
    if section.kind not in LAYERS:
        raise section.header.error(f"unknown section [{section.kind}]{suggestion(section.kind, LAYERS)}")
    return configure(LAYERS[section.kind], section, index)


def _add_layers(net: Builder) -> None:
    """Builds each layer on the previous one's output, and marks its tensors with its index."""
    x = net.input
    x.layer = 0
    for index, layer in enumerate(net.layers):
        x = layer.build(x, net)
        if net.training and net.setting("onlyforward"):
            x = Tensor(StopGradient(), x)
        attribute(x, index)
        net.outputs.append(x)
