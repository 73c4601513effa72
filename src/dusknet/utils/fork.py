"""Lets objects that own threads or locks start afresh in a forked child process."""

import os
from typing import Protocol
from weakref import WeakSet


class ForkAware(Protocol):
    def after_fork(self) -> None: ...


_registered: WeakSet[ForkAware] = WeakSet()
reset_after_fork = _registered.add
"""Has an object's `after_fork` called in every child that is forked while it lives."""


def _reset_all() -> None:
    for each in _registered:
        each.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_all)
