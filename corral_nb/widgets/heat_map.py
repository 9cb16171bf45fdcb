"""The heat map: each tool's documentation, with its sentences marked by their effects."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from corral_nb.ablating.ablation import Ablation
from corral_nb.ablating.effects import OTHERS, OWN
from corral_nb.ablating.measurement import FINDINGS, Example
from corral_nb.ablating.units import noun_for
from corral_nb.reporting.diffs import by_word
from corral_nb.results.formatting import clipped, interval, number
from corral_nb.suites.task import call_text, request_in
from corral_nb.suites.transcript import Transcript
from corral_nb.tools.kept_sentences import always_kept
from corral_nb.tools.levels import Variant
from corral_nb.widgets.markup import render
from corral_nb.widgets.view import View

MOST_UNFOLDED = 24  # With more units than this, only the first tool starts with its undecided ones shown.
MOST_TOOLS_IN_STILL = 20  # Of those without a finding.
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
    effects: list[Effect]  # Those that could be measured, its own tasks first.

    @property
    def findings(self) -> list[Effect]:
        return [effect for effect in self.effects if effect.is_finding]

    @property
    def marks(self) -> list[Effect]:
        """What its row shows. An undecided effect on other tasks would pass for a test of an unused tool."""
        return self.findings or [
            effect for effect in self.effects if effect.scope == OWN and effect.decision == "undecided"
        ]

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
    is_tested: bool
    units: list[UnitRow]


class TrialText(NamedTuple):
    label: str
    score: float
    runs: list[tuple[bool, str]]  # Text, and whether the other trial lacks it.


class HeatMap(View):
    """`selected` and `struck` hold the numbers of units, and `variant` is the level less those struck out.

    Args:
        found: What `cn.ablate` returned.
        on_add: Puts a variant in a study. By default, it joins the levels of the study that was ablated.
    """

    def __init__(self, found: Ablation, on_add: Callable[[Variant], None] | None = None) -> None:
        self.found, self._on_add = found, on_add or self._add_to_source
        self._verdict, self._noun, self._rows = found.verdict(), noun_for(found.unit), _unit_rows(found)
        self._tools = _tool_rows(found, self._rows)
        self.selected = max(self._tools[0].units, key=lambda row: row.strength).number
        self.struck: set[int] = set()
        self._unfolded = {tool.name for tool in (self._tools if len(self._rows) <= MOST_UNFOLDED else self._tools[:1])}
        self._fold: str | None = None  # The tool whose fold the keyboard is on.
        self._example = 0
        self._added: dict[frozenset[int], Variant] = {}
        super().__init__(
            {
                "select": self._select,
                "move": self._move,
                "fold": self._toggle_fold,
                "jump": self._jump,
                "next_example": self._next_example,
                "strike": lambda: self.struck.symmetric_difference_update({self.selected}),
                "strike_all": lambda decision: self.struck.update(self._strikable(decision)),
                "restore_all": self.struck.clear,
                "add": self._add,
            }
        )
        self.screen.html = self.html()

    @property
    def variant(self) -> Variant | None:
        return self._variant("") if self.struck else None

    def _variant(self, name: str) -> Variant:
        return self.found.plan.parts.without(self.struck, name=name.strip() or self._default_name())

    def _default_name(self) -> str:
        name = self.found.plan.parts.name_without(len(self.struck))
        earlier = sum(len(struck) == len(self.struck) for struck in self._added if struck != self.struck)
        return f"{name} ({earlier + 1})" if earlier else name

    def _add(self, name: str = "") -> None:
        variant = self._variant(name)
        self._on_add(variant)
        self._added[frozenset(self.struck)] = variant

    def _add_to_source(self, variant: Variant) -> None:
        study = self.found.plan.source
        study.levels = study.replace(levels=[*study.levels, variant]).levels

    def _strikable(self, decision: str) -> set[int]:
        """A unit that was not tested is not even undecided."""
        return {row.number for row in self._rows if row.decision == decision and row.marks} - self.struck

    def _select(self, unit: int, _with_shift: bool = False) -> None:
        self.selected, self._fold, self._example = self._rows[unit].number, None, 0

    def _next_example(self) -> None:
        self._example += 1

    def _toggle_fold(self, tool: str, _with_shift: bool = False) -> None:
        self._unfolded ^= {tool}
        self._fold = tool

    def _jump(self, name: str) -> None:
        (tool,) = (tool for tool in self._tools if tool.name == name)
        self._unfolded.add(name)
        self._select(max(tool.units, key=lambda row: row.strength).number)

    def _move(self, down: int, right: int) -> None:
        """Up and down go over the rows and the folds. Right unfolds a tool, and left folds it."""
        if right:
            name = self._fold or self._rows[self.selected].tool
            if right > 0:
                self._unfolded.add(name)
            else:
                self._unfolded.discard(name)
                self._fold = name
            return
        stops: list[int | str] = []
        for tool in self._tools:
            stops += [*(row.number for row in self._shown(tool)), tool.name]
        here = stops.index(self.selected if self._fold is None else self._fold)
        stop = stops[int(min(max(here + down, 0), len(stops) - 1))]
        if isinstance(stop, str):
            self._fold = stop
        else:
            self._select(stop)

    def _shown(self, tool: ToolRows) -> list[UnitRow]:
        if tool.name in self._unfolded:
            return tool.units
        return [row for row in tool.units if row.findings or (row.number == self.selected and self._fold is None)]

    def html(self) -> str:
        return render(
            "heat_map",
            **self._shared_values,
            **self._selection(),
            view=self,
            shown={tool.name: self._shown(tool) for tool in self._tools},
            unfolded=self._unfolded,
            fold=self._fold,
            strikable={decision: len(self._strikable(decision)) for decision in ("hurts", "undecided")},
            struck_tokens=sum(self._rows[unit].tokens for unit in self.struck),
            struck_helpers=sum(self._rows[unit].decision in ("helps", "mixed") for unit in self.struck),
            default_name=self._default_name(),
            added=self._added.get(frozenset(self.struck)),
        )

    def still_html(self) -> str:
        with_findings = sum(any(row.findings for row in tool.units) for tool in self._tools)
        most = with_findings + MOST_TOOLS_IN_STILL
        return render("still/heat_map", **self._shared_values, **self._selection(), most=most, struck=self.struck)

    @cached_property
    def _shared_values(self) -> dict[str, Any]:
        return {"verdict": self._verdict, "tools": self._tools, "noun": self._noun, "OTHERS": OTHERS}

    def _selection(self) -> dict[str, Any]:
        """What the side panel says of the selected unit."""
        row, found = self._rows[self.selected], self.found
        main = next(iter(row.marks or row.effects), None)
        examples = found.examples(row.number, main.scope) if main else []
        example = examples[self._example % len(examples)] if examples else None
        partners = [unit for pair in found.stand_ins if row.number in pair for unit in pair if unit != row.number]
        return {
            "row": row,
            "scores": main and [number(score) for score in found.scores(row.number, main.scope)],
            "task_counts": [int(found.tasks_of(row.number, scope).sum()) for scope in (OWN, OTHERS)],
            "partners": [self._rows[unit] for unit in partners],
            "is_withheld": found.estimates.withheld[row.number].any(),
            "prompt": example and request_in(example.task.messages),
            "trials": self._trials(example) if example else [],
            "example_number": self._example % len(examples) + 1 if examples else 0,
            "examples": len(examples),
        }

    def _trials(self, example: Example) -> list[TrialText]:
        changes = by_word(self._account(example.with_unit), self._account(example.without_unit))
        sides = [("With it", example.with_unit, "added"), ("Without it", example.without_unit, "removed")]
        return [
            TrialText(label, trial["score"], [(kind != "same", text) for kind, text in changes if kind != lacking])
            for label, trial, lacking in sides
        ]

    def _account(self, trial: pd.Series) -> str:
        """The agent's calls, their results and its answer."""
        transcript = Transcript(self.found.all_results.transcript(trial["key"]))
        lines: list[str] = []
        for turn in transcript.turns if transcript.replies else ():
            if turn.calls:
                lines += map(call_text, turn.calls)
            elif turn.kind != "reason":
                lines.append(f"→ {turn.text}" if turn.kind == "result" else turn.text)
        return clipped("\n".join(lines).strip() or "(no reply)", LONGEST_TRIAL)

    def __repr__(self) -> str:
        return str(self._verdict)


def _unit_rows(found: Ablation) -> list[UnitRow]:
    rows: dict[int, UnitRow] = {}
    for test in found.tests.itertuples():
        unit, scope = test.Index
        row = rows.setdefault(unit, UnitRow(unit, test.tool, test.argument, test.text, test.tokens, []))
        if not math.isnan(test.effect):
            row.effects.append(Effect(scope, test.effect, test.low, test.high, test.decision))
    return list(rows.values())


def _tool_rows(found: Ablation, rows: list[UnitRow]) -> list[ToolRows]:
    """The tools that have units: those with the strongest findings first, and the untested last."""
    plan, untested, tools = found.plan, found.untested, []
    for index, (name, tool) in enumerate(plan.tools.items()):
        if units := [rows[unit] for unit in np.flatnonzero(plan.tool_of == index)]:
            kept = " ".join(sentence.text for sentence in always_kept(tool, plan.level))
            signature = f"{name}({', '.join(tool.parameters['properties'])})"
            tools.append(ToolRows(name, signature, kept, name not in untested, units))
    if of_system := [row for row in rows if not row.tool]:
        tools.append(ToolRows("", "system message", "", True, of_system))
    return sorted(tools, key=lambda tool: (-round(max(row.strength for row in tool.units), 2), not tool.is_tested))
