"""Read tasks from a table."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from corral_nb.suites.tables import Row, delimited_rows, json_records, workbook_rows
from corral_nb.suites.task import Task

_NAMES = {
    "id": ("id", "task_id"),
    "prompt": ("prompt", "question", "input", "query", "messages"),
    "target": ("target", "answer", "expected", "expected_answer", "expected_output", "ground_truth", "gold"),
}
_COLUMNS = "; ".join(f"{role} (or {', '.join(names[1:])})" for role, names in _NAMES.items())


def read_tasks(source: Any) -> list[Task]:
    """Tasks from a CSV, TSV, xlsx, JSON or JSONL file, or a DataFrame, with the columns id, prompt and target.

    Only the prompt is required. Other columns become the task's metadata. Cells stay as typed: 0042 is not 42.
    """
    if hasattr(source, "columns") and hasattr(source, "iloc"):
        where = "The DataFrame"
        frame = source.reset_index() if _role(source.index.name) == "id" else source
        cells = frame.astype(object).where(frame.notna(), None).to_numpy().tolist()
        records = _records([(0, list(frame.columns)), *enumerate(cells, 1)], where)
    elif isinstance(source, str | os.PathLike):
        where = str(path := Path(source).expanduser())
        if path.suffix.lower() in (".json", ".jsonl", ".ndjson"):
            records = json_records(path)
        elif path.suffix.lower() in (".xls", ".ods", ".numbers", ".parquet"):
            raise ValueError(f"{path} is in a format that is not read. Save it as CSV, TSV, xlsx, JSON or JSONL.")
        else:
            is_workbook = path.suffix.lower() in (".xlsx", ".xlsm") and path.is_file()
            records = _records((workbook_rows if is_workbook else delimited_rows)(path, _known_columns), where)
    else:
        raise TypeError(f"Tasks are read from a path or a DataFrame, not a {type(source).__name__}.")
    return _tasks(list(records), where)


def _role(name: Any) -> str | None:
    cleaned = re.sub(r"[\s-]+", "_", str(name).strip().lower())
    return next((role for role, names in _NAMES.items() if cleaned in names), None)


def _known_columns(cells: list[Any]) -> int:
    roles = set(map(_role, cells)) - {None}
    return len(roles) if "prompt" in roles else 0


def _is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def _records(rows: list[Row], where: str) -> Iterable[tuple[int, Any]]:
    rows = [row for row in rows if not all(map(_is_blank, row[1]))]
    # A title such as "Question" can look like a header, so the row that names the most columns wins.
    named = [_known_columns(cells) for _, cells in rows[:50]]
    if not any(named):
        found = f" Its first row is: {', '.join(map(str, rows[0][1]))[:200]}." if rows else " It is empty."
        raise ValueError(f"{where} has no prompt column.{found} Name the columns: {_COLUMNS}.")
    start = named.index(max(named))
    header = ["" if _is_blank(name) else str(name).strip() for name in rows[start][1]]
    if repeated := [name for name in header if name and header.count(name) > 1]:
        raise ValueError(f"{where}, row {rows[start][0]}: two columns are named {repeated[0]!r}. Rename one.")
    width = max(index for index, name in enumerate(header) if name) + 1
    for number, cells in rows[start + 1 :]:
        if not all(map(_is_blank, cells[width:])):
            raise ValueError(
                f"{where}, row {number}: it has more cells than the header. Quote cells that hold the delimiter."
            )
        if [str(cell).strip() for cell in cells[:width]] != header[:width]:  # Joined files repeat their header.
            yield number, {name: cell for name, cell in zip(header, [*cells, *[None] * width], strict=False) if name}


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
    used = [role for role in _NAMES if role == "prompt" or any(not _is_blank(row[1].get(role)) for row in rows)]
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
        try:
            yield Task(name, prompt, target=fields["target"] if "target" in used else None, metadata=metadata)  # type: ignore[arg-type]
        except ValueError as error:
            raise ValueError(f"{where}, row {number}: {error}") from None
