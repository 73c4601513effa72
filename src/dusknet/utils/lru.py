"""A least-recently-used cache for a few large values."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")


class LruCache(Generic[Key, Value]):
    """Keeps the `size` values that were used last.

    Unlike functools.lru_cache, it evicts before it makes a value, so that memory never holds one too many, and on a
    method it forms no reference cycle that would delay freeing. Threads may share it, but may then make a value twice.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self.kept: OrderedDict[Key, Value] = OrderedDict()
        """The least recently used comes first."""

    def get(self, key: Key, make: Callable[[], Value]) -> Value:
        """The value kept for `key`, or else the one that `make` returns."""
        with suppress(KeyError):
            self.kept.move_to_end(key)
            return self.kept[key]
        with suppress(KeyError):  # another thread may empty the cache first
            while len(self.kept) >= self._size:
                self.kept.popitem(last=False)
        value = self.kept[key] = make()
        return value
