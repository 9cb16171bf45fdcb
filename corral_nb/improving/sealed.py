"""The split into open and sealed tasks, and the one test that carries a claim. See docs/improving.md."""

from __future__ import annotations

import bisect
import hashlib
import json
import math
from typing import Any, NamedTuple

import pandas as pd

from corral_nb.ablating.regression import Floats
from corral_nb.improving.scored_trials import trials_by_task
from corral_nb.reporting.results import Results, read_results
from corral_nb.results.formatting import counted
from corral_nb.results.stats import ALPHA, MOST_TASKS, Paired, detectable_effect, tasks_needed
from corral_nb.store.records import Design
from corral_nb.study.study import Study
from corral_nb.suites.task import Task
from corral_nb.tools.levels import Variant


def is_sealed(task: Task) -> bool:
    """By its group's name if it has one, so that no group is on both sides."""
    return _digest(task.messages if task.group is None else [{"content": task.group}])[0] % 2 == 1


def _digest(messages: list[dict[str, Any]]) -> bytes:
    """Case and spacing are left out, so that a prompt and its retyped twin are on one side."""
    contents = [message["content"] for message in messages]
    plain = [" ".join(content.lower().split()) if isinstance(content, str) else content for content in contents]
    return hashlib.sha256(json.dumps(plain, sort_keys=True, default=str).encode()).digest()


def require_margin(margin: float) -> None:
    if isinstance(margin, bool) or not isinstance(margin, int | float) or not 0 < margin < 1:
        raise ValueError(f"margin is a difference in score, above 0 and below 1, not {margin!r}.")


def tail_of(number: int) -> float:
    """The chance of a false "adopt" that the `number`th test on the same tasks may take. All of them sum to ALPHA."""
    return ALPHA / (number * (number + 1))


class SealedTest(NamedTuple):
    """The winner less the start."""

    results: Results
    number: int
    difference: float
    low: float
    high: float
    passes: bool


class Split:
    """With no margin the winner must gain. With one, it must lose less than that."""

    def __init__(self, study: Study, margin: float | None) -> None:
        self._study, self.margin, self._least = study.replace(early_stop=None), margin, -(margin or 0)
        self.sealed = [task for task in study.suite.tasks if is_sealed(task)]
        self.open = [task for task in study.suite.tasks if not is_sealed(task)]
        self._group_of = study.suite.group_names()
        self.sealed_groups = len({self._group_of[task.id] for task in self.sealed})
        self.unit = "task" if len(set(self._group_of.values())) == len(self._group_of) else "group"
        if too_few := self.shortage(1):
            raise ValueError(too_few)

    def study_of(self, tasks: list[Task], *levels: Variant) -> Study:
        suite = self._study.suite.select(task.id for task in tasks)
        return self._study.replace(suite=suite, levels=[*self._study.levels, *levels])

    def shared_tools(self) -> list[str]:
        """Those that both sides are offered. A change to another could not be found, or not be tested."""
        tools_for = self._study.suite.tools_for
        sealed = {tool.name for task in self.sealed for tool in tools_for(task)}
        return list(dict.fromkeys(tool.name for task in self.open for tool in tools_for(task) if tool.name in sealed))

    def shortage(self, number: int) -> str | None:
        """Why not even the best outcome could pass on so few tasks, if so."""
        best = 1 if self.margin is None else 0

        def passes(tasks: int) -> bool:
            centre = best * tasks / (tasks + 1)
            variance = (tasks * (best - centre) ** 2 + 1 + centre**2) / tasks  # As `Paired.of` gives for equal values.
            return Paired(tasks, best, centre, variance).bound(tail_of(number)) > self._least

        needed = 1 + bisect.bisect_left(range(1, MOST_TASKS), True, key=passes)
        if self.sealed_groups >= needed and self.open:
            return None
        unit, outcome, other_cure = self.unit, "a gain on every task", ""
        if self.margin:
            outcome, other_cure = f"identical scores, at a margin of {self.margin:g},", ", or widen the margin"
        again = f" in test {number} on the same tasks" if number > 1 else ""
        return (
            f"Too few {unit}s: {self.sealed_groups} are sealed, with {counted(len(self.open), 'open task')}. "
            f"Even {outcome} would need {counted(needed, f'sealed {unit}')} to pass{again}, and the search needs open "
            f"ones. About half of all {unit}s are sealed, "
            f"so add about {2 * max(needed - self.sealed_groups, 1):,} or more{other_cure}."
        )

    def number_of(self, results: Results) -> int:
        """Which test on the sealed tasks these are. One that the file does not hold comes after all that it does."""
        prompts = {_digest(task.messages) for task in self.sealed}
        assert results.origin
        with results.origin.store.reader() as store:
            plans = [plan for plan in sorted(store.starts()) if _is_test_on(prompts, store.design(plan))]
            earlier = [_evidence(read_results(store, plan)) for plan in plans]
        own = _evidence(results)
        tests_in_order = list(dict.fromkeys([*earlier, own]))
        return tests_in_order.index(own) + 1

    def outlook(self, variance: float, number: int) -> str:
        """If a harmless cut would fail the test more than one time in five, what would do. Else it is empty."""
        assert self.margin
        needed = tasks_needed(variance, self.margin, tail_of(number))
        if needed <= self.sealed_groups or not variance:  # `shortage` is exact for scores that never vary.
            return ""
        wider = math.ceil(100 * detectable_effect(variance, self.sealed_groups, number * (number + 1) // 2)) / 100
        return (
            f"With scores that vary this much, {counted(self.sealed_groups, f'sealed {self.unit}')} may well be too "
            f"few to show a loss of under {self.margin:g}, even for a harmless cut. That takes about "
            f"{2 * (needed - self.sealed_groups):,.0f} more {self.unit}s, or a margin of {wider:g}."
        )

    def judge(self, results: Results, winner: Variant) -> SealedTest:
        """`results` has the winner and the start on the sealed tasks."""
        number = self.number_of(results)
        start, tail = self._study.levels[0], tail_of(number)
        measured = self._paired(_means(results, winner) - _means(results, start))
        at_worst = self._paired(_means(results, winner, unscored=0) - _means(results, start, unscored=1))
        passes = at_worst.bound(tail) > self._least
        return SealedTest(results, number, measured.mean, measured.bound(tail), measured.bound(1 - tail), passes)

    def differences(self, results: Results, level: Variant, at_start: Results) -> tuple[Floats, dict[str, Floats]]:
        """The level less the start: for each group, and for each tool the same on the tasks that use it at either.

        A trial of the level that has no score counts as 0.
        """
        start, suite = self._study.levels[0], self._study.suite
        by_task = (_means(results, level, unscored=0) - _means(at_start, start)).dropna()
        tasks_of: dict[str, set[str]] = {}
        for side, name in (results, level.name), (at_start, start.name):
            for task, trials in trials_by_task(side, suite, suite.tasks, level=name).items():
                for tool in (tool for trial in trials for tool in trial.own_tools):
                    tasks_of.setdefault(tool, set()).add(task)
        known = {tool.name for tool in suite.all_tools}  # A model may call one that does not exist.
        own = {tool: by_task[by_task.index.isin(tasks_of[tool])] for tool in sorted(known & tasks_of.keys())}
        return self._by_group(by_task), {tool: self._by_group(values) for tool, values in own.items() if len(values)}

    def _by_group(self, by_task: pd.Series) -> Floats:
        return by_task.groupby(self._group_of).mean().to_numpy(float)

    def _paired(self, differences_by_task: pd.Series) -> Paired:
        return Paired.of(self._by_group(differences_by_task))


def _means(results: Results, level: Variant, unscored: float = math.nan) -> pd.Series:
    trials = results.trials[results.trials["level"] == level.name]
    return trials["score"].fillna(unscored).groupby(trials["task"]).mean()


def _is_test_on(sealed_prompts: set[bytes], design: Design) -> bool:
    if design.has_kind:
        is_test = design.kind == "sealed test"
    else:  # Before format 4, only its shape tells: a level, and a rewrite. To count too many is the safe mistake.
        levels = list(design.levels.values())
        is_test = len(levels) == 2 and bool(levels[1]["replace"])
    return is_test and any(_digest(task.messages) in sealed_prompts for task in design.tasks)


def _evidence(results: Results) -> str:
    """A new price makes a new plan, but no new test. Other scores do, as when a function is asked again."""
    assert results.origin
    design = results.origin.design
    scores = (
        results.trials[["level", "task", "repeat", "score"]]
        .sort_values(["level", "task", "repeat"])
        .to_csv(index=False)
    )
    models = [[model["label"], model["name"], model["parameters"]] for model in design.models.values()]
    formats = [condition.format for condition in design.conditions]
    texts = [list(toolset.values()) for toolset in design.toolsets]
    tasks = sorted([task.id, _digest(task.messages).hex()] for task in design.tasks)
    return json.dumps([models, formats, texts, tasks, design.system, design.seed, design.repeats, scores])
