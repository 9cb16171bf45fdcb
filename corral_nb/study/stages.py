"""Which of a plan's trials are wanted: all of them, or with early_stop those that the looks so far leave open."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from corral_nb.store.store import Inventory
from corral_nb.study.plan import Plan, Slot


class Stage(NamedTuple):
    conditions: Sequence[int]
    tasks: Sequence[int]


def stages(plan: Plan, conditions: Sequence[int], held: Inventory) -> Iterator[Stage]:
    """The work up to each look. What `held` has when the next stage is asked for decides which levels go on.

    A decision rests on the scores in the plan's order alone, so neither a kill nor the order of replies can move it.
    """
    if plan.looks is None:
        yield Stage(conditions, plan.order)
        return
    lines: dict[int, list[int]] = {}  # Each baseline's levels.
    for level, baseline in plan.baselines.items():
        if level in conditions:
            lines.setdefault(baseline, []).append(level)
    means: dict[int, list[float]] = {each: [] for each in conditions}
    undecided = [level for levels in lines.values() for level in levels]
    for start, end in pairwise([0, *plan.looks.counts]):
        going = sorted({*undecided, *(plan.baselines[level] for level in undecided)})
        yield Stage(going, plan.order[start:end])
        for condition in going:
            if len(means[condition]) == start:
                means[condition] += _means(plan, condition, plan.order[start:end], held)
        undecided = []
        for baseline, levels in lines.items():
            outcomes = plan.looks.decide(means[baseline], [means[level] for level in levels])
            undecided += [level for level, outcome in zip(levels, outcomes, strict=True) if not outcome.stopped]


def wanted(plan: Plan, conditions: Sequence[int], held: Inventory) -> Iterator[Slot]:
    """One slot for each trial that a run may yet need, or has needed."""
    for stage in stages(plan, conditions, held):
        yield from plan.trials(*stage)


def _means(plan: Plan, condition: int, tasks: Sequence[int], held: Inventory) -> Iterator[float]:
    """Each task's mean score, up to the first task with a trial that has not ended."""
    for task in tasks:
        keys = [plan.slot(condition, task, repeat).keys.trial for repeat in range(plan.settings.repeats)]
        if not all(key in held.scored or key in held.unscored for key in keys):
            return
        scores = [held.scored[key] for key in keys if key in held.scored]
        yield math.fsum(scores) / len(scores) if scores else math.nan
