"""Read text as editors and spreadsheets save it."""

from __future__ import annotations

import codecs
from pathlib import Path

_MARKS = {codecs.BOM_UTF32_LE: "utf-32", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}


def read_text(path: Path) -> str:
    """UTF-8, UTF-16 or Windows-1252, with the line ends left as they are."""
    if not path.is_file():
        raise FileNotFoundError(f"No file {path}. Check the path.")
    data = path.read_bytes()
    marked = [encoding for mark, encoding in _MARKS.items() if data.startswith(mark)]
    unmarked = ["utf-16-le"] if data[1:2] == b"\0" else ["utf-16-be"] if data[:1] == b"\0" else ["utf-8-sig", "cp1252"]
    for encoding in marked or unmarked:
        try:
            text = data.decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\0" not in text:
            return text.lstrip("\ufeff").removesuffix("\x1a")
    raise ValueError(f"{path} is not text in a known encoding. Save it as UTF-8.")
