"""Where the package keeps things, and how it reads and replaces a user's file."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_ENCODING_ADVICE = (
    'Save it as UTF-8 (in Excel, "CSV UTF-8"), or name its encoding, as in encoding="cp1252" (Western European), '
    'encoding="cp1251" (Russian) or encoding="gbk" (Chinese).'
)


def bundled(name: str) -> Path:
    """The `notebooks` or `tasks` folder: inside the package when installed, beside it in a checkout."""
    package = Path(__file__).parent
    return package / name if (package / name).is_dir() else package.parent / name


def cache(name: str) -> Path:
    import platformdirs

    folder = Path(os.environ.get("CORRAL_NB_CACHE") or platformdirs.user_cache_dir("corral_nb")) / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def read_text(path: Path, *, encoding: str | None = None) -> str:
    return "".join(read_lines(path, encoding=encoding))


def read_lines(path: Path, *, encoding: str | None = None) -> Iterator[str]:
    """Each line, with its end as it is. With no `encoding` the file is UTF-8, UTF-16 or UTF-32."""
    if not path.is_file():
        raise FileNotFoundError(f"No file {path}. Check the path.")
    with path.open("rb") as start:
        encoding = encoding or json.detect_encoding(start.read(4))
    try:
        with path.open(encoding=encoding, newline="") as file:
            for line in file:
                yield line.lstrip("\ufeff").removesuffix("\x1a")  # Files that were joined keep these marks.
    except (LookupError, UnicodeError) as error:
        raise ValueError(f"{path} cannot be read in the encoding {encoding!r} ({error}). {_ENCODING_ADVICE}") from None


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
