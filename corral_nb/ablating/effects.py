"""Each unit's effect, interval and test, as pure functions of the scores and the draws."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import combinations

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri, stdtrit

from corral_nb.ablating.draws import BLOCK, DENSE
from corral_nb.ablating.regression import Floats, Mask, Stratum, Term, centred, degrees_of_freedom
from corral_nb.results.stats import ALPHA, holm

OWN, OTHERS = 0, 1  # The tasks that use a unit's tool, and those that are only offered it.
SHARE_OF_ALPHA = np.array([0.8, 0.2])
SIGN_OF_DEPENDENCE = 0.01  # Below this p, a unit is taken to decide which trials are scored, or which tools are called.

# Draws that lack a needed fact half of the time score half of what the whole text does. These are far below that.
STARVED_SHARE, STARVED_GAP = 0.35, 0.25
STARVED_WEIGHT = 0.25  # What such draws count for in a test, beside the dense ones that follow.

_SPREAD, _GRID = 100, 2048  # Values are rounded so that a statistic's deviation is 100, on a grid of 20 deviations.
_SMALLEST_P = 1e-12  # Below this the Fourier transform has only rounding errors.


@dataclass(frozen=True)
class Trials:
    """An ablation as arrays. The draws are whole blocks, and a trial without a score is NaN."""

    scores: Floats  # Tasks x draws.
    lost: Mask  # Tasks x draws: the trial ran, and has no score that can be used.
    shown: Mask  # Panels x draws x units.
    panel: NDArray[np.int_]  # Of each task.
    tool: NDArray[np.int_]  # Of each unit.
    offered: Mask  # Tasks x tools.
    expected: Mask  # Tasks x tools: the target calls it.
    called: Mask  # Tasks x draws x tools. Only for tasks whose target is no call, where it tells which tools they use.

    @cached_property
    def uses(self) -> Mask:
        """From all of a task's draws together: a split trial by trial would select on the outcome."""
        return (self.expected | self.called.any(axis=1)) & self.offered

    def tasks_of(self, tool: int) -> tuple[Mask, Mask]:
        """The tool's own tasks, and the others."""
        return self.uses[:, tool], self.offered[:, tool] & ~self.uses[:, tool]

    @cached_property
    def _is_dense(self) -> Mask:
        """Draws x units."""
        times = self.shown[0].reshape(-1, BLOCK, len(self.tool)).sum(axis=1)
        return np.repeat(times == DENSE, BLOCK, axis=0)

    def measured_on(self, scope: int) -> Mask:
        """Draws x units. A unit with dense draws is measured on those, since the others hide its effect."""
        return self._is_dense | ~self._is_dense.any(axis=0) | (scope == OTHERS)

    def tool_means(self, scores: Floats) -> Floats:
        """For each tool, the mean over its own tasks of scores that are tasks x trials. NaN if it has none."""
        counts = (~np.isnan(scores)).sum(axis=1) @ self.uses
        return np.where(counts, np.nansum(scores, axis=1) @ self.uses / np.maximum(counts, 1), np.nan)

    @cached_property
    def scores_low(self) -> Mask:
        """For each tool, whether it has several units, and its draws may be far below its whole text."""
        luck = 0.5 / np.sqrt(np.maximum((~np.isnan(self.scores)).sum(axis=1) @ self.uses, 1))  # A standard error.
        units = np.bincount(self.tool, minlength=self.uses.shape[1])
        return is_starved(self.tool_means(self.scores) + luck, 1.0) & (units > 1)

    def by_panel(self, values: Floats, tasks: Mask) -> Floats:
        """The sum of these tasks' values for each panel, since a draw that they share was drawn once."""
        sums = np.zeros((len(self.shown), *values.shape[1:]))
        np.add.at(sums, self.panel[tasks], values[tasks])
        return sums


@dataclass(frozen=True)
class Estimates:
    """Each array is units x (own tasks, others), and NaN where there was nothing to test."""

    effect: Floats
    low: Floats
    high: Floats
    error: Floats  # The effect's standard error.
    p_adjusted: Floats
    withheld: Mask  # Whether a trial has a score depends on the unit, so its effect cannot be trusted.
    stand_ins: list[Term]  # Pairs of units, of which either does the other's work.

    @property
    def is_finding(self) -> Mask:
        return self.p_adjusted <= ALPHA


def is_starved(drawn: Floats, whole: Floats | float) -> Mask:
    """For each tool, whether its draws score so far below its whole text that it may need several units at once."""
    return (drawn < STARVED_SHARE * whole) & (drawn <= whole - STARVED_GAP)


def estimate_effects(trials: Trials) -> Estimates:
    """A unit's effect is the mean score with it less that without it, within tasks, the other units being random."""
    adjusted = _Adjusted(trials)
    effect, margin, p = np.full((3, len(trials.tool), 2), np.nan)
    withheld = np.zeros(p.shape, bool)
    lost = centred(trials.lost, adjusted.scored | trials.lost)
    for tool in np.unique(trials.tool):
        for units, to_test, to_measure in adjusted.groups(np.flatnonzero(trials.tool == tool)):
            for scope, tasks in enumerate(trials.tasks_of(tool)):
                if degrees_of_freedom(adjusted.scored[tasks]) < 2:
                    continue
                effect[units, scope], margin[units, scope] = adjusted.slopes(units, to_measure, tasks, scope)
                weights = np.where(trials.measured_on(scope)[:, trials.tool == tool].all(axis=1), 1, STARVED_WEIGHT)
                p[units, scope] = _test(trials, to_test * weights, tasks, units)
                withheld[units, scope] = _test(trials, lost, tasks, units) < SIGN_OF_DEPENDENCE
    # A unit that draws calls away tends to take one tool's, and the noise of all the other tasks could hide that.
    p[:, OTHERS] = 2 * np.minimum(p[:, OTHERS], adjusted.p_of_the_clearest_other_stratum())
    never_left_out = trials.shown.all(axis=(0, 1))
    effect[never_left_out] = margin[never_left_out] = p[never_left_out] = np.nan
    has_no_direction = np.abs(effect) <= margin
    p_tested = np.where(withheld | has_no_direction, 1.0, p)
    p_adjusted = holm(p_tested, weights_of(~np.isnan(p_tested)))
    p_adjusted = np.maximum(p_adjusted, _p_without_the_split(trials, adjusted, p_adjusted <= ALPHA))
    helps = (p_adjusted[:, OWN] <= ALPHA) & (effect[:, OWN] > 0)
    pairs = {pair for _, stratum in adjusted.strata for pair in stratum.stand_ins() if helps[list(pair)].all()}
    effect, low, high = np.clip([effect, effect - margin, effect + margin], -1, 1)
    return Estimates(effect, low, high, margin / ndtri(1 - ALPHA / 2), p_adjusted, withheld, sorted(pairs))


class _Adjusted:
    """The scores and the draws of all tasks, less what each stratum's regression explains."""

    def __init__(self, trials: Trials) -> None:
        self.trials, self.scored = trials, ~np.isnan(trials.scores)
        self.to_measure, self.to_test = np.zeros((2, *trials.scores.shape))
        self.units = np.zeros((*trials.scores.shape, len(trials.tool)))
        self.terms = np.zeros(len(trials.scores))  # Each task's share of its stratum's terms.
        self.strata: list[tuple[Mask, Stratum]] = []
        toolsets, stratum_of = np.unique(trials.uses, axis=0, return_inverse=True)
        for number, toolset in enumerate(toolsets):
            tasks = stratum_of.ravel() == number
            shown = trials.shown[trials.panel[tasks]] & trials.offered[tasks][:, None, trials.tool]
            self._add(tasks, Stratum(trials.scores[tasks], shown, toolset[trials.tool]))

    def _add(self, tasks: Mask, stratum: Stratum) -> None:
        fit = stratum.regression
        units = fit.residuals(stratum.units).copy()
        for unit in fit.units:
            units[:, unit] = fit.without((unit,)).residuals(stratum.units[:, unit])
        _fill(self.units, tasks, units)
        _fill(self.to_measure, tasks, fit.residuals(stratum.scores))
        _fill(self.to_test, tasks, stratum.scores_to_test)
        self.terms[tasks] = len(fit.terms) / tasks.sum()
        self.strata.append((tasks, stratum))

    def groups(self, units: NDArray[np.int_]) -> Iterator[tuple[NDArray[np.int_], Floats, Floats]]:
        """Units, the scores to test them on, and those to measure them on. Neither has lost the units' own effects."""
        has_entered = np.isin(units, [unit for _, stratum in self.strata for unit in stratum.scores_blind_to])
        if not has_entered.all():
            yield units[~has_entered], self.to_test, self.to_measure
        for unit in units[has_entered].tolist():
            to_test, to_measure = self.to_test.copy(), self.to_measure.copy()
            for tasks, stratum in self.strata:
                if unit in stratum.scores_blind_to:
                    _fill(to_test, tasks, stratum.scores_blind_to[unit])
                    _fill(to_measure, tasks, stratum.regression.without((unit,)).residuals(stratum.scores))
            yield np.array([unit]), to_test, to_measure

    def p_of_the_clearest_other_stratum(self) -> Floats:
        """For each unit, the least p among the strata that do not use its tool, times their number."""
        trials, every_unit = self.trials, np.arange(len(self.trials.tool))
        least, strata = np.ones(len(every_unit)), np.zeros(len(every_unit))
        is_other = trials.offered & ~trials.uses
        for tasks, stratum in self.strata:
            p = _test(trials, self.to_test, tasks, every_unit)
            for unit, scores in stratum.scores_blind_to.items():
                p[unit] = _test(trials, _fill(self.to_test.copy(), tasks, scores), tasks, np.array([unit]))[0]
            counts = is_other[tasks][:, trials.tool].all(axis=0)
            least, strata = np.where(counts, np.minimum(least, p), least), strata + counts
        return least * np.maximum(strata, 1)

    def slopes(self, units: NDArray[np.int_], scores: Floats, tasks: Mask, scope: int) -> tuple[Floats, Floats]:
        """Each unit's effect, and half the width of its 95% interval, with errors clustered by draw."""
        shown = self.units[..., units] * tasks[:, None, None] * self.trials.measured_on(scope)[:, units]
        information = np.maximum((shown**2).sum(axis=(0, 1)), 1e-9)
        effect = np.einsum("tdu,td->u", shown, scores) / information
        influence = self.trials.by_panel(shown * (scores[..., None] - shown * effect), tasks)
        freedom = max(degrees_of_freedom(self.scored[tasks]) - self.terms[tasks].sum() - 1, 1)
        # As if one more trial had gone the other way: scores that never vary do not prove an effect to be exactly 0.
        squares = (influence**2).sum(axis=(0, 1)) * self.scored[tasks].sum() / freedom + 0.5**2
        return effect, stdtrit(freedom, 1 - ALPHA / 2) * np.sqrt(squares) / information


def _fill(array: Floats, tasks: Mask, by_trial: Floats) -> Floats:
    """Put a stratum's values, which have a row for each trial, in their tasks' places."""
    array[tasks] = by_trial.reshape(-1, *array.shape[1:])
    return array


def _test(trials: Trials, values: Floats, tasks: Mask, units: NDArray[np.int_]) -> Floats:
    return randomization_p(trials.by_panel(values, tasks), trials.shown[..., units])


def randomization_p(values: Floats, shown: Mask) -> Floats:
    """For each unit, the chance that drawing it anew would split the values at least as unevenly.

    `values` is panels x draws, and `shown` panels x draws x units. Blocks are drawn independently, so the exact
    distribution is the convolution of theirs, which no number of shuffles would give for 1,000 units' small p.
    """
    spread = math.sqrt((values**2).sum())
    if spread < 1e-6:
        return np.ones(shown.shape[-1])
    blocks = np.rint(values * _SPREAD / spread).astype(int).reshape(-1, BLOCK)
    shown = shown.reshape(len(blocks), BLOCK, -1)[blocks.any(axis=1)]
    blocks = blocks[blocks.any(axis=1)]
    observed = np.einsum("bd,bdu->u", blocks, 2 * shown - 1)
    places = np.clip(observed + _GRID // 2, 0, _GRID - 1)
    ways_of_drawing: dict[tuple[int, ...], list[int]] = {}
    for unit, times in enumerate(shown.sum(axis=1).T.tolist()):
        ways_of_drawing.setdefault(tuple(times), []).append(unit)
    p = np.ones(len(observed))
    for times_by_block, units in ways_of_drawing.items():
        chances = _distribution(blocks, times_by_block)
        tails = np.minimum(chances.cumsum(), chances[::-1].cumsum()[::-1])
        p[units] = 2 * tails[places[units]]
    return np.clip(p, _SMALLEST_P, 1)


def _distribution(blocks: NDArray[np.int_], times_by_block: tuple[int, ...]) -> Floats:
    """Of the values where a unit is shown less those where it is not. The grid has 0 in its middle."""
    spectrum = np.ones(_GRID // 2 + 1, complex)
    for values, times in zip(blocks, times_by_block, strict=True):
        sums = _ways_to_show(times) @ values
        spectrum *= np.fft.rfft(np.bincount(sums % _GRID, minlength=_GRID) / len(sums))
    return np.fft.fftshift(np.fft.irfft(spectrum))


@cache
def _ways_to_show(times: int) -> NDArray[np.int_]:
    """Every way to show a unit so many times in a block, as +1 and -1."""
    return np.array([np.isin(range(BLOCK), shown) for shown in combinations(range(BLOCK), times)]) * 2 - 1


def weights_of(tested: Mask) -> Floats:
    """Each test's share of the risk of a false finding. `tested` is units x (own tasks, others)."""
    weights = tested * SHARE_OF_ALPHA / np.maximum(tested.sum(axis=0), 1)
    return weights / max(weights.sum(), 1e-9)


def _p_without_the_split(trials: Trials, adjusted: _Adjusted, is_finding: Mask) -> Floats:
    """A second test, on all tasks, of findings whose unit changes whether its tool is called. It is 0 for the rest.

    Where the calls tell which tasks are a tool's own, such a unit chooses its own sample. If it makes the agent log
    each success, the tasks that succeeded with it become its own, and it seems to help them.
    """
    p = np.zeros(is_finding.shape)
    for units, to_test, _ in adjusted.groups(np.flatnonzero(is_finding.any(axis=1))):
        for unit in units:
            tool = trials.tool[unit]
            tasks, calls = trials.offered[:, tool], centred(trials.called[..., tool], adjusted.scored)
            if _test(trials, calls, tasks, np.array([unit])) < SIGN_OF_DEPENDENCE:
                p[unit] = _test(trials, to_test, tasks, np.array([unit]))
    return np.minimum(p * p.any(axis=1).sum() / SHARE_OF_ALPHA[OTHERS], 1)
