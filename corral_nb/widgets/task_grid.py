"""Results as a grid of tasks by levels, and the trials behind each cell."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from corral_nb.reporting import many_variants
from corral_nb.reporting.results import Results
from corral_nb.reporting.table import Table
from corral_nb.results.frame import TASK, compared_axis
from corral_nb.store.records import CUT_SHORT, Condition

MOST_VARIANTS_SHOWN = 11
MOST_DRAWS_SHOWN = 10
_ALIKE = 1e-9


@dataclass(frozen=True)
class GridCell:
    score: float  # The mean of its trials that have one.
    trials: int
    cut_short: int

    @property
    def outcome(self) -> str:
        if math.isnan(self.score):
            return "unscored" if self.trials else "pending"
        if self.score == 0:
            return "cut" if self.cut_short else "failed"
        return "passed" if self.score == 1 else "partial"


class TaskGrid:
    """A row is a task in one model and format. With a single level, the columns are formats, or else models."""

    def __init__(self, results: Results, picked: dict[str, Any]) -> None:
        """`picked` keeps one model, format or repeat."""
        self.trials = results.trials
        conditions = pd.DataFrame(results.conditions, columns=Condition._fields)
        self.across = compared_axis(results.conditions)
        for name, value in picked.items():
            self.trials = self.trials[self.trials[name] == value]
            if name in conditions:
                conditions = conditions[conditions[name] == value]
        apart = [name for name in Condition._fields if name != self.across]
        self.tasks = pd.MultiIndex.from_tuples(results.grid.tasks, names=TASK)
        self.lines = pd.MultiIndex.from_frame(conditions[apart].drop_duplicates())
        self.columns: list[str] = list(conditions[self.across].unique())
        self.unfolded = len(self.columns)  # The first so many columns are shown at first.
        self.noun = "draw" if results.kind == "ablation" else self.across  # What a column is.
        self.is_ranked = results.kind != "ablation" and many_variants.has_many_variants(results.conditions)
        if results.kind == "ablation":
            self.unfolded = min(self.unfolded, MOST_DRAWS_SHOWN)
        if self.is_ranked:
            self.baseline = results.baseline()
            self._compared = results.compare(self.baseline)
            fold = many_variants.fold_levels(self._compared, most=MOST_VARIANTS_SHOWN)
            ranked = [self.baseline, *fold.shown, *fold.rest]
            self.columns = sorted(self.columns, key=lambda level: ranked.index(level) if level in ranked else math.inf)
            self.unfolded = min(1 + len(fold.shown), len(self.columns))
        self._named = [index for index, name in enumerate(apart) if conditions[name].nunique() > 1]
        self._has_suites = self.tasks.get_level_values(0).nunique() > 1

        task_of_trial = self.tasks.get_indexer(pd.MultiIndex.from_frame(self.trials[TASK]))
        line_of_trial = self.lines.get_indexer(pd.MultiIndex.from_frame(self.trials[apart]))
        self.row_of_trial = task_of_trial * len(self.lines) + line_of_trial
        self.column_of_trial = pd.Index(self.columns).get_indexer(self.trials[self.across])
        self._cell_of_trial = self.row_of_trial * len(self.columns) + self.column_of_trial
        scores = self.trials["score"]
        self._sizes, scored = self.add_up(np.ones(len(scores))), self.add_up(scores.notna())
        self._means = self.add_up(scores.fillna(0)) / np.where(scored, scored, np.nan)
        self._cut_short = self.add_up(self.trials["status"].isin([*CUT_SHORT, "max_steps"]))
        self.has_run = self._sizes.sum(axis=1) > 0
        self.has_cut_short = self._cut_short.any()

    def differences(self, columns: list[int]) -> Table:
        """With many variants: a numbered row for each of these columns, with its difference from the baseline."""
        numbered = {column: self.columns[column] for column in columns if self.columns[column] != self.baseline}
        return many_variants.differences_table(self._compared, numbered)

    def headings(self, columns: list[int]) -> list[str]:
        """Many variants' names do not fit over their columns, so they have the numbers of their rows."""
        if not self.is_ranked:
            return self.names_of(columns)
        return ["base" if self.columns[column] == self.baseline else str(column) for column in columns]

    def add_up(self, of_trials: Any) -> np.ndarray:
        """From a number for each trial to their sum in each cell."""
        shape = len(self.tasks) * len(self.lines), len(self.columns)
        return np.bincount(self._cell_of_trial, of_trials, math.prod(shape)).reshape(shape)

    def differs(self, columns: Sequence[int]) -> np.ndarray:
        """For each row, whether its scores differ among these columns."""
        means = self._means[:, list(columns)]
        return np.fmax.reduce(means, axis=1, initial=np.nan) - np.fmin.reduce(means, axis=1, initial=np.nan) > _ALIKE

    def directions(self, before: int, after: int) -> np.ndarray:
        """For each row: 1 if its score is higher in the second column, -1 if it is lower, and else 0."""
        gain = self._means[:, after] - self._means[:, before]
        return (gain > _ALIKE).astype(int) - (gain < -_ALIKE)

    def could_differ(self, columns: Sequence[int]) -> np.ndarray:
        """For each row, whether two of these columns have a score."""
        return np.isfinite(self._means[:, list(columns)]).sum(axis=1) > 1

    def names_of(self, columns: Sequence[int]) -> list[str]:
        return [self.columns[column] for column in columns]

    def count_tasks(self, rows: np.ndarray) -> int:
        """A task counts once, in however many models and formats it stands."""
        return len(np.unique(rows // len(self.lines))) if len(rows) else 0

    def name(self, row: int) -> tuple[Any, ...]:
        """Its suite, its task and its line, which stay the same when the grid is made again."""
        task, line = divmod(row, len(self.lines))
        return *self.tasks[task], self.lines[line]

    def find(self, name: tuple[Any, ...]) -> int | None:
        """That row, or else another of its task."""
        if name[:2] not in self.tasks or self.lines.empty:
            return None
        line = self.lines.get_loc(name[2]) if name[2] in self.lines else 0
        return int(self.tasks.get_loc(name[:2]) * len(self.lines) + line)

    def scope(self, row: int) -> str:
        """What tells this row from others of its task."""
        suite, _, line = self.name(row)
        suites = [suite] if self._has_suites else []
        return " / ".join([*suites, *(line[index] for index in self._named)])

    @cached_property
    def name_width(self) -> int:
        """In characters, and the same for all rows, so that columns stand still while the grid scrolls."""
        scopes = [len(self.scope(row)) for row in range(len(self.lines))]
        return min(30, max(map(len, self.tasks.get_level_values(1))) + max(scopes) + 3)

    def cells(self, row: int) -> list[GridCell]:
        figures = zip(self._means[row], self._sizes[row], self._cut_short[row], strict=True)
        return [GridCell(float(mean), int(size), int(cut_short)) for mean, size, cut_short in figures]

    def most_telling(self, row: int) -> int:
        """The first column whose score is not that of the columns before it; else the last that has a trial."""
        scored = np.flatnonzero(~np.isnan(self._means[row]))
        steps = scored[1:][abs(np.diff(self._means[row, scored])) > _ALIKE]
        return int(steps[0] if len(steps) else max(np.flatnonzero(self._sizes[row]), default=0))

    def contrast(self, row: int, column: int) -> int | None:
        """The nearest column with another score, and an earlier one before a later; else the nearest with a trial."""
        if self.is_ranked and column:  # Neighbours have nothing in common but the baseline.
            return 0
        others = [*reversed(range(column)), *range(column + 1, len(self.columns))]
        differing = [other for other in others if abs(self._means[row, other] - self._means[row, column]) > _ALIKE]
        with_trials = [other for other in others if self._sizes[row, other]]
        return next(iter(differing or with_trials or others), None)

    def trials_to_compare(self, row: int, columns: list[int], sought: np.ndarray) -> list[Any]:
        """A trial of each cell, or None. Among repeats, one that is `sought`; else two that differ as the cells do."""
        gain = self._means[row, columns[-1]] - self._means[row, columns[0]]
        trials = []
        for column, is_lower in zip(columns, (gain > 0, gain < 0), strict=False):
            in_cell = self._cell_of_trial == row * len(self.columns) + column
            repeats = self.trials[in_cell & sought] if (in_cell & sought).any() else self.trials[in_cell]
            if abs(gain) > _ALIKE:
                repeats = repeats.sort_values("score", ascending=is_lower, kind="stable")
            trials.append(next(repeats.itertuples(), None))
        return trials
