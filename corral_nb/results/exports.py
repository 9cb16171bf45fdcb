"""Trials as CSV and Parquet files: written so that a failure spares the old file, and read back."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import pandas as pd

from corral_nb.files import replacing
from corral_nb.results.frame import COLUMNS, MEASURES
from corral_nb.suites.table_files import delimited_rows

# Text that already has apostrophes before a formula gets one more, so that reading can always take one away.
_FORMULA = re.compile(r"'*([\t\r]|\s*[=+\-@])")


def write_csv(trials: pd.DataFrame, path: Any) -> None:
    texts = {name: column.map(_guarded) for name, column in trials.select_dtypes(exclude=["number", "bool"]).items()}
    with replacing(path) as draft:
        trials.assign(**texts).rename(columns=_guarded).to_csv(draft, index=False, encoding="utf-8-sig")


def write_parquet(trials: pd.DataFrame, path: Any) -> None:
    with replacing(path) as draft:
        trials.to_parquet(draft, index=False)


def read_parquet(path: Path) -> pd.DataFrame:
    try:
        return pd.read_parquet(path)
    except ValueError as error:
        raise ValueError(f"{path} is no whole Parquet file ({error}). Export it again.") from None


def read_csv(path: Path) -> pd.DataFrame:
    """Also as a spreadsheet saves it again. Ids stay text, so 007 and NA are tasks. Rows keep the file's numbers."""
    rows = {number: cells for number, cells in delimited_rows(path, _known_columns, None) if "".join(cells).strip()}
    start = next((number for number, cells in rows.items() if _known_columns(cells)), None)
    if start is None:
        raise ValueError(f"{path} has no row that names the columns task, level and score. Add one, or export again.")
    names = [_column_name(cell) for cell in rows[start]]
    if twice := [name for name in names if name and names.count(name) > 1]:
        raise ValueError(f"{path} has two columns named {twice[0]}. Keep one.")
    body = {number: cells for number, cells in rows.items() if number > start and cells != rows[start]}
    for number, cells in body.items():
        if len(cells) != len(names):
            raise ValueError(f"{path}, row {number}: it has {len(cells)} cells, not {len(names)}. Mend or remove it.")
    frame = pd.DataFrame(list(body.values()), list(body), names, dtype=str).drop(columns="", errors="ignore")
    for name, cells in frame.filter([name for name in MEASURES if name.endswith("_tokens")]).items():
        if len(grouped := cells[cells.str.fullmatch(r"\s*\d{1,3}\.\d{3}\s*")]):
            raise ValueError(
                f"{path}, row {grouped.index[0]}: {grouped.iloc[0]} in {name} may mean thousands. Write whole numbers."
            )
    return pd.DataFrame({name: _read_column(str(name), cells) for name, cells in frame.items()})


def _read_column(name: str, cells: pd.Series) -> pd.Series:
    if name in ("score", *MEASURES):
        cells = cells.mask(cells.str.strip().str.lower().isin(["", "na", "n/a", "nan"]))
        return cells.str.replace(",", ".") if name in ("score", "cost", "seconds") else cells  # A decimal comma.
    cells = cells.map({text: _unguarded(text) for text in cells.unique() if text})
    numbers, known = pd.to_numeric(cells, errors="coerce").convert_dtypes(), cells.notna()
    if name == "repeat" and numbers[known].notna().all():
        return numbers
    if name in COLUMNS or not known.any():
        return cells
    if set(cells[known].str.lower()) <= {"true", "false"}:
        return cells.map(lambda text: text.lower() == "true", na_action="ignore")
    return numbers if (numbers[known].astype(str) == cells[known]).all() else cells


def _column_name(cell: str) -> str:
    ours = cell.strip().lower().replace(" ", "_")
    return ours if ours in COLUMNS else _unguarded(cell)


def _known_columns(cells: list[str]) -> int:
    names = set(map(_column_name, cells))
    return len(names.intersection(COLUMNS)) if names >= {"task", "level", "score"} else 0


def _guarded(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def _unguarded(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text
