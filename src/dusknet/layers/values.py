"""Reads the text of a cfg's value as a type. What the C program makes of faulty text is kept, with a warning."""

import re
from collections.abc import Callable, Collection
from types import UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin

from dusknet.errors import DusknetError, suggestion, warn
from dusknet.formats.files import Line, locate
from dusknet.graph.activations import ACTIVATIONS, Activation
from dusknet.layers.hierarchy import Hierarchy

Count = Annotated[int, 1]
"""A whole number, 1 or more."""
Natural = Annotated[int, 0]
"""A whole number, 0 or more."""
LayerRef = Annotated[int, "layer"]
"""An earlier layer. The cfg may count back from this one; the field holds the absolute index."""

LARGEST_COUNT = 1_000_000

_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?", re.IGNORECASE)
_LARGEST_INT, _LARGEST_FLOAT = 2**31 - 1, 3.4e38
_SEPARATOR = re.compile(r"\s*,\s*|(?<=[0-9])\s+(?=[-+.0-9])")
"""Between the items of a list: a comma or, as hank-ai's fork allows, a space."""


class _Value(NamedTuple):
    """The text of a value or of one item in a list, with the key and line that messages name."""

    text: str
    key: str
    line: Line

    def error(self, problem: str) -> DusknetError:
        return self.line.error(f"{self.key}={self.line.text[:60]}: {problem}")

    def warn(self, problem: str) -> None:
        warn(str(self.error(problem)))


def parse(kind: Any, key: str, line: Line, index: int) -> Any:
    """The value on `line` as the annotation `kind`. `index` is the layer's, from which references count back."""
    return _read(kind, _Value(line.text.strip("\"'"), key, line), index)


def _read(kind: Any, value: _Value, index: int) -> Any:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is None:
        return _READERS[kind](value)
    if origin in (Union, UnionType):
        return _read(arguments[0], value, index)
    if origin is Literal:
        if value.text.lower() not in arguments:
            raise value.error(_unknown(value, arguments))
        return value.text.lower()
    if origin is tuple:
        items = _SEPARATOR.split(text := value.text.rstrip(", \t"))
        if len(items) > text.count(",") + 1:
            value.warn("a space is read as a comma, though AlexeyAB's Darknet would join the numbers; write commas")
        return tuple(_read(arguments[0], value._replace(text=item), index) for item in items)
    number = _whole(value)
    if kind is LayerRef:
        if not -index <= number < index:
            raise value.error(f"this is layer {index}, so {number} is not an earlier layer")
        return number % index
    if not arguments[1] <= number <= LARGEST_COUNT:
        raise value.error(f"it must be {arguments[1]} or more, and at most {LARGEST_COUNT:,}")
    return number


def _number(value: _Value) -> float:
    """As C's atof, after spaces are removed: the number that the text starts with, or else 0."""
    start = _NUMBER.match("".join(value.text.split()))
    number = float(start[0]) if start else 0.0
    if abs(number) > _LARGEST_FLOAT:
        raise value.error("the number is too large")
    if not _NUMBER.fullmatch(value.text):
        remedy = "write decimals with a point" if re.search(",[0-9]", value.text) else "write the number alone"
        value.warn(f"{value.text[:20]!r} is read as {number:.10g}, as in Darknet; {remedy}")
    return number


def _whole(value: _Value) -> int:
    """As C's atoi, which drops a fraction."""
    number = _number(value)
    if abs(number) > _LARGEST_INT:
        raise value.error("it must be a whole number below 2**31")
    if not number.is_integer():
        value.warn(f"{value.text[:20]!r} is read as {int(number)}, as in Darknet; write a whole number")
    return int(number)


def _activation(value: _Value) -> Activation:
    name = value.text.lower()
    if name == "silu":
        value.warn("this is read as swish; write swish, since the C program would use relu")
        return ACTIVATIONS["swish"]
    if name not in ACTIVATIONS:
        value.warn(f"{_unknown(value, ACTIVATIONS)} (as in Darknet, relu is used)")
    return ACTIVATIONS.get(name, ACTIVATIONS["relu"])


def _unknown(value: _Value, choices: Collection[str]) -> str:
    return "unknown value" + (suggestion(value.text.lower(), choices) or f"; use {', '.join(choices)}")


_READERS: dict[type, Callable[[_Value], Any]] = {
    float: _number,
    int: _whole,
    bool: lambda value: _whole(value) != 0,
    str: lambda value: value.text.lower(),
    Hierarchy: lambda value: Hierarchy(locate(value.line)),
    Activation: _activation,
}
