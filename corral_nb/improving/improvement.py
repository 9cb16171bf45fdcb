"""What `improve` found, for either goal: the decision, the evidence and the diff."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from corral_nb.ablating.parts import Parts
from corral_nb.improving.patch import Sources
from corral_nb.improving.sealed import SealedTest, Split, tail_of
from corral_nb.reporting import notes
from corral_nb.reporting.conclusion import conclusion_of
from corral_nb.reporting.methods import paragraph, tasks_in_words
from corral_nb.reporting.results import Results
from corral_nb.reporting.table import Cell
from corral_nb.reporting.verdict import Verdict
from corral_nb.results.evidence import crashes
from corral_nb.results.formatting import counted, interval, number
from corral_nb.tools.levels import Variant


class Improvement(ABC):
    """Made by `cn.improve`.

    Attributes:
        decision: "adopt" or "keep".
        variant: The winner. If no change was worth a test, it reads as the start.
        results: The winner and the start on the sealed tasks. It has no trials if no test was finished.
        sealed: The ids of the sealed tasks.
        difference: The winner's score less the start's.
        low: The lower end of its interval, on which the decision rests.
        high: The upper end.
        tokens_saved: Of the tools' documentation, in each request. It is below 0 for a longer text.
        tried: Each change that the search tried on the open tasks, and what came of it.
        stopped_because: Why it ended early, or None.
    """

    _caveat = ""  # It stands beside the diff.

    def __init__(
        self,
        split: Split,
        parts: Parts,
        sources: Sources,
        winner: Variant,
        test: SealedTest | None,
        tried: list[dict[str, Any]],
        stopped_because: str | None,
    ) -> None:
        self.split, self.sealed_test, self._sources, self.start = split, test, sources, parts.level
        self.variant, self.sealed, self.stopped_because = winner, [task.id for task in split.sealed], stopped_because
        self.tried = pd.DataFrame(tried, columns=["tool", "change", "gain", "tasks", "outcome"])
        self.results = test.results if test else Results(pd.DataFrame(columns=["task", "level", "score"]))
        self.difference = self.low = self.high = math.nan
        if test:
            self.difference, self.low, self.high = test.difference, test.low, test.high
        self._tokens, self._changes = parts.tokens(self.start), parts.changes(winner)
        self.tokens_saved = self._tokens - parts.tokens(winner)
        self.decision = "adopt" if test and test.passes and self._is_worth_adopting() else "keep"

    def diff(self) -> str:
        """What the model is shown, at the start and with the winner, as a unified diff of each changed tool."""
        return self.verdict().diff()

    def apply(self) -> list[Path]:
        """Write an adopted winner into the tools' Python or JSON files, and return those. All are changed, or none."""
        if self.decision != "adopt":
            raise ValueError('The decision is "keep", so there is nothing to apply. found.diff() has what was tried.')
        return self._sources.write(self.variant)

    def verdict(self) -> Verdict:
        """What it shows as, in plain data."""
        return self._verdict

    def conclusion(self) -> dict[str, Any]:
        """What the study file keeps of it."""
        return conclusion_of(self._verdict, self._methods())

    @cached_property
    def _verdict(self) -> Verdict:
        headline = "Keep, for now: it has not come to its end." if self.stopped_because else self._headline()
        columns, cells = self._table()
        detail = "\n".join(filter(None, self._lines()))
        return Verdict(
            headline,
            detail,
            list(self._notes()),
            columns=columns,
            cells=cells,
            changes=self._changes,
            caveat=self._caveat,
        )

    def _lines(self) -> Iterator[str]:
        if self.stopped_because:
            yield self.stopped_because
        if not self.sealed_test:
            yield from self._lines_on_the_search()
            return
        before, after = number(self._score(self.start.name)), number(self._score(self.variant.name))
        groups = self.split.sealed_groups
        in_groups = f" in {counted(groups, 'group')}" if groups < len(self.sealed) else ""
        yield (
            f"From {before} to {after} on {counted(len(self.sealed), 'sealed task')}{in_groups}: "
            f"{number(self.difference, signed=True)} {interval(self.low, self.high)}, "
            f"a {100 * (1 - 2 * tail_of(self.sealed_test.number)):.4g}% interval. "
            f"The documentation goes from {self._tokens:,} to {self._tokens - self.tokens_saved:,} tokens a request."
        )
        if self.sealed_test.number > 1:
            yield f"This is test {self.sealed_test.number} on the same sealed tasks, so its interval is wider."
        if self.results.trials["score"].isna().any():
            yield f"{notes.unscored_note(self.results)} The decision counts them against the winner."
        yield crashes(self.results.trials)
        yield from self._lines_on_the_test()
        if notes.model_labelled(self.results):
            yield "A model drafted these tasks from the documentation, so they cannot test a fact that it omits."

    def _score(self, level: str) -> float:
        return float(self.results.summary().set_index("level")["score"][level])

    def methods_with(self, search: str, at_start: Results | None, further_tests: str = "") -> str:
        """`search` says what was done on the open tasks, whose trials with the start are `at_start`."""
        split, test = self.split, self.sealed_test
        search = (
            f"We split the tasks into {len(split.open):,} open and {len(split.sealed):,} sealed ones, by a hash of "
            f"each one's prompt or group. {search}"
        )
        if not test:
            assert at_start
            start = f"What follows describes the unchanged documentation on {tasks_in_words(at_start)}."
            return paragraph(at_start, f"{search} {start}", "No change was kept, so no sealed test was run.")
        opening = (
            f"{search} The one winner was compared with the start on the sealed side, "
            f"{tasks_in_words(self.results)}. What follows describes that test."
        )
        unit = "group" if split.sealed_groups < len(split.sealed) else "task"
        analysis = (
            f"We averaged the trials of each {unit}, and used a one-sided paired t test, padded with two half-weight "
            f"pseudo-observations at -1 and +1. This was test {test.number} on these tasks. The kth has the level "
            f"0.05 / (k (k + 1)), here {tail_of(test.number):.2g}, so that all of them together err at most 5% of the "
            f"time. To be adopted, the winner needed a lower bound above {-(split.margin or 0):g}, with an unscored "
            "trial counted as 0 for it and as 1 for the start."
        )
        return paragraph(self.results, opening, analysis + further_tests)

    # What differs between the goals.

    def _is_worth_adopting(self) -> bool:
        """Asked once the mean has passed the sealed test."""
        return True

    @abstractmethod
    def _headline(self) -> str: ...

    @abstractmethod
    def _lines_on_the_search(self) -> Iterable[str]:
        """Why there was no test."""

    @abstractmethod
    def _lines_on_the_test(self) -> Iterable[str]: ...

    def _table(self) -> tuple[list[str], list[list[Cell]]]:
        return [], []

    def _notes(self) -> Iterable[str]:
        return ()

    @abstractmethod
    def _methods(self) -> str: ...

    def __repr__(self) -> str:
        return str(self._verdict)

    def _repr_html_(self) -> str:
        return self._verdict.html()
