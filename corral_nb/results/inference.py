"""Comparisons and recommendations, from a value for each task and condition.

Every comparison is a contrast: one number for each task, whose mean is tested. Pooling averages several contrasts
within each task, and an interaction subtracts one from another, so all of them stay paired on tasks.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from corral_nb.results import stats
from corral_nb.results.frame import CONDITION, names_of
from corral_nb.results.grid import Grid, PerTask
from corral_nb.results.stats import ALPHA, Paired, Unbounded
from corral_nb.store.records import Condition

POOLED = "all"
Test = Callable[[np.ndarray], Paired | Unbounded]


class Contrast(NamedTuple):
    labels: dict[str, str]  # The first columns of its row.
    plus: tuple[Condition, ...]
    minus: tuple[Condition, ...]

    def values(self, means: PerTask) -> np.ndarray:
        return np.sum([means[term] for term in self.plus], 0) - np.sum([means[term] for term in self.minus], 0)

    def terms(self, originals: Mapping[Condition, Condition]) -> tuple[tuple[Condition, int], ...]:
        """What is left of it once conditions with the same trials have cancelled."""
        signs = Counter(originals[term] for term in self.plus)
        signs.subtract(originals[term] for term in self.minus)
        return tuple(sorted((term, sign) for term, sign in signs.items() if sign))


def require_among(conditions: Sequence[Condition], by: str, name: str) -> None:
    if name not in (choices := names_of(conditions, by)):
        raise ValueError(f"No {by} {name!r} in these results. Choose from: {', '.join(choices)}.")


def axes_to_pool(pool: str | Sequence[str] | None, compared: Sequence[str]) -> list[str]:
    axes = [pool] if isinstance(pool, str) else list(pool or [])
    choices = [name for name in CONDITION if name not in compared]
    if wrong := [name for name in axes if name not in choices]:
        raise ValueError(
            f"Cannot pool over {wrong[0]!r} here. Choose from: {', '.join(choices)}. "
            "Tasks, and so suites, are pooled unless `within` parts them."
        )
    return axes


def differences(conditions: Sequence[Condition], by: str, baseline: str) -> list[Contrast]:
    """Each condition less the one that differs from it only in having the baseline."""
    require_among(conditions, by, baseline)
    contrasts, present = [], set(conditions)
    for condition in conditions:
        labels = dict(zip(CONDITION, condition, strict=True))
        base = Condition(**{**labels, by: baseline})
        if base != condition and base in present:
            contrasts.append(Contrast(labels, (condition,), (base,)))
    return contrasts


def interactions(gains: Sequence[Contrast], by: str) -> list[Contrast]:
    """For each two models or formats, the later one's gain less the earlier one's."""
    alike: dict[tuple[str, ...], list[Contrast]] = {}
    for gain in gains:
        alike.setdefault(tuple(gain.labels[name] for name in CONDITION if name != by), []).append(gain)
    return [
        Contrast({**later.labels, "versus": earlier.labels[by]}, later.plus + earlier.minus, later.minus + earlier.plus)
        for group in alike.values()
        for earlier, later in combinations(group, 2)
    ]


def estimate(
    contrasts: Sequence[Contrast],
    grid: Grid,
    means: PerTask,
    test: Test,
    *,
    within: str | None,
    pool: Sequence[str],
    filled: Mapping[str, PerTask],
) -> pd.DataFrame:
    """A row for each contrast, or pool of them, in each subset of tasks. Holm's adjustment spans the rows.

    Each of the `filled` means gives a column of its own, with the difference that it would show.
    """
    pools: dict[tuple[str, ...], list[Contrast]] = {}
    for contrast in contrasts:
        labels = tuple(POOLED if name in pool else label for name, label in contrast.labels.items())
        pools.setdefault(labels, []).append(contrast)
    subsets: Mapping[str, Any] = grid.subsets(within) if within else {"": slice(None)}
    rows, tests = [], []
    p_values: dict[Any, float] = {}  # Rows that rest on the same trials are one test.
    for subset, tasks in subsets.items():
        originals = grid.originals(tasks)
        for labels, parts in pools.items():
            values = np.array([part.values(means)[tasks] for part in parts])
            by_task = _mean_of_parts(values)
            found = test(grid.by_group(by_task, tasks))
            row: dict[str, Any] = dict(zip(parts[0].labels, labels, strict=True))
            row.update(subset=subset, difference=found.mean, tasks=np.sum(~np.isnan(by_task)), groups=found.tasks)
            terms = tuple(part.terms(originals) for part in parts)
            if found.tasks and any(terms):
                row.update(low=found.bound(ALPHA / 2), high=found.bound(1 - ALPHA / 2), p=found.p)
                p_values[subset, terms] = found.p
            for name, other in filled.items():
                if_filled = _mean_of_parts(np.array([part.values(other)[tasks] for part in parts]))
                row[name] = test(grid.by_group(if_filled, tasks)).mean
            if pool:
                row["weights"] = _weights(parts, values, pool)
            rows.append(row)
            tests.append((subset, terms))
    adjusted = dict(zip(p_values, stats.holm(list(p_values.values())), strict=True))
    columns = [*(contrasts[0].labels if contrasts else CONDITION), "difference", "low", "high", "p", "p_adjusted"]
    sizes = ["tasks", "groups"] if grid.has_groups else ["tasks"]
    frame = pd.DataFrame(rows, columns=[*columns, *sizes, *filled])
    frame["p_adjusted"] = np.array([adjusted.get(identity, math.nan) for identity in tests], float)
    if pool:
        frame["weights"] = [row["weights"] for row in rows]
    if within:
        frame.insert(0, subset_column(within), [row["subset"] for row in rows])
    return frame


def subset_column(within: str) -> str:
    """The name of the column for `within`, kept apart from a comparison's own columns."""
    figures = ["difference", "low", "high", "p", "p_adjusted", "tasks", "groups", "weights", "decision"]
    return f"metadata_{within}" if within in [*CONDITION, "versus", *figures] else within


def _mean_of_parts(values: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return np.nansum(values, axis=0) / np.sum(~np.isnan(values), axis=0)


def _weights(parts: Sequence[Contrast], values: np.ndarray, pool: Sequence[str]) -> str:
    """Tasks count equally, and so do the parts that a task has. A part that lacks tasks thus counts for less."""
    present = ~np.isnan(values)
    shares = (present / np.maximum(present.sum(axis=0), 1)).sum(axis=1) / max(present.any(axis=0).sum(), 1)
    if np.allclose(shares, 1 / len(parts)):
        return f"1/{len(parts)} each"
    names = [" / ".join(part.labels[name] for name in pool) for part in parts]
    return ", ".join(f"{name} {share:.0%}" for name, share in zip(names, shares, strict=True))


def recommend(
    cheapest_first: Sequence[Condition], grid: Grid, means: PerTask, margin: float, *, worst: PerTask, best: PerTask
) -> tuple[str, float]:
    """The first level shown to be within the margin of every other; or `undecided`, and the tasks that would decide.

    `worst` and `best` count unscored trials as 0 and as 1. A level must pass with its own at worst and the others'
    at best. If it passes only without them, a dearer level may not be the cheapest, so none is named.
    """
    tail = ALPHA / max(1, len(cheapest_first) - 1)
    needed = math.inf
    for candidate in cheapest_first:
        others = [other for other in cheapest_first if other != candidate]
        tests = [grid.paired(means[candidate], means[other]) for other in others]
        if np.isnan(means[candidate]).all() or not all(test.tasks for test in tests):
            continue
        if all(test.bound(tail) > -margin for test in tests):
            is_safe = all(grid.paired(worst[candidate], best[other]).bound(tail) > -margin for other in others)
            return (candidate.level if is_safe else "undecided"), math.nan
        sizes = [max(test.tasks + 1, stats.tasks_needed(test.variance, test.mean + margin, tail)) for test in tests]
        needed = min(needed, max(sizes))
    return "undecided", needed if math.isfinite(needed) else math.nan


def typical_variance(conditions: Sequence[Condition], grid: Grid) -> float:
    """The variance of per-task differences, averaged over all pairs of these conditions.

    It is padded, since a small study in which no task differs does not show that none ever will.
    """
    pairs = combinations([grid.scores[condition] for condition in conditions], 2)
    variances = [grid.paired(first, second).variance for first, second in pairs]
    known = [variance for variance in variances if not math.isnan(variance)]
    return float(np.mean(known)) if known else math.nan
