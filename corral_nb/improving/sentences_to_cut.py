"""The sentences that a shortening may cut, and variants without them that can be written back into a user's file."""

from __future__ import annotations

from collections.abc import Collection, Iterable

import numpy as np

from corral_nb.ablating.measurement import has_its_argument_in
from corral_nb.ablating.parts import Parts
from corral_nb.ablating.regression import Mask
from corral_nb.ablating.units import units_of
from corral_nb.improving.editable_tools import Documentation
from corral_nb.improving.scored_trials import TrialsByTask
from corral_nb.results.evidence import FLOOR
from corral_nb.suites.suite import Suite
from corral_nb.tools.levels import Variant
from corral_nb.tools.prose import sentences, without_sentences
from corral_nb.tools.tool import Tool


class Sentences(Parts):
    """Unlike an ablation's variants, these keep the text that the level hides, since `apply` would delete it too."""

    def __init__(self, suite: Suite, documentation: Documentation, keep: str | Iterable[str]) -> None:
        start, self._documentation = documentation.start, documentation
        tools = {name: documentation.own[name] for name in documentation.editable}
        units = [unit for tool in tools.values() for unit in units_of(tool, start, "sentence")]
        super().__init__(suite, start, tools, units, keep=keep)
        self._edited: dict[tuple[int, ...], Tool] = {}  # Draws often repeat a tool's version.

    def without(self, cut: Collection[int], *, name: str | None = None) -> Variant:
        versions = {tool: self._version(numbers) for tool, numbers in self._by_tool(cut).items()}
        return self._documentation.variant(versions, name or self.name_without(len(cut)))

    def _by_tool(self, numbers: Iterable[int]) -> dict[str, list[int]]:
        by_tool: dict[str, list[int]] = {}
        for number in sorted(numbers):
            by_tool.setdefault(self.units[number].tool, []).append(number)
        return by_tool

    def _version(self, cut: list[int]) -> Tool:
        """`cut` has units of one tool."""
        if tuple(cut) not in self._edited:
            gone = [sentence for number in cut for sentence in self.units[number].sentences]
            self._edited[tuple(cut)] = without_sentences(self._documentation.editable[gone[0].tool], gone)
        return self._edited[tuple(cut)]

    def to_draw(self, sides: Iterable[TrialsByTask], margin: float) -> Mask:
        """Those that are not kept, and that the tasks of each side could miss, going by their trials at the start."""
        may_go = ~np.array(self.kept, bool)
        for by_task in sides:
            may_go &= self._in_use(by_task, max(FLOOR, margin))
        for numbers in self._by_tool(np.flatnonzero(may_go).tolist()).values():
            if not self._only_loses(numbers):
                gone: list[int] = []
                for number in reversed(numbers):
                    may_go[number] = self._only_loses([number, *gone])
                    gone = [number, *gone] if may_go[number] else gone
        return may_go

    def _in_use(self, by_task: TrialsByTask, floor: float) -> Mask:
        """Its tool's tasks have some score to lose, and a successful call gave its argument."""
        trials = [trial for trials in by_task.values() for trial in trials]
        calls = [call for trial in trials if trial.score > 0 for call in trial.calls]
        scores: dict[str, list[float]] = {call.name: [] for call in calls}
        for trial in trials:
            for tool in trial.own_tools & scores.keys():
                scores[tool].append(trial.score)
        used = {tool for tool, own in scores.items() if own and np.mean(own) > floor}
        return np.array([unit.tool in used for unit in self.units], bool) & has_its_argument_in(calls, self.units)

    def _only_loses(self, cut: list[int]) -> bool:
        """With a paragraph gone, the next can take its place, and show at a level that hid it."""
        edited, documentation = self._version(cut), self._documentation

        def words(tool: Tool) -> set[str]:
            return {word for sentence in sentences(tool, documentation.level) for word in sentence.text.split()}

        return words(edited) <= words(documentation.editable[edited.name]) and documentation.can_test(edited)
