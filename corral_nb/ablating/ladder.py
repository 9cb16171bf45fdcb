"""The ladder: nested variants from the shortest to the start, with all that a slider over them needs."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from corral_nb.ablating.effects import OWN
from corral_nb.ablating.measurement import FINDINGS, Measurement
from corral_nb.ablating.ranking import nested_cuts
from corral_nb.reporting.results import Results
from corral_nb.reporting.verdict import Verdict
from corral_nb.tools.levels import Variant


@dataclass(frozen=True)
class RankedUnit:
    """A sentence, or whatever else comes and goes as a whole.

    Attributes:
        number: Its position in `Ladder.units`.
        tool: Empty for the system message.
        effect: The score with it less that without. It is NaN if the unit was in every draw, or no task uses its tool.
        low: The lower end of the effect's 95% interval.
        high: The upper end.
        tasks: What the effect is about: its tool's "own" tasks, or the "others" if only they gave a finding.
        decision: "helps", "hurts", "undecided" or "not tested".
        kept: Why no level cuts it, whatever its effect: "warning" or "named in keep". Else it is empty.
    """

    number: int
    tool: str
    argument: str
    text: str
    tokens: int
    effect: float
    low: float
    high: float
    tasks: str
    decision: str
    kept: str

    @property
    def state(self) -> str:
        """The one label to show: why it is kept, or else the decision."""
        return self.kept or self.decision


@dataclass
class Rung:
    """One position of the slider.

    Attributes:
        level: What a study takes.
        cut: The numbers of the units that it leaves out.
        tokens: Of the documentation in a request.
        score: On the sealed tasks. It is NaN until they have run.
        low: The lower end of the score's 95% interval.
        high: The upper end.
    """

    level: Variant
    cut: frozenset[int]
    tokens: int
    score: float = math.nan
    low: float = math.nan
    high: float = math.nan


class Ladder:
    """No level cuts a unit that is kept or was not tested.

    Attributes:
        units: In the order in which they are written. A tool's first sentence is none.
        rungs: From the shortest to the start. Each cuts all that the next one does.
        supported: The position of the rung that cuts just the units with no sign of helping.
        tested: The position of the rung that was chosen for the sealed test, or None.
        measurement: The draws behind the effects. It has `examples` of each unit's trials.
    """

    def __init__(self, measurement: Measurement) -> None:
        self.measurement, self._parts = measurement, measurement.plan.parts
        self.units = [_ranked(measurement, number) for number in range(len(self._parts.units))]
        may_cut = np.array([not unit.kept and unit.decision != "not tested" for unit in self.units], bool)
        cuts, self.supported = nested_cuts(measurement.estimates, self._parts.unit_tokens, may_cut)
        levels = map(self.variant, cuts)
        self.rungs = [Rung(level, cut, self._parts.tokens(level)) for cut, level in zip(cuts, levels, strict=True)]
        self.tested: int | None = None

    @property
    def levels(self) -> list[Variant]:
        return [rung.level for rung in self.rungs]

    def variant(self, cut: Collection[int], *, name: str | None = None) -> Variant:
        """The start less any units, given by their numbers. With none, it is the start itself."""
        return self._parts.without(cut, name=name) if len(cut) else self._parts.level

    def tokens(self, cut: Collection[int]) -> int:
        """Of the documentation in a request, without these units."""
        return self._parts.tokens(self.variant(cut))

    def diff(self, cut: Collection[int]) -> str:
        """What the model is shown, at the start and without these units, as a unified diff of each changed text."""
        return Verdict("", "", changes=self._parts.changes(self.variant(cut))).diff()

    def take_scores(self, results: Results) -> None:
        """From a study of the levels."""
        summary = results.summary().set_index("level")
        for rung in self.rungs:
            rung.score, rung.low, rung.high = map(float, summary.loc[rung.level.name, ["score", "low", "high"]])


def _ranked(measurement: Measurement, number: int) -> RankedUnit:
    tests = list(measurement.tests.loc[number].itertuples())
    # That it helps somewhere comes first, since that is what keeps it.
    test = next((test for decision in FINDINGS for test in tests if test.decision == decision), tests[OWN])
    figures = test.tokens, test.effect, test.low, test.high, test.tasks, test.decision
    return RankedUnit(number, test.tool, test.argument, test.text, *figures, measurement.plan.parts.kept[number])
