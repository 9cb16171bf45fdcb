"""Read text as editors and spreadsheets save it."""

from __future__ import annotations

import math
import warnings
from pathlib import Path

import charset_normalizer

_NARROW = ["utf_8", "cp1252"]
_WIDE = ["utf_16", "utf_16_le", "utf_16_be", "utf_32"]
_ADVICE = 'Save it as UTF-8, or name its encoding, as in encoding="cp1251" (Russian) or encoding="gbk" (Chinese).'


def read_text(path: Path, *, encoding: str | None = None) -> str:
    """A file's text, with the line ends left as they are.

    With no `encoding` it is UTF-8, UTF-16, UTF-32 or, with a warning, Windows-1252.
    """
    if not path.is_file():
        raise FileNotFoundError(f"No file {path}. Check the path.")
    data = path.read_bytes()
    encoding = encoding or _encoding_of(data, path)
    try:
        text = data.decode(encoding)
    except LookupError:
        raise ValueError(f"No encoding {encoding!r} to read {path} with. {_ADVICE}") from None
    except UnicodeError as error:
        raise ValueError(f"{path} is not in the encoding {encoding!r} ({error}). {_ADVICE}") from None
    if "\0" in text:
        raise ValueError(f"{path} is not text in the encoding {encoding!r}. {_ADVICE}")
    return text.lstrip("\ufeff").removesuffix("\x1a")


def _encoding_of(data: bytes, path: Path) -> str:
    # Left to rank them all, the library takes some short UTF-8 files for UTF-16 or Windows-1252.
    found = charset_normalizer.from_bytes(data, cp_isolation=_WIDE if b"\0" in data else _NARROW, threshold=math.inf)
    names = [match.encoding for match in found]
    if not names:
        raise ValueError(f"{path} is not text in a known encoding. {_ADVICE}")
    if names == ["cp1252"]:
        warnings.warn(
            f"{path} is not UTF-8, so it was read as Windows-1252, which garbles all but Western European text. "
            f"{_ADVICE}",
            stacklevel=4,
        )
    return "utf_8" if "utf_8" in names else names[0]
