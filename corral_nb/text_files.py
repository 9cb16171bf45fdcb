"""Read a text file, or say why it cannot be read."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path

_ADVICE = (
    'Save it as UTF-8 (in Excel, "CSV UTF-8"), or name its encoding, as in encoding="cp1252" (Western European), '
    'encoding="cp1251" (Russian) or encoding="gbk" (Chinese).'
)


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
        raise ValueError(f"{path} cannot be read in the encoding {encoding!r} ({error}). {_ADVICE}") from None
