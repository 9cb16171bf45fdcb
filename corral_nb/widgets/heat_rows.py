"""The heat map's rows, under the names that the model was sent, and the trials behind one of them."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from corral_nb.ablating.effects import OTHERS, OWN
from corral_nb.ablating.ladder import Ladder
from corral_nb.ablating.measurement import FINDINGS, Example, Measurement
from corral_nb.credentials import redact
from corral_nb.reporting.diffs import by_word
from corral_nb.results.formatting import clipped, interval, number
from corral_nb.suites.task import call_text, request_in
from corral_nb.suites.transcript import Transcript
from corral_nb.tools.kept_sentences import always_kept
from corral_nb.tools.renaming import Renames

LONGEST_TRIAL = 1200  # Characters.


@dataclass(frozen=True)
class Effect:
    """A unit's effect on its tool's own tasks, or on the others."""

    scope: int
    value: float
    low: float
    high: float
    decision: str

    @property
    def is_finding(self) -> bool:
        return self.decision in FINDINGS

    @property
    def is_on_others(self) -> bool:
        return self.scope == OTHERS

    @property
    def label(self) -> str:
        arrow = {"helps": "▲ ", "hurts": "▼ "}.get(self.decision, "")
        return arrow + number(self.value, signed=True)

    @property
    def interval(self) -> str:
        return interval(self.low, self.high)


@dataclass(frozen=True)
class UnitRow:
    number: int
    tool: str
    argument: str
    text: str
    tokens: int
    effects: list[Effect]  # Those that were tested, its own tasks first.
    stays: str  # Why the slider never cuts it: "warning", "named in keep" or "not tested". Else it is empty.
    takes_calls_from: list[str]

    @property
    def findings(self) -> list[Effect]:
        return [effect for effect in self.effects if effect.is_finding]

    @property
    def marks(self) -> list[Effect]:
        """What its row shows. An undecided effect on other tasks would pass for a test of an unused tool."""
        return self.findings or [effect for effect in self.effects if effect.scope == OWN]

    @property
    def decision(self) -> str:
        decisions = {effect.decision for effect in self.findings}
        if len(decisions) > 1:
            return "mixed"
        return decisions.pop() if decisions else "undecided"

    @property
    def strength(self) -> float:
        return max((abs(effect.value) for effect in self.findings), default=0.0)


@dataclass(frozen=True)
class ToolRows:
    name: str
    signature: str
    summary: str
    units: list[UnitRow]

    @property
    def is_tested(self) -> bool:
        return any(row.marks for row in self.units)


def tool_rows(ladder: Ladder) -> list[ToolRows]:
    """The tools that have units: those with the strongest findings first, and the untested last."""
    plan = ladder.measurement.plan
    parameters = {tool.name: tool.parameters for tool in (*plan.source.suite.all_tools, *plan.tools.values())}
    names = Renames(plan.level.rename, parameters.keys(), parameters)
    rows: dict[str, list[UnitRow]] = {}
    for unit, effects in zip(ladder.units, _effects(ladder.measurement), strict=True):
        stays = unit.kept or ("not tested" if unit.decision == "not tested" else "")
        robbed = [names.tool(tool) for tool in _takes_calls_from(ladder.measurement, unit.number, effects)]
        argument, text = names.argument(unit.tool, unit.argument), redact(names.in_prose(unit.text, unit.tool))
        row = UnitRow(unit.number, names.tool(unit.tool), argument, text, unit.tokens, effects, stays, robbed)
        rows.setdefault(unit.tool, []).append(row)
    tools = [ToolRows("system message", "system message", "", rows.pop(""))] if "" in rows else []
    for name, units in rows.items():
        tool = plan.tools[name]
        summary = " ".join(sentence.text for sentence in always_kept(tool, plan.level))
        arguments = ", ".join(names.argument(name, argument) for argument in tool.parameters["properties"])
        signature = f"{names.tool(name)}({arguments})"
        tools.append(ToolRows(names.tool(name), signature, redact(names.in_prose(summary, name)), units))
    return sorted(tools, key=lambda tool: (-round(max(row.strength for row in tool.units), 2), not tool.is_tested))


def _effects(found: Measurement) -> list[list[Effect]]:
    effects: list[list[Effect]] = [[] for _ in found.plan.units]
    for test in found.tests.itertuples():
        unit, scope = test.Index
        if not math.isnan(test.effect) and test.decision != "not tested":
            effects[unit].append(Effect(scope, test.effect, test.low, test.high, test.decision))
    return effects


def _takes_calls_from(found: Measurement, unit: int, effects: list[Effect]) -> list[str]:
    """Where a harmful unit's tool was called only with it, the tools that were called only without. Commonest first."""
    own, robbed = found.plan.units[unit].tool, Counter[str]()
    for effect in effects:
        for example in found.examples(unit, effect.scope) if effect.decision == "hurts" else ():
            if example.with_unit["score"] < example.without_unit["score"]:
                with_it, without = (
                    {call.name for call in _transcript(found, trial).calls}
                    for trial in (example.with_unit, example.without_unit)
                )
                robbed.update(sorted(without - with_it) if own in with_it - without else ())
    return [tool for tool, _ in robbed.most_common()]


class TrialText(NamedTuple):
    label: str
    score: float
    runs: list[tuple[bool, str]]  # Text, and whether the other trial lacks it.


class Details:
    """What the side panel says of one unit."""

    def __init__(self, found: Measurement, row: UnitRow) -> None:
        self._found, self.row = found, row
        main = next(iter(row.marks), None)
        self.examples = found.examples(row.number, main.scope) if main else []
        self.scores = [number(score) for score in found.scores(row.number, main.scope)] if main else []
        self.task_counts = [int(found.tasks_of(row.number, scope).sum()) for scope in (OWN, OTHERS)]
        pairs = [pair for pair in found.stand_ins if row.number in pair]
        self.partners = [unit for pair in pairs for unit in pair if unit != row.number]
        self.is_withheld = bool(found.estimates.withheld[row.number].any())
        self.position = -1  # Among the examples.
        self.prompt = ""
        self.trials: list[TrialText] = []
        self.next_example()

    def next_example(self) -> None:
        if self.examples:
            self.position = (self.position + 1) % len(self.examples)
            example = self.examples[self.position]
            self.prompt, self.trials = request_in(example.task.messages), self._trials(example)

    def _trials(self, example: Example) -> list[TrialText]:
        changes = by_word(self._account(example.with_unit), self._account(example.without_unit))
        sides = [("With it", example.with_unit, "added"), ("Without it", example.without_unit, "removed")]
        return [
            TrialText(label, trial["score"], [(kind != "same", text) for kind, text in changes if kind != lacking])
            for label, trial, lacking in sides
        ]

    def _account(self, trial: pd.Series) -> str:
        """The agent's calls, their results and its answer."""
        transcript = _transcript(self._found, trial)
        lines: list[str] = []
        for turn in transcript.turns if transcript.replies else ():
            if turn.calls:
                lines += map(call_text, turn.calls)
            elif turn.kind != "reason":
                lines.append(f"→ {turn.text}" if turn.kind == "result" else turn.text)
        return clipped("\n".join(lines).strip() or "(no reply)", LONGEST_TRIAL)


def _transcript(found: Measurement, trial: pd.Series) -> Transcript:
    return Transcript(found.all_results.transcript(trial["key"]))
