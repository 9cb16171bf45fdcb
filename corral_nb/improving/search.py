"""What both searches share: versions' trials on the open tasks. No sealed task gets here."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple

import pandas as pd

from corral_nb.improving.buyer import Buyer, Unfinished
from corral_nb.improving.documentation import Documentation, Versions
from corral_nb.reporting.notes import unscored_note
from corral_nb.results.results import Results
from corral_nb.study.study import Study
from corral_nb.suites.read_calls import read_calls
from corral_nb.suites.suite import Suite
from corral_nb.suites.task import Call, Task, calls_in


class Outcome(NamedTuple):
    """A scored trial."""

    task: Task
    score: float
    calls: list[Call]
    expected: list[Call] | None  # None if the target is no call.
    transcript: list[dict[str, Any]]

    @property
    def tools(self) -> set[str]:
        """Those that it exercises."""
        return {call.name for call in (*self.calls, *(self.expected or ()))}


Outcomes = dict[str, list[Outcome]]  # By task id.


class Search:
    def __init__(self, study: Study, documentation: Documentation, buyer: Buyer) -> None:
        """`study` has the open tasks alone."""
        self._study, self.documentation, self.buyer = study, documentation, buyer
        self.suite = study.suite
        self.tasks = {task.id: task for task in study.suite.tasks}
        self.log: list[dict[str, Any]] = []

    @cached_property
    def at_start(self) -> Outcomes:
        results = self.buyer.run(self._study, "the start")
        if results.trials["score"].isna().all():
            raise Unfinished(unscored_note(results))
        return outcomes_of(results, self.suite, self.suite.tasks)

    def run(self, versions: Versions, task_ids: Iterable[str], doing: str) -> Outcomes:
        level = self.documentation.variant(versions, "candidate")
        study = self._study.replace(suite=self.suite.select(task_ids), levels=level)
        return outcomes_of(self.buyer.run(study, doing), self.suite, study.suite.tasks)

    def note(self, tool: str, change: str, outcome: str, gains: pd.Series | None = None) -> None:
        figures = {"gain": math.nan, "tasks": 0} if gains is None else {"gain": gains.mean(), "tasks": len(gains)}
        self.log.append({"tool": tool, "change": change, **figures, "outcome": outcome})


def outcomes_of(results: Results, suite: Suite, tasks: Iterable[Task]) -> Outcomes:
    outcomes: Outcomes = {}
    by_id = {task.id: task for task in tasks}
    for trial in results.trials.dropna(subset="score").itertuples():
        task, transcript = by_id[trial.task], results.transcript(trial.key)
        outcome = Outcome(task, trial.score, calls_in(transcript), expected_calls(task, suite), transcript)
        outcomes.setdefault(task.id, []).append(outcome)
    return outcomes


def expected_calls(task: Task, suite: Suite) -> list[Call] | None:
    try:
        return read_calls(task, suite.tools_for(task))
    except ValueError:
        return None


def exercising(outcomes: Outcomes, tool: str) -> list[str]:
    return [task for task, trials in outcomes.items() if any(tool in trial.tools for trial in trials)]


def gains_of(after: Outcomes, before: Outcomes, task_ids: Iterable[str]) -> pd.Series:
    """For each of these tasks that had a score. One that has none now counts as 0."""

    def mean(trials: list[Outcome]) -> float:
        return sum(trial.score for trial in trials) / max(len(trials), 1)

    gains = {task: mean(after.get(task, [])) - mean(before[task]) for task in task_ids if task in before}
    return pd.Series(gains, dtype=float)


def is_gain(gains: pd.Series) -> bool:
    """At least one standard error above 0: one task gained and none lost will do, two gained and one lost will not."""
    return bool(gains.sum() > 1e-9 and gains.sum() ** 2 >= (gains**2).sum() - 1e-9)
