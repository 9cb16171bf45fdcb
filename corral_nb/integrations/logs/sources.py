"""The records of a log, from a file or from rows in memory."""

from __future__ import annotations

import itertools
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pydantic_core

from corral_nb.files import json_rows, read_lines
from corral_nb.integrations.logs.inspect_logs import samples_in_archive

Records = Iterator[tuple[str, Any]]  # Each with its place, such as "line 3".

_ROWS_KEYS = ("data", "rows", "conversations", "traces", "logs")
_NO_TEXT = (
    "A log is JSON or JSON Lines, or Inspect AI's .eval. Unpack or export any other file as JSON. If it is text, name "
    'its encoding, as in encoding="cp1252".'
)


def records_in_file(path: Path, encoding: str | None) -> Records:
    if path.suffix == ".eval" and zipfile.is_zipfile(path):
        yield from samples_in_archive(path)
        return
    lines = _one_span_a_line(read_lines(path, encoding=encoding, advice=_NO_TEXT))
    for row in json_rows(lines, path, _rows_in):
        yield f"{row.unit} {row.number}", row.value


def records_in_rows(rows: Iterable[Any]) -> Records:
    """A row may hold an SDK's own objects."""
    for number, row in enumerate(rows, 1):
        yield f"row {number}", pydantic_core.to_jsonable_python(row, fallback=str, bytes_mode="base64")


def _rows_in(whole: Any) -> list[Any]:
    if isinstance(whole, dict):
        whole = next((whole[key] for key in _ROWS_KEYS if isinstance(whole.get(key), list)), whole)
    return whole if isinstance(whole, list) else [whole]


def _one_span_a_line(lines: Iterator[str]) -> Iterator[str]:
    """OpenTelemetry's console writes one indented object after another. Empty lines keep each one's number."""
    lines, ahead = itertools.tee(lines)
    head = list(itertools.islice(filter(None, map(str.rstrip, ahead)), 2))
    del ahead  # It would keep every line in memory.
    if len(head) < 2 or head[0] != "{" or not head[1].startswith('    "name": '):
        yield from lines
        return
    for first in lines:
        if first.rstrip() != "{":
            yield first
            continue
        inner = list(itertools.takewhile(lambda line: line.rstrip() != "}", lines))
        yield "{" + "".join(map(str.strip, inner)) + "}\n"
        yield from ["\n"] * (len(inner) + 1)
