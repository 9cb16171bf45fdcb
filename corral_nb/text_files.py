"""Read a text file, or say why it cannot be read."""

from __future__ import annotations

import json
from pathlib import Path

_ADVICE = (
    'Save it as UTF-8 (in Excel, "CSV UTF-8"), or name its encoding, as in encoding="cp1252" (Western European), '
    'encoding="cp1251" (Russian) or encoding="gbk" (Chinese).'
)


def read_text(path: Path, *, encoding: str | None = None) -> str:
    """A file's text, with the line ends left as they are. With no `encoding` it is UTF-8, UTF-16 or UTF-32."""
    if not path.is_file():
        raise FileNotFoundError(f"No file {path}. Check the path.")
    data = path.read_bytes()
    encoding = encoding or json.detect_encoding(data)
    try:
        text = data.decode(encoding)
    except (LookupError, UnicodeError) as error:
        raise ValueError(f"{path} cannot be read in the encoding {encoding!r} ({error}). {_ADVICE}") from None
    return text.lstrip("\ufeff").removesuffix("\x1a")
