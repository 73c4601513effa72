"""Turns a section's text into a dataclass's typed fields."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any, ClassVar, TypeVar, cast, dataclass_transform

from dusknet.errors import DusknetError, suggestion, warn
from dusknet.formats.cfg import Section
from dusknet.formats.files import Line
from dusknet.layers.values import Count, parse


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

    def warnings(self) -> dict[str, str]:
        """A warning for each key whose value is usable but probably not what was meant."""
        return {}

    @classmethod
    def training_keys(cls) -> dict[str, Any]:
        """The training keys of the class and its bases, with their defaults."""
        return {k: v for base in reversed(cls.__mro__) for k, v in vars(base).get("training", {}).items()}

    @classmethod
    def inert_keys(cls) -> list[str]:
        """The inert keys of the class and its bases."""
        return [key for base in cls.__mro__ for key in vars(base).get("inert", ())]


def option(
    key: str = "", *, default: Any = dataclasses.MISSING, like: str = "", shown: str = "", lenient: bool = False
) -> Any:
    """A field with another `key` than its name, or whose default is `like` an earlier field's value.

    `shown` is how the manual describes a default that the layer works out for itself. A `lenient` field takes its
    default, with a warning, for an unknown word or a count below 1, because Darknet does.
    """
    metadata = {"key": key, "like": like, "shown": shown or like, "lenient": lenient}
    return dataclasses.field(default=default, metadata=metadata, kw_only=True)


Kind = TypeVar("Kind", bound=type[Configurable])


@dataclass_transform(field_specifiers=(dataclasses.field,))
def configurable(cls: Kind) -> Kind:
    """Makes a class a dataclass with fields only. Generating methods for every layer would slow each start."""
    return cast(Kind, dataclasses.dataclass(cls, init=False, eq=False, repr=False))


def option_fields(kind: type[Configurable]) -> dict[str, dataclasses.Field[Any]]:
    """A section's dataclass fields, by their keys in the cfg."""
    fields = dataclasses.fields(kind)  # type: ignore[arg-type]
    return {field.metadata.get("key") or field.name: field for field in fields}


C = TypeVar("C", bound=Configurable)


def configure(kind: type[C], section: Section, index: int) -> C:
    """An instance of `kind` with the section's values. `index` is the layer's, from which references count back."""
    fields = option_fields(kind)
    values: dict[str, Any] = {}
    for key, field in fields.items():
        line = section.options.get(key)
        if line and (value := _field_value(field, key, line, index)) is not None:
            values[field.name] = value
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
        elif key in kind.refused and parse(bool, key, line, index):
            raise line.error(f"{key}={line.text} is not supported; it changes the result, so remove it")
    configured = kind(**values)
    for key, message in configured.warnings().items():
        warn(f"{section.options[key].place}: {message}")
    return configured


def _field_value(field: dataclasses.Field[Any], key: str, line: Line, index: int) -> Any:
    """A field's value, or None where it is `lenient` and the value is not one that it takes."""
    try:
        return parse(field.type, key, line, index)
    except DusknetError as error:
        if not field.metadata.get("lenient") or (field.type is Count and parse(int, key, line, index) > 0):
            raise
        warn(f"{error} (as in Darknet, the default is used)")
        return None


def training_setting(kind: type[Configurable], section: Section, key: str) -> Any:
    """The value of a training key, read as the type of its default."""
    default = kind.training_keys()[key]
    if not (line := section.options.get(key)):
        return default
    if isinstance(default, float) and re.match(r"[-+]?[0-9]*,[0-9]", line.text):  # Darknet would train at a rate of 0
        raise line.error(f"{key}={line.text[:60]}: write decimals with a point")
    return parse(tuple[float, ...] if default == () else type(default), key, line, 0)
