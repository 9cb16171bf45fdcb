"""Each condition's mean score with its interval, and what a trial of it used."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from corral_nb.results import measures, stats
from corral_nb.results.frame import CONDITION, USAGE
from corral_nb.results.grid import Grid
from corral_nb.results.inference import POOLED
from corral_nb.store.records import Condition

_COLUMNS = [*CONDITION, "score", "low", "high", "tasks", "trials", "unscored", *USAGE]


def summarize(grid: Grid, *, strict: bool, pool: Sequence[str] = (), tasks: Any = slice(None)) -> pd.DataFrame:
    """A row for each condition, on the tasks at these positions.

    A row that pools models or formats has only the tasks on which all of them have a score. Otherwise a level would
    look good wherever the weakest model had stopped early or not been run.
    """
    trials = grid.trials
    means, repeats = grid.mean(measures.scores(trials, strict=strict)), grid.count(trials["score"].notna())
    usage = [grid.overall_mean(measures.usage(trials, name), tasks) for name in USAGE]
    originals = grid.originals(tasks)
    not_run = np.full(len(grid.tasks), math.nan)
    rows, twins, groups = [], [], []
    for labels, parts in _pools(grid, pool, tasks).items():
        task_means = np.mean([means.get(part, not_run)[tasks] for part in parts], axis=0)
        scored = ~np.isnan(task_means)
        present = [part for part in parts if part in means]
        counts = np.sum([repeats[part][tasks] for part in present], axis=0)
        finished = int(sum(grid.finished[part][tasks].sum() for part in present))
        group_means = grid.by_group(task_means, tasks)
        known = ~np.isnan(group_means)
        score = group_means[known].mean() if known.any() else math.nan
        interval = stats.mean_interval(group_means[known], _repeats_by_group(grid, counts * scored, tasks)[known])
        groups.append(int(known.sum()))
        used = [np.mean([by_condition[part] for part in present]) for by_condition in usage]
        rows.append([*labels, score, *interval, int(scored.sum()), finished, finished - int(counts.sum()), *used])
        same_as = {_twin(part, originals[part]) for part in present}
        twins.append(same_as.pop() if len(same_as) == 1 else None)
    summary = pd.DataFrame(rows, columns=_COLUMNS).assign(same_as=pd.Series(twins, dtype=object))
    return summary.assign(groups=groups) if grid.has_groups else summary


def _repeats_by_group(grid: Grid, counts: np.ndarray, tasks: Any) -> np.ndarray:
    """The most independent trials that each group's mean can be worth. `counts` has each task's trials.

    It is the root of its trials: a small sample can lack the rare group that fails whole, and then looks too even.
    """
    if not grid.has_groups:
        return counts
    scored_tasks = np.bincount(grid.group_of_task[tasks], counts > 0)
    return np.sqrt(scored_tasks / grid.by_group(1 / np.where(counts > 0, counts, math.nan), tasks))


def _pools(grid: Grid, pool: Sequence[str], tasks: Any) -> dict[Condition, list[Condition]]:
    """The labels of each row, and the conditions that it averages, whether or not they were run."""
    if not pool:
        return {condition: [condition] for condition in grid.conditions}
    pooled = dict.fromkeys(pool, POOLED)
    run = [condition for condition in grid.conditions if grid.finished[condition][tasks].any()]
    lines = dict.fromkeys(condition._replace(level="") for condition in run)
    pools = {}
    for labels in dict.fromkeys(condition._replace(**pooled) for condition in run):
        at_this_level = [line._replace(level=labels.level) for line in lines]
        pools[labels] = [condition for condition in at_this_level if condition._replace(**pooled) == labels]
    return pools


def _twin(condition: Condition, original: Condition) -> str | None:
    """The earlier level of the same model and format that has the very same trials."""
    is_twin = original != condition and original._replace(level=condition.level) == condition
    return original.level if is_twin else None
