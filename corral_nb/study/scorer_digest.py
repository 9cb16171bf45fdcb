"""Digests of a user's own scorer, so that files are not joined across an edit of it. They enter no key."""

from __future__ import annotations

import bisect
import contextlib
import dis
import enum
import inspect
import numbers
import re
import sys
import sysconfig
from collections.abc import Mapping
from functools import partial
from types import CodeType, ModuleType
from typing import Any

from corral_nb.credentials import redact_data
from corral_nb.study.reply_cache import digest

_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
# These depend on the code around a function, as on whether an import stands in its own cell.
_IGNORED = ("NOP", "PUSH_NULL", "EXTENDED_ARG")
_SYNONYMS = {"LOAD_METHOD": "LOAD_ATTR"}


def scorer_digests(scorer: Any) -> dict[str, str]:
    """One of its `code` and its helpers', and one of the `values` that they hold or name.

    It reads the code that runs, since the source may be missing or newer. That differs between versions of `python`.
    """
    reader = _Reader(scorer)
    try:
        reader.read(scorer)
    except Exception:  # Any object may be within its reach. One that cannot be read must not stop a study.
        return {}
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    return {"python": python, "code": digest(reader.code), "values": digest(redact_data(reader.values))}


def unchanged(before: Mapping[str, str], scorer: Any) -> dict[str, str]:
    """Those of the digests that a run has left as they were. What it changes, such as a cache, is no setting."""
    return {name: value for name, value in scorer_digests(scorer).items() if before.get(name) == value}


class _Reader:
    """Follows the user's own code. Of a library's it takes the name, and the settings if it has any."""

    def __init__(self, scorer: Any) -> None:
        self.code: list[Any] = []
        self.values: list[Any] = []
        self._package = _package_of(scorer.func if isinstance(scorer, partial) else scorer)
        self._seen: dict[int, Any] = {}  # It keeps each alive, so that no id comes twice.

    def read(self, thing: Any) -> None:
        if thing is None or isinstance(thing, str | bytes | numbers.Number | enum.Enum):
            self.values.append(thing if isinstance(thing, str) else repr(thing))
        elif isinstance(thing, re.Pattern):
            self.read((thing.pattern, thing.flags))
        elif isinstance(thing, tuple | frozenset):  # Whether two equal ones are one object is up to Python.
            self._read_parts(thing)
        elif id(thing) not in self._seen:
            self._seen[id(thing)] = thing
            self._read_parts(thing)

    def _read_parts(self, thing: Any) -> None:
        for part in self._parts(thing):
            self.read(part)

    def _parts(self, thing: Any) -> list[Any]:
        if isinstance(thing, dict):
            return [len(thing), *thing.items()]
        if isinstance(thing, list | tuple):
            return [len(thing), *thing]
        if isinstance(thing, set | frozenset):
            return [len(thing), *sorted(thing, key=repr)]
        if isinstance(thing, partial):
            return [thing.func, thing.args, sorted(thing.keywords.items())]
        if inspect.ismethod(thing):
            return [thing.__func__, thing.__self__]
        if isinstance(thing, property):
            return [thing.fget]
        if isinstance(thing, ModuleType):  # The function that names it reads what it takes from it.
            return []
        attributes = dict(getattr(thing, "__dict__", {}))
        if not self._is_own(thing):
            self.code.append(getattr(thing if inspect.isroutine(thing) else type(thing), "__name__", ""))
            is_ours = _package_of(thing) == "corral_nb" and callable(thing) and not inspect.isclass(thing)
            wrapped = thing.__func__ if isinstance(thing, staticmethod | classmethod) else attributes.get("__wrapped__")
            return [wrapped, getattr(thing, "settings", None) if is_ours else None]
        if inspect.isfunction(thing):
            return self._parts_of_function(thing)
        if inspect.isclass(thing):
            members = [member for name, member in attributes.items() if callable(member) or not name.startswith("__")]
            return [*thing.__bases__, *members]
        slots = {name: getattr(thing, name, None) for name in getattr(thing, "__slots__", ())}
        return [type(thing), attributes | slots]

    def _parts_of_function(self, function: Any) -> list[Any]:
        steps, known = _steps(function.__code__), function.__globals__
        self.code.append(steps)
        named = [known[name] for step, name in steps if step == "LOAD_GLOBAL" and name in known]
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # It has no value yet.
                named.append(cell.cell_contents)
        modules = [vars(module) for module in named if isinstance(module, ModuleType) and self._is_own(module)]
        named += [module[name] for module in modules for step, name in steps if step == "LOAD_ATTR" and name in module]
        return [*named, function.__defaults__, function.__kwdefaults__]

    def _is_own(self, thing: Any) -> bool:
        package = _package_of(thing)
        if package == "corral_nb" or package in sys.stdlib_module_names:
            return False
        file = getattr(sys.modules.get(_module_of(thing)), "__file__", None) or ""
        return package in (self._package, "__main__") or not file.startswith(_LIBRARIES)


def _package_of(thing: Any) -> str:
    return _module_of(thing).partition(".")[0]


def _module_of(thing: Any) -> str:
    if inspect.isfunction(thing):  # A decorator's wrapper has the `__module__` of what it wraps.
        name = thing.__globals__.get("__name__")
    elif isinstance(thing, ModuleType):
        name = thing.__name__
    else:
        name = (thing if inspect.isclass(thing) else type(thing)).__module__
    return str(name)


def _steps(code: CodeType) -> list[tuple[str, Any]]:
    """Its instructions, with those of the functions inside it. They hold no comment, docstring or line number."""
    instructions = [each for each in dis.get_instructions(code) if each.opname not in _IGNORED]
    offsets, steps = [each.offset for each in instructions], list[tuple[str, Any]]()
    for each in instructions:
        if isinstance(each.argval, CodeType):
            steps += _steps(each.argval)
        elif each.opcode in dis.hasjrel:
            steps.append((each.opname, bisect.bisect_left(offsets, each.argval)))
        elif each.opcode in dis.hasconst:
            constant = sorted(map(repr, each.argval)) if isinstance(each.argval, frozenset) else [repr(each.argval)]
            steps.append((each.opname, constant))
        else:
            steps.append((_SYNONYMS.get(each.opname, each.opname), each.argval))
    return steps
