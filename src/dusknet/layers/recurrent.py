"""Layers with state. Rows are time-major, and every block has its own bias and batch norm."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from dusknet.graph import ops
from dusknet.graph.activations import ACTIVATIONS, LINEAR, LOGISTIC, TANH, Activation
from dusknet.graph.tensor import Tensor, concat
from dusknet.layers import blocks
from dusknet.layers.base import Builder, Layer, layer
from dusknet.layers.blocks import Block
from dusknet.layers.convolutional import Windowed
from dusknet.layers.options import OptionError, configurable, option
from dusknet.layers.values import Count, Natural

BlockFactory = Callable[[str, int, int], Block]
"""From a name and the numbers of inputs and outputs to a block, activation included."""


@configurable
class DenseCell(Layer):
    """A recurrent layer whose blocks are fully connected."""

    output: Count = 1
    batch_normalize: bool = False

    takes_flat = True
    sized_weights = True

    def block_factory(self, net: Builder, activation: Activation = LINEAR) -> BlockFactory:
        def make(name: str, inputs: int, outputs: int) -> Block:
            block = blocks.dense(net, inputs, outputs, normalize=self.batch_normalize, prefix=f"{name}.")
            return lambda x: activation(block(x))

        return make


@configurable
class ConvolutionalCell(Windowed):
    """A recurrent layer whose blocks are convolutions that keep the map's size."""

    size: Count = 3
    output: Count = 1
    dilation: Count = 1
    groups: Count = 1
    xnor: bool = False

    def block_factory(self, net: Builder, activation: Activation) -> BlockFactory:
        if self.stride != 1 or self.size != 2 * self.margin + 1:
            raise OptionError("the state must keep its size: use an odd size, pad=1 and stride=1", "size")
        window = self.window(1, self.dilation)
        conv = ops.Conv(window, window, 1 if self.xnor else self.groups)

        def make(name: str, inputs: int, outputs: int) -> Block:
            block = blocks.convolution(
                net, conv, inputs, outputs, normalize=self.batch_normalize, prefix=f"{name}.", xnor=self.xnor
            )
            return lambda x: activation(block(x))

        return make


def _elman(x: Tensor, net: Builder, parts: list[Block], state: ops.Shape, shortcut: bool) -> Tensor:
    """An Elman network over the time steps of `x`. `parts` are its input, state and output blocks."""
    from_input, from_state, to_output = parts

    def step(x: Tensor, old: Tensor) -> tuple[Tensor, Tensor]:
        new = from_input(x) + from_state(old) + (old if shortcut else 0)
        return to_output(new), new

    return net.recur(x, step, hidden=state)


@layer("rnn")
class Rnn(DenseCell):
    """h = act(input(x)) + act(self(h)), plus the old h with `shortcut`; the output is act(output(h)).

    `logistic=1` makes the activation of self logistic, and `logistic=2` loggy.
    """

    hidden: Count = 1
    activation: Activation = LOGISTIC
    shortcut: bool = False
    logistic: Natural = 0

    def build(self, x: Tensor, net: Builder) -> Tensor:
        make = self.block_factory(net, self.activation)
        make_self = self.block_factory(net, {1: LOGISTIC, 2: ACTIVATIONS["loggy"]}.get(self.logistic, self.activation))
        parts = [
            make("input", x.size, self.hidden),
            make_self("self", self.hidden, self.hidden),
            make("output", self.hidden, self.output),
        ]
        return _elman(x, net, parts, (self.hidden, 1, 1), self.shortcut)


@layer("crnn")
class ConvolutionalRnn(ConvolutionalCell):
    """[rnn] with convolutions in the place of its connected blocks."""

    hidden: Count = 1
    activation: Activation = LOGISTIC
    shortcut: bool = False

    def build(self, x: Tensor, net: Builder) -> Tensor:
        make = self.block_factory(net, self.activation)
        parts = [
            make("input", x.channels, self.hidden),
            make("self", self.hidden, self.hidden),
            make("output", self.hidden, self.output),
        ]
        return _elman(x, net, parts, (self.hidden, *x.shape[2:]), self.shortcut)


@layer("gru")
class Gru(DenseCell):
    """A gated recurrent unit. Its candidate state takes a sigmoid, where most have tanh."""

    def build(self, x: Tensor, net: Builder) -> Tensor:
        make = self.block_factory(net)
        from_input = {gate: make(f"input_{gate}", x.size, self.output) for gate in "zrh"}
        from_state = {gate: make(f"state_{gate}", self.output, self.output) for gate in "zrh"}

        def step(x: Tensor, old: Tensor) -> tuple[Tensor, Tensor]:
            keep, reset = (LOGISTIC(from_input[gate](x) + from_state[gate](old)) for gate in "zr")
            candidate = LOGISTIC(from_input["h"](x) + from_state["h"](reset * old))
            new = keep * old + (1 - keep) * candidate
            return new, new

        return net.recur(x, step, hidden=(self.output, 1, 1))


def _lstm(
    x: Tensor,
    net: Builder,
    make: BlockFactory,
    inputs: int,
    state: ops.Shape,
    cell_activation: Activation = TANH,
    peephole: bool = False,
    limit: float = 0,
) -> Tensor:
    """An LSTM over the time steps of `x`. Its cell state is clipped to ±`limit`, unless that is 0."""
    width = state[0]
    from_cell = {gate: make(f"cell_{gate}", width, width) for gate in ("fio" if peephole else "")}
    from_state = {gate: make(f"state_{gate}", width, width) for gate in "figo"}
    from_input = {gate: make(f"input_{gate}", inputs, width) for gate in "figo"}

    def step(x: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        def total(gate: str, cell: Tensor) -> Tensor:
            peep = from_cell[gate](cell) if gate in from_cell else 0
            return from_state[gate](hidden) + from_input[gate](x) + peep

        new = LOGISTIC(total("f", cell)) * cell + LOGISTIC(total("i", cell)) * cell_activation(total("g", cell))
        output = LOGISTIC(total("o", new)) * cell_activation(new)
        return output, output, new.clip(-limit, limit) if limit else new

    return net.recur(x, step, hidden=state, cell=state)


@layer("lstm")
class Lstm(DenseCell):
    """The usual long short-term memory."""

    def build(self, x: Tensor, net: Builder) -> Tensor:
        return _lstm(x, net, self.block_factory(net), x.size, (self.output, 1, 1))


@layer("conv_lstm")
class ConvolutionalLstm(ConvolutionalCell):
    """[lstm] with convolutions, each followed by `activation` before the gates sum them.

    With `peephole`, the forget and input gates also see the old cell, and the output gate the new one.
    The cell is clipped to ±`state_constrain` after the output is formed.
    """

    activation: Activation = LINEAR
    lstm_activation: Activation = TANH
    peephole: bool = False
    state_constrain: Natural | None = option(default=None, shown="32 * time_steps")

    training: ClassVar[Mapping[str, Any]] = {"time_normalizer": 1.0}
    inert = ("shortcut",)  # it acts only with bottleneck
    refused = ("bottleneck",)

    def build(self, x: Tensor, net: Builder) -> Tensor:
        limit = 32 * net.time_steps if self.state_constrain is None else self.state_constrain
        make, state = self.block_factory(net, self.activation), (self.output, *x.shape[2:])
        return _lstm(x, net, make, x.channels, state, self.lstm_activation, self.peephole, limit)


@layer("history")
class History(Layer):
    """Joins the channels of now, one step ago, two steps ago... with zeros before the start."""

    history_size: Count = 4

    def build(self, x: Tensor, net: Builder) -> Tensor:
        remembered = (self.history_size - 1) * x.channels
        if not remembered:
            return x

        def step(now: Tensor, past: Tensor) -> tuple[Tensor, Tensor]:
            joined = concat([now, past], 1)
            return joined, joined.slice(1, 0, remembered)

        return net.recur(x, step, past=(remembered, *x.shape[2:]))
