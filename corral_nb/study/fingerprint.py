"""Reduce code and values to what can change a trial's outcome.

Code is read from the bytecode that will run, not from its source: a file edited after import, or a cell
whose source is gone, would otherwise put one version's results under another's key.
"""

from __future__ import annotations

import dataclasses
import datetime
import decimal
import dis
import enum
import fractions
import functools
import hashlib
import inspect
import json
import re
import types
import typing
from collections.abc import Iterator, Mapping
from pathlib import PurePath
from typing import Any

from corral_nb.credentials import is_secret_name
from corral_nb.tools.tool import Tool

_PLAIN = (type(None), bool, int, float, complex, str, bytes, range, type(...), decimal.Decimal, fractions.Fraction)
_BY_TEXT = (*_PLAIN, PurePath, datetime.date, datetime.time, datetime.timedelta)
_LAYOUT = ("NOP", "EXTENDED_ARG", "RESUME", "NOT_TAKEN")
_ASSIGNS = ("STORE_GLOBAL", "STORE_DEREF")
_MUTATORS = ("append", "add", "extend", "insert", "pop", "remove", "setdefault", "update", "clear")
_MUTABLE = "mutable"


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


def data_print(value: Any) -> Any:
    """A task's or a model's data, whole."""
    if isinstance(value, Mapping):
        return {"map": sorted(([repr(key), data_print(item)] for key, item in value.items()), key=lambda pair: pair[0])}
    if isinstance(value, set | frozenset):
        return {"set": sorted(json.dumps(data_print(item)) for item in value)}
    if isinstance(value, list | tuple):
        return [data_print(item) for item in value]
    if isinstance(value, _BY_TEXT):
        return repr(value)
    if callable(value):
        return code_print(value)
    for method in ("tolist", "to_dict", "model_dump"):  # Arrays and frames shorten their repr.
        if hasattr(value, method):
            return data_print(getattr(value, method)())
    if type(value).__repr__ is object.__repr__ and hasattr(value, "__dict__"):
        return [type(value).__name__, {name: code_print(item) for name, item in vars(value).items()}]
    return re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value))


def code_print(value: Any) -> Any:
    """A callable's code, with its defaults, the immutable values that it reads and its module's helpers."""
    return _Reader().value(value)


class _Reader:
    def __init__(self) -> None:
        self.seen: set[int] = set()

    def value(self, value: Any) -> Any:
        if isinstance(value, Tool):
            return self.value(value.function)
        if isinstance(value, enum.Enum):
            return [value.name, self.value(value.value)]
        if isinstance(value, _BY_TEXT):
            return repr(value)
        if isinstance(value, re.Pattern):
            return [repr(value.pattern), value.flags]
        if isinstance(value, tuple):
            return [self.value(item) for item in value]
        if isinstance(value, frozenset):
            return sorted(json.dumps(self.value(item)) for item in value)
        if isinstance(value, functools.partial):
            return [self.value(value.func), self.value(value.args), self.named(value.keywords)]
        if isinstance(value, types.MethodType):
            return [self.value(value.__func__), self.instance(value.__self__)]
        if isinstance(value, staticmethod | classmethod):
            return self.value(value.__func__)
        if isinstance(value, property):
            return self.value(value.fget)
        if isinstance(value, types.FunctionType | type):
            if id(value) in self.seen:
                return "seen"
            self.seen.add(id(value))
            return self.members(value) if isinstance(value, type) else self.function(value)
        if isinstance(value, types.ModuleType | types.BuiltinFunctionType):
            return value.__name__
        if callable(value) and (wrapped := inspect.getattr_static(value, "__wrapped__", None)):
            return self.value(wrapped)
        is_frozen = dataclasses.is_dataclass(value) and value.__dataclass_params__.frozen  # type: ignore[union-attr]
        return self.instance(value) if callable(value) or is_frozen else _MUTABLE

    def named(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self.value(value) for name, value in sorted(values.items()) if not _is_incidental(name, value)}

    def function(self, function: types.FunctionType) -> Any:
        code = function.__code__
        instructions = list(_all_instructions(code))
        # A variable that the function assigns, such as a counter, is its state and not its configuration.
        state = {each.argval for each in instructions if each.opname in _ASSIGNS}
        names = {each.argval for each in instructions if each.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
        read = {name: function.__globals__[name] for name in names - state if name in function.__globals__}
        foreign = {name: value for name, value in read.items() if _is_foreign(value, function.__module__)}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if name not in state and cell != types.CellType():
                read[name] = cell.cell_contents
        hints = [inner for hint in function.__annotations__.values() for inner in _classes_in(hint)]
        mutates = any(each.opname == "STORE_SUBSCR" or each.argval in _MUTATORS for each in instructions)

        def frozen(default: Any) -> Any:
            """A default is part of the code even as a list, unless the function may use it as its memory."""
            is_data = isinstance(default, list | dict | set) and not mutates
            return json.dumps(data_print(default)) if is_data else default

        return [
            self.code(code),
            self.value(function.__defaults__ and tuple(map(frozen, function.__defaults__))),
            self.named({name: frozen(value) for name, value in (function.__kwdefaults__ or {}).items()}),
            self.named({**read, **{name: getattr(value, "__name__", "") for name, value in foreign.items()}}),
            [self.value(hint) for hint in hints if not _is_foreign(hint, function.__module__)],
        ]

    def code(self, code: types.CodeType) -> Any:
        steps = [each for each in dis.get_instructions(code) if each.opname not in _LAYOUT]
        offsets = [each.offset for each in steps]

        def place(offset: int) -> int:
            return sum(earlier < offset for earlier in offsets)

        def argument(step: dis.Instruction) -> Any:
            if isinstance(step.argval, types.CodeType):
                return self.code(step.argval)
            if step.opcode in dis.hasjrel or step.opcode in dis.hasjabs:
                return place(step.argval)
            if step.opname == "KW_NAMES":  # dis leaves it unresolved in Python 3.11.
                return self.value(code.co_consts[step.arg or 0])
            return repr(step.argval) if isinstance(step.argval, slice) else self.value(step.argval)

        handlers = [[*map(place, entry[:3])] for entry in dis.Bytecode(code).exception_entries]  # type: ignore[attr-defined]
        return [code.co_varnames, [[step.opname, argument(step)] for step in steps], handlers]

    def members(self, cls: type) -> Any:
        bases = [base for base in cls.__mro__ if base.__module__ in (cls.__module__, "corral_nb.tools.message")]
        return [
            self.named({name: member for name, member in vars(base).items() if _is_own_member(name, member)})
            for base in bases
        ]

    def instance(self, instance: Any) -> Any:
        cls = instance if isinstance(instance, type) else type(instance)
        if cls is instance or id(instance) in self.seen:
            return self.value(cls)
        self.seen.add(id(instance))
        state = {
            step.argval
            for name, method in inspect.getmembers_static(cls, inspect.isfunction)
            if name not in ("__init__", "__post_init__")
            for step in _all_instructions(method.__code__)
            if step.opname == "STORE_ATTR"
        }
        attributes = {name: value for name, value in getattr(instance, "__dict__", {}).items() if name not in state}
        return [self.value(cls), self.named(attributes)]


def _all_instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _all_instructions(constant)


def _classes_in(hint: Any) -> Iterator[type]:
    if isinstance(hint, type):
        yield hint
    for inner in typing.get_args(hint):
        yield from _classes_in(inner)


def _is_foreign(value: Any, module: str) -> bool:
    """Code from another module, which only the suite's version can speak for."""
    is_code = callable(value) and not isinstance(value, functools.partial)
    owner = value.function if isinstance(value, Tool) else value
    is_closure = "<locals>" in getattr(owner, "__qualname__", "")  # Such as cn.scorers.number(tolerance=0.1).
    return is_code and not is_closure and getattr(owner, "__module__", module) != module


def _is_incidental(name: str, value: Any) -> bool:
    return name in ("__file__", "__name__", "__doc__") or (isinstance(value, str) and is_secret_name(name))


def _is_own_member(name: str, member: Any) -> bool:
    return isinstance(member, types.FunctionType | staticmethod) or not name.startswith(("__", "_abc", "model_"))
