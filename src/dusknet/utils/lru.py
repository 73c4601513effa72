"""A cache for a few large things."""

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")


class Recent(Generic[Key, Value]):
    """Unlike functools.lru_cache it makes room first, and on a method it keeps no cycle that would delay freeing."""

    def __init__(self, size: int) -> None:
        self._size = size
        self.kept: dict[Key, Value] = {}

    def get(self, key: Key, make: Callable[[], Value]) -> Value:
        if (value := self.kept.get(key)) is None:
            items = list(self.kept.items())
            self.kept = dict(items[max(0, len(items) + 1 - self._size) :])
            del items
            value = self.kept[key] = make()
        return value
