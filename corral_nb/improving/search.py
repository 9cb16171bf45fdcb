"""What both searches share: trials of edited tools on the open tasks, as one run."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple

import pandas as pd

from corral_nb.improving.editable_tools import Documentation, Versions
from corral_nb.models.completion import Completion
from corral_nb.models.faults import ProviderFault
from corral_nb.reporting.notes import unscored_note
from corral_nb.reporting.results import Results
from corral_nb.study.estimate import estimate
from corral_nb.study.plan import Plan
from corral_nb.study.run import Run
from corral_nb.study.study import Study
from corral_nb.suites.suite import Suite
from corral_nb.suites.task import Call, Task
from corral_nb.suites.transcript import Transcript


class Unfinished(Exception):
    """A run stopped early, for this reason."""


class ScoredTrial(NamedTuple):
    task: Task
    score: float
    calls: list[Call]
    expected: list[Call] | None  # None if the target is no call.
    transcript: Transcript

    @property
    def tools(self) -> set[str]:
        """Those that it called, or should have."""
        return {call.name for call in (*self.calls, *(self.expected or ()))}


TrialsByTask = dict[str, list[ScoredTrial]]  # By task id.


class Search:
    """`study` has the open tasks alone, and `work` has run it as its first plan.

    `refusal` is raised in place of a plan that has a new trial to pay for.
    """

    def __init__(self, study: Study, documentation: Documentation, work: Run, refusal: str | None) -> None:
        self._study, self.documentation, self._work, self._refusal = study, documentation, work, refusal
        self.suite = study.suite
        self.tasks = {task.id: task for task in study.suite.tasks}
        self.log: list[dict[str, Any]] = []
        self.first_results = work.results

    @cached_property
    def at_start(self) -> TrialsByTask:
        results = self._whole(self.first_results)
        if results.trials["score"].isna().all():
            raise Unfinished(unscored_note(results))
        return trials_by_task(results, self.suite, self.suite.tasks)

    def run(self, versions: Versions, task_ids: Iterable[str], doing: str) -> TrialsByTask:
        level = self.documentation.variant(versions, "candidate")
        study = self._study.replace(suite=self.suite.select(task_ids), levels=level)
        return trials_by_task(self.execute(study.plan("search"), doing, self._refusal), self.suite, study.suite.tasks)

    def execute(self, plan: Plan, doing: str, refusal: str | None) -> Results:
        require_nothing_new(plan, refusal)
        return self._whole(self._work.execute(plan, doing))

    def ask(self, writer: Any, prompt: str, repeat: int) -> Completion:
        self._work.progress.doing = "writing"
        try:
            completion = self._work.ask(writer, [{"role": "user", "content": prompt}], repeat=repeat)
        except ProviderFault as error:
            raise Unfinished(f"The writer gave no reply: {error}") from None
        self._require_going()
        assert completion
        return completion

    def _whole(self, results: Results) -> Results:
        if len(results.trials) and results.trials["status"].isin(["provider_error", "setup_error"]).all():
            raise Unfinished(unscored_note(results))
        self._require_going()
        return results

    def _require_going(self) -> None:
        if self._work.is_stopped:
            raise Unfinished(f"It stopped, since {self._work.progress.stopped_because or 'it was told to'}.")

    def baseline(self, versions: Versions, task_ids: Iterable[str]) -> TrialsByTask:
        """What a further change is measured against, so that it is not blamed for another tool's."""
        return self.run(versions, task_ids, "the changes so far") if versions else self.at_start

    def note(self, tool: str, change: str, outcome: str, gains: pd.Series | None = None) -> None:
        figures = {"gain": math.nan, "tasks": 0} if gains is None else {"gain": gains.mean(), "tasks": len(gains)}
        self.log.append({"tool": tool, "change": change, **figures, "outcome": outcome})

    def undo(self, tool: str | None = None) -> None:
        """Note that the changes kept so far, of one tool or of all, are given up."""
        for row in self.log:
            if row["outcome"] == "kept" and tool in (None, row["tool"]):
                row["outcome"] = "undone"


def require_nothing_new(plan: Plan, refusal: str | None) -> None:
    if refusal and estimate(plan).trials:
        raise ValueError(refusal)


def trials_by_task(results: Results, suite: Suite, tasks: Iterable[Task]) -> TrialsByTask:
    by_task: TrialsByTask = {}
    by_id = {task.id: task for task in tasks}
    for trial in results.trials.dropna(subset="score").itertuples():
        task, transcript = by_id[trial.task], Transcript(results.transcript(trial.key))
        calls = transcript.calls_but(suite.lookups_for(task))
        outcome = ScoredTrial(task, trial.score, calls, suite.right_calls(task, calls), transcript)
        by_task.setdefault(task.id, []).append(outcome)
    return by_task


def tasks_that_use(by_task: TrialsByTask, tool: str) -> list[str]:
    return [task for task, trials in by_task.items() if any(tool in trial.tools for trial in trials)]


def gains_of(after: TrialsByTask, before: TrialsByTask, task_ids: Iterable[str]) -> pd.Series:
    """For each of these tasks that had a score. One that has none now counts as 0."""

    def mean(trials: list[ScoredTrial]) -> float:
        return sum(trial.score for trial in trials) / max(len(trials), 1)

    gains = {task: mean(after.get(task, [])) - mean(before[task]) for task in task_ids if task in before}
    return pd.Series(gains, dtype=float)


def is_gain(gains: pd.Series) -> bool:
    """At least one standard error above 0: one task gained and none lost will do, two gained and one lost will not."""
    return bool(gains.sum() > 1e-9 and gains.sum() ** 2 >= (gains**2).sum() - 1e-9)
