"""What a number of tasks and draws can find, worked out before any trial is run."""

from __future__ import annotations

import math

import numpy as np
from scipy.special import ndtri

from corral_nb.ablating.draws import BLOCK
from corral_nb.results.stats import POWER


def smallest_p(tasks: int, draws: int) -> float:
    """The p of a unit that alone decides every trial of these tasks: the chance of the same draws, or their mirror."""
    blocks, rest = divmod(draws, BLOCK)
    halves = math.comb(BLOCK, BLOCK // 2)
    same_start = math.comb(BLOCK - rest, BLOCK // 2 - rest // 2) / halves if rest > 1 else 1.0
    return 2 * (same_start * halves**-blocks) ** tasks


def detectable_effect(trials: float, threshold: float) -> float:
    """The effect that is found four times in five, where scores are 0 or 1 and about half are right. At most 1."""
    effects = np.linspace(0, 1, 101)
    z_needed = -ndtri(threshold / 2) + ndtri(POWER) * np.sqrt(1 - effects**2)
    return float(min(effects[effects * math.sqrt(trials) >= z_needed], default=1))
