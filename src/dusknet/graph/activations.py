"""Darknet's activations, each a formula of simpler ops."""

from collections.abc import Callable

from dusknet.graph.ops import Op
from dusknet.graph.tensor import Tensor, if_greater

Formula = Callable[[Tensor], Tensor]


class Activation(Op):
    """A named formula. It stays one op, so that an engine can use a primitive of its own instead."""

    def __init__(self, name: str, formula: Formula) -> None:
        self.name = name
        self.formula = formula

    def __call__(self, x: Tensor) -> Tensor:
        return x if self.name == "linear" else Tensor(self, x)

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Callable[[str], "Activation"], tuple[str]]:
        return _named, (self.name,)


def _exponential_unit(x: Tensor, alpha: float) -> Tensor:
    return if_greater(x, 0, x, alpha * (x.minimum(0).exp() - 1))


def _leaky_clip(x: Tensor, low: float, high: float, inside: float, outside: float) -> Tensor:
    clipped = x.clip(low, high)
    return inside * clipped + outside * (x - clipped)


def _mish(x: Tensor) -> Tensor:
    # tanh(softplus(x)) with a single exponential. Past 20 the fraction is 1 in float32.
    e = x.minimum(20).exp()
    n = e * (e + 2)
    return x * (n / (n + 2))


def _stair(x: Tensor) -> Tensor:
    half = (x * 0.5).floor()
    return half.maximum(x - (half + 1))


def _share_of_channels(u: Tensor) -> Tensor:
    return u / (u.sum(1) + 1e-4)


_FORMULAS: dict[str, Formula] = {
    "linear": lambda x: x,
    "logistic": lambda x: x.sigmoid(),
    "loggy": lambda x: (x * 0.5).tanh(),
    "tanh": lambda x: x.tanh(),
    "relu": lambda x: x.maximum(0),
    "relu6": lambda x: x.clip(0, 6),
    "leaky": lambda x: x.maximum(0.1 * x),
    "revleaky": lambda x: x.maximum(0.1 * x),
    "relie": lambda x: x.maximum(0.01 * x),
    "ramp": lambda x: x.maximum(0) + 0.1 * x,
    "elu": lambda x: _exponential_unit(x, 1),
    "selu": lambda x: 1.0507 * _exponential_unit(x, 1.6732),
    "gelu": lambda x: 0.5 * x * (1 + (x * (0.797885 + 0.035677 * x * x)).tanh()),
    "swish": lambda x: x * x.sigmoid(),
    "mish": _mish,
    "hard_mish": lambda x: x * (1 + 0.5 * x).clip(0, 1),
    "hardtan": lambda x: x.clip(-1, 1),
    "lhtan": lambda x: _leaky_clip(x, 0, 1, inside=1, outside=0.001),
    "plse": lambda x: _leaky_clip(x, -4, 4, inside=0.125, outside=0.01) + 0.5,
    "stair": _stair,
    "normalize_channels": lambda x: _share_of_channels(x.maximum(0)),
    "normalize_channels_softmax": lambda x: _share_of_channels(x.exp()),
    "normalize_channels_softmax_maxval": lambda x: _share_of_channels((x - x.max(1)).exp()),
}

ACTIVATIONS = {name: Activation(name, formula) for name, formula in _FORMULAS.items()}
LINEAR, LOGISTIC, TANH = ACTIVATIONS["linear"], ACTIVATIONS["logistic"], ACTIVATIONS["tanh"]


def _named(name: str) -> Activation:
    return ACTIVATIONS[name]
