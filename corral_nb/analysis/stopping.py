"""What a study's planned looks decided, worked out from its trials by the rule that its file keeps."""

from __future__ import annotations

import numpy as np

from corral_nb.analysis.grid import Grid, Table
from corral_nb.analysis.looks import Looks, Outcome
from corral_nb.design import Condition, Design


def outcomes_of(design: Design, grid: Grid, scores: Table) -> dict[Condition, Outcome]:
    """For each condition but the baselines. One that has the very trials of its baseline needs no look."""
    if not design.looks:
        return {}
    looks, order = Looks(*design.looks), grid.rows_of(design)[design.order]
    conditions, outcomes = list(grid.planned(design)), {}

    def ended(condition: Condition) -> int:
        """How many of the plan's first tasks have all their trials."""
        return int(np.argmax([*(grid.finished[condition][order] < design.repeats), True]))

    for each in conditions:
        base = Condition(each.model, each.format, conditions[0].level)
        if each != base:
            tasks = order[: min(ended(each), ended(base))]
            originals = grid.originals(tasks)
            if originals[each] == originals[base]:
                outcomes[each] = Outcome(stopped=True)
            else:
                outcomes[each] = looks.decide(scores[base][tasks], scores[each][tasks])
    return outcomes


def needed(design: Design, grid: Grid, outcomes: dict[Condition, Outcome]) -> Table:
    """The trials that the plan needs in each cell: a level's up to its stop, a baseline's while any level runs."""
    planned = grid.planned(design)
    if not outcomes:
        return planned
    order = grid.rows_of(design)[design.order]
    counts = {each: outcome.look if outcome.stopped else len(order) for each, outcome in outcomes.items()}
    for base in planned.keys() - outcomes.keys():
        counts[base] = max(counts[each] for each in outcomes if (each.model, each.format) == (base.model, base.format))
    for each, count in counts.items():
        planned[each] = planned[each].copy()
        planned[each][order[count:]] = 0
    return planned
