"""Digest data by pickling it. Code that the data holds is left to the caller, and stands in the pickle by number."""

from __future__ import annotations

import contextlib
import copyreg
import hashlib
import pickle
import types
import uuid
import weakref
from collections.abc import Callable
from typing import Any

from corral_nb.credentials import without_secrets
from corral_nb.models.model import Model
from corral_nb.tools.tool import Tool

CODE = (types.FunctionType, type, types.ModuleType)
_SCALARS = (type(None), bool, int, float, complex, str, bytes)
_UNCHANGING = (*_SCALARS, *CODE, tuple, frozenset, range, types.BuiltinFunctionType, Tool)
# Locks, queues, loggers, the kernel and their like hold no setting, and change by themselves.
_PLUMBING = ("threading", "queue", "asyncio", "concurrent", "multiprocessing", "logging", "distributed", "ipykernel")


def digest_value(value: Any, order: Callable[[Any], str]) -> tuple[str, list[Any]]:
    """A digest, and the functions, classes and modules that the value holds. `order` sorts the members of a set."""
    try:
        try:
            return _QuickPickler().read(value)
        except _HasSet:
            return _SortingPickler(order).read(value)
    except Exception:  # Such as data nested too deeply. What cannot be read may have changed.
        return uuid.uuid4().hex, []


def mutable_objects(value: Any) -> dict[int, Any]:
    pickler = _Pickler()
    with contextlib.suppress(Exception):
        pickler.dump(value)
    return {key: each for key, (_, each) in pickler.memo.copy().items() if not isinstance(each, _UNCHANGING)}


def _part(*_: Any) -> None:
    """Stands in a pickle for whatever would rebuild an object. These pickles are never loaded."""


class _Pickler(pickle.Pickler):
    def __init__(self) -> None:
        self._hash, self._code = hashlib.sha256(), list[Any]()
        super().__init__(types.SimpleNamespace(write=self._hash.update), protocol=3)

    def read(self, value: Any) -> tuple[str, list[Any]]:
        self.dump(value)
        return self._hash.hexdigest(), self._code

    def reducer_override(self, value: Any) -> Any:
        if value is _part:
            return NotImplemented
        if isinstance(value, CODE):
            self._code.append(value)
            return _part, (len(self._code),)
        if (essentials := _essentials(value)) is not None:
            return _part, (type(value),), essentials
        try:
            reduce = copyreg.dispatch_table.get(type(value))
            parts = reduce(value) if reduce else value.__reduce_ex__(4)
        except Exception:  # A connection or a file, say.
            return _part, (type(value),), getattr(value, "__dict__", None)
        if isinstance(parts, str):  # It goes by its name, as a built-in or a cached function does.
            return _part, (parts, getattr(value, "__module__", None)), getattr(value, "__wrapped__", None)
        maker, arguments, *rest = parts
        return _part, (maker, *arguments), *rest[:3]


def _essentials(value: Any) -> tuple[Any, ...] | None:
    """What counts of an object whose pickle would say too much or too little."""
    if hasattr(type(value), "fingerprint_data"):
        return (value.fingerprint_data(),)
    if isinstance(value, Tool):  # Its documentation is in the request.
        fields = value.arguments_model.model_fields.values() if value.arguments_model else ()
        checks = tuple((each.annotation, tuple(each.metadata), each.default_factory) for each in fields)
        return value.function, value.hidden_args, tuple(sorted(value.verbatim)), checks
    if isinstance(value, Model):
        return value.name if callable(value.name) else value.backend.identity(), without_secrets(value.parameters)
    if isinstance(value, types.MethodType):
        return value.__func__, value.__self__
    if isinstance(value, property):
        return value.fget, value.fset
    if isinstance(value, staticmethod | classmethod):
        return (value.__func__,)
    if isinstance(value, types.MappingProxyType):
        return tuple(value.items())
    if isinstance(value, weakref.ref):
        return (value(),)
    if isinstance(value, set | frozenset):  # A subclass.
        return set(value), getattr(value, "__dict__", None)
    return () if str(type(value).__module__).partition(".")[0] in _PLUMBING else None


class _HasSet(Exception):
    pass


class _QuickPickler(_Pickler):
    """A set pickles in an order that differs between processes. Protocol 3 shows one up, by naming its class."""

    def reducer_override(self, value: Any) -> Any:
        if value is set or value is frozenset:
            raise _HasSet
        return super().reducer_override(value)


class _SortingPickler(_Pickler):
    """Slower, since it makes a Python call for every object."""

    def __init__(self, order: Callable[[Any], str]) -> None:
        super().__init__()
        self._order = order

    def persistent_id(self, value: Any) -> Any:
        if type(value) is not set and type(value) is not frozenset:
            return None
        return sorted(value, key=lambda item: repr(item) if type(item) in _SCALARS else self._order(item))
