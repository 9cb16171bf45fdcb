"""Many variants cannot be read as a curve. They are shown as rows of differences: findings first, the rest folded."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from corral_nb.reporting.table import Cell, Styled, Table
from corral_nb.results.formatting import number
from corral_nb.results.frame import LEVELS, with_short_model_names
from corral_nb.store.records import Condition

MANY_VARIANTS = 20
FEWEST_SHOWN, MOST_SHOWN = 5, 20
STYLES: dict[str, Any] = {"better": "good", "worse": "bad"}  # Of the decisions that are findings.


class Fold(NamedTuple):
    shown: list[str]
    rest: list[str]
    label: str  # What stands for the rest, if there is any.


def has_many_variants(conditions: Sequence[Condition]) -> bool:
    return len({condition.level for condition in conditions} - set(LEVELS)) >= MANY_VARIANTS


def fold(
    names: pd.Series, differences: pd.Series, is_found: pd.Series, *, fewest: int = FEWEST_SHOWN, most: int = MOST_SHOWN
) -> Fold:
    """Order a comparison's names: those with a finding first, then by their largest difference.

    The arguments go row for row, and a name may have a row for each model. If there are few findings, the largest
    other differences are shown too.
    """
    rows = pd.DataFrame({"name": names, "size": differences.abs().round(9), "is_found": is_found})
    ranked = rows.sort_values(["is_found", "size"], ascending=False, kind="stable").drop_duplicates("name")
    findings = int(ranked["is_found"].sum())
    count = min(max(findings, fewest), most)
    shown, rest = ranked["name"][:count].tolist(), ranked["name"][count:].tolist()
    differing = f"{findings - count:,}" if findings > count else "none"
    return Fold(shown, rest, f"{len(rest):,} more, {differing} shown to differ" if rest else "")


def is_finding(compared: pd.DataFrame) -> pd.Series:
    return compared["decision"].isin(list(STYLES))


def fold_levels(compared: pd.DataFrame, *, most: int = MOST_SHOWN) -> Fold:
    return fold(compared["level"], compared["difference"], is_finding(compared), most=most)


def differences_table(compared: pd.DataFrame, numbered: Mapping[int, str]) -> Table:
    """A row for each of these variants, and a column of differences for each model and format."""
    compared = with_short_model_names(compared)
    apart = [name for name in ("model", "format") if compared[name].nunique() > 1]
    columns: dict[str, dict[str, Cell]] = {}
    for row in compared.itertuples():
        heading = " / ".join(getattr(row, name) for name in apart) or "Against the baseline"
        cell = Styled(number(row.difference, signed=True), STYLES.get(row.decision, "quiet"))
        columns.setdefault(heading, {})[row.level] = cell
    rows = []
    for place, level in numbered.items():
        rows.append([f"{place}. {level}", *(cells.get(level, "") for cells in columns.values())])
    return Table(["Variant, less the baseline" if apart else "Variant", *columns], rows)
