"""The slider over a ladder. Its track is the tokens axis of the curve, so places are percentages of the plot."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from corral_nb.ablating.ladder import Ladder, Rung
from corral_nb.results.formatting import interval, number

LABEL_WIDTH = 10  # Percent of the track. A stop that is nearer to a labelled one has no label.


@dataclass(frozen=True)
class Stop:
    """A rung, at `x` from the left. `y`, `low` and `high` are from the top, and NaN until it has a score."""

    rung: Rung
    x: float
    y: float
    low: float
    high: float
    has_label: bool

    @property
    def has_score(self) -> bool:
        return not math.isnan(self.rung.score)

    @property
    def score(self) -> str:
        return number(self.rung.score)

    @property
    def interval(self) -> str:
        return interval(self.rung.low, self.rung.high, signed=False)

    def for_browser(self) -> dict[str, Any]:
        return {"x": self.x, "cut": sorted(self.rung.cut), "tokens": self.rung.tokens}


class Slider:
    """`floor` is the height of the start's score less the margin, and `rules` has the height of each labelled score."""

    def __init__(self, ladder: Ladder, margin: float | None) -> None:
        rungs = ladder.rungs
        self._top = 0.5 if all(rung.high <= 0.5 for rung in rungs) else 1.0
        self.rules = {score: self._y(score) for score in (0, self._top / 2, self._top)}
        shortest, longest = (pick(rung.tokens for rung in rungs) for pick in (min, max))
        places = [100 - 100 * (longest - rung.tokens) / max(longest - shortest, 1) for rung in rungs]
        labelled: list[int] = []
        for position in [ladder.tested, len(rungs) - 1, *range(len(rungs))]:
            if position is not None and all(abs(places[position] - places[other]) >= LABEL_WIDTH for other in labelled):
                labelled.append(position)
        self.stops = [
            Stop(rung, round(x, 2), *self._heights(rung), has_label=position in labelled)
            for position, (rung, x) in enumerate(zip(rungs, places, strict=True))
        ]
        self.scored = [stop for stop in self.stops if stop.has_score]
        self.floor = self._y(rungs[-1].score - margin) if margin and rungs[-1].score >= margin else None

    def _heights(self, rung: Rung) -> tuple[float, float, float]:
        low, high = (rung.score, rung.score) if math.isnan(rung.low) else (max(rung.low, 0), min(rung.high, 1))
        return self._y(rung.score), self._y(low), self._y(high)

    def _y(self, score: float) -> float:
        return round(100 * (1 - score / self._top), 2)
