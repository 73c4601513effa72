"""What dusknet raises, or warns, when its input is at fault."""

import difflib
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Literal


class DusknetError(Exception):
    """Bad input. The message is one line: where, what is wrong, and the remedy."""


class NotFiniteError(DusknetError):
    """NaN or infinity in a network's input, its output or a box."""

    def __init__(self, place: Literal["input", "output", "box"]) -> None:
        super().__init__(place)

    def __str__(self) -> str:
        if self.args[0] == "input":
            return "the input holds NaN or infinity; give values from 0 to 1"
        what = "a box is infinitely large" if self.args[0] == "box" else "the network's output holds NaN or infinity"
        return f"{what}; check that the weights belong to this cfg"


class DusknetWarning(UserWarning):
    """Input that is usable but probably not what was meant."""


def warn(message: str) -> None:
    """Issues a DusknetWarning, which commands print as one line."""
    warnings.warn(message, DusknetWarning, stacklevel=2)


def suggestion(word: str, known: Iterable[str]) -> str:
    """A clause that names the nearest known word, or nothing if none is near."""
    nearest = difflib.get_close_matches(word, list(known), n=1)
    return f"; did you mean {nearest[0]}?" if nearest else ""


@contextmanager
def naming(path: object, action: str = "read") -> Iterator[None]:
    """Turns the operating system's complaint about `path` into a DusknetError."""
    try:
        yield
    except OSError as error:
        raise DusknetError(f"{path}: cannot {action} it: {error.strerror or error}") from error


@contextmanager
def needing(extra: str) -> Iterator[None]:
    """Turns a failed import into a DusknetError that says how to install the package's `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        remedy = f'run pip install ".[{extra}]" in a checkout of dusknet'
        raise DusknetError(f"this needs {error.name}, from dusknet[{extra}]: {remedy}") from error
