"""Read a file as numbered rows of cells, as people really save them."""

from __future__ import annotations

import csv
import datetime
import io
import json
import re
import zipfile
from collections.abc import Callable, Iterable
from itertools import product
from pathlib import Path
from typing import Any

from corral_nb.text_files import read_text

Row = tuple[int, list[Any]]
KnownColumns = Callable[[list[Any]], int]  # How many known columns a row names; 0 if it is no header.


def delimited_rows(path: Path, known_columns: KnownColumns) -> list[Row]:
    """The delimiter is the one that gives a header. Guessing from the data goes wrong on prose."""
    text = read_text(path)
    declared = re.match(r"sep=(.)\r?\n", text)
    delimiters = declared[1] if declared else ",;\t|"
    first_lines = re.split(r"\r\n|\r|\n", text, maxsplit=50)[:50]

    def fit(delimiter: str, line: str) -> tuple[int, int]:
        cells = next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True), [])
        return (known := known_columns(cells)), len(cells) * bool(known)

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
        values, formulas = (
            openpyxl.load_workbook(io.BytesIO(path.read_bytes()), data_only=each) for each in (True, False)
        )
    except (zipfile.BadZipFile, KeyError):
        raise ValueError(f"{path} is no xlsx workbook. Save it as .xlsx or as CSV.") from None
    sheets = [sheet for sheet in values.worksheets if sheet.sheet_state == "visible"]
    with_tasks = [
        sheet
        for sheet in sheets
        if any(known_columns(list(row)) for row in sheet.iter_rows(max_row=50, values_only=True))
    ]
    if len(with_tasks) > 1:
        names = ", ".join(sheet.title for sheet in with_tasks)
        raise ValueError(f"{path} has tasks on several sheets ({names}). Keep one, or save one as CSV.")
    sheet = (with_tasks or sheets)[0]
    for row in formulas[sheet.title].iter_rows():
        for cell in row:
            shown = sheet[cell.coordinate]
            if shown.data_type == "e" or (cell.data_type == "f" and shown.value is None and shown.data_type == "n"):
                raise ValueError(
                    f"{path}, row {cell.row}: the formula in {cell.coordinate} has no value. Type the value in."
                )
    for merged in list(sheet.merged_cells.ranges):
        if merged.min_col == merged.max_col:  # One value for several rows.
            sheet.unmerge_cells(str(merged))
            for number in range(merged.min_row + 1, merged.max_row + 1):
                sheet.cell(number, merged.min_col).value = sheet.cell(merged.min_row, merged.min_col).value
    return [(number, [_as_shown(cell) for cell in row]) for number, row in enumerate(sheet.iter_rows(), 1)]


def _as_shown(cell: Any) -> str:
    """A cell as it reads on screen: 42 in the format 0000 was typed as 0042."""
    value, style = cell.value, cell.number_format
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    if isinstance(value, int | float):
        if style.endswith("%"):
            return f"{value * 100:.12g}%"
        digits = re.fullmatch(r"(0+)(?:\.(0+))?", style)
        if digits and round(value, places := len(digits[2] or "")) == value:
            return f"{value:0{len(digits[1]) + places + bool(places)}.{places}f}"
        return str(value) if isinstance(value, int) else f"{value:.15g}"
    return "" if value is None else str(value)


def json_records(path: Path) -> Iterable[tuple[int, Any]]:
    text = read_text(path)
    try:
        data = json.loads(text)
    except json.JSONDecodeError as whole:
        if text.lstrip().startswith("[") or re.match(r"\s*\{\s*\n", text):
            raise ValueError(f"{path}, line {whole.lineno}: this is no valid JSON ({whole.msg}). Mend it.") from None
        records = []
        for number, line in enumerate(re.split(r"\r\n|\r|\n", text), 1):
            try:
                records += [(number, json.loads(line))] if line.strip() else []
            except json.JSONDecodeError as error:
                raise ValueError(f"{path}, row {number}: this is no valid JSON ({error.msg}). Mend it.") from None
        return records
    if isinstance(data, dict):
        wrapped = [data[key] for key in data if key.lower() in ("tasks", "data", "items", "rows", "questions")]
        data = wrapped[0] if wrapped else data
    if isinstance(data, dict) and data and all(isinstance(each, dict) for each in data.values()):
        data = [{"id": key, **record} for key, record in data.items()]
    return enumerate(data if isinstance(data, list) else [data], 1)
