"""Run a .py file that defines a suite, so that its tools work as they would in a script."""

from __future__ import annotations

import contextlib
import hashlib
import importlib.util
import os
import sys
import types
from collections.abc import Callable
from pathlib import Path

from corral_nb.suites.suite import Suite


def run_suite_file(path: Path, *, is_bundled: bool = False) -> Suite:
    """A bundled suite's folder is kept off the import path, where its files.py would hide a user's."""
    file = path.resolve()
    if is_bundled:
        module = _execute(path, f"corral_nb_suite_{file.stem}")
    else:
        folder = _enter_folder(file.parent)
        importlib.invalidate_caches()
        folder.forget_edited_modules()
        try:
            module = _execute(path, _module_name(file))
        finally:
            folder.note_sources()
    suites = {name: value for name, value in vars(module).items() if isinstance(value, Suite)}
    if "suite" not in suites and len(suites) != 1:
        raise ValueError(f"{path} defines {len(suites) or 'no'} suites. Write `suite = cn.Suite(...)` in it.")
    suite = suites.get("suite") or suites.popitem()[1]
    if not is_bundled:
        suite.before_run = folder.put_first
    return suite


def _module_name(file: Path) -> str:
    """The file's own name if that is free, since a process pool's workers may import the module by it."""
    if file.stem in sys.modules:
        is_free = _stated_file(sys.modules[file.stem]) == str(file)
    else:
        found = None if "." in file.stem else importlib.util.find_spec(file.stem)
        is_free = found is not None and found.origin == str(file)
    return file.stem if is_free else f"corral_nb_suite_{hashlib.sha256(bytes(file)).hexdigest()[:8]}"


def _execute(path: Path, name: str) -> types.ModuleType:
    module = sys.modules[name] = types.ModuleType(name)
    module.__file__ = str(path.resolve())
    try:
        # From source: cached bytecode misses an edit made within the same second.
        exec(compile(path.read_bytes(), module.__file__, "exec", dont_inherit=True), vars(module))
    except SystemExit as stop:
        raise ValueError(f"{path} called sys.exit({stop.code!r}) while it was loaded. Mend the cause.") from None
    with contextlib.suppress(ImportError):  # It comes with Dask, whose workers may not have the file.
        import cloudpickle

        cloudpickle.register_pickle_by_value(module)
    return module


class _Folder:
    """A suite file's folder. Python has one module of each name, so two folders with a helpers.py take turns."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._not_ours = {name for name, module in sys.modules.copy().items() if self._holds(name, module)}
        self._sources: dict[str, bytes | None] = {}
        self._set_aside: dict[str, types.ModuleType] = {}

    def put_first(self) -> None:
        """Have imports find this folder's modules, before those of any other suite."""
        for other in list(_folders.values()):
            for name in other._modules() if other is not self else ():
                package = self.path / name.partition(".")[0]
                if package.is_dir() or package.with_suffix(".py").is_file():
                    other._set_aside[name] = sys.modules.pop(name)
        sys.modules.update(self._set_aside)
        self._set_aside = {}
        sys.path[:] = [str(self.path), *(entry for entry in sys.path if entry != str(self.path))]

    def note_sources(self) -> None:
        self._sources = {name: _source(file) for name, file in self._modules().items()}

    def forget_edited_modules(self) -> None:
        """Or a suite that is loaded again would keep its old helpers. One that a tool imported counts as edited."""
        modules = self._modules()
        if any(_source(file) != self._sources.get(name, b"") for name, file in modules.items()):
            for name, file in modules.items():
                del sys.modules[name]
                with contextlib.suppress(OSError):
                    Path(importlib.util.cache_from_source(str(file))).unlink()

    def _modules(self) -> dict[str, Path]:
        """What was imported from here since the first suite was, with each module's file."""
        return {
            name: Path(_stated_file(module))
            for name, module in sys.modules.copy().items()
            if name.partition(".")[0] not in self._not_ours and self._holds(name, module)
        }

    def _holds(self, name: str, module: types.ModuleType) -> bool:
        file = _stated_file(module)
        package = os.path.join(self.path, name.partition(".")[0])
        return file == f"{package}.py" or file.startswith(package + os.sep)

    def __reduce__(self) -> tuple[Callable[[Path], _Folder], tuple[Path]]:
        return _enter_folder, (self.path,)  # So that a Dask worker that has the folder imports from it too.


_folders: dict[Path, _Folder] = {}


def _enter_folder(path: Path) -> _Folder:
    if path not in _folders:
        _folders[path] = _Folder(path)
    _folders[path].put_first()
    return _folders[path]


def _stated_file(module: types.ModuleType) -> str:
    return str(getattr(module, "__dict__", {}).get("__file__") or "")  # Asking a lazy module would import it.


def _source(file: Path) -> bytes | None:
    return file.read_bytes() if file.is_file() else None
