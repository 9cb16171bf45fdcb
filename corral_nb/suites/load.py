"""Load a suite by name, path or address."""

from __future__ import annotations

import os
from pathlib import Path

from corral_nb.credentials import redact
from corral_nb.files import bundled
from corral_nb.lookup import look_up
from corral_nb.suites.suite import Suite
from corral_nb.suites.suite_file import run_suite_file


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
        suite: Suite = look_up("corral suite")(name, version)
    elif name.partition("/")[0] == "bfcl" and not name.endswith(".py"):
        suite = look_up("bfcl suite")(name.partition("/")[2], folder)
    elif name in names:
        suite = run_suite_file(bundled("tasks") / f"{name}.py", is_bundled=True)
    elif name.endswith(".py") and Path(name).expanduser().is_file():
        suite = run_suite_file(Path(name).expanduser())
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
