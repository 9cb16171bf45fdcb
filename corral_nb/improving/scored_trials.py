"""Scored trials with their calls, by task."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from corral_nb.reporting.results import Results
from corral_nb.suites.suite import Suite
from corral_nb.suites.task import Call, Task
from corral_nb.suites.transcript import Transcript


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

    @property
    def own_tools(self) -> set[str]:
        """Those that its target calls or, if that is no call, those that it called."""
        return {call.name for call in (self.calls if self.expected is None else self.expected)}


TrialsByTask = dict[str, list[ScoredTrial]]  # By task id.


def trials_by_task(results: Results, suite: Suite, tasks: Iterable[Task], *, level: str | None = None) -> TrialsByTask:
    by_task: TrialsByTask = {}
    by_id = {task.id: task for task in tasks}
    trials = results.trials if level is None else results.trials[results.trials["level"] == level]
    for trial in trials.dropna(subset="score").itertuples():
        task, transcript = by_id[trial.task], Transcript(results.transcript(trial.key))
        calls = transcript.calls_but(suite.lookups_for(task))
        outcome = ScoredTrial(task, trial.score, calls, suite.right_calls(task, calls), transcript)
        by_task.setdefault(task.id, []).append(outcome)
    return by_task


def tasks_that_use(by_task: TrialsByTask, tool: str) -> list[str]:
    return [task for task, trials in by_task.items() if any(tool in trial.tools for trial in trials)]
