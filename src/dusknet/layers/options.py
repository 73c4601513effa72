"""Turns a section's text into a dataclass's typed fields."""

import dataclasses
import re
from collections.abc import Callable, Mapping
from types import UnionType
from typing import Annotated, Any, ClassVar, Literal, TypeVar, Union, cast, dataclass_transform, get_args, get_origin

from dusknet.errors import suggestion, warn
from dusknet.formats.cfg import Section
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


class OptionError(ValueError):
    """What is wrong with a layer, and the key to blame if there is one."""

    def __init__(self, message: str, key: str | None = None) -> None:
        super().__init__(message)
        self.key = key


class Configurable:
    """A dataclass whose fields are a section's options. Its other keys fall into three sets."""

    training: ClassVar[Mapping[str, Any]] = {}
    """Keys that matter only in training, with their defaults. They never block inference."""
    inert: ClassVar[tuple[str, ...]] = ()
    """Keys that change no result."""
    refused: ClassVar[tuple[str, ...]] = ()
    """Keys that would change the result and are not implemented; anything but 0 is an error."""

    def __init__(self, **values: Any) -> None:
        vars(self).update(values)

    def __setattr__(self, name: str, value: object) -> None:
        raise dataclasses.FrozenInstanceError(name)

    @classmethod
    def training_keys(cls) -> dict[str, Any]:
        return {k: v for base in reversed(cls.__mro__) for k, v in vars(base).get("training", {}).items()}

    @classmethod
    def inert_keys(cls) -> list[str]:
        return [key for base in cls.__mro__ for key in vars(base).get("inert", ())]


def option(key: str = "", *, default: Any = dataclasses.MISSING, like: str = "", shown: str = "") -> Any:
    """A field with another `key` than its name, or whose default is `like` an earlier field's value.

    `shown` is how the manual describes a default that the layer works out for itself.
    """
    metadata = {"key": key, "like": like, "shown": shown or like}
    return dataclasses.field(default=default, metadata=metadata, kw_only=True)


Kind = TypeVar("Kind", bound=type[Configurable])


@dataclass_transform(field_specifiers=(dataclasses.field,))
def configurable(cls: Kind) -> Kind:
    """Fields only. Generating methods for every kind of layer would slow each start."""
    return cast(Kind, dataclasses.dataclass(cls, init=False, eq=False, repr=False))


def option_fields(kind: type[Configurable]) -> dict[str, dataclasses.Field[Any]]:
    fields = dataclasses.fields(kind)  # type: ignore[arg-type]
    return {field.metadata.get("key") or field.name: field for field in fields}


C = TypeVar("C", bound=Configurable)


def configure(kind: type[C], section: Section, index: int) -> C:
    fields = option_fields(kind)
    values: dict[str, Any] = {}
    for key, field in fields.items():
        if key in section.options:
            values[field.name] = parse(field.type, key, section.options[key], index)
        elif like := field.metadata.get("like"):
            values[field.name] = values[like]
        elif field.default is dataclasses.MISSING:
            raise section.header.error(f"[{section.kind}] needs a line {key}=...")
        else:
            values[field.name] = field.default
    known = {*fields, *kind.training_keys(), *kind.inert_keys(), *kind.refused}
    for key, line in section.options.items():
        if key not in known:
            warn(f"{line.place}: [{section.kind}] has no key {key}{suggestion(key, known)}")
        elif key in kind.refused and line.text != "0":
            raise line.error(f"{key}={line.text} is not supported; it changes the result, so remove it")
    return kind(**values)


def training_setting(kind: type[Configurable], section: Section, key: str) -> Any:
    """The value of a training key, read as the type of its default."""
    default = kind.training_keys()[key]
    if key not in section.options:
        return default
    return parse(tuple[float, ...] if default == () else type(default), key, section.options[key], 0)


def parse(kind: Any, key: str, line: Line, index: int) -> Any:
    try:
        return _read(kind, line, index)
    except OptionError as error:
        raise line.error(f"{key}={line.text[:60]}: {error}") from None


def _read(kind: Any, line: Line, index: int) -> Any:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is None:
        return _READERS[kind](line)
    if origin in (Union, UnionType):
        return _read(arguments[0], line, index)
    if origin is Literal:
        return _choice(line, {word: word for word in arguments})
    if origin is tuple:
        items = line.text.strip("\"'").rstrip(", \t").split(",")
        return tuple(_read(arguments[0], line._replace(text=item.strip()), index) for item in items)
    number = _whole(line)
    if kind is LayerRef:
        if not -index <= number < index:
            raise OptionError(f"this is layer {index}, so {number} is not an earlier layer")
        return number % index
    if not arguments[1] <= number <= LARGEST_COUNT:
        raise OptionError(f"it must be {arguments[1]} or more, and at most {LARGEST_COUNT:,}")
    return number


def _number(line: Line) -> float:
    text = line.text.strip("\"'")
    if not _NUMBER.fullmatch(text):
        remedy = "write decimals with a point" if "," in text else "start a comment with #"
        raise OptionError(f"{text[:20]!r} is not a number; {remedy}")
    if abs(float(text)) > _LARGEST_FLOAT:
        raise OptionError("the number is too large")
    return float(text)


def _whole(line: Line) -> int:
    number = _number(line)
    if not number.is_integer() or abs(number) > _LARGEST_INT:
        raise OptionError("it must be a whole number below 2**31")
    return int(number)


def _choice(line: Line, choices: Mapping[str, Any]) -> Any:
    word = line.text.strip("\"'").lower()
    if word not in choices:
        raise OptionError("unknown value" + (suggestion(word, choices) or f"; use {', '.join(choices)}"))
    return choices[word]


_READERS: dict[type, Callable[[Line], Any]] = {
    float: _number,
    int: _whole,
    bool: lambda line: _whole(line) != 0,
    str: lambda line: line.text.strip("\"'").lower(),
    Hierarchy: lambda line: Hierarchy(locate(line)),
    Activation: lambda line: _choice(line, ACTIVATIONS),
}
