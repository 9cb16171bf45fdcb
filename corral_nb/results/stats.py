"""Pure statistics. The unit is the task: repeats share their task's difficulty. See docs/statistics.md."""

from __future__ import annotations

import bisect
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtr, stdtrit

ALPHA = 0.05
POWER = 0.8
MOST_TASKS = 10_000_000


def mean_interval(task_means: ArrayLike, repeats: ArrayLike) -> tuple[float, float]:
    """Shrunk Wilson: a 95% interval for the mean over tasks, on an effective sample size. It never has zero width."""
    means = np.asarray(task_means, dtype=float)
    n = len(means)
    if n < 2:
        return (0.0, 1.0) if n else (math.nan, math.nan)
    p = float(means.mean())
    ratio = float(means.var(ddof=1)) / (p * (1 - p)) if 0 < p < 1 else 1.0
    floor = float(np.mean(1 / np.asarray(repeats, dtype=float)))
    size = n / min(max(((n - 1) * ratio + 1) / n, floor), 1)
    t = float(stdtrit(n - 1, 1 - ALPHA / 2))
    centre = (p + t**2 / (2 * size)) / (1 + t**2 / size)
    half = t * math.sqrt(p * (1 - p) / size + t**2 / (4 * size**2)) / (1 + t**2 / size)
    return min(p, max(0.0, centre - half)), max(p, min(1.0, centre + half))


class Paired(NamedTuple):
    """Padded t: the per-task differences, with two pseudo-tasks at -1 and +1 of half weight each."""

    tasks: int
    mean: float  # Without the padding.
    centre: float
    variance: float
    limit: float = 1  # No difference is larger.

    @classmethod
    def of(cls, differences: ArrayLike, *, limit: float = 1) -> Paired:
        values = _known(differences)
        if not (n := len(values)):
            return cls(0, math.nan, math.nan, math.nan)
        centre = float(values.sum()) / (n + 1)
        variance = (float(((values - centre) ** 2).sum()) + 1 + centre**2) / n
        return cls(n, float(values.mean()), centre, variance, limit)

    @property
    def error(self) -> float:
        return math.sqrt(self.variance / (self.tasks + 1))

    def bound(self, probability: float) -> float:
        """The value that the true difference lies below with this confidence."""
        return float(np.clip(self.centre + stdtrit(self.tasks, probability) * self.error, -self.limit, self.limit))

    @property
    def p(self) -> float:
        return 2 * float(stdtr(self.tasks, -abs(self.centre) / self.error))


class Unbounded(NamedTuple):
    """Stretched t, for skewed measures such as tokens, where a small sample tends to miss the long tail.

    Each bound is that of a t interval with one pseudo-task, twice as far from 0 as the farthest task on its side.
    """

    tasks: int
    mean: float
    lower: np.ndarray
    upper: np.ndarray

    @classmethod
    def of(cls, differences: ArrayLike, *, unit: float) -> Unbounded:
        """A pseudo-task is at least `unit` from 0: a count that never differed still could, by one."""
        values = _known(differences)
        lower = np.append(values, np.min(2 * values, initial=-unit))
        upper = np.append(values, np.max(2 * values, initial=unit))
        return cls(len(values), float(values.mean()) if len(values) else math.nan, lower, upper)

    def bound(self, probability: float) -> float:
        side = self.lower if probability < 0.5 else self.upper
        return float(side.mean() + stdtrit(self.tasks, probability) * _standard_error(side))

    @property
    def p(self) -> float:
        side = self.lower if self.mean > 0 else -self.upper
        if side.mean() <= 0:
            return 1.0
        return 2 * float(stdtr(self.tasks, -side.mean() / _standard_error(side)))


def _known(differences: ArrayLike) -> np.ndarray:
    values = np.asarray(differences, dtype=float)
    return values[~np.isnan(values)]


def _standard_error(values: np.ndarray) -> float:
    return float(values.std(ddof=1)) / math.sqrt(len(values))


def holm(p_values: ArrayLike, weights: ArrayLike = 1.0) -> np.ndarray:
    """Holm's adjustment, with a weight for each test. NaN is no test, and stays NaN."""
    values = np.asarray(p_values, dtype=float)
    tested = ~np.isnan(values)
    shares = np.broadcast_to(np.asarray(weights, dtype=float), values.shape)[tested]
    ratios = values[tested] / shares
    order = ratios.argsort()
    weight_left = shares[order][::-1].cumsum()[::-1]
    stepped = np.empty(len(order))
    stepped[order] = np.maximum.accumulate(ratios[order] * weight_left)
    adjusted = values.copy()
    adjusted[tested] = np.minimum(stepped, 1)
    return adjusted


def _reach(variance: float, tasks: int, tail: float) -> float:
    """The true difference that a padded t test at this tail probability finds with 80% power."""
    critical, slack = float(stdtrit(tasks, 1 - tail)), float(stdtrit(tasks, POWER))
    padded = math.sqrt((variance + 1 / tasks) * (tasks + 1)) / tasks
    return critical * padded + slack * math.sqrt(variance / tasks)


def detectable_effect(variance: float, tasks: int, comparisons: int = 1) -> float:
    return _reach(variance, tasks, ALPHA / 2 / comparisons)


def tasks_needed(variance: float, effect: float, tail: float) -> float:
    """The fewest tasks that find `effect`, given the variance of per-task differences; infinite if none do."""
    if not effect > 0 or math.isnan(variance):
        return math.inf
    return 2 + bisect.bisect_left(range(2, MOST_TASKS), True, key=lambda tasks: _reach(variance, tasks, tail) <= effect)


def pass_at_k(trials: int, passes: int, k: int) -> float:
    """The unbiased estimate that at least one of k trials passes."""
    return 1 - math.comb(trials - passes, k) / math.comb(trials, k) if k <= trials else math.nan


def pass_hat_k(trials: int, passes: int, k: int) -> float:
    """The unbiased estimate that all of k trials pass."""
    return math.comb(passes, k) / math.comb(trials, k) if k <= trials else math.nan
