"""Many variants cannot be read as a curve. They are shown as rows of differences: findings first, the rest folded."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from corral_nb.results.frame import LEVELS
from corral_nb.store.records import Condition

MANY_VARIANTS = 20
FEWEST_SHOWN, MOST_SHOWN = 5, 20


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
