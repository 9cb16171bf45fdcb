"""Where the package keeps things, and how it replaces a user's file."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any


def bundled(name: str) -> Path:
    """The `notebooks` or `tasks` folder: inside the package when installed, beside it in a checkout."""
    package = Path(__file__).parent
    return package / name if (package / name).is_dir() else package.parent / name


def cache(name: str) -> Path:
    import platformdirs

    folder = Path(os.environ.get("CORRAL_NB_CACHE") or platformdirs.user_cache_dir("corral_nb")) / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@contextlib.contextmanager
def replacing(path: Any) -> Iterator[Any]:
    """Where to write a draft that takes the file's place once it is whole. A stream or device is written directly."""
    if not isinstance(path, str | os.PathLike) or (os.path.exists(path) and not os.path.isfile(path)):
        yield path
        return
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: there is no folder {target.parent}. Make it first.")
    if target.is_file():
        with target.open("rb") as file:
            if file.read(16) == b"SQLite format 3\0":
                raise ValueError(f"{path} is a study file or another database, and would be lost. Choose another name.")
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        draft = Path(folder, target.name)
        yield draft
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
