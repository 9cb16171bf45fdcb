"""Where the package keeps things, and how it reads and replaces a user's file."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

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


def read_lines(path: Path, *, encoding: str | None = None, advice: str = _ENCODING_ADVICE) -> Iterator[str]:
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
        raise ValueError(f"{path} cannot be read in the encoding {encoding!r} ({error}). {advice}") from None


class JsonRow(NamedTuple):
    unit: str  # What `number` counts: "line" in JSON Lines, and "row" in one JSON value.
    number: int
    value: Any


def json_rows(lines: Iterable[str], source: object, rows_in: Callable[[Any], list[Any]]) -> Iterator[JsonRow]:
    """Each line of JSON Lines, one at a time, since a log can be very large. Of one JSON value, its `rows_in`."""
    lines, ahead = itertools.tee(lines)
    head = list(itertools.islice(filter(None, map(str.strip, ahead)), 2))
    del ahead  # It would keep every line in memory.
    # Within one value, an object or a list comes only after one of these three marks.
    if len(head) == 2 and head[1].startswith(("{", "[")) and not head[0].endswith(("[", ",", ":")):
        for number, line in enumerate(lines, 1):
            if line.strip():
                yield JsonRow("line", number, _parse_json(line, source, number))
    elif head:
        for number, value in enumerate(rows_in(_parse_json("".join(lines), source, 1)), 1):
            yield JsonRow("row", number, value)


def _parse_json(text: str, source: object, first_line: int) -> Any:
    try:
        return json.loads(text.rstrip())
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise ValueError(f"{source}, line {line}: this is no valid JSON ({error.msg}). Mend or remove it.") from None
    except RecursionError:
        raise ValueError(f"{source}, line {first_line}: this is nested too deeply. Make it flatter.") from None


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
