"""The one rule for every claim that a level is enough, or that little or nothing was lost.

Two levels score alike also when the text that differs never reached the model, when no task uses its tool, and when the
agent fails at both. So such a claim needs a tool for which none of that is so, and it covers only such tools. A
difference that was found needs no such rule.

A method asks the results that hold the trials:

    evidence = results.evidence(shorter, [start], margin=0.05)   # Conditions, as in `results.conditions`.
    if not evidence.holds: ...                                   # Claim nothing. Say `evidence.caveat`.
    f"Little was lost{evidence.scope}. {evidence.caveat}"        # Or keep the text of `evidence.untested`.

Two sets of trials are put together first, and their levels must have different names:

    results = Results(pd.concat([old.trials, new.trials]), origin=old.origins + new.origins)

The file does not have what each draw of an ablation showed, so name the tools whose text was drawn. `ALL_TOOLS`
stands for the system message:

    first, *rest = results.conditions
    evidence = results.evidence(first, rest, tools=drawn)

Every verdict also says `crashes(results.trials)`.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from corral_nb.results.formatting import counted, listed, number
from corral_nb.results.grid import Grid, PerTask
from corral_nb.results.tool_records import ALL_TOOLS, ToolRecords
from corral_nb.store.records import CUT_SHORT, Condition

FLOOR = 0.1  # A score up to this, or up to the margin, leaves too little to lose.
_few = partial(listed, most=5)

# Why a tool's text was not tested.
UNUSED = "no task uses it"
NOT_OFFERED = "the agent never offered it to the model under that name"
REPEATED = "the agent's own prompt repeats what a level hides of it"
DROPPED = "the provider's route drops its {}"
AT_THE_FLOOR = "its tasks fail at every level compared"
IN_ERRORS = "most trials of its tasks ended in errors"
_PLURALS = {"it": "them", "its": "their", "that": "those", "name": "names"}

UNCHECKED = "It was not checked that the tasks use the text that differs, since that takes the study file."
SOME_TOOLS = " for the tools that were tested"  # A scope that stands for several.

Claim = tuple[Condition, tuple[Condition, ...]]  # That the first scores as well as the others.


class Evidence(NamedTuple):
    """What a claim may rest on.

    Attributes:
        holds: Whether any claim may be made.
        caveat: Whole sentences: why not, or else what the claim leaves out. It is empty if there is nothing to say.
        scope: Words to put after the claim, such as " for water". It is empty if the claim covers every tool.
        untested: For each tool with text that differs and was not tested, why not.
    """

    holds: bool
    caveat: str = ""
    scope: str = ""
    untested: dict[str, str] = {}  # noqa: RUF012


def crashes(trials: pd.DataFrame) -> str:
    """A sentence that counts the crashes of a user's own agent, or nothing."""
    count = int((trials["status"] == "agent_error").sum())
    return f"The agent crashed in {count:,} of {counted(len(trials), 'trial')}, which count as 0." if count else ""


class Rule:
    """`errors` has the kinds of each trial's errors."""

    def __init__(self, grid: Grid, errors: pd.Series, records: ToolRecords) -> None:
        self._grid, self._errors, self._records = grid, errors, records

    def evidence(
        self, level: Condition, others: Sequence[Condition], margin: float, tools: Collection[str] | None
    ) -> Evidence:
        compared, floor = [level, *others], max(FLOOR, margin)
        is_recorded = self._records.cover(compared)
        differing, dropped = self._records.differences(level, others, tools) if is_recorded else ({}, {})
        untested = {tool: DROPPED.format(listed(sorted(keywords))) for tool, keywords in dropped.items()}
        if failure := self._failure_of_all(compared, floor):  # What was dropped may be its cause.
            return Evidence(False, " ".join([*untested_sentences(untested, _few), failure]))
        if not others:  # Nothing is given up.
            return Evidence(True)
        if not is_recorded:
            return Evidence(True, UNCHECKED)
        tested = []
        for tool, tasks in differing.items():
            if why := self._why_untested(tool, tasks, compared, floor):
                untested[tool] = why
            else:
                tested.append(tool)
        caveat = " ".join(untested_sentences(untested, _few))
        if not tested:
            return Evidence(False, caveat or "The model was sent the same text at each level.", "", untested)
        scope = SOME_TOOLS if ALL_TOOLS in tested else f" for {_few(tested)}"
        return Evidence(True, caveat, scope if untested.keys() - set(tested) else "", untested)

    def _failure_of_all(self, compared: Sequence[Condition], floor: float) -> str:
        best, score, errors = self._best(compared, np.arange(len(self._grid.tasks)))
        if errors > 0.5:
            counts = {what: count[best].sum() for what, count in self._ended_in.items()}
            what, scored = max(counts, key=counts.__getitem__), self._scored[best].sum()
            return f"Most trials broke down: at {best.level}, {counts[what]:,.0f} of {scored:,.0f} {what}."
        if not self._scored[best].any():
            return "No trial has a score."
        if score <= floor:
            return f"The agent fails nearly every task: at best it scores {number(score)}, which leaves little to lose."
        return ""

    def _why_untested(self, tool: str, tasks: np.ndarray, compared: Sequence[Condition], floor: float) -> str:
        """`tasks` has the positions of those that were shown another text of it."""
        if tool == ALL_TOOLS:
            return ""
        if not len(tasks := self._records.offered(tool, tasks, compared)):
            return NOT_OFFERED
        if not len(tasks := self._records.hidden(tool, tasks, compared)):
            return REPEATED
        if not len(tasks := self._records.using(tool, tasks, compared)):
            return UNUSED
        _, score, errors = self._best(compared, tasks)
        if errors > 0.5:
            return IN_ERRORS
        return AT_THE_FLOOR if score <= floor else ""

    def _best(self, compared: Sequence[Condition], tasks: np.ndarray) -> tuple[Condition, float, float]:
        """The best condition on these tasks, its score, and the share of its scored trials that ended in errors."""
        scores = {name: self._grid.scores[name][tasks] for name in compared}
        means = {name: np.nansum(values) / max(1, np.isfinite(values).sum()) for name, values in scores.items()}
        best = max(compared, key=means.__getitem__)
        errors = sum(count[best][tasks].sum() for count in self._ended_in.values())
        return best, means[best], errors / max(1, self._scored[best][tasks].sum())

    @cached_property
    def _scored(self) -> PerTask:
        return self._grid.count(self._grid.trials["score"].notna())

    @cached_property
    def _ended_in(self) -> dict[str, PerTask]:
        """The trials that ended in each kind of error. One that passed in spite of a tool's error did not."""
        trials = self._grid.trials
        kinds = {what: trials["status"] == status for status, what in CUT_SHORT.items()}
        has_raised = self._errors.str.contains("tool_error|tool_timeout") & ~trials["status"].isin(list(CUT_SHORT))
        kinds["failed after a tool raised or timed out"] = has_raised & (trials["score"] < 1)
        return {what: self._grid.count(chosen) for what, chosen in kinds.items()}


def untested_sentences(untested: Mapping[str, str], names: Callable[[list[str]], str]) -> Iterator[str]:
    """One for each reason in `Evidence.untested`. `names` writes a list of tools."""
    for why in dict.fromkeys(untested.values()):
        tools = [tool for tool in untested if untested[tool] == why]
        text = "Some text" if why.startswith(DROPPED.format("")) else "The text"
        words = [_PLURALS.get(word, word) if len(tools) > 1 else word for word in why.split()]
        yield f"{text} of {names(tools)} was not tested: {' '.join(words)}."
