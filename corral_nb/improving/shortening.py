"""What `improve(goal="tokens")` found: the ladder, the level that was tested, and the verdict on it."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from corral_nb.ablating.ladder import Ladder
from corral_nb.ablating.regression import Floats
from corral_nb.improving.improvement import Improvement
from corral_nb.improving.losses import worse_tools
from corral_nb.improving.patch import Sources
from corral_nb.improving.sealed import SealedTest, Split
from corral_nb.improving.sentences_to_cut import Sentences
from corral_nb.reporting.results import Results
from corral_nb.reporting.table import Cell, Styled
from corral_nb.results.evidence import Evidence, crashes
from corral_nb.results.formatting import counted, interval, listed, number
from corral_nb.results.stats import ALPHA, Paired
from corral_nb.study.estimate import Estimate
from corral_nb.tools.levels import Variant

_STAYING = {"warning": "as warnings", "named in keep": "by keep=", "not tested": "for lack of a task that tests them"}


@dataclass
class Record:
    """What a shortening has learnt so far."""

    split: Split
    sentences: Sentences
    sources: Sources
    estimate: Callable[[], Estimate]
    at_start: Results | None = None  # On the open tasks.
    variance: float = 0.0  # Of a task's difference, where nothing that it needs is cut.
    outlook: str = ""
    ladder: Ladder | None = None
    tried: list[dict[str, Any]] = field(default_factory=list)
    results: Results | None = None  # Of the ladder, on the sealed tasks.
    test: SealedTest | None = None

    def note(self, change: str, differences: Floats, outcome: str) -> None:
        figures = {"gain": differences.mean(), "tasks": len(differences)}
        self.tried.append({"tool": "", "change": change, **figures, "outcome": outcome})


class Shortening(Improvement):
    """Made by `cn.improve(goal="tokens")`. It is an `Improvement`, whose `results` have every level.

    Attributes:
        levels: Nested variants from the shortest to the start. It has only the start until the sentences are ranked.
        ladder: Each sentence's effect, and each level's cut, tokens and score. None until the sentences are ranked.
        worse_tools: Those that the sealed tasks show to lose with `variant`.
        outlook: If the tasks are too few or too noisy for the margin, what would do. Else it is empty.
        margin: The loss in score that was taken to be too small to matter.
    """

    previewed_as = "heat map"  # Its entry in lookup.py.

    def __init__(self, record: Record, stopped_because: str | None) -> None:
        self.margin = record.split.margin
        self._record, self.ladder, self.outlook = record, record.ladder, record.outlook
        start, ladder = record.sentences.level, record.ladder
        self.levels: list[Variant] = ladder.levels if ladder else [start]
        winner = start.changed(name=f"{start.name}, shortened")
        if ladder and ladder.tested is not None:
            winner = self.levels[ladder.tested]
        self._by_tool: dict[str, Floats] = {}
        if record.test:
            _, self._by_tool = record.split.differences(record.test.results, winner, record.test.results)
        self.worse_tools = worse_tools(self._by_tool)
        super().__init__(
            record.split, record.sentences, record.sources, winner, record.test, record.tried, stopped_because
        )
        self.results = record.results or self.results

    def estimate(self) -> Estimate:
        """The most that is left to pay."""
        return self._record.estimate()

    @cached_property
    def _evidence(self) -> Evidence:
        assert self.sealed_test and self.split.margin
        start, *cuts = self.sealed_test.results.conditions
        (winner,) = (condition for condition in cuts if condition.level == self.variant.name)
        return self.sealed_test.results.evidence(winner, [start], margin=self.split.margin)

    def _is_worth_adopting(self) -> bool:
        return self.tokens_saved > 0 and self._is_all_tested and not self.worse_tools

    @property
    def _is_all_tested(self) -> bool:
        return self._evidence.holds and not self._evidence.untested

    def _headline(self) -> str:
        margin = self.split.margin
        if not self.sealed_test:
            return "Keep: no safe cut was found."
        if self.decision == "adopt":
            return f"Adopt: {counted(self.tokens_saved, 'token')} fewer, at a loss of under {margin:g}."
        if self.worse_tools:
            return f"Keep: with the shorter text, the sealed tasks of {listed(self.worse_tools)} score lower."
        if not self._is_all_tested:
            return "Keep: the sealed tasks did not test all that was cut."
        if self.tokens_saved <= 0:
            return "Keep: the shorter text saves no tokens."
        return f"Keep: the shorter text was not shown to lose under {margin:g} on the sealed tasks."

    def _lines_on_the_search(self) -> Iterator[str]:
        if self.stopped_because:
            yield self.outlook
        elif len(self.tried):
            yield f"{counted(len(self.tried), 'level')} did harm on the open tasks. No other was checked."
        elif self.ladder:
            yield "Each one that was tested shows some sign of helping."
        else:
            yield (
                "A tool keeps its first sentence and its warnings. It keeps the rest unless both open and sealed tasks "
                "call it rightly."
            )
        if self._record.at_start:
            yield crashes(self._record.at_start.trials)

    def _lines_on_the_test(self) -> Iterator[str]:
        yield self._evidence.caveat
        for tool in self.worse_tools:
            yield f"{self._figures_of(tool)}."
        if self._by_tool and not self.worse_tools and self._evidence.holds:
            tool = min(self._by_tool, key=lambda tool: Paired.of(self._by_tool[tool]).bound(ALPHA / 2))
            loss = math.ceil(round(-100 * Paired.of(self._by_tool[tool]).bound(ALPHA / 2), 6)) / 100
            yield (
                f"No tool is shown to be worse, but a loss of up to {max(loss, 0):.2f} in one could have been missed. "
                f"The least certain is {self._figures_of(tool)}."
            )
        if self.decision == "keep" and not self.worse_tools:
            yield self.outlook

    def _figures_of(self, tool: str) -> str:
        differences = self._by_tool[tool]
        return f"{tool}: {number(differences.mean(), signed=True)} on {counted(len(differences), self.split.unit)}"

    def _table(self) -> tuple[list[str], list[list[Cell]]]:
        if not (self.ladder and self._record.results):
            return [], []
        rows: list[list[Cell]] = [
            [
                [rung.level.name, Styled("(tested)", "quiet") if position == self.ladder.tested else ""],
                f"{rung.tokens:,}",
                [number(rung.score), Styled(interval(rung.low, rung.high, signed=False), "quiet")],
            ]
            for position, rung in enumerate(self.ladder.rungs)
        ]
        return ["level", "tokens", "sealed score"], rows

    def _notes(self) -> Iterator[str]:
        states = Counter(unit.state for unit in self.ladder.units) if self.ladder else Counter[str]()
        if staying := [f"{states[state]:,} {why}" for state, why in _STAYING.items() if states[state]]:
            yield f"Sentences that no level cuts, beside each tool's first: {listed(staying)}."
        if self.sealed_test:
            yield "Only one level was tested. To pick another by its sealed score would flatter it."

    def _methods(self) -> str:
        search = (
            "On the open tasks, we ranked the sentences of the tools' documentation at "
            f"{self.start.name} by their effects in two rounds of random draws, the second of which always showed the "
            "strong ones. Each tool's first sentence, warnings, and text that no task used were never cut. The ranking "
            f"gave {counted(len(self.levels), 'nested level')}, of which at most one was chosen there."
        )
        of_tools = (
            " No tool could be worse on its own tasks, by one-sided sign tests that Tarone's method held at 5% "
            "together. The other levels' scores are descriptive."
        )
        return self.methods_with(search, self._record.at_start, of_tools)
