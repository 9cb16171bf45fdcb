"""Read tasks from a table."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import zip_longest
from pathlib import Path
from typing import Any

from corral_nb.suites.table_files import NoValue, Row, delimited_rows, json_records, workbook_rows
from corral_nb.suites.task import Task

_NAMES = {
    "id": ("id", "task_id"),
    "prompt": ("prompt", "question", "input", "query", "messages"),
    "target": ("target", "answer", "expected", "expected_answer", "expected_output", "ground_truth", "gold"),
}
# Other harnesses' names. They can also mean something else, so one is the target only where nothing else could be.
_OTHER_TARGETS = (
    "answers", "targets", "ideal", "solution", "reference", "references", "correct_answer", "final_answer",
    "gold_answer", "golden_answer", "reference_answer", "reference_output", "expected_response", "expected_result",
)  # fmt: skip
_COLUMNS = "; ".join(f"{role} (or {', '.join(names[1:])})" for role, names in _NAMES.items())


def read_tasks(source: Any, *, encoding: str | None = None) -> list[Task]:
    """Tasks from a table with the columns id, prompt and target.

    Only the prompt is required. Other columns become the task's metadata. Cells stay as typed: 0042 is not 42.

    Args:
        source: A CSV, TSV, xlsx, Parquet, JSON or JSONL file, or a DataFrame.
        encoding: Of a text file that is not in Unicode, such as "cp1251" or "gbk".
    """
    if hasattr(source, "columns") and hasattr(source, "iloc"):
        where = "The DataFrame"
        records = _records(_frame_rows(source), where)
    elif isinstance(source, str | os.PathLike):
        where = str(path := Path(source).expanduser())
        records = _file_records(path, encoding)
    else:
        raise TypeError(f"Tasks are read from a path or a DataFrame, not a {type(source).__name__}.")
    return _tasks(list(records), where)


def _file_records(path: Path, encoding: str | None) -> Iterable[tuple[int, Any]]:
    suffix = path.suffix.lower()
    if suffix in (".xls", ".ods", ".numbers"):
        raise ValueError(f"{path} is in a format that is not read. Save it as CSV, TSV, xlsx, JSON or JSONL.")
    if suffix in (".json", ".jsonl", ".ndjson"):
        return json_records(path, _known_columns, encoding)
    if suffix in (".xlsx", ".xlsm") and path.is_file():
        rows = workbook_rows(path, _known_columns)
    elif suffix == ".parquet" and path.is_file():
        import pandas as pd

        rows = _frame_rows(pd.read_parquet(path))
    else:
        rows = delimited_rows(path, _known_columns, encoding)
    return _records(rows, str(path))


def _frame_rows(frame: Any) -> list[Row]:
    frame = frame.reset_index() if _role(frame.index.name) == "id" else frame
    cells = _plain(frame.astype(object).where(frame.notna(), None).to_numpy())
    return [(0, list(frame.columns)), *enumerate(cells, 1)]


def _plain(value: Any) -> Any:
    """pandas makes arrays of Parquet's lists, at any depth."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if type(value) is dict:
        return {key: _plain(member) for key, member in value.items()}
    return [_plain(member) for member in value] if type(value) is list else value


def _spelling(name: Any) -> str:
    return re.sub(r"[\s-]+", "_", str(name).strip().lower())


def _role(name: Any) -> str | None:
    spelling = _spelling(name)
    return next((role for role, names in _NAMES.items() if spelling in names), None)


def _known_columns(cells: list[Any]) -> int:
    roles = set(map(_role, cells)) - {None}
    return len(roles) if "prompt" in roles else 0


def _is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def _is_unused(cell: Any) -> bool:
    return _is_blank(cell) or isinstance(cell, NoValue)


def _header_position(rows: list[Row], where: str) -> int:
    """The first row that names a prompt, unless it is a title such as "Question" above a wider header."""
    named = [_known_columns(cells) for _, cells in rows[:50]]
    if not any(named):
        found = f" Its first row is: {', '.join(map(str, rows[0][1]))[:200]}." if rows else " It is empty."
        raise ValueError(f"{where} has no prompt column.{found} Name the columns: {_COLUMNS}.")
    first = next(position for position, count in enumerate(named) if count)
    best = named.index(max(named))
    widths = [sum(not _is_blank(cell) for cell in rows[position][1]) for position in (first, best)]
    if widths[0] < widths[1]:
        return best
    if best == first + 1 and rows[first][0]:  # A DataFrame's header is row 0, and never in doubt.
        raise ValueError(
            f"{where}: rows {rows[first][0]} and {rows[best][0]} both look like the header. Remove the first if it is "
            "a title, or else move the second further down."
        )
    return first


def _records(rows: list[Row], where: str) -> Iterable[tuple[int, Any]]:
    rows = [(number, cells) for number, cells in rows if not all(map(_is_blank, cells))]
    start = _header_position(rows, where)
    header = ["" if _is_blank(name) else str(name).strip() for name in rows[start][1]]
    if repeated := [name for name, count in Counter(header).items() if name and count > 1]:
        raise ValueError(f"{where}, row {rows[start][0]}: two columns are named {repeated[0]!r}. Rename one.")
    width = max(index for index, name in enumerate(header) if name) + 1
    for number, cells in rows[start + 1 :]:
        if not all(map(_is_unused, cells[width:])):
            raise ValueError(
                f"{where}, row {number}: it has more cells than the header. Quote cells that hold the delimiter."
            )
        record = {name: cell for name, cell in zip_longest(header, cells) if name}
        if broken := [name for name, cell in record.items() if isinstance(cell, NoValue) and _role(name)]:
            raise ValueError(
                f"{where}, row {number}: the formula under {broken[0]!r} has no value ({record[broken[0]]}). "
                "Type the value in."
            )
        repeats_header = [str(cell).strip() for cell in cells[:width]] == header[:width]  # As joined files do.
        if not repeats_header and not all(map(_is_unused, cells)):
            yield number, record


def _fields(record: Any, place: str) -> tuple[dict[str, Any], dict[str, Any]]:
    if not isinstance(record, Mapping):
        raise ValueError(f"{place}: a task is an object with the fields {_COLUMNS}.")
    chosen = {}
    for role in _NAMES:
        names = [name for name in record if _role(name) == role]
        if len(names) > 1:
            raise ValueError(f"{place}: both {names[0]!r} and {names[1]!r} could be the {role}. Rename one.")
        if names:
            chosen[role] = record[names[0]]
    metadata = {name: value for name, value in record.items() if not _role(name)}
    if isinstance(metadata.get("metadata"), dict):
        metadata |= metadata.pop("metadata")
    return {role: value.strip() if isinstance(value, str) else value for role, value in chosen.items()}, metadata


def _tasks(records: list[tuple[int, Any]], where: str) -> list[Task]:
    rows = [(number, *_fields(record, f"{where}, row {number}")) for number, record in records]
    if not rows:
        raise ValueError(f"{where} holds no task. Add a row for each.")
    return list(_checked(rows, where))


def _checked(rows: list[tuple[int, dict[str, Any], dict[str, Any]]], where: str) -> Iterator[Task]:
    filled = {role for _, fields, _ in rows for role, value in fields.items() if not _is_blank(value)}
    used = [role for role in _NAMES if role == "prompt" or role in filled]
    seen: dict[str, int] = {}
    for position, (number, fields, metadata) in enumerate(rows, 1):
        if missing := [role for role in used if _is_blank(fields.get(role))]:
            names = ", ".join(_NAMES[missing[-1]])
            raise ValueError(
                f"{where}, row {number}: it has no {missing[-1]}. Fill it in ({names}), or remove the row."
            )
        name = fields["id"] if "id" in used else position
        name = str(int(name) if isinstance(name, float) and name.is_integer() else name)
        if seen.setdefault(name, number) != number:
            raise ValueError(
                f"{where}, row {number}: the id {name!r} is a duplicate of row {seen[name]}. Give each its own."
            )
        prompt = fields["prompt"] if isinstance(fields["prompt"], list | dict) else str(fields["prompt"])
        target = fields["target"] if "target" in used else _other_target(metadata)
        metadata = {key: str(value) if isinstance(value, NoValue) else value for key, value in metadata.items()}
        try:
            yield Task(name, prompt, target=target, metadata=metadata)  # type: ignore[arg-type]
        except ValueError as error:
            raise ValueError(f"{where}, row {number}: {error}") from None


def _other_target(metadata: dict[str, Any]) -> Any:
    found = [value for name, value in metadata.items() if _spelling(name) in _OTHER_TARGETS]
    if len(found) != 1 or _is_unused(found[0]):
        return None
    return found[0].strip() if isinstance(found[0], str) else found[0]
