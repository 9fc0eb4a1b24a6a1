import threading

import pytest

import cachetools
from cachetools import keys

SYNC = {
    "plain": {},
    "lock": {"lock": lambda self: self.lock},
    "condition": {"condition": lambda self: self.cond},
    "both": {"lock": lambda self: self.cond, "condition": lambda self: self.cond},
}
each_sync = pytest.mark.parametrize("sync", SYNC)
each_info = pytest.mark.parametrize("info", [False, True])


def build(sync="plain", **options):
    class Store:
        def __init__(self, name="one"):
            self.name = name
            self.cache = {}
            self.lock = threading.RLock()
            self.cond = threading.Condition()
            self.calls = 0

        @cachetools.cachedmethod(lambda self: self.cache, **SYNC[sync], **options)
        def get(self, *args, **kwargs):
            self.calls += 1
            return args, kwargs

    return Store


@each_sync
@each_info
@pytest.mark.parametrize(
    "args, kwargs",
    [((42,), {}), ((), {}), (("a", None), {}), ((), {"key": 1}), ((1,), {"b": 2})],
)
def test_cache_key_takes_the_arguments_of_the_method(sync, info, args, kwargs):
    obj = build(sync, info=info)()
    obj.get(*args, **kwargs)
    assert [obj.get.cache_key(*args, **kwargs)] == list(obj.cache)


@each_sync
@each_info
def test_cache_key_drops_one_entry(sync, info):
    obj = build(sync, info=info)()
    obj.get(7)
    obj.get(8)
    assert obj.get.cache.pop(obj.get.cache_key(7)) == ((7,), {})
    obj.get(8)
    assert obj.calls == 2
    obj.get(7)
    assert obj.calls == 3


@each_info
@pytest.mark.parametrize(
    "key",
    [keys.typedmethodkey, keys.hashkey, lambda self, n: (self.name, n)],
    ids=["typed", "with-instance", "with-attribute"],
)
def test_cache_key_is_the_stored_key_with_a_custom_key_function(info, key):
    cls = build(key=key, info=info)
    objects = [cls("one"), cls("two")]
    for obj in objects:
        obj.get(3.0)
    for obj in objects:
        assert [obj.get.cache_key(3.0)] == list(obj.cache)


@each_info
def test_cache_key_takes_the_arguments_on_a_falsy_instance(info):
    obj = type("Empty", (build(info=info),), {"__len__": lambda self: 0})()
    obj.get(5)
    assert [obj.get.cache_key(5)] == list(obj.cache)


@each_sync
@each_info
def test_guard_calls_are_cached_under_the_same_keys(sync, info):
    obj = build(sync, info=info)()
    assert obj.get(1, b=2) is obj.get(1, b=2)
    assert obj.get.cache is obj.cache
    assert list(obj.cache) == [keys.hashkey(1, b=2)]


def test_guard_cache_key_does_not_call_the_method():
    obj = build()()
    obj.get.cache_key(1)
    assert (obj.calls, obj.cache) == (0, {})


def test_guard_cache_key_of_a_cached_function():
    func = cachetools.cached({})(lambda n: n + 1)
    func(1)
    assert func.cache.pop(func.cache_key(1)) == 2
