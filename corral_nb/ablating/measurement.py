"""Rounds of draws that have run, as each unit's effect and the trials behind it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from corral_nb.ablating.effects import OTHERS, OWN, Estimates, Trials, estimate_effects
from corral_nb.ablating.regression import Mask
from corral_nb.ablating.rounds import Drawing, Round
from corral_nb.ablating.units import Unit
from corral_nb.reporting.results import Results
from corral_nb.suites.task import Call, Task
from corral_nb.suites.transcript import Transcript

SCOPES = ("own", "others")
FINDINGS = ("helps", "hurts")
NAMING_A_UNIT = ["tool", "argument", "section", "text"]


class Example(NamedTuple):
    """Two trials of one task, as rows of `all_results.trials`."""

    task: Task
    with_unit: pd.Series
    without_unit: pd.Series


class Measurement:
    """A unit is known by its position in `plan.units`, and a scope is `OWN` or `OTHERS`.

    Attributes:
        all_results: The trials of every round. Their `level` is the draw.
        is_complete: Whether all trials have run. Until then there is no finding.
    """

    def __init__(self, plan: Drawing, rounds: Sequence[tuple[Round, Results]]) -> None:
        self.plan, self.unit, self._tasks = plan, plan.unit, plan.source.suite.tasks
        self.is_complete = all(len(results.trials) == drawn.size for drawn, results in rounds)
        self.all_results = _joined([results for _, results in rounds])
        trials, shown = self.all_results.trials, np.hstack([drawn.shown for drawn, _ in rounds])
        columns: dict[str, int] = {}  # By draw.
        first = 0
        for drawn, _ in rounds:
            columns |= {draw.name: first + number for number, draw in enumerate(drawn.study.levels)}
            first += drawn.shown.shape[1]
        tasks = pd.Index([task.id for task in self._tasks]).get_indexer(trials["task"])
        self._rows = np.full((len(self._tasks), shown.shape[1]), -1)  # Of the trials, by task and draw.
        self._rows[tasks, [columns[draw] for draw in trials["level"]]] = range(len(trials))
        # A long draw overflows because of its length, and a score of 0 would blame the sentences that it showed.
        usable = trials["score"].mask(trials["status"] == "context_overflow")
        scores = np.append(usable.to_numpy(float), np.nan)[self._rows]
        self.calls = self._read_calls(plan.names_no_tool)
        self.arrays = Trials(
            scores=scores,
            lost=np.isnan(scores) & (self._rows >= 0),
            shown=shown,
            panel=plan.panel,
            tool=plan.tool_of,
            offered=plan.offered,
            expected=plan.expected,
            called=self._as_mask(self.calls),
        )

    @cached_property
    def estimates(self) -> Estimates:
        return estimate_effects(self.arrays)

    def _read_calls(self, tasks: Mask) -> dict[tuple[int, int], list[Call]]:
        """By task and draw, from the transcripts of these tasks."""
        keys = self.all_results.trials["key"].to_numpy()
        places = np.argwhere((self._rows >= 0) & tasks[:, None]).tolist()
        transcript = self.all_results.transcript
        return {(task, draw): Transcript(transcript(keys[self._rows[task, draw]])).calls for task, draw in places}

    def _as_mask(self, calls: dict[tuple[int, int], list[Call]]) -> Mask:
        """Tasks x draws x tools."""
        called = np.zeros((*self._rows.shape, len(self.plan.parts.owners)), bool)
        for place, made in calls.items():
            called[place] = self.plan.tool_mask([[call.name for call in made]])[0]
        return called

    @cached_property
    def is_tested(self) -> Mask:
        """For each unit, whether some task could have missed it."""
        return ~np.isnan(self.estimates.effect[:, OWN])

    @cached_property
    def tests(self) -> pd.DataFrame:
        """Both tests of every unit, indexed by the unit's number and by 0 for its own tasks or 1 for the others."""
        estimates, units = self.estimates, self.plan.units
        index = pd.MultiIndex.from_product([range(len(units)), [OWN, OTHERS]])
        frame = pd.DataFrame(
            [(unit.tool, unit.argument, unit.section, unit.text) for unit in units], None, NAMING_A_UNIT
        )
        frame = frame.assign(tokens=self.plan.parts.unit_tokens).reindex(index, level=0)
        for name in ("effect", "low", "high", "p_adjusted"):
            frame[name] = getattr(estimates, name).ravel()
        if not self.is_complete:  # Each look at an unfinished run would be another chance of a false finding.
            frame["p_adjusted"] = np.nan
        is_finding = estimates.is_finding.ravel() & self.is_complete
        is_open = np.repeat(self.is_tested, 2) | (not self.is_complete)
        cases = [is_finding & (frame["effect"] > 0), is_finding, is_open]
        frame["decision"] = np.select(cases, [*FINDINGS, "undecided"], "not tested")
        return frame.assign(tasks=SCOPES * len(units))

    @property
    def stand_ins(self) -> list[tuple[int, ...]]:
        """Pairs of helpful units, of which either does the other's work."""
        return self.estimates.stand_ins if self.is_complete else []

    def tasks_of(self, unit: int, scope: int) -> Mask:
        return self.arrays.tasks_of(self.plan.tool_of[unit])[scope]

    def _sides(self, unit: int, scope: int) -> tuple[Mask, Mask]:
        """Tasks x draws: the trials that its effect is measured on, with the unit and without."""
        scored = ~np.isnan(self.arrays.scores) & self.tasks_of(unit, scope)[:, None]
        scored &= self.arrays.measured_on(scope)[:, unit]
        shown = self.arrays.shown[self.plan.panel, :, unit]
        return scored & shown, scored & ~shown

    def scores(self, unit: int, scope: int) -> tuple[float, float]:
        """The mean score with the unit and without it, adjusted for the other units as its effect is."""
        with_unit, without_unit = self._sides(unit, scope)
        both, effect = with_unit | without_unit, self.estimates.effect[unit, scope]
        lacking = self.arrays.scores[both].mean() - effect * with_unit.sum() / both.sum()
        return np.clip(lacking + effect, 0, 1), np.clip(lacking, 0, 1)

    def call_shares(self, unit: int, scope: int) -> tuple[float, float]:
        """The share of trials that called the unit's tool, with the unit and without it."""
        called = self._every_call[..., self.plan.tool_of[unit]]
        with_unit, without_unit = self._sides(unit, scope)
        return called[with_unit].mean(), called[without_unit].mean()

    @cached_property
    def _every_call(self) -> Mask:
        return self.arrays.called | self._as_mask(self._read_calls(~self.plan.names_no_tool))

    def examples(self, unit: int, scope: int) -> list[Example]:
        """For each task, its middle trial with the unit and without. A finding's clearest tasks come first."""
        with_unit, without_unit = self._sides(unit, scope)
        tasks = np.flatnonzero(with_unit.any(axis=1) & without_unit.any(axis=1)).tolist()
        scores = self.arrays.scores

        def gain(task: int) -> float:
            return scores[task, with_unit[task]].mean() - scores[task, without_unit[task]].mean()

        def middle(task: int, side: Mask) -> pd.Series:
            draws = sorted(np.flatnonzero(side[task]), key=lambda draw: scores[task, draw])
            return self.all_results.trials.iloc[self._rows[task, draws[len(draws) // 2]]]

        sign = {"helps": -1, "hurts": 1}.get(self.tests["decision"][unit, scope], 0)
        ordered = sorted(tasks, key=lambda task: sign * gain(task))
        return [Example(self._tasks[task], middle(task, with_unit), middle(task, without_unit)) for task in ordered]


def _joined(parts: Sequence[Results]) -> Results:
    first, *later = parts
    if not (later := [results for results in later if len(results.trials)]):
        return first
    trials = pd.concat([results.trials for results in (first, *later)], ignore_index=True)
    return Results(trials, origin=[origin for results in (first, *later) for origin in results.origins])


def has_its_argument_in(calls: Iterable[Call], units: Sequence[Unit]) -> Mask:
    """For each unit, whether these calls give each argument that it is about. One about its tool needs none."""
    given = {(call.name, path) for call in calls for path in _paths(call.arguments)}

    def is_given(unit: Unit) -> bool:
        names = (name for sentence in unit.sentences for name in sentence.arguments)
        is_of_its_tool = not all(sentence.arguments for sentence in unit.sentences)
        return is_of_its_tool or all((unit.tool, name) in given for name in names)

    return np.array([is_given(unit) for unit in units], bool)


def _paths(value: Any) -> Iterator[str]:
    """The names in a value, with dots for nested ones. A type that is defined apart goes by its fields' own names."""
    if isinstance(value, dict):
        for name, inner in value.items():
            yield str(name)
            for path in _paths(inner):
                yield from (f"{name}.{path}", path)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _paths(item)
