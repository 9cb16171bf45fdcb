"""Trials of rewritten tools on the open tasks, and a log of what was tried."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import pandas as pd

from corral_nb.improving.editable_tools import Documentation, Versions
from corral_nb.improving.scored_trials import ScoredTrial, TrialsByTask, trials_by_task
from corral_nb.improving.steps import Steps
from corral_nb.study.plan import Plan
from corral_nb.study.study import Study


class Search:
    """`study` has the open tasks alone, and `first` is its plan, which the work has run."""

    def __init__(self, study: Study, documentation: Documentation, steps: Steps, first: Plan) -> None:
        self._study, self.documentation, self.steps, self._first = study, documentation, steps, first
        self.suite = study.suite
        self.tasks = {task.id: task for task in study.suite.tasks}
        self.log: list[dict[str, Any]] = []

    @cached_property
    def at_start(self) -> TrialsByTask:
        return trials_by_task(self.steps.execute(self._first, "the start"), self.suite, self.suite.tasks)

    def run(self, versions: Versions, task_ids: Iterable[str], doing: str) -> TrialsByTask:
        level = self.documentation.variant(versions, "candidate")
        study = self._study.replace(suite=self.suite.select(task_ids), levels=level)
        return trials_by_task(self.steps.execute(study.plan("search"), doing), self.suite, study.suite.tasks)

    def baseline(self, versions: Versions, task_ids: Iterable[str]) -> TrialsByTask:
        """What a further change is measured against, so that it is not blamed for another tool's."""
        return self.run(versions, task_ids, "the changes so far") if versions else self.at_start

    def note(self, tool: str, change: str, outcome: str, gains: pd.Series | None = None) -> None:
        figures = {"gain": math.nan, "tasks": 0} if gains is None else {"gain": gains.mean(), "tasks": len(gains)}
        self.log.append({"tool": tool, "change": change, **figures, "outcome": outcome})

    def undo(self) -> None:
        """Note that the changes kept so far are given up."""
        for row in self.log:
            if row["outcome"] == "kept":
                row["outcome"] = "undone"


def gains_of(after: TrialsByTask, before: TrialsByTask, task_ids: Iterable[str]) -> pd.Series:
    """For each of these tasks that had a score. One that has none now counts as 0."""

    def mean(trials: list[ScoredTrial]) -> float:
        return sum(trial.score for trial in trials) / max(len(trials), 1)

    gains = {task: mean(after.get(task, [])) - mean(before[task]) for task in task_ids if task in before}
    return pd.Series(gains, dtype=float)


def is_gain(gains: pd.Series) -> bool:
    """At least one standard error above 0: one task gained and none lost will do, two gained and one lost will not."""
    return bool(gains.sum() > 1e-9 and gains.sum() ** 2 >= (gains**2).sum() - 1e-9)
