"""The split into open and sealed tasks, and the one test that carries a claim. See docs/improving.md."""

from __future__ import annotations

import bisect
import hashlib
import json
import math
from typing import Any, NamedTuple

from corral_nb.improving.editable_tools import Versions
from corral_nb.improving.search import Search, tasks_that_use, trials_by_task
from corral_nb.reporting.results import Results, read_results
from corral_nb.results.formatting import counted
from corral_nb.results.stats import ALPHA, MOST_TASKS, Paired
from corral_nb.store.records import Design
from corral_nb.study.record import stored_results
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
        self._study, self.margin, self._least = study, margin, -(margin or 0)
        self.sealed = [task for task in study.suite.tasks if is_sealed(task)]
        self.open = [task for task in study.suite.tasks if not is_sealed(task)]
        self._group_of = study.suite.group_names()
        self.sealed_groups = len({self._group_of[task.id] for task in self.sealed})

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
        unit = "task" if len(set(self._group_of.values())) == len(self._group_of) else "group"
        outcome, other_cure = "a gain on every task", ""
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

    def in_use(self, shortened: Versions, search: Search) -> Versions:
        """Less the tools that no sealed task uses, where any deletion would pass. The test reuses these trials."""
        if not shortened:
            return {}
        results = search.execute(self.study_of(self.sealed).plan("search"), "the sealed start", None)
        trials = trials_by_task(results, self._study.suite, self.sealed)
        unused = [name for name in shortened if not tasks_that_use(trials, name)]
        for name in unused:
            search.undo(name)
            search.note(name, "All of its deletions", "no sealed task uses it")
        return {name: tool for name, tool in shortened.items() if name not in unused}

    def test(self, winner: Variant, search: Search) -> SealedTest:
        study = self.study_of(self.sealed, winner)
        plan = study.plan("sealed test")
        results = search.execute(plan, "the sealed test", self.shortage(self.number_of(stored_results(plan))))
        number = self.number_of(results)

        def means(level: Variant, unscored: float) -> Any:
            trials = results.trials[results.trials["level"] == level.name]
            return trials["score"].fillna(unscored).groupby(trials["task"]).mean()

        start, tail = study.levels[0], tail_of(number)
        measured = self._paired(means(winner, unscored=math.nan) - means(start, unscored=math.nan))
        at_worst = self._paired(means(winner, unscored=0) - means(start, unscored=1))
        passes = at_worst.bound(tail) > self._least
        return SealedTest(results, number, measured.mean, measured.bound(tail), measured.bound(1 - tail), passes)

    def _paired(self, differences_by_task: Any) -> Paired:
        return Paired.of(differences_by_task.groupby(self._group_of).mean())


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
