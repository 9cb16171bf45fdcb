"""What a study's planned looks decided, worked out from its trials by the rule that its file keeps."""

from __future__ import annotations

import numpy as np
import pandas as pd

from corral_nb.results.frame import lines_of
from corral_nb.results.grid import Grid, Table
from corral_nb.results.looks import Looks, Outcome
from corral_nb.store.records import Condition, Design


def outcomes_of(design: Design, grid: Grid) -> dict[Condition, Outcome]:
    """For each condition that the looks test: not the baselines, nor the levels that read as they do."""
    if not design.looks:
        return {}
    looks, order = Looks(*design.looks), grid.rows_of(design)[design.order]

    def ended(condition: Condition) -> np.ndarray:
        """The scores of the plan's first tasks, up to the first that lacks a trial."""
        count = np.argmax([*(grid.finished[condition][order] < design.repeats), True])
        return grid.scores[condition][order[:count]]

    conditions, outcomes = list(grid.planned(design)), dict[Condition, Outcome]()
    for levels in lines_of([conditions[index] for index in design.tested]):
        baseline = levels[0]._replace(level=conditions[0].level)
        outcomes.update(zip(levels, looks.decide(ended(baseline), [ended(each) for each in levels]), strict=True))
    return outcomes


def needed(design: Design, grid: Grid) -> Table:
    """The trials that a plan needs in each cell: a level's up to its stop, a baseline's while any level runs."""
    planned, outcomes = grid.planned(design), outcomes_of(design, grid)
    if not outcomes:
        return planned
    order = grid.rows_of(design)[design.order]
    counts = {each: outcome.look if outcome.stopped else len(order) for each, outcome in outcomes.items()}
    for each in planned:
        line = [count for other, count in counts.items() if (other.model, other.format) == (each.model, each.format)]
        planned[each] = planned[each].copy()
        planned[each][order[counts.get(each, max(line, default=0)) :]] = 0
    return planned


def up_to_the_stops(design: Design, trials: pd.DataFrame) -> pd.DataFrame:
    """A file can lend a level trials past its stop. They are no fair sample of the tasks, so they are left out."""
    if not design.looks:
        return trials
    grid = Grid(trials.assign(suite=design.suite), [design])
    return trials[grid.of_trials(needed(design, grid)) > 0].reset_index(drop=True)
