"""The prefetching map, and the workers beneath it."""

import itertools
import threading

import pytest

from dusknet.utils.prefetch import prefetching_map


def test_results_keep_their_order_and_only_a_few_items_are_taken_early():
    counter, started = itertools.count(), []
    squares = prefetching_map(lambda n: n * n, counter, 2, lambda: started.append(threading.get_ident()), depth=3)
    assert list(itertools.islice(squares, 5)) == [0, 1, 4, 9, 16]
    assert next(counter) == 5 + 3
    assert 1 <= len(started) == len(set(started)) <= 2


def test_an_exception_comes_in_its_turn():
    results = prefetching_map(lambda n: 1 / n, [1, 2, 0], 2)
    assert (next(results), next(results)) == (1, 0.5)
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_a_lone_item_needs_no_thread():
    assert list(prefetching_map(lambda _: threading.get_ident(), [0], 2)) == [threading.get_ident()]
