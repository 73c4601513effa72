"""The classes and readers that `install` puts in cv2.dnn.

A proxy has every method of OpenCV's class. Dusknet answers a call if it can. OpenCV's own object, made on first need
from the same cfg and weights, answers the rest. Proxies cannot derive from OpenCV's classes, whose destructors corrupt
the heap when they free an instance of a Python subclass.
"""

import abc
import contextlib
import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any, ClassVar

from dusknet.compat.dnn import models, reading
from dusknet.compat.dnn.layers import Layer
from dusknet.compat.dnn.net import Net
from dusknet.errors import DusknetError, warn

Action = Callable[[Any], Any]
"""A method call or an attribute access, which either library's object can be given."""

_MUTATORS = ("set", "enable", "add", "connect", "register")
"""How the names of the methods that change an object begin."""

_originals: dict[str, Any] = {}
"""What cv2.dnn had before it was patched. OpenCV 5 has no readNetFromDarknet."""
_proxy_classes: dict[str, Any] = {}


class Backends:
    """One net, model or layer in both libraries. `ours` is None if only OpenCV can answer for it.

    A model or a layer also has the backends of its `net`.
    """

    def __init__(self, ours: Any, make_theirs: Callable[[], Any], net: "Backends | None" = None) -> None:
        self.ours, self._make_theirs, self._net = ours, functools.cache(make_theirs), net
        self._unsent: dict[str, Action] = {}
        """The latest call of each setter that OpenCV's object has not had yet, oldest first."""
        if ours is None:
            self.theirs()

    def theirs(self) -> Any:
        """OpenCV's object, brought up to date."""
        if self._net:
            self._net.theirs()
        theirs = self._make_theirs()
        for name in list(self._unsent):
            self._unsent.pop(name)(theirs)
        return theirs

    def answer(self, name: str, action: Action) -> Any:
        """Applies `action` to dusknet's object or else to OpenCV's. Once only OpenCV's has a change, it answers all."""
        root = self._net or self
        if root.ours is not None and hasattr(self.ours, name):
            # OpenCV may take what dusknet refuses. If it does not, scripts expect its cv2.error.
            with contextlib.suppress(*[Exception] if "readNetFromDarknet" in _originals else []):
                result = action(self.ours)
                if name.startswith(_MUTATORS):
                    self._unsent.pop(name, None)
                    self._unsent[name] = action
                return result
        result = action(self.theirs())
        if name.startswith(_MUTATORS):
            root.ours = None
        return result


class Proxy(metaclass=abc.ABCMeta):
    """The base of the classes that stand in for OpenCV's."""

    _opencv_class: ClassVar[Any]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._backends = Backends(None, functools.partial(self._opencv_class, *args, **kwargs))

    def __getattr__(self, name: str) -> Any:
        """Dusknet's own attributes, by which `dnn.DetectionModel` takes a net that cv2.dnn has read."""
        return getattr(object.__getattribute__(self, "_backends").ours, name)


class ModelProxy(Proxy):
    """The base of the classes that stand in for cv2.dnn.Model and its subclasses."""

    def __init__(self, model: Any = None, config: Any = "", *, network: Any = None) -> None:
        net = model if network is None else network
        if not isinstance(net, Net | _proxy_classes["Net"]):
            net = _read_net(model, config)
        backends = _backends_of(net)
        opencv_class = self._opencv_class
        our_class = getattr(models, opencv_class.__name__, None)
        ours = our_class(backends.ours) if our_class and backends.ours else None
        self._backends = Backends(ours, lambda: opencv_class(backends.theirs()), backends)


def patch(cv2: Any) -> None:
    """Replaces cv2.dnn's Darknet readers, and its Net, Layer and Model classes under both spellings of each."""
    if cv2.dnn.readNet is _read_net:
        return
    _originals.clear()
    _originals.update(vars(cv2.dnn))
    classes = [kind for kind in _originals.values() if isinstance(kind, type)]
    chosen = [kind for kind in classes if issubclass(kind, cv2.dnn.Net | cv2.dnn.Layer | cv2.dnn.Model)]
    for kind in sorted(chosen, key=lambda kind: len(kind.__mro__)):  # bases first
        base = ModelProxy if kind.__name__ == "Model" else _proxy_classes.get(kind.__mro__[1].__name__, Proxy)
        members = {name: _member(kind, name) for name in dir(kind) if not name.startswith("_")}
        described = {"_opencv_class": kind, "__doc__": kind.__doc__, "__module__": kind.__module__}
        proxy = _proxy_classes[kind.__name__] = abc.ABCMeta(kind.__name__, (base,), members | described)
        proxy.register(kind)
        setattr(cv2.dnn, kind.__name__, proxy)
        setattr(cv2, f"dnn_{kind.__name__}", proxy)
    cv2.dnn.readNet, cv2.dnn.readNetFromDarknet = _read_net, _read_net_from_darknet


def _member(kind: type, name: str) -> Any:
    """A proxy's version of one method, property or static method of an OpenCV class."""

    def method(self: Proxy, *args: Any, **kwargs: Any) -> Any:
        backends, call = _backends_of(self), operator.methodcaller(name, *args, **kwargs)
        result = backends.answer(name, call)
        if name == "getLayer":
            ours = result if isinstance(result, Layer) else None
            return _proxy("Layer", Backends(ours, lambda: call(backends.theirs()), backends))
        return self if isinstance(result, models.Model | _originals["Model"]) else result  # setters are chained

    def get(self: Proxy) -> Any:
        return self._backends.answer(name, operator.attrgetter(name))

    def assign(self: Proxy, value: Any) -> None:
        self._backends.answer(f"set_{name}", lambda target: setattr(target, name, value))

    original = getattr(kind, name)
    if inspect.isgetsetdescriptor(original):
        return property(get, assign)
    return functools.wraps(original)(method) if inspect.ismethoddescriptor(original) else original


def _proxy(class_name: str, backends: Backends) -> Proxy:
    proxy: Proxy = object.__new__(_proxy_classes[class_name])
    proxy._backends = backends
    return proxy


def _backends_of(given: Any) -> Backends:
    """The objects that answer for a net (dusknet's, or else OpenCV's), from a proxy or from either of them."""

    def read_with_opencv() -> Any:
        if "readNetFromDarknet" not in _originals:
            raise DusknetError('this call needs the Darknet reader of OpenCV 4; run pip install "opencv-python<5"')
        return _originals["readNetFromDarknet"](*given.buffers())

    if isinstance(given, Net):
        return Backends(given, read_with_opencv)
    return getattr(given, "_backends", None) or Backends(None, lambda: given)


def _read_net(*args: Any, **kwargs: Any) -> Any:
    if reading.is_darknet(*args, **kwargs):
        return _read("readNet", args, kwargs)
    return _originals["readNet"](*args, **kwargs)


def _read_net_from_darknet(*args: Any, **kwargs: Any) -> Any:
    return _read("readNetFromDarknet", args, kwargs)


def _read(reader: str, args: Any, kwargs: Any) -> Any:
    """Reads a Darknet model with dusknet. Files that dusknet refuses, such as a cfg alone, are left to OpenCV."""
    try:
        return _proxy("Net", _backends_of(getattr(reading, reader)(*args, **kwargs)))
    except DusknetError as error:
        if "readNetFromDarknet" not in _originals:
            raise
        net = _originals[reader](*args, **kwargs)
        warn(f"OpenCV runs this network, because dusknet cannot: {error}")
        return net
