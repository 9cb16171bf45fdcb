"""Comparisons and recommendations, from a table with a row for each task and a column for each condition."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from corral_nb.analysis import stats
from corral_nb.analysis.frame import CONDITION
from corral_nb.analysis.stats import ALPHA, Paired

Condition = tuple[str, str, str]
Table = Mapping[Condition, np.ndarray]


def pairs_with(baseline: str, by: str, conditions: Sequence[Condition]) -> list[tuple[Condition, Condition]]:
    """Each condition beside the one that differs from it only in having the baseline."""
    if by not in CONDITION:
        raise ValueError(f"Cannot compare by {by!r}. Choose from: {', '.join(CONDITION)}.")
    axis = CONDITION.index(by)
    if baseline not in (choices := dict.fromkeys(each[axis] for each in conditions)):
        raise ValueError(f"No {by} {baseline!r} in these results. Choose from: {', '.join(choices)}.")
    pairs: Any = [(each, (*each[:axis], baseline, *each[axis + 1 :])) for each in conditions if each[axis] != baseline]
    return [(each, base) for each, base in pairs if base in conditions]


def compare(pairs: Sequence[tuple[Condition, Condition]], table: Table, original: Mapping[Any, Any]) -> pd.DataFrame:
    """`original` maps each condition to the first that has the same trials. Those are tested once."""
    tests = {(original[each], original[base]): Paired.of(table[each] - table[base]) for each, base in pairs}
    real = {pair: test for pair, test in tests.items() if pair[0] != pair[1] and test.tasks}
    adjusted = dict(zip(real, stats.holm([test.p for test in real.values()]), strict=True))
    rows = []
    for each, base in pairs:
        test = tests[pair := (original[each], original[base])]
        found = (
            [test.bound(ALPHA / 2), test.bound(1 - ALPHA / 2), test.p, adjusted[pair]]
            if pair in real
            else [math.nan] * 4
        )
        rows.append([*each, test.mean, *found, test.tasks])
    return pd.DataFrame(rows, columns=[*CONDITION, "difference", "low", "high", "p", "p_adjusted", "tasks"])


def recommend(cheapest_first: Sequence[Condition], table: Table, margin: float) -> tuple[str, float]:
    """The first level shown to be within the margin of every other; or `undecided`, and the tasks that would decide."""
    tail = ALPHA / max(1, len(cheapest_first) - 1)
    needed = math.inf
    for candidate in cheapest_first:
        differences = [table[candidate] - table[other] for other in cheapest_first if other != candidate]
        tests = [Paired.of(each) for each in differences]
        if np.isnan(table[candidate]).all() or not all(test.tasks for test in tests):
            continue
        if all(test.bound(tail) > -margin for test in tests):
            return candidate[2], math.nan
        sizes = [max(test.tasks + 1, stats.tasks_needed(_variance(each), test.mean + margin, tail))
                 for test, each in zip(tests, differences, strict=True)]  # fmt: skip
        needed = min(needed, max(sizes))
    return "undecided", needed if math.isfinite(needed) else math.nan


def _variance(differences: np.ndarray) -> float:
    """Padded, since a small study in which no task differs does not show that none ever will."""
    return Paired.of(differences).variance


def typical_variance(conditions: Sequence[Condition], table: Table) -> float:
    """The variance of per-task differences, averaged over all pairs of these conditions."""
    variances = [_variance(table[first] - table[second]) for first, second in combinations(conditions, 2)]
    known = [each for each in variances if not math.isnan(each)]
    return float(np.mean(known)) if known else math.nan
