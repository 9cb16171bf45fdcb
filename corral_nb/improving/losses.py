"""Whether a shorter text loses, from each task's difference from the start. See docs/shortening-method.md."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np
from scipy.special import bdtr, ndtri

from corral_nb.ablating.regression import Floats
from corral_nb.results.stats import ALPHA

_TIE = 1e-9


def worse_tools(differences: Mapping[str, Floats], risk: float = ALPHA) -> list[str]:
    """The tools that lose on their own tasks, by a sign test. The chance of naming any wrongly is at most `risk`.

    A tool with too few changed tasks ever to be named takes no share of the risk (Tarone, 1990).
    """
    changed = {tool: int((np.abs(values) > _TIE).sum()) for tool, values in differences.items()}
    smallest_p = 0.5 ** np.array(list(changed.values()))
    shares = next(shares for shares in range(1, len(changed) + 2) if (smallest_p <= risk / shares).sum() <= shares)
    return [
        tool
        for tool, values in differences.items()
        if changed[tool] and bdtr(int((values > _TIE).sum()), changed[tool], 0.5) <= risk / shares
    ]


def shows_harm(differences: Floats, by_tool: Mapping[str, Floats], margin: float) -> bool:
    """On the open tasks, where a false alarm only saves fewer tokens."""
    total = differences.sum()
    is_shown = total < ndtri(ALPHA) * math.sqrt((differences**2).sum()) - _TIE
    return bool(is_shown or total < -margin / 2 * len(differences) or worse_tools(by_tool, 2 * ALPHA))
