"""What a shortening draws, as pure functions of the trials so far. See docs/shortening-method.md."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from corral_nb.ablating.draws import BLOCK, DENSE, HALF
from corral_nb.ablating.effects import Trials, is_starved
from corral_nb.ablating.regression import Floats, Mask

FIRST_TASKS = 6  # Of each tool. They are enough to find the strong sentences.
FEWEST_DRAWS = 4  # Of the second round. They are enough where the noise is below this:
QUIET = 0.04


def first_tasks(uses: Mask, panel: NDArray[np.int_]) -> Mask:
    """`uses` is tasks x tools. The earliest panels are taken, since those are shared the most."""
    order = np.argsort(panel, kind="stable")
    chosen = np.zeros(len(uses), bool)
    chosen[order] = (uses[order] & (uses[order].cumsum(axis=0) <= FIRST_TASKS)).any(axis=1)
    return chosen


def second_times(first: Trials, at_start: Floats, always: Mask) -> NDArray[np.int_]:
    """In how many draws of a block the second round shows each unit. `at_start` has each task's score."""
    whole = np.where(np.isnan(first.scores).all(axis=1), np.nan, at_start)
    starved = is_starved(first.tool_means(_with_all_of(first, always)), first.tool_means(whole[:, None]))
    return np.select([always, starved[first.tool]], [BLOCK, DENSE], HALF)


def noise_in(trials: Trials, at_start: Floats, always: Mask) -> float:
    """The variance of the difference between two trials of a task that both show what it needs.

    A loss may be for want of a sentence, but a gain from less text is mostly luck, and luck goes both ways. The draws
    tell how much of the room for a gain is taken, and all open tasks how much room there is.
    """
    differences, room = _with_all_of(trials, always) - at_start[:, None], (1 - at_start) ** 2
    room_in_draws = np.nansum(room[:, None] * ~np.isnan(differences))
    taken = np.nansum(np.maximum(differences, 0) ** 2) / room_in_draws if room_in_draws else 0
    return float(2 * taken * np.nanmean(room))


def has_drawn_enough(noise: float, times: NDArray[np.int_]) -> bool:
    """After the fewest draws. Dense ones seldom leave a unit out, so they need the whole block."""
    return noise < QUIET and DENSE not in times


def _with_all_of(trials: Trials, units: Mask) -> Floats:
    """The scores of the trials that showed each of these units that belongs to a tool of their task."""
    needed = trials.uses[:, trials.tool[units]]
    lacks_one = (needed[:, None] & ~trials.shown[..., units][trials.panel]).any(axis=2)
    return np.where(lacks_one, np.nan, trials.scores)
