import weakref

from dusknet.utils.lru import LruCache


def test_the_entry_in_constant_use_is_never_evicted():
    cache, made = LruCache(2), []
    for key in "abacadab":
        cache.get(key, lambda key=key: made.append(key))
    assert made == list("abcdb")


def test_a_value_is_freed_before_its_successor_is_made():
    cache = LruCache(1)
    first = weakref.ref(cache.get("first", set))
    assert cache.get("second", first) is None
