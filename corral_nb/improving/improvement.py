"""What `improve` found: the decision, the evidence and the diff."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from corral_nb.improving.patch import Sources
from corral_nb.improving.sealed import SealedTest, Split, tail_of
from corral_nb.improving.search import Search, TrialsByTask, tasks_that_use, trials_by_task
from corral_nb.models.tokens import count_text
from corral_nb.reporting import notes
from corral_nb.reporting.conclusion import conclusion_of
from corral_nb.reporting.methods import paragraph, tasks_in_words
from corral_nb.reporting.results import Results
from corral_nb.reporting.verdict import Change, Verdict
from corral_nb.results.formatting import counted, interval, listed, number
from corral_nb.tools.levels import Variant

NOT_SHOWN_TRUE = "A model wrote this. A test can show that it helps, not that it is true: read it before you apply it."


class Improvement:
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

    def __init__(
        self,
        search: Search,
        split: Split,
        winner: Variant,
        test: SealedTest | None,
        sources: Sources,
        stopped_because: str | None,
    ) -> None:
        self._suite, self._start = search.suite, search.documentation.start
        self._at_start = search.first_results
        self._split, self._test, self._sources = split, test, sources
        self.variant, self.sealed, self.stopped_because = winner, [task.id for task in split.sealed], stopped_because
        self.tried = pd.DataFrame(search.log, columns=["tool", "change", "gain", "tasks", "outcome"])
        self.results = test.results if test else Results(pd.DataFrame(columns=["task", "level", "score"]))
        self.difference = self.low = self.high = math.nan
        if test:
            self.difference, self.low, self.high = test.difference, test.low, test.high
        self._tokens = self._mean_tokens(self._start)
        self.tokens_saved = self._tokens - self._mean_tokens(winner)
        self._texts = {}  # Of each changed tool, before and after.
        for name, tool in search.documentation.own.items():
            if (before := tool.render(self._start)) != (after := tool.render(winner)):
                self._texts[name] = before, after
        is_worth_it = split.margin is None or self.tokens_saved > 0
        self.decision = "adopt" if test and test.passes and is_worth_it else "keep"

    def _mean_tokens(self, level: Variant) -> int:
        offers = Counter(tool for task in self._split.sealed for tool in self._suite.tools_for(task))
        return round(sum(count_text(tool.render(level)) * times for tool, times in offers.items()) / len(self.sealed))

    def diff(self) -> str:
        """What the model is shown, at the start and with the winner, as a unified diff of each changed tool."""
        return self._verdict.diff()

    def apply(self) -> list[Path]:
        """Write an adopted winner into the tools' Python or JSON files, and return those. All are changed, or none."""
        if self.decision != "adopt":
            raise ValueError('The decision is "keep", so there is nothing to apply. found.diff() has what was tried.')
        return self._sources.write(self.variant)

    def conclusion(self, writer: str) -> dict[str, Any]:
        """What the study file keeps of it. `writer` is that model's label."""
        return conclusion_of(self._verdict, self._methods(writer))

    def _methods(self, writer: str) -> str:
        split, test = self._split, self._test
        how = f"with sentences that {writer} wrote" if split.margin is None else "by deleting sentences"
        search = (
            f"We split the tasks into {len(split.open):,} open and {len(split.sealed):,} sealed ones, by a hash of "
            f"each one's prompt or group. On the open tasks, a search tried changes to "
            f"the tools' documentation at {self._start.name}, {how}."
        )
        if not test:
            start = f"What follows describes the unchanged documentation on {tasks_in_words(self._at_start)}."
            return paragraph(self._at_start, f"{search} {start}", "No change was kept, so no sealed test was run.")
        opening = (
            f"{search} Its one winner was compared with the start on the sealed side, "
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
        return paragraph(self.results, opening, analysis)

    @cached_property
    def _verdict(self) -> Verdict:
        changes = [
            Change(before, after, f"{name} ({self._start.name})", f"{name} ({self.variant.name})")
            for name, (before, after) in self._texts.items()
        ]
        caveat = NOT_SHOWN_TRUE if self._split.margin is None else ""
        return Verdict(self._headline(), "\n".join(self._lines()), changes=changes, caveat=caveat)

    def _headline(self) -> str:
        if self.stopped_because:
            return "Keep, for now: it stopped before its end."
        if not self._test:
            what = "no change helped on the open tasks" if self._split.margin is None else "no sentence could be spared"
            return f"Keep: {what}."
        if self._split.margin is None:
            if self.decision == "adopt":
                return f"Adopt: the rewrite scores {number(self.difference)} higher on the sealed tasks."
            return "Keep: the rewrite was not shown to score higher on the sealed tasks."
        if self.decision == "adopt":
            return f"Adopt: {counted(self.tokens_saved, 'token')} fewer, at a loss of under {self._split.margin:g}."
        if self.tokens_saved <= 0:
            return "Keep: the shorter text saves no tokens on the sealed tasks."
        return f"Keep: the shorter text was not shown to lose under {self._split.margin:g} on the sealed tasks."

    def _lines(self) -> Iterator[str]:
        if self.stopped_because:
            yield f"{self.stopped_because} Run it again to go on."
        if not self._test:
            yield self._on_the_search()
            return
        before, after = number(self._score(self._start.name)), number(self._score(self.variant.name))
        groups = self._split.sealed_groups
        in_groups = f" in {counted(groups, 'group')}" if groups < len(self.sealed) else ""
        yield (
            f"From {before} to {after} on {counted(len(self.sealed), 'sealed task')}{in_groups}: "
            f"{number(self.difference, signed=True)} {interval(self.low, self.high)}, "
            f"a {100 * (1 - 2 * tail_of(self._test.number)):.4g}% interval. "
            f"The documentation goes from {self._tokens:,} to {self._tokens - self.tokens_saved:,} tokens a request."
        )
        if self._test.number > 1:
            yield f"This is test {self._test.number} on the same sealed tasks, so its interval is wider."
        if self.results.trials["score"].isna().any():
            yield f"{notes.unscored_note(self.results)} The decision counts them against the winner."
        if untested := [name for name in self._texts if not tasks_that_use(self._by_task, name)]:
            yield f"No sealed task uses {listed(untested)}, so the test says little of that change."
        if notes.model_labelled(self.results):
            yield "A model drafted these tasks from the documentation, so they cannot test a fact that it omits."

    def _on_the_search(self) -> str:
        if len(self.tried) or self.stopped_because:
            return f"The search tried {counted(len(self.tried), 'change')}, which found.tried lists."
        if self._split.margin is None:
            return "None was tried, since no open task fails on a tool that could be changed."
        return "None was tried: a tool keeps its first sentence, and all of them unless an open task calls it rightly."

    @cached_property
    def _by_task(self) -> TrialsByTask:
        return trials_by_task(self.results, self._suite, self._split.sealed)

    def _score(self, level: str) -> float:
        return float(self.results.summary().set_index("level")["score"][level])

    def __repr__(self) -> str:
        return str(self._verdict)

    def _repr_html_(self) -> str:
        return self._verdict.html()
