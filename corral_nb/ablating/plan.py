"""An ablation as a study whose levels are the draws, with what it will cost and what it can find."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import chain, count

import numpy as np
from scipy.special import ndtri

from corral_nb.ablating.draws import BLOCK, draw_units, panels_of
from corral_nb.ablating.effects import OWN, weights_of
from corral_nb.ablating.units import UNITS, units_of
from corral_nb.results.formatting import counted, listed
from corral_nb.results.stats import ALPHA, POWER
from corral_nb.study.estimate import Estimate, estimate
from corral_nb.study.plan import Plan
from corral_nb.study.study import Study, require_one_condition
from corral_nb.suites.suite import Suite, require_count
from corral_nb.suites.task import Task
from corral_nb.tools.levels import Variant
from corral_nb.tools.prose import leave_out
from corral_nb.tools.tool import Tool
from corral_nb.tools.toolset import ToolSet

MOST_DRAWS = 1000


class Draw(Variant):
    """`variants` maps each task's id to what it is shown.

    `number` is part of each reply's key, so two draws are two samples even where they read alike.
    """

    def __init__(self, name: str, number: int, variants: Mapping[str, Variant]) -> None:
        super().__init__(next(iter(variants.values())).level, name=name)
        self.number, self.variants = number, dict(variants)

    def for_task(self, task_id: str) -> Variant:
        return self.variants[task_id]

    def repeat_name(self, repeat: int) -> str:
        return f"draw {self.number}, repeat {repeat}"


class AblationPlan:
    """`source` is the study that was given, and `study` the one that runs the draws."""

    def __init__(self, study: Study, *, unit: str = "sentence", draws: int = 10) -> None:
        _check_arguments(study, unit, draws)
        suite = study.suite
        self.source, self.level, self.unit, self.draws = study, study.levels[0], unit, int(draws)
        offered = [_offered_tools(suite.tools_for(task), self.level) for task in suite.tasks]
        self.tools = _tools_by_name(offered, self.level)
        self.units = [part for tool in self.tools.values() for part in units_of(tool, self.level, unit)]
        if not self.units:
            raise ValueError(
                f"At {self.level.name} the tools show only their first sentences, which always stay. "
                'Ablate a longer level, as with study.replace(levels="comprehensive").'
            )
        expected = {task.id: _expected_tools(task, suite) for task in suite.tasks}
        panel_names, self.panel = np.unique(panels_of(expected), return_inverse=True)
        numbers = {name: number for number, name in enumerate(self.tools)}
        self.tool_of = np.array([numbers[part.tool] for part in self.units])
        self.offered = self.tool_mask([tool.name for tool in tools] for tools in offered)
        self.expected = self.tool_mask(names or () for names in expected.values()) & self.offered
        self.names_no_tool = np.array([names is None for names in expected.values()])
        self._check_size()
        unit_tools = [part.tool for part in self.units]
        self.shown = np.stack([draw_units(study.seed, str(name), unit_tools, self.draws) for name in panel_names])
        self.study = study.replace(levels=list(map(self._draw, range(self.draws))), repeats=1, early_stop=None)

    def trials(self) -> Plan:
        return self.study.plan("ablation")

    def tool_mask(self, names: Iterable[Iterable[str]]) -> np.ndarray:
        """A row for each group of names, and a column for each tool."""
        return np.array([[tool in group for tool in self.tools] for group in map(set, names)])

    def variant_without(self, units: Iterable[int], *, name: str) -> Variant:
        gone = [sentence for number in units for sentence in self.units[number].sentences]
        return leave_out(self.tools.values(), self.level, gone, name=name)

    def _draw(self, number: int) -> Draw:
        name = f"draw {number + 1}"
        variants = []
        for panel, shown in enumerate(self.shown[:, number]):
            is_offered = self.offered[self.panel == panel].any(axis=0)[self.tool_of]
            variants.append(self.variant_without(np.flatnonzero(is_offered & ~shown), name=name))
        tasks = self.source.suite.tasks
        return Draw(name, number, {task.id: variants[panel] for task, panel in zip(tasks, self.panel, strict=True)})

    @cached_property
    def _possible_tasks(self) -> np.ndarray:
        """Tasks x tools: the task uses the tool, or may turn out to."""
        return self.expected | (self.offered & self.names_no_tool[:, None])

    @cached_property
    def _threshold(self) -> float:
        """The p that the strongest unit must reach on its tool's own tasks."""
        tested = np.column_stack([self._possible_tasks.any(axis=0), (self.offered & ~self.expected).any(axis=0)])
        return ALPHA * weights_of(tested[self.tool_of])[:, OWN].max()

    def _check_size(self) -> None:
        tasks = int(self._possible_tasks.sum(axis=0)[self.tool_of].max())
        if not tasks:
            raise ValueError(f"No task's target calls a tool that has a {self.unit} to test. Add tasks that do.")
        if smallest_p(tasks, self.draws) <= self._threshold:
            return
        draws = next(draws for draws in count(2) if smallest_p(tasks, draws) <= self._threshold)
        cures = [f"draws={draws} or more"]
        if self.draws > 1:
            needed = next(needed for needed in count(1) if smallest_p(needed, self.draws) <= self._threshold)
            cures.append(f"at least {needed} tasks for a tool")
        raise ValueError(
            f"With {counted(self.draws, 'draw')} and at most {counted(tasks, 'task')} for a tool, not even a "
            f"{self.unit} that decides every trial could be told from chance among {len(self.units):,}. "
            f"That takes {', or '.join(cures)}. A smaller effect takes more."
        )

    def estimate(self) -> Estimate:
        """The trials still to run, their cost, and the effect that can be found for a typical tool."""
        # A task whose tools are not known yet is assumed to use one of those that it is offered.
        shares = self.offered * self.names_no_tool[:, None] / np.maximum(self.offered.sum(axis=1, keepdims=True), 1)
        tasks = (self.expected + shares).sum(axis=0)
        unit_tasks = tasks[self.tool_of]
        effect = _detectable_effect(np.median(unit_tasks[unit_tasks > 0]) * self.draws, self._threshold)
        of_trials = estimate(self.trials())
        notes = list(of_trials.notes)
        if unused := [name for name, used in zip(self.tools, tasks, strict=True) if not used]:
            notes.append(f"Not tested, for lack of a task that uses it: {listed(unused)}.")
        return dataclasses.replace(of_trials, detectable_effect=effect, notes=tuple(notes))


def smallest_p(tasks: int, draws: int) -> float:
    """The p of a unit that alone decides every trial of these tasks: the chance of the same draws, or their mirror."""
    blocks, rest = divmod(draws, BLOCK)
    halves = math.comb(BLOCK, BLOCK // 2)
    same_start = math.comb(BLOCK - rest, BLOCK // 2 - rest // 2) / halves if rest > 1 else 1.0
    return 2 * (same_start * halves**-blocks) ** tasks


def _detectable_effect(trials: float, threshold: float) -> float:
    """The effect that is found four times in five, where scores are 0 or 1 and about half are right. At most 1."""
    effects = np.linspace(0, 1, 101)
    z_needed = -ndtri(threshold / 2) + ndtri(POWER) * np.sqrt(1 - effects**2)
    return float(min(effects[effects * math.sqrt(trials) >= z_needed], default=1))


def _check_arguments(study: Study, unit: str, draws: int) -> None:
    require_one_condition(study, "ablate", "comprehensive")
    if unit not in UNITS:
        raise ValueError(f"No unit {unit!r}. Choose from: {', '.join(UNITS)}.")
    require_count("draws", draws)
    if draws > MOST_DRAWS:
        raise ValueError(f"draws is at most {MOST_DRAWS:,}, not {draws:,}. Add tasks instead.")
    if not study.suite.schedule.are_independent:
        raise ValueError("These tasks run in a chain, so one trial's draw would change the next trial's score.")
    if study.levels[0].pad_to:
        raise ValueError(f"{study.levels[0].name} has filler, which would replace what is left out. Ablate it without.")


def _offered_tools(tools: Sequence[Tool], level: Variant) -> list[Tool]:
    """Less those that the level hides, and with those that it adds, under their real names."""
    toolset = ToolSet(tools, level)
    return [tool for tool in toolset.real if tool.name in toolset.offered]


def _tools_by_name(offered: Iterable[Iterable[Tool]], level: Variant) -> dict[str, Tool]:
    """Tasks may each have their own copy of a tool."""
    tools: dict[str, Tool] = {}
    for tool in chain.from_iterable(offered):
        first = tools.setdefault(tool.name, tool)
        if first is not tool and first.schema(level) != tool.schema(level):
            raise ValueError(
                f"These tasks have different tools named {tool.name}. "
                "Ablate the tasks of one version, as with suite.select(task_ids)."
            )
    return tools


def _expected_tools(task: Task, suite: Suite) -> frozenset[str] | None:
    """None if the target is no call of the task's tools."""
    if (calls := suite.right_calls(task)) is None:
        return None
    names = frozenset(call.name for call in calls)
    return names if names <= {tool.name for tool in suite.tools_for(task)} else None
