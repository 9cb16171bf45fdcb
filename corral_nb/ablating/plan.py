"""An ablation's rounds, with what they will cost and what they can find."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable
from functools import cached_property
from itertools import chain, count

import numpy as np
from scipy.special import ndtri

from corral_nb.ablating.draws import BLOCK, DENSE, HALF
from corral_nb.ablating.effects import OWN, weights_of
from corral_nb.ablating.parts import Parts
from corral_nb.ablating.regression import Mask
from corral_nb.ablating.rounds import Drawing, Round, offered_at, require_no_chain
from corral_nb.ablating.units import UNITS, system_units, units_of
from corral_nb.results.formatting import counted, listed
from corral_nb.results.stats import ALPHA, POWER
from corral_nb.study.estimate import Estimate, estimate
from corral_nb.study.study import Study, require_one_condition
from corral_nb.suites.suite import require_count
from corral_nb.tools.levels import Variant
from corral_nb.tools.tool import Tool

MOST_DRAWS = 1000


class AblationPlan(Drawing):
    """`first` is the round that every task runs. Two more follow for a tool whose draws score too low."""

    def __init__(self, study: Study, *, unit: str = "sentence", draws: int = 10, system: bool = False) -> None:
        _check_arguments(study, unit, draws, system)
        suite, level, self.draws = study.suite, study.levels[0], int(draws)
        tools = _tools_by_name((offered_at(suite.tools_for(task), level) for task in suite.tasks), level)
        units = [part for tool in tools.values() for part in units_of(tool, level, unit)]
        if system:
            units += system_units(suite.system, level, unit)
        if not units:
            raise ValueError(
                f"At {level.name} the tools show only their first sentences, which always stay. "
                'Ablate a longer level, as with study.replace(levels="comprehensive").'
            )
        super().__init__(study, Parts(suite, level, tools, units, unit=unit), "ablation")
        self._check_size()
        self.first = self.round(self.draws)

    def whole_round(self, tasks: Mask) -> Round:
        """One trial of each of these tasks, with all of the text."""
        return self.round(1, label="whole", times=BLOCK, tasks=tasks)

    def dense_round(self, tools: Mask, tasks: Mask) -> Round:
        """It shows most of these tools' text."""
        times = np.where(tools[self.tool_of], DENSE, HALF)
        return self.round(self.draws, label="dense", times=times, tasks=tasks)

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

    def estimate(self, later: Round | None = None) -> Estimate:
        """The trials still to run in the first round or a `later` one, their cost, and a typical tool's power."""
        # A task whose tools are not known yet is assumed to use one of those that it is offered.
        shares = self.offered * self.names_no_tool[:, None] / np.maximum(self.offered.sum(axis=1, keepdims=True), 1)
        tasks = (self.expected + shares).sum(axis=0)
        unit_tasks = tasks[self.tool_of]
        effect = _detectable_effect(np.median(unit_tasks[unit_tasks > 0]) * self.draws, self._threshold)
        of_trials = estimate((later or self.first).plan)
        notes = list(of_trials.notes)
        if unused := [name for name, used in zip(self.parts.owners, tasks, strict=True) if not used]:
            notes.append(f"Not tested, for lack of a task that uses it: {listed(unused)}.")
        if of_trials.trials:
            notes.append(
                f"A tool whose draws score low gets up to {self.draws + 1:,} more trials of each of its tasks."
            )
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


def _check_arguments(study: Study, unit: str, draws: int, system: bool) -> None:
    require_one_condition(study, "ablate", "comprehensive")
    if unit not in UNITS:
        raise ValueError(f"No unit {unit!r}. Choose from: {', '.join(UNITS)}.")
    require_count("draws", draws)
    if draws > MOST_DRAWS:
        raise ValueError(f"draws is at most {MOST_DRAWS:,}, not {draws:,}. Add tasks instead.")
    if not isinstance(system, bool):
        raise TypeError(f"system is True or False, not {system!r}. For another text, use cn.Variant(system=...).")
    if system and not study.levels[0].system_message(study.suite.system).strip():
        raise ValueError(f"{study.suite.name} has no system message to ablate. Leave out system=True.")
    require_no_chain(study.suite)
    if study.levels[0].pad_to:
        raise ValueError(f"{study.levels[0].name} has filler, which would replace what is left out. Ablate it without.")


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
