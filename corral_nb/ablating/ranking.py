"""From effects to nested cuts, as pure functions. To find a unit takes strong evidence, and to keep it only weak."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from corral_nb.ablating.effects import OTHERS, OWN, Estimates
from corral_nb.ablating.regression import Floats, Mask

FAINT, WEAK, STRONG = 0.5, 1.5, 3.0  # Evidence that a unit helps, in standard errors.
DOUBT_OF_OTHERS = 1.0  # Few units matter to other tools' tasks, so evidence there counts for this much less.
LEVELS = 6  # The start is one.


class Cuts(NamedTuple):
    """Each is a set of units, and holds the next. The last is empty."""

    cuts: list[frozenset[int]]
    supported: int  # The position of the one that cuts just what has not even weak evidence of helping.


def evidence_of(estimates: Estimates) -> Floats:
    """For each unit, by how many standard errors it helps."""
    z = np.nan_to_num(estimates.effect / estimates.error, nan=-np.inf)
    helps = (estimates.is_finding & (estimates.effect > 0)).any(axis=1)
    evidence = np.maximum(z[:, OWN], z[:, OTHERS] - DOUBT_OF_OTHERS)
    return np.where(helps | estimates.withheld.any(axis=1), np.maximum(evidence, STRONG), evidence)


def nested_cuts(estimates: Estimates, tokens: Sequence[int], may_cut: Mask) -> Cuts:
    """Units go by their grade of evidence, and within a grade the least loss for a token goes first."""
    grade, sizes = np.digitize(evidence_of(estimates), [FAINT, WEAK, STRONG]), np.maximum(tokens, 1)
    order = [unit for unit in np.lexsort([_likely_loss(estimates) / sizes, grade]).tolist() if may_cut[unit]]
    saved = np.concatenate([[0], np.cumsum(sizes[order])])
    below_faint, below_weak, below_strong = np.searchsorted(grade[order], [1, 2, 3]).tolist()
    counts = {0, below_faint, below_weak, below_strong, len(order)}
    while len(counts) < min(LEVELS, len(order) + 1):
        gaps = [(low, high) for low, high in pairwise(sorted(counts)) if high - low > 1]
        low, high = max(gaps, key=lambda gap: saved[gap[1]] - saved[gap[0]])
        counts.add(low + 1 + int(np.abs(saved[low + 1 : high] - (saved[low] + saved[high]) / 2).argmin()))
    longest_first = sorted(counts, reverse=True)
    return Cuts([frozenset(order[:count]) for count in longest_first], longest_first.index(below_weak))


def _likely_loss(estimates: Estimates) -> Floats:
    """For each unit, the mean of its effect's positive part, on the tasks where that is larger."""
    z = estimates.effect / estimates.error
    loss = estimates.error * (z * ndtr(z) + np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi))
    return np.nan_to_num(loss).max(axis=1)
