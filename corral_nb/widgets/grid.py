"""Results as a grid of tasks by levels, and the trials behind each cell."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from corral_nb.results.frame import TASK
from corral_nb.results.results import Results
from corral_nb.store.records import Condition

_ALIKE = 1e-9


@dataclass(frozen=True)
class Cell:
    score: float  # The mean of its trials that have one.
    trials: int

    @property
    def outcome(self) -> str:
        if math.isnan(self.score):
            return "unscored" if self.trials else "pending"
        return {0: "failed", 1: "passed"}.get(self.score, "partial")  # type: ignore[call-overload]


class Grid:
    """A row is a task in one model and format. With a single level, the columns are formats, or else models."""

    def __init__(self, results: Results, picked: dict[str, Any]) -> None:
        """`picked` keeps one model, format or repeat."""
        self.trials = results.trials
        conditions = pd.DataFrame(results.conditions, columns=Condition._fields)
        self.across = next((name for name in ("level", "format", "model") if conditions[name].nunique() > 1), "level")
        for name, value in picked.items():
            self.trials = self.trials[self.trials[name] == value]
            if name in conditions:
                conditions = conditions[conditions[name] == value]
        apart = [name for name in Condition._fields if name != self.across]
        self.tasks = pd.MultiIndex.from_tuples(results.grid.tasks, names=TASK)
        self.lines = pd.MultiIndex.from_frame(conditions[apart].drop_duplicates())
        self.columns: list[str] = list(conditions[self.across].unique())
        self._named = [index for index, name in enumerate(apart) if conditions[name].nunique() > 1]
        self._has_suites = self.tasks.get_level_values(0).nunique() > 1

        task = self.tasks.get_indexer(pd.MultiIndex.from_frame(self.trials[TASK]))
        self.row_of_trial = task * len(self.lines) + self.lines.get_indexer(
            pd.MultiIndex.from_frame(self.trials[apart])
        )
        column = pd.Index(self.columns).get_indexer(self.trials[self.across])
        self._cell_of_trial = self.row_of_trial * len(self.columns) + column
        scores = self.trials["score"]
        self._sizes, scored = self._add_up(None), self._add_up(scores.notna())
        self._means = self._add_up(scores.fillna(0)) / np.where(scored, scored, np.nan)
        highest, lowest = (extreme.reduce(self._means, axis=1, initial=np.nan) for extreme in (np.fmax, np.fmin))
        self.differs = highest - lowest > _ALIKE
        self.lacks_a_score = (self._sizes > scored).any(axis=1)

    def _add_up(self, weights: pd.Series | None) -> np.ndarray:
        shape = len(self.tasks) * len(self.lines), len(self.columns)
        return np.bincount(self._cell_of_trial, weights, math.prod(shape)).reshape(shape)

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

    def cells(self, row: int) -> list[Cell]:
        return [Cell(float(mean), int(size)) for mean, size in zip(self._means[row], self._sizes[row], strict=True)]

    def most_telling(self, row: int) -> int:
        """The first column whose score is not that of the columns before it; else the last that has a trial."""
        scored = np.flatnonzero(~np.isnan(self._means[row]))
        steps = scored[1:][abs(np.diff(self._means[row, scored])) > _ALIKE]
        return int(steps[0] if len(steps) else max(np.flatnonzero(self._sizes[row]), default=0))

    def contrast(self, row: int, column: int) -> int | None:
        """The nearest column with another score, and an earlier one before a later; else the nearest with a trial."""
        others = [*reversed(range(column)), *range(column + 1, len(self.columns))]
        differing = [each for each in others if abs(self._means[row, each] - self._means[row, column]) > _ALIKE]
        return next(iter(differing or [each for each in others if self._sizes[row, each]] or others), None)

    def pair(self, row: int, columns: list[int]) -> list[Any]:
        """A trial of each cell, or None. Among repeats, two that differ as the cells do."""
        sides = [self.trials[self._cell_of_trial == row * len(self.columns) + column] for column in columns]
        gain = self._means[row, columns[-1]] - self._means[row, columns[0]]
        if abs(gain) > _ALIKE:
            is_lower = [gain > 0, gain < 0]
            sides = [
                side.sort_values("score", ascending=low, kind="stable")
                for side, low in zip(sides, is_lower, strict=True)
            ]
        return [next(side.itertuples(), None) for side in sides]
