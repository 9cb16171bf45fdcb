"""Trials as CSV and Parquet files: written so that a failure spares the old file, and read back."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from corral_nb.analysis.frame import COLUMNS
from corral_nb.suites.tables import delimited_rows

# Text that already has apostrophes before a formula gets one more, so that reading can always take one away.
_FORMULA = re.compile(r"'*([\t\r]|\s*[=+\-@])")


@contextlib.contextmanager
def replacing(path: Any) -> Iterator[Any]:
    """Where to write a draft that takes the file's place once it is whole. A stream or device is written directly."""
    if not isinstance(path, str | os.PathLike) or (os.path.exists(path) and not os.path.isfile(path)):
        yield path
        return
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: there is no folder {target.parent}. Make it first.")
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        draft = Path(folder, target.name)
        yield draft
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)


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
    names = [name.strip().lower() if name.strip().lower() in COLUMNS else _unguarded(name) for name in rows[start]]
    if twice := [name for name in names if name and names.count(name) > 1]:
        raise ValueError(f"{path} has two columns named {twice[0]}. Keep one.")
    body = {number: cells for number, cells in rows.items() if number > start and cells != rows[start]}
    for number, cells in body.items():
        if len(cells) != len(names):
            raise ValueError(f"{path}, row {number}: it has {len(cells)} cells, not {len(names)}. Mend or remove it.")
    frame = pd.DataFrame(list(body.values()), list(body), names, dtype=str).drop(columns="", errors="ignore")
    return pd.DataFrame({name: _read_column(str(name), cells) for name, cells in frame.items()})


def _read_column(name: str, cells: pd.Series) -> pd.Series:
    if name in ("score", "cost", "seconds"):
        cells = cells.str.replace(",", ".").str.strip()  # A decimal comma.
    cells = cells.map({text: _unguarded(text) for text in cells.unique() if text})
    numbers = pd.to_numeric(cells, errors="coerce").convert_dtypes()
    is_numeric = (numbers.astype(str) == cells)[cells.notna()].all()
    if name in COLUMNS:
        return pd.to_numeric(cells) if is_numeric and name == "repeat" else cells
    if set(cells.dropna().str.lower()) <= {"true", "false"}:
        return cells.map(lambda text: text.lower() == "true", na_action="ignore")
    return numbers if is_numeric else cells


def _known_columns(cells: list[Any]) -> int:
    names = {str(cell).strip().lower() for cell in cells}
    return len(names.intersection(COLUMNS)) if names >= {"task", "level", "score"} else 0


def _guarded(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def _unguarded(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text
