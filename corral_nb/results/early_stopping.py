"""Early stopping: when to test a running study, how strictly, and what that decides. See docs/early-stopping.md.

The scheduler and the results both ask `Looks`, so a run stops exactly where its results say that it did.
Where tasks have groups, read "group" for "task": a look covers whole groups, and each has one mean.
"""

from __future__ import annotations

import math
import numbers
from collections.abc import Hashable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.optimize import brentq
from scipy.special import ndtr, ndtri

from corral_nb.results.grid import Grid, PerTask
from corral_nb.results.stats import ALPHA, Paired
from corral_nb.store.records import Condition, Design

FIRST_LOOK = 20  # Tasks. On fewer, the t interval's far tails cannot be trusted.
GROWTH = 1.1
FEWEST_TASKS = 2 * FIRST_LOOK  # A smaller study has one look, at its end.
POWER_GIVEN_UP = 0.03
PLANNING_DEVIATION = 0.45  # Of per-task differences: a noisy suite at three repeats.

Key = TypeVar("Key", bound=Hashable)  # Whatever the caller knows a condition by.


class Outcome(NamedTuple):
    """A level against the baseline, at the look that decided it or else at the latest."""

    decision: str = "undecided"  # Or better, worse or equivalent.
    stopped: bool = False  # It is decided, or the last look is past: the level needs no more tasks.
    look: int = 0  # The tasks of the plan that this look covers; 0 before the first.
    tasks: int = 0  # Those of them that are scored on both sides.
    difference: float = math.nan
    low: float = math.nan  # The intervals of all comparisons, at all looks, hold together at 95%.
    high: float = math.nan
    p: float = math.nan  # As if this were the only look and the only comparison.
    p_adjusted: float = math.nan  # Scaled by this look's share of 0.05, so below 0.05 just if better or worse.


class Stopping(NamedTuple):
    """What the planned looks of one study have decided."""

    margin: float
    baseline: str
    outcomes: dict[Condition, Outcome]


class Looks(NamedTuple):
    """Plain data, so that a study file keeps the rule by which it stopped."""

    margin: float
    counts: Sequence[int]  # Tasks at each look. The last is all of them.
    alphas: Sequence[float]  # Each look's two-sided error level, for one comparison.
    easing: Sequence[float] = (1.0,)  # What those are multiplied by, once none, one, two... levels are found to differ.

    def going_on(self, baselines: Mapping[Key, Key], means: Mapping[Key, ArrayLike]) -> set[Key]:
        """The conditions that need more tasks: each level that has not stopped, and its baseline.

        Args:
            baselines: For each condition that is tested, the one that it is tested against.
            means: For each of both, its task means so far, as `decide` takes them. They are empty at the start.
        """
        levels = {level for level, outcome in self.outcomes(baselines, means).items() if not outcome.stopped}
        return levels | {baselines[level] for level in levels}

    def outcomes(self, baselines: Mapping[Key, Key], means: Mapping[Key, ArrayLike]) -> dict[Key, Outcome]:
        """What is decided for each tested condition. The arguments are those of `going_on`."""
        outcomes: dict[Key, Outcome] = {}
        for baseline in dict.fromkeys(baselines.values()):
            levels = [level for level in baselines if baselines[level] == baseline]
            decided = self.decide(means[baseline], [means[level] for level in levels])
            outcomes.update(zip(levels, decided, strict=True))
        return outcomes

    def decide(self, baseline: ArrayLike, levels: Sequence[ArrayLike]) -> list[Outcome]:
        """For one baseline's levels, go through the looks that all of them have reached or stopped before.

        Each has the mean scores of the plan's first tasks, in the plan's order, up to the first task with a trial
        that has not ended. A mean leaves out unscored trials. A task with none scored is NaN: it keeps its place, so
        that no look moves, and is left out of the test. Scores past a level's deciding look change nothing.
        """
        before, after = np.asarray(baseline, dtype=float), [np.asarray(level, dtype=float) for level in levels]
        outcomes = [Outcome()] * len(levels)
        found: dict[bytes, float] = {}  # The error level of each, by its scores: levels that share trials count once.
        for count, alpha in zip(self.counts, self.alphas, strict=True):
            going = [index for index, outcome in enumerate(outcomes) if not outcome.stopped]
            if not going or count > min(len(before), *(len(after[index]) for index in going)):
                break
            tests = {index: Paired.of(after[index][:count] - before[:count]) for index in going}
            for index in sorted(going, key=lambda index: tests[index].p if tests[index].tasks else 1):
                scores = after[index][:count].tobytes()
                eased = found.get(scores, alpha * self.easing[min(len(found), len(self.easing) - 1)])
                outcomes[index] = self._look(tests[index], count, alpha, eased)
                if outcomes[index].decision in ("better", "worse"):
                    found[scores] = eased
        return outcomes

    def _look(self, test: Paired, count: int, alpha: float, eased: float) -> Outcome:
        """Intervals are never eased, or they would not hold together. A finding only keeps its own from crossing 0."""
        is_last = count == self.counts[-1]
        if not test.tasks:
            return Outcome(stopped=is_last, look=count)
        low, high, p = test.bound(alpha / 2), test.bound(1 - alpha / 2), test.p
        if p < eased and test.mean > 0:
            decision, low = "better", max(low, 0.0)
        elif p < eased:
            decision, high = "worse", min(high, 0.0)
        elif -self.margin < low and high < self.margin:
            decision = "equivalent"
        else:
            decision = "undecided"
        stopped = is_last or decision != "undecided"
        return Outcome(decision, stopped, count, test.tasks, test.mean, low, high, p, min(1.0, p * ALPHA / eased))


def outcomes_of(design: Design, grid: Grid) -> dict[Condition, Outcome]:
    """What a plan's looks decided, for each condition but the baselines and the levels that read as they do."""
    if not design.looks:
        return {}
    rows, conditions, means = grid.rows_of(design), list(grid.planned(design)), {}
    places = _places_of_groups(design)
    for condition in conditions:
        unfinished = places[grid.finished[condition][rows] < design.repeats]
        group_means = pd.Series(grid.scores[condition][rows]).groupby(places).mean().to_numpy()
        means[condition] = group_means[: unfinished.min(initial=len(group_means))]
    tested = [conditions[index] for index in design.tested]
    baselines = {condition: condition._replace(level=conditions[0].level) for condition in tested}
    return Looks(*design.looks).outcomes(baselines, means)


def needed(design: Design, grid: Grid) -> PerTask:
    """The trials that a plan needs in each cell: a level's up to its stop, a baseline's while any level runs."""
    planned, outcomes = grid.planned(design), outcomes_of(design, grid)
    if not outcomes:
        return planned
    rows, places = grid.rows_of(design), _places_of_groups(design)
    stops = {level: outcome.look if outcome.stopped else len(rows) for level, outcome in outcomes.items()}
    for condition in planned:
        beside = [stop for level, stop in stops.items() if level._replace(level=condition.level) == condition]
        stop = stops.get(condition, max(beside, default=0))
        planned[condition] = planned[condition].copy()
        planned[condition][rows[places >= stop]] = 0
    return planned


def _places_of_groups(design: Design) -> np.ndarray:
    """For each task, its group's place in the order of the run."""
    places = np.zeros(len(design.tasks), int)
    seen: dict[int | str, int] = {}
    for index in design.order:
        group = design.tasks[index].group
        places[index] = seen.setdefault(index if group is None else group, len(seen))
    return places


def up_to_the_stops(design: Design, trials: pd.DataFrame) -> pd.DataFrame:
    """A file can hold a level's trials past its stop. They are no fair sample of the tasks, so they are left out."""
    if not design.looks:
        return trials
    grid = Grid(trials.assign(suite=design.suite, group=None), [design])
    return trials[grid.of_trials(needed(design, grid)) > 0].reset_index(drop=True)


@lru_cache
def plan_looks(tasks: int, comparisons: int, margin: float, *, baselines: int = 1) -> Looks:
    """The looks for a study, with 5% for any error in all of them together.

    Args:
        tasks: In the whole plan.
        comparisons: Levels that are compared with a baseline, over all models and formats.
        margin: The difference too small to matter.
        baselines: How many baselines those comparisons share: one for each model and format.
    """
    if not isinstance(margin, numbers.Real) or not 0 < margin < 1:
        raise ValueError(f"early_stop is the difference too small to matter, between 0 and 1, not {margin!r}. Try 0.1.")
    if comparisons < 1:
        raise ValueError("early_stop compares each level with the first. Give two levels, or early_stop=None.")
    counts, allowed = _counts(tasks), _dunnett_alpha(comparisons, baselines)
    easing = tuple(_dunnett_alpha(left, baselines) / allowed for left in range(comparisons, 0, -baselines))
    if len(counts) == 1:
        return Looks(float(margin), counts, (allowed,), easing)
    kept = _alpha_to_keep_power(tasks, comparisons, float(margin))

    def alphas(early: float) -> tuple[float, ...]:
        return (*[early] * (len(counts) - 1), max(early, kept))

    early = brentq(lambda early: _chance_of_error(counts, alphas(early)) - allowed, allowed * 1e-6, allowed)
    return Looks(float(margin), counts, alphas(early), easing)


def _counts(tasks: int) -> tuple[int, ...]:
    if tasks < FEWEST_TASKS:
        return (tasks,)
    steps = round(math.log(tasks / FIRST_LOOK, GROWTH))
    return tuple(round(count) for count in np.geomspace(FIRST_LOOK, tasks, steps + 1).tolist())


def _dunnett_alpha(comparisons: int, baselines: int) -> float:
    """Each comparison's error level. Those with one baseline share its noise, so they err together: Dunnett's gain."""
    noise, weights = np.polynomial.hermite_e.hermegauss(64)

    def all_hold(z: float) -> float:
        holds = ndtr(noise + z * math.sqrt(2)) - ndtr(noise - z * math.sqrt(2))
        return float(np.average(holds ** max(1, comparisons / baselines), weights=weights)) ** baselines

    return 2 * float(ndtr(-brentq(lambda z: all_hold(z) - (1 - ALPHA), 1, 10)))


def _alpha_to_keep_power(tasks: int, comparisons: int, margin: float) -> float:
    """What the last look needs to find any effect of the margin or more nearly as often as one Bonferroni test."""
    critical = -ndtri(ALPHA / 2 / comparisons)
    effect = max(margin * math.sqrt(tasks) / PLANNING_DEVIATION, critical)  # The loss is greatest at 50% power.
    return 2 * float(ndtr(ndtri(ndtr(effect - critical) - POWER_GIVEN_UP) - effect))


def _chance_of_error(counts: Sequence[int], alphas: Sequence[float]) -> float:
    """That a sum of normal differences leaves its bounds at some look, by integrating from each look to the next."""
    nodes, weights = np.polynomial.legendre.leggauss(96)
    sums, mass, previous = np.zeros(1), np.ones(1), 0
    for count, alpha in zip(counts, alphas, strict=True):
        bound, step = -ndtri(alpha / 2) * math.sqrt(count), math.sqrt(count - previous)
        density = np.exp(-(((nodes[:, None] * bound - sums) / step) ** 2) / 2) / (step * math.sqrt(2 * math.pi))
        sums, mass, previous = nodes * bound, density @ mass * weights * bound, count
    return 1 - float(mass.sum())
