"""What a function, a class or a module is made of, and whose it is."""

from __future__ import annotations

import bisect
import dis
import hashlib
import importlib.metadata
import importlib.util
import site
import sys
import sysconfig
import types
from collections.abc import Iterator, Mapping
from functools import cache, lru_cache
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any, NamedTuple

_PACKAGE = Path(__file__).parent.parent
# The parts of corral_nb that read replies, run tools and score.
_OUR_CODE = ("agent/loop.py", "agent/formats/**/*.py", "suites/**/*.py", "tools/**/*.py")
_LAYOUT = ("NOP", "EXTENDED_ARG", "RESUME", "NOT_TAKEN")
_MADE_AT_RUN_TIME = 1 << 9  # Py_TPFLAGS_HEAPTYPE
_DECLARATIONS = ("__annotations__", "__pydantic_fields__", "__wrapped__")


class Code(NamedTuple):
    digest: str
    globals: tuple[str, ...]
    assigns: frozenset[str]  # Variables and attributes.
    imports: tuple[tuple[str, int, tuple[str, ...]], ...]  # The module, its level, and the names taken from it.


@lru_cache(maxsize=4096)
def read_code(code: types.CodeType) -> Code:
    """Comments, docstrings, line numbers and file names leave no trace."""
    steps = [each for each in dis.get_instructions(code) if each.opname not in _LAYOUT]
    offsets = [each.offset for each in steps]
    inner = [read_code(each) for each in code.co_consts if isinstance(each, types.CodeType)]

    def argument(step: dis.Instruction) -> Any:
        if step.opcode in dis.hasjrel or step.opcode in dis.hasjabs:
            return bisect.bisect_left(offsets, step.argval)
        # dis leaves KW_NAMES unresolved in Python 3.11.
        return _constant(code.co_consts[step.arg or 0] if step.opname == "KW_NAMES" else step.argval)

    def names(*operations: str) -> Iterator[str]:
        return (step.argval for step in steps if step.opname in operations)

    entries = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    handlers = [[bisect.bisect_left(offsets, offset) for offset in entry[:3]] for entry in entries]
    text = ascii([code.co_varnames, code.co_argcount, [(step.opname, argument(step)) for step in steps], handlers])
    imports = [
        (step.argval, steps[index - 2].argval, steps[index - 1].argval or ())
        for index, step in enumerate(steps)
        if step.opname == "IMPORT_NAME"
    ]
    return Code(
        hashlib.sha256(text.encode()).hexdigest(),
        tuple(sorted(set(names("LOAD_GLOBAL", "LOAD_NAME", "STORE_GLOBAL")).union(*(each.globals for each in inner)))),
        frozenset(names("STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR")).union(*(each.assigns for each in inner)),
        (*imports, *(found for each in inner for found in each.imports)),
    )


def _constant(value: Any) -> Any:
    if isinstance(value, types.CodeType):
        return read_code(value).digest
    if isinstance(value, frozenset):
        return ["set", *sorted(map(ascii, value))]
    return value


def members(value: Any) -> dict[str, Any]:
    """By name, the values that a function, class or module holds. An installed class or module holds none."""
    if isinstance(value, types.FunctionType):
        named = {**(value.__kwdefaults__ or {}), **vars(value)}
        return {"__defaults__": value.__defaults__, **{f".{name}": each for name, each in named.items()}}
    if not is_own(value):
        return {}
    held = {name: member for name, member in sorted(vars(value).items()) if _says_something(name, member)}
    return {**held, "__bases__": value.__bases__} if isinstance(value, type) else held


def _says_something(name: str, member: Any) -> bool:
    """Python and libraries keep their own books under dunder names: paths, line numbers, caches and ids."""
    is_method = isinstance(member, types.FunctionType | staticmethod | classmethod | property)
    return is_method or name in _DECLARATIONS or not (name.startswith("__") and name.endswith("__"))


def imported(code: Code, namespace: Mapping[str, Any]) -> dict[str, Any]:
    """What a function imports in its body: the user's own modules, and the versions of installed ones."""
    found: dict[str, Any] = {}
    for name, level, taken in code.imports:
        top = name.partition(".")[0]
        try:
            spec = None if level or top in sys.modules else importlib.util.find_spec(top)
            if not level and not (_is_own_file(_location(spec)) if spec else _is_own_module(top)):
                found[f"import {top}"] = _version(top)
            else:
                found[f"import {'.' * level}{name}"] = __import__(name, namespace, {}, taken, level)
        except Exception as error:  # The function will meet this too, when it runs.
            found[f"import {name}"] = type(error).__name__
    return found


def _location(spec: ModuleSpec) -> str:
    return spec.origin or next(iter(spec.submodule_search_locations or []), "")


def origin(value: Any) -> list[str]:
    """The user's own code may be moved or renamed. Installed code is its name and version."""
    if is_own(value):
        return [value.__name__ if isinstance(value, type) else ""]
    module = _module_of(value)
    return [module, getattr(value, "__qualname__", ""), _version(module.partition(".")[0])]


def is_own(value: Any) -> bool:
    if isinstance(value, types.FunctionType):  # Its __module__ may be that of a function that it wraps.
        return _is_own_namespace(value.__globals__)
    if isinstance(value, types.ModuleType):
        return _is_own_namespace(vars(value))
    # A class that is made as the program runs, or by exec, may name a module that does not hold it.
    is_listed = hasattr(sys.modules.get(value.__module__), value.__qualname__.partition(".")[0])
    return _is_own_module(value.__module__) or bool(value.__flags__ & _MADE_AT_RUN_TIME and not is_listed)


def _module_of(value: Any) -> str:
    return str(value.__name__ if isinstance(value, types.ModuleType) else value.__module__)


def _is_own_module(name: str) -> bool:
    module = sys.modules.get(name) or sys.modules.get(str(name).partition(".")[0])
    return module is None or _is_own_namespace(vars(module))


def _is_own_namespace(namespace: Mapping[str, Any]) -> bool:
    package = str(namespace.get("__name__")).partition(".")[0]
    if package in ("__main__", "corral_nb"):
        return package == "__main__"
    file = namespace.get("__file__") or next(iter(getattr(sys.modules.get(package), "__path__", [])), None)
    return _is_own_file(file) if file else package not in sys.stdlib_module_names


@cache
def _is_own_file(file: str) -> bool:
    """A suite that comes with corral_nb is run from its file like any other, and so counts by its code."""
    if file in ("built-in", "frozen"):
        return False
    installed = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    path = Path(file).resolve()
    if path.is_relative_to(_PACKAGE.resolve()):
        return True
    return "site-packages" not in path.parts and not any(
        path.is_relative_to(Path(each).resolve()) for each in installed
    )


@cache
def _version(package: str) -> str:
    if package == "corral_nb":
        return our_code()
    if package in sys.stdlib_module_names:
        return ""  # The bytecode of the user's functions tells one Python from another.
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:  # It is installed under another name, as PIL is.
        return " ".join(map(importlib.metadata.version, _distributions().get(package, [])))


_distributions = cache(importlib.metadata.packages_distributions)


@cache
def our_code() -> str:
    """A digest of corral_nb's own source, so that a fix to a scorer or a format reaches stored scores."""
    files = [file for pattern in _OUR_CODE for file in sorted(_PACKAGE.glob(pattern))]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
