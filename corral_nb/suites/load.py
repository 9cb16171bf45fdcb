"""Load a suite by name, path or address."""

from __future__ import annotations

import importlib.util
import os
import sys
import types
from collections import defaultdict
from pathlib import Path

from corral_nb.credentials import redact
from corral_nb.files import bundled
from corral_nb.suites.suite import Suite

_helpers: defaultdict[Path, dict[str, tuple[Path, bytes]]] = defaultdict(dict)  # What suites imported from beside them.


def load_suite(
    name: str | os.PathLike[str], *, version: str | None = None, folder: str | os.PathLike[str] | None = None
) -> Suite:
    """Load a bundled suite, `bfcl/<category>`, a .py file (which is run), or a Corral server's URL.

    Args:
        name: Which suite.
        version: Replaces the suite's version. Without one, a server's trials are replayed in every run.
        folder: For BFCL, where its data files are, if they are not to be downloaded.
    """
    name = os.fspath(name)
    names = sorted(path.stem for path in bundled("tasks").glob("*.py"))
    if name.startswith(("http://", "https://")):
        from corral_nb.compat.remote_suite import RemoteSuite

        suite: Suite = RemoteSuite(name, version)
    elif name.partition("/")[0] == "bfcl" and not name.endswith(".py"):
        from corral_nb.suites.bfcl import load_bfcl

        suite = load_bfcl(name.partition("/")[2], folder)
    elif name in names:
        suite = _run_file(bundled("tasks") / f"{name}.py")
    elif name.endswith(".py") and Path(name).expanduser().is_file():
        suite = _run_file(Path(name).expanduser())
    else:
        raise ValueError(
            f"No suite {name!r}. Choose from: {', '.join(names)}, bfcl/simple_python and BFCL's other categories, "
            "the path of a .py file that exists, or a Corral server's URL."
        )
    suite.version = suite.version if version is None else version
    options = {"version": version, "folder": folder and os.fspath(folder)}
    arguments = [repr(name), *(f"{key}={value!r}" for key, value in options.items() if value is not None)]
    if redact(name) == name:
        suite.loaded_as = f"cn.load_suite({', '.join(arguments)})"
    return suite


def _forget_edited_helpers(folder: Path) -> None:
    """Python imports a module once, so a suite that is loaded again would keep its old helpers, and old scores."""
    if any(not file.exists() or file.read_bytes() != source for file, source in _helpers[folder].values()):
        for name, (file, _) in _helpers.pop(folder).items():
            sys.modules.pop(name, None)
            Path(importlib.util.cache_from_source(str(file))).unlink(missing_ok=True)


def _run_file(path: Path) -> Suite:
    module = types.ModuleType(f"corral_nb_suite_{path.stem}")
    module.__file__ = str(path.resolve())
    sys.modules[module.__name__] = module
    folder = path.resolve().parent
    _forget_edited_helpers(folder)
    known = set(sys.modules)
    sys.path.insert(0, str(folder))  # So that it can import the files beside it.
    try:
        # From source: cached bytecode misses an edit made within the same second.
        exec(compile(path.read_bytes(), module.__file__, "exec", dont_inherit=True), vars(module))
    except SystemExit as stop:
        raise ValueError(f"{path} called sys.exit({stop.code!r}) while it was loaded. Mend the cause.") from None
    finally:
        sys.path.remove(str(folder))
        for name in set(sys.modules) - known:
            file = Path(getattr(sys.modules[name], "__file__", None) or "")
            if file.is_relative_to(folder / name.partition(".")[0]) or file == folder / f"{name}.py":
                _helpers[folder][name] = file, file.read_bytes()
        del sys.modules[module.__name__]  # Its functions then go to Dask workers by value.
    suites = {key: value for key, value in vars(module).items() if isinstance(value, Suite)}
    if "suite" not in suites and len(suites) != 1:
        raise ValueError(f"{path} defines {len(suites) or 'no'} suites. Write `suite = cn.Suite(...)` in it.")
    return suites.get("suite") or suites.popitem()[1]
