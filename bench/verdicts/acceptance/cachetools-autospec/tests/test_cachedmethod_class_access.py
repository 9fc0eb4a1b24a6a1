import inspect
import threading
import warnings
from unittest import mock

import pytest

import cachetools

pytestmark = pytest.mark.filterwarnings("error")

SYNC = {
    "plain": {},
    "lock": {"lock": lambda self: self.lock},
    "condition": {"condition": lambda self: self.cond},
    "both": {"lock": lambda self: self.cond, "condition": lambda self: self.cond},
}
each_sync = pytest.mark.parametrize("sync", SYNC)
each_info = pytest.mark.parametrize("info", [False, True])


def build(sync, info):
    class Store:
        def __init__(self):
            self.cache = cachetools.LRUCache(8)
            self.lock = threading.RLock()
            self.cond = threading.Condition()
            self.calls = 0

        @cachetools.cachedmethod(lambda self: self.cache, info=info, **SYNC[sync])
        def fetch(self, key):
            self.calls += 1
            return key * 2

    return Store


@each_sync
@each_info
@pytest.mark.parametrize("instance", [True, False])
def test_autospec_neither_warns_nor_raises(sync, info, instance):
    cls = build(sync, info)
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        double = mock.create_autospec(cls, instance=instance)
    assert not seen
    assert hasattr(double, "fetch")


@each_sync
@each_info
@pytest.mark.parametrize("how", ["attribute", "subclass", "getmembers"])
def test_reading_on_the_class_neither_warns_nor_raises(sync, info, how):
    cls = build(sync, info)
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        if how == "attribute":
            found = cls.fetch
        elif how == "subclass":
            found = type("Child", (cls,), {}).fetch
        else:
            found = dict(inspect.getmembers(cls))["fetch"]
    assert not seen
    assert found is not None


@each_sync
@each_info
def test_instances_still_cache_after_reading_on_the_class(sync, info):
    cls = build(sync, info)
    cls.fetch
    one, two = cls(), cls()
    assert [one.fetch(3), one.fetch(3), two.fetch(3)] == [6, 6, 6]
    assert (one.calls, two.calls) == (1, 1)


@each_sync
def test_guard_falsy_instance_keeps_its_statistics(sync):
    obj = type("Empty", (build(sync, True),), {"__len__": lambda self: 0})()
    assert [obj.fetch(4), obj.fetch(4)] == [8, 8]
    assert obj.fetch.cache is obj.cache
    assert obj.fetch.cache_info()[:2] == (1, 1)


def slotted(info):
    class Slotted:
        __slots__ = ("cache",)

        def __init__(self):
            self.cache = {}

        @cachetools.cachedmethod(lambda self: self.cache, info=info)
        def fetch(self, key):
            return key

    return Slotted()


def test_guard_instance_without_dict_still_warns():
    with pytest.warns(DeprecationWarning):
        assert slotted(False).fetch(1) == 1


def test_guard_instance_without_dict_still_raises_with_info():
    with pytest.raises(TypeError):
        slotted(True).fetch(1)


def test_guard_classmethod_still_caches_and_warns():
    class Shared:
        cache = {}

        @classmethod
        @cachetools.cachedmethod(lambda cls: cls.cache)
        def fetch(cls, key):
            return object()

    with pytest.warns(DeprecationWarning):
        assert Shared.fetch(1) is Shared.fetch(1)
