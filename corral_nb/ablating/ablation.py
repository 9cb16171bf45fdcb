"""`ablate`, and what it finds."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from corral_nb.ablating.effects import OTHERS, OWN, Trials, estimate_effects
from corral_nb.ablating.plan import AblationPlan
from corral_nb.ablating.verdict import methods_of, noun_for, verdict_of
from corral_nb.models.tokens import count_text
from corral_nb.reporting.conclusion import conclusion_of
from corral_nb.reporting.results import Results
from corral_nb.reporting.verdict import Verdict
from corral_nb.results.formatting import counted
from corral_nb.study.estimate import Estimate
from corral_nb.study.record import stored_results
from corral_nb.study.run import Run
from corral_nb.study.study import Study
from corral_nb.suites.task import Task
from corral_nb.suites.transcript import Transcript
from corral_nb.tools.levels import Variant

SCOPES = ("own", "others")
_NAMING_A_UNIT = ["tool", "argument", "section", "text"]


def ablate(study: Study, *, unit: str = "sentence", draws: int = 10, run: bool = True) -> Ablation:
    """Find the parts of the tools' documentation that change the score.

    Each task runs `draws` times, and each trial shows a random half of the parts.

    Args:
        study: It has one model, format and level. Its file, seed, limits and executor are used, and its repeats not.
        unit: What is shown or left out as a whole: a "sentence", a "section", or a "tool"'s documentation.
        draws: Trials of each task, best a multiple of ten. A larger number keeps the trials of a smaller one.
        run: If False, nothing is run or paid for. What is returned has `estimate()`, and the trials so far.
    """
    plan = AblationPlan(study, unit=unit, draws=draws)
    if not run:
        return Ablation(plan, stored_results(plan.trials()))
    work = run_of(plan)
    found: Ablation = work.complete()
    work.warn_of_failures(found.results)
    return found


def run_of(plan: AblationPlan) -> Run:
    """Not yet started. Its outcome is the `Ablation`."""

    def conclude(run: Run) -> Ablation:
        found = Ablation(plan, run.results)
        if found.is_complete:
            run.conclude(conclusion_of(found.verdict(), methods_of(found)))
            found.results = run.results  # Now with the conclusion.
        return found

    return Run(plan.trials(), conclude, estimate=plan.estimate)


class Example(NamedTuple):
    """Two trials of one task, as rows of `results.trials`."""

    task: Task
    with_unit: pd.Series
    without_unit: pd.Series


class Ablation:
    """What `cn.ablate` found. `cn.preview` shows it as a heat map, and `cn.plot.effects` as a figure.

    Attributes:
        results: Its trials. Their `level` is the draw.
    """

    previewed_as = "heat map"  # Its entry in lookup.py.

    def __init__(self, plan: AblationPlan, results: Results) -> None:
        self.plan, self.results, self.unit = plan, results, plan.unit
        self.is_complete = len(results.trials) == len(plan.panel) * plan.draws
        self._tasks = plan.study.suite.tasks
        tasks = pd.Index([task.id for task in self._tasks]).get_indexer(results.trials["task"])
        draws = pd.Index([draw.name for draw in plan.study.levels]).get_indexer(results.trials["level"])
        self._rows = np.full((len(self._tasks), plan.shown.shape[1]), -1)  # Of results.trials, by task and draw.
        self._rows[tasks, draws] = range(len(results.trials))
        # A long draw overflows because of its length, and a score of 0 would blame the sentences that it showed.
        usable = results.trials["score"].mask(results.trials["status"] == "context_overflow")
        scores = np.append(usable.to_numpy(float), np.nan)[self._rows]
        self.arrays = Trials(
            scores=scores,
            lost=np.isnan(scores) & (self._rows >= 0),
            shown=plan.shown,
            panel=plan.panel,
            tool=plan.tool_of,
            offered=plan.offered,
            expected=plan.expected,
            called=self._called(plan.names_no_tool),
        )
        self.estimates = estimate_effects(self.arrays)

    def _called(self, tasks: np.ndarray) -> np.ndarray:
        """Tasks x draws x tools, read from the transcripts of these tasks."""
        called = np.zeros((*self._rows.shape, len(self.plan.tools)), bool)
        is_wanted = (self._rows >= 0) & tasks[:, None]
        if is_wanted.any():
            keys = self.results.trials["key"].iloc[self._rows[is_wanted]]
            made = (Transcript(self.results.transcript(key)).calls for key in keys)
            called[is_wanted] = self.plan.tool_mask([call.name for call in calls] for calls in made)
        return called

    @cached_property
    def tests(self) -> pd.DataFrame:
        """Both tests of every unit, indexed by the unit's number and by 0 for its own tasks or 1 for the others."""
        estimates, units = self.estimates, self.plan.units
        index = pd.MultiIndex.from_product([range(len(units)), [OWN, OTHERS]])
        described = [(unit.tool, unit.argument, unit.section, unit.text, count_text(unit.text)) for unit in units]
        frame = pd.DataFrame(described, columns=[*_NAMING_A_UNIT, "tokens"]).reindex(index, level=0)
        for name in ("effect", "low", "high", "p_adjusted"):
            frame[name] = getattr(estimates, name).ravel()
        if not self.is_complete:  # Each look at an unfinished run would be another chance of a false finding.
            frame["p_adjusted"] = np.nan
        is_finding = estimates.is_finding.ravel() & self.is_complete
        frame["decision"] = np.where(is_finding, np.where(frame["effect"] > 0, "helps", "hurts"), "undecided")
        return frame.assign(tasks=SCOPES * len(units))

    @cached_property
    def effects(self) -> pd.DataFrame:
        """A row for each unit on its tool's own tasks, and another where it is found to change the other tasks.

        `effect` is the score with the unit less the score without it, and NaN if no task uses the tool.
        """
        tests = self.tests
        return tests[(tests["tasks"] == "own") | (tests["decision"] != "undecided")].reset_index(drop=True)

    @property
    def untested(self) -> list[str]:
        """The tools that no task uses."""
        uses = self.arrays.uses if self.is_complete else self.arrays.uses | self.plan.names_no_tool[:, None]
        return [name for name, tasks in zip(self.plan.tools, uses.T, strict=True) if not tasks.any()]

    def estimate(self) -> Estimate:
        """The trials still to run, their cost, and the effect that they can find."""
        return self.plan.estimate()

    def verdict(self) -> Verdict:
        """What it shows as, in plain data: a `headline`, a `detail`, a `table` of the findings, and `notes`."""
        return verdict_of(self)

    def without(self, units: pd.DataFrame | Iterable[str] | str, *, name: str | None = None) -> Variant:
        """The level less some units, to test in a study. Give rows of `effects`, or their texts."""
        known = self.tests.xs(OWN, level=1)
        if isinstance(units, pd.DataFrame):
            columns, wanted = _NAMING_A_UNIT, list(units[_NAMING_A_UNIT].itertuples(index=False, name=None))
        else:
            columns, wanted = ["text"], [(text,) for text in ([units] if isinstance(units, str) else units)]
        names = list(known[columns].itertuples(index=False, name=None))
        if unknown := [row[-1] for row in wanted if row not in names]:
            raise ValueError(f"No {self.unit} reads {unknown[0]!r}. Copy it from the text column of effects.")
        if not wanted:
            raise ValueError(f"No {self.unit} was given, so the variant would be {self.plan.level.name} itself.")
        numbers = [number for number, row in enumerate(names) if row in wanted]
        return self.plan.variant_without(numbers, name=name or self.name_without(len(numbers)))

    def name_without(self, units: int) -> str:
        return f"{self.plan.level.name} less {counted(units, noun_for(self.unit))}"

    @property
    def stand_ins(self) -> list[tuple[int, ...]]:
        """Pairs of helpful units, of which either does the other's work."""
        return self.estimates.stand_ins if self.is_complete else []

    def tasks_of(self, unit: int, scope: int) -> np.ndarray:
        return self.arrays.tasks_of(self.plan.tool_of[unit])[scope]

    def _sides(self, unit: int, scope: int) -> tuple[np.ndarray, np.ndarray]:
        """Tasks x draws: the scored trials that showed the unit, and those that did not."""
        scored = ~np.isnan(self.arrays.scores) & self.tasks_of(unit, scope)[:, None]
        shown = self.plan.shown[self.plan.panel, :, unit]
        return scored & shown, scored & ~shown

    def scores(self, unit: int, scope: int) -> tuple[float, float]:
        """The mean score with the unit and without it, adjusted for the other units as its effect is."""
        mean, half = np.nanmean(self.arrays.scores[self.tasks_of(unit, scope)]), self.estimates.effect[unit, scope] / 2
        return np.clip(mean + half, 0, 1), np.clip(mean - half, 0, 1)

    def call_shares(self, unit: int, scope: int) -> tuple[float, float]:
        """The share of trials that called the unit's tool, with the unit and without it."""
        called = self._every_call[..., self.plan.tool_of[unit]]
        with_unit, without_unit = self._sides(unit, scope)
        return called[with_unit].mean(), called[without_unit].mean()

    @cached_property
    def _every_call(self) -> np.ndarray:
        return self.arrays.called | self._called(~self.plan.names_no_tool)

    def examples(self, unit: int, scope: int) -> list[Example]:
        """For each task, its middle trial with the unit and without. A finding's clearest tasks come first."""
        with_unit, without_unit = self._sides(unit, scope)
        tasks = np.flatnonzero(with_unit.any(axis=1) & without_unit.any(axis=1)).tolist()
        scores = self.arrays.scores

        def gain(task: int) -> float:
            return scores[task, with_unit[task]].mean() - scores[task, without_unit[task]].mean()

        def middle(task: int, side: np.ndarray) -> pd.Series:
            draws = sorted(np.flatnonzero(side[task]), key=lambda draw: scores[task, draw])
            return self.results.trials.iloc[self._rows[task, draws[len(draws) // 2]]]

        sign = {"helps": -1, "hurts": 1, "undecided": 0}[self.tests["decision"][unit, scope]]
        ordered = sorted(tasks, key=lambda task: sign * gain(task))
        return [Example(self._tasks[task], middle(task, with_unit), middle(task, without_unit)) for task in ordered]

    def __repr__(self) -> str:
        return str(self.verdict())

    def _repr_html_(self) -> str:
        return self.verdict().html()
