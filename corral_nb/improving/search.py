"""What both searches share: trials of edited tools on the open tasks, under one progress bar."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple

import pandas as pd

from corral_nb.improving.editable_tools import Documentation, Versions
from corral_nb.models.completion import Completion
from corral_nb.models.faults import ProviderFault
from corral_nb.reporting.notes import unscored_note
from corral_nb.reporting.results import Results
from corral_nb.study.progress import Progress, show_progress
from corral_nb.study.study import Study, ask_once
from corral_nb.suites.suite import Suite
from corral_nb.suites.task import Call, Task, calls_in


class Unfinished(Exception):
    """A run stopped early, for this reason."""


class ScoredTrial(NamedTuple):
    task: Task
    score: float
    calls: list[Call]
    expected: list[Call] | None  # None if the target is no call.
    transcript: list[dict[str, Any]]

    @property
    def tools(self) -> set[str]:
        """Those that it called, or should have."""
        return {call.name for call in (*self.calls, *(self.expected or ()))}


TrialsByTask = dict[str, list[ScoredTrial]]  # By task id.


class Search:
    """`study` has the open tasks alone. `refusal` is raised in place of a run that has a new trial to pay for."""

    def __init__(self, study: Study, documentation: Documentation, bar: Any, refusal: str | None) -> None:
        self._study, self.documentation, self._bar, self._refusal = study, documentation, bar, refusal
        self.suite = study.suite
        self.tasks = {task.id: task for task in study.suite.tasks}
        self.log: list[dict[str, Any]] = []
        self._shown_cost = 0.0

    @cached_property
    def at_start(self) -> TrialsByTask:
        results = self.run_study(self._study, "the start", self._refusal)
        if results.trials["score"].isna().all():
            raise Unfinished(unscored_note(results))
        return trials_by_task(results, self.suite, self.suite.tasks)

    def run(self, versions: Versions, task_ids: Iterable[str], doing: str) -> TrialsByTask:
        level = self.documentation.variant(versions, "candidate")
        study = self._study.replace(suite=self.suite.select(task_ids), levels=level)
        return trials_by_task(self.run_study(study, doing, self._refusal), self.suite, study.suite.tasks)

    def run_study(self, study: Study, doing: str, refusal: str | None) -> Results:
        if refusal and study.estimate().trials:
            raise ValueError(refusal)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", r"cn\.lint")
            run = study.start()
        progress, done = run.progress, self._bar.n
        self._bar.total += progress.total
        run.follow(lambda: show_progress(self._bar, done + progress.done, self._shown_cost + progress.cost, [doing]))
        results = run.wait()
        if len(results.trials) and results.trials["status"].isin(["provider_error", "setup_error"]).all():
            raise Unfinished(unscored_note(results))
        self._note_end(progress)
        return results

    def ask(self, writer: Any, prompt: str, repeat: int) -> Completion:
        show_progress(self._bar, self._bar.n, self._shown_cost, ["writing"])
        try:
            completion, progress = ask_once(self._study, writer, [{"role": "user", "content": prompt}], repeat=repeat)
        except ProviderFault as error:
            raise Unfinished(f"The writer gave no reply: {error}") from None
        self._note_end(progress)
        assert completion
        return completion

    def _note_end(self, progress: Progress) -> None:
        self._shown_cost += progress.cost
        if progress.stopped_because:
            raise Unfinished(f"It stopped, since {progress.stopped_because}.")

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


def trials_by_task(results: Results, suite: Suite, tasks: Iterable[Task]) -> TrialsByTask:
    by_task: TrialsByTask = {}
    by_id = {task.id: task for task in tasks}
    for trial in results.trials.dropna(subset="score").itertuples():
        task, transcript = by_id[trial.task], results.transcript(trial.key)
        calls = calls_in(transcript)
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
