"""Reading several iterators as one."""

import itertools
import threading
from contextlib import closing

import pytest

from dusknet.utils.multiplexer import Multiplexer


def offering(items, offered):
    yield from items
    offered.set()


def test_iterators_take_turns_and_a_dropping_one_gives_its_newest():
    offered = [threading.Event() for _ in range(3)]
    with closing(Multiplexer()) as ready:
        ready.add(offering("abc", offered[0]), 9)
        ready.add(offering("xy", offered[1]), 9)
        ready.add(offering(range(100), offered[2]), 1, drop_oldest=True)
        assert all(event.wait(30) for event in offered)
        assert [ready.take(2), ready.take(1), ready.take(9, 30), ready.take()] == [["a", "x"], [99], list("byc"), []]


def test_reading_ahead_is_bounded_and_ends_on_closing():
    counter, before = itertools.count(), set(threading.enumerate())
    with closing(Multiplexer()) as ready:
        ready.add((number for number in counter), 3)
        assert ready.take(5, 30) == [0, 1, 2, 3, 4]
    assert set(threading.enumerate()) <= before
    assert next(counter) <= 5 + 3


def test_an_exception_follows_the_items_before_it():
    with closing(Multiplexer()) as ready:
        ready.add((1 / number for number in (1, 2, 0)), 9)
        assert ready.take(9, 30) == [1, 0.5]
        with pytest.raises(ZeroDivisionError):
            ready.take()
