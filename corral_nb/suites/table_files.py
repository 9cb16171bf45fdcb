"""Read a file as numbered rows of cells, as people really save them."""

from __future__ import annotations

import csv
import datetime
import io
import re
import zipfile
from collections.abc import Callable, Iterable
from itertools import chain, product
from pathlib import Path
from typing import Any

from corral_nb.files import json_rows, read_lines, read_text

Row = tuple[int, list[Any]]
KnownColumns = Callable[[list[Any]], int]  # How many known columns a row names; 0 if it is no header.


class NoValue(str):
    """A cell that shows an error such as #N/A, or a formula that was never computed."""


def delimited_rows(path: Path, known_columns: KnownColumns, encoding: str | None) -> list[Row]:
    """The delimiter is the one that gives a header. Guessing from the data goes wrong on prose."""
    text = read_text(path, encoding=encoding)
    declared = re.match(r"sep=(.)\r?\n", text)
    delimiters = declared[1] if declared else ",;\t|"
    first_lines = re.split(r"\r\n|\r|\n", text, maxsplit=50)[:50]

    def fit(delimiter: str, line: str) -> tuple[int, int]:
        cells = next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True), [])
        known = known_columns(cells)
        return known, len(cells) if known else 0

    delimiter, header = max(product(delimiters, first_lines), key=lambda pair: fit(*pair))
    padded = f"{delimiter} " in header
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, strict=True, skipinitialspace=padded)
    rows: list[Row] = []
    try:
        rows.extend(enumerate(([cell.replace("\r\n", "\n") for cell in cells] for cells in reader), 1))
    except csv.Error as error:
        raise ValueError(
            f"{path}, row {len(rows) + 1}: a quote is out of place ({error}). Put the whole cell in quotes, and "
            "double each quote inside it."
        ) from None
    return rows


def workbook_rows(path: Path, known_columns: KnownColumns) -> list[Row]:
    import openpyxl

    try:
        values = openpyxl.load_workbook(io.BytesIO(path.read_bytes()), data_only=True)
        typed = openpyxl.load_workbook(io.BytesIO(path.read_bytes()), read_only=True)
    except (zipfile.BadZipFile, KeyError):
        raise ValueError(f"{path} is no xlsx workbook. Save it as .xlsx or as CSV.") from None
    sheets = {
        sheet.title: _sheet_rows(sheet, typed[sheet.title])
        for sheet in values.worksheets
        if sheet.sheet_state == "visible"
    }
    with_tasks = [name for name, rows in sheets.items() if any(known_columns(cells) for _, cells in rows[:50])]
    if len(with_tasks) > 1:
        raise ValueError(f"{path} has tasks on several sheets ({', '.join(with_tasks)}). Keep one, or save one as CSV.")
    return sheets[with_tasks[0]] if with_tasks else next(iter(sheets.values()), [])


def _sheet_rows(values: Any, typed: Any) -> list[Row]:
    """Visit only the cells that hold something: formatting alone can stretch a sheet to a million rows."""
    typed.reset_dimensions()
    rows: dict[int, dict[int, str]] = {}
    for cell in chain.from_iterable(typed.iter_rows()):
        if cell.value is not None:
            shown = values.cell(cell.row, cell.column)
            has_no_value = shown.data_type == "e" or (
                cell.data_type == "f" and (shown.value, shown.data_type) == (None, "n")
            )
            text = NoValue(shown.value or cell.value) if has_no_value else _as_shown(shown)
            rows.setdefault(cell.row, {})[cell.column] = text
    for merged in values.merged_cells.ranges:
        if merged.min_col == merged.max_col:  # One value for several rows.
            text = rows.get(merged.min_row, {}).get(merged.min_col, "")
            for number in rows.keys() & range(merged.min_row, merged.max_row + 1):
                rows[number][merged.min_col] = text
    return [(number, [row.get(column + 1, "") for column in range(max(row))]) for number, row in rows.items()]


def _as_shown(cell: Any) -> str:
    """A cell as it reads on screen: 42 in the format 0000 was typed as 0042."""
    value, style = cell.value, cell.number_format
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    if isinstance(value, int | float):
        if "%" in re.sub(r'"[^"]*"|\\.', "", style):  # In quotes or after a backslash it is only a label.
            return f"{value * 100:.12g}%"
        digits = re.fullmatch(r"(0+)(?:\.(0+))?", style)
        if digits and round(value, places := len(digits[2] or "")) == value:
            return f"{value:0{len(digits[1]) + places + bool(places)}.{places}f}"
        return str(value) if isinstance(value, int) else f"{value:.15g}"
    text = "" if value is None else str(value)
    # Excel writes a control character, such as a carriage return, as _x000D_.
    return re.sub(r"_x(00[01][0-9A-Fa-f])_", lambda code: chr(int(code[1], 16)), text).replace("\r\n", "\n")


def json_records(path: Path, known_columns: KnownColumns, encoding: str | None) -> Iterable[tuple[int, Any]]:
    rows = json_rows(read_lines(path, encoding=encoding), path, lambda data: _unwrapped(data, known_columns, path))
    return [(row.number, row.value) for row in rows]


def _unwrapped(data: Any, known_columns: KnownColumns, path: Path) -> list[Any]:
    """The tasks in a list, under one key of an object, or in an object by their ids; or a task alone."""
    if not isinstance(data, dict):
        return data if isinstance(data, list) else [data]

    def holds_tasks(value: Any) -> bool:
        members = value.values() if isinstance(value, dict) else value
        return isinstance(value, list | dict) and any(
            isinstance(member, dict) and known_columns(list(member)) for member in members
        )

    keys = [key for key in data if holds_tasks(data[key])]
    if usual := [key for key in keys if key.lower() in ("tasks", "data", "items", "rows", "questions")]:
        return _unwrapped(data[usual[0]], known_columns, path)
    if known_columns([key for key in data if key not in keys]):  # One task, perhaps with examples.
        return [data]
    if holds_tasks(data) and all(isinstance(member, dict) for member in data.values()):
        return [{"id": key, **record} for key, record in data.items()]
    if len(keys) > 1:
        raise ValueError(f"{path} has tasks under several keys ({', '.join(keys)}). Keep one.")
    return _unwrapped(data[keys[0]], known_columns, path) if keys else [data]
