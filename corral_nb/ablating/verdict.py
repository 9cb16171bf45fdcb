"""An ablation in words: what was found, what could have been missed, and the methods."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Iterator
from typing import Protocol

import numpy as np
import pandas as pd

from corral_nb.ablating.draws import BLOCK
from corral_nb.ablating.effects import OWN, Estimates, Trials
from corral_nb.ablating.plan import AblationPlan
from corral_nb.reporting.methods import paragraph, tasks_in_words
from corral_nb.reporting.notes import model_labelled, unreplayed, unscored_note
from corral_nb.reporting.results import Results
from corral_nb.reporting.table import Cell, Styled
from corral_nb.reporting.verdict import Verdict
from corral_nb.results.formatting import counted, interval, listed, number

MORE_CALLS = 0.1  # A harmful unit is said to draw calls if it raises its tool's share of trials by this much.


class Findings(Protocol):
    """What a verdict reads of an `Ablation`."""

    plan: AblationPlan
    results: Results
    arrays: Trials
    estimates: Estimates
    is_complete: bool

    @property
    def tests(self) -> pd.DataFrame: ...
    @property
    def untested(self) -> list[str]: ...
    def call_shares(self, unit: int, scope: int) -> tuple[float, float]: ...


def verdict_of(found: Findings) -> Verdict:
    plan, tests = found.plan, found.tests
    findings = tests[tests["decision"] != "undecided"].sort_values("effect", ascending=False)
    if not found.is_complete:
        headline = f"{len(found.results.trials):,} of {len(plan.panel) * plan.draws:,} trials have run."
        return Verdict(headline, f"Nothing is decided until all have. {plan.estimate()}", interim=True)
    noun = noun_for(plan.unit)
    return Verdict(
        _headline(findings, noun),
        _detail(found, findings, noun),
        notes=[*_notes_on_findings(found, findings), *_notes_on_trials(found)],
        columns=["tool", plan.unit, "effect", "decision", "tokens"],
        cells=_rows(findings),
        names=2,
    )


def methods_of(found: Findings) -> str:
    """docs/ablation.md describes the same method at length."""
    plan, results, noun = found.plan, found.results, noun_for(found.plan.unit)
    opening = (
        f"We ablated {counted(len(plan.units), noun)} of the tools' documentation at {plan.level.name}, on "
        f"{tasks_in_words(results)}. Each task had {counted(plan.draws, 'draw')}: in each block of {BLOCK}, each "
        f"{noun} was shown in a random half, independently of the others. A tool's name, first sentence and "
        "arguments' names and types were always shown."
    )
    analysis = (
        f"A {noun}'s effect is the score with it less the score without it, within a task and a block, adjusted by "
        "forward regression for the text that stood out. Its 95% interval has errors clustered by draw, and is not "
        f"adjusted for the number of tests. We tested each {noun} with a two-sided conditional randomization test, "
        "on the tasks that use its tool and on the others. Holm's method held the chance of any false finding at 5%: "
        "4% for a tool's own tasks and 1% for the others. The findings are about these tasks and this model."
    )
    if (results.trials["status"] == "context_overflow").any():
        analysis += " The effects and tests leave out the trials that overflowed, which tell of length and not content."
    return paragraph(results, opening, analysis)


def noun_for(unit: str) -> str:
    return "tool description" if unit == "tool" else unit


def _rows(findings: pd.DataFrame) -> list[list[Cell]]:
    return [
        [
            ".".join(filter(None, [row.tool, row.argument])),
            Styled(textwrap.shorten(row.text, 72, placeholder="..."), "code"),
            [number(row.effect, signed=True), Styled(interval(row.low, row.high), "quiet")],
            [Styled(row.decision, "good" if row.effect > 0 else "bad"), "other tasks" if row.tasks == "others" else ""],
            f"{row.tokens:,}",
        ]
        for row in findings.itertuples()
    ]


def _headline(findings: pd.DataFrame, noun: str) -> str:
    units = {verb: findings.index[findings["decision"] == f"{verb}s"].unique(level=0) for verb in ("help", "hurt")}
    parts: list[str] = []
    for verb, numbers in units.items():
        if len(numbers):
            subject = f"{len(numbers):,}" if parts else counted(len(numbers), noun)
            parts.append(f"{subject} {verb}{'s' if len(numbers) == 1 else ''}")
    if not parts:
        return f"No {noun} is shown to help or to hurt."
    both = len(units["help"].intersection(units["hurt"]))
    return ", and ".join(parts) + (f"; {both:,} of them {'does' if both == 1 else 'do'} both." if both else ".")


def _detail(found: Findings, findings: pd.DataFrame, noun: str) -> str:
    tested = found.tests.xs(OWN, level=1).dropna(subset="effect")
    if tested.empty:
        return f"No {noun} could be tested, since no scored trial used a tool."
    undecided = tested.drop(findings.index.unique(level=0), errors="ignore")
    if undecided.empty:
        return f"Every {noun} that was tested has an effect."
    bound = math.ceil(round(100 * undecided[["low", "high"]].abs().max(axis=None), 6)) / 100
    share = undecided["tokens"].sum() / tested["tokens"].sum()
    verb = "is" if len(undecided) == 1 else "are"
    return (
        f"{counted(len(undecided), noun)}, with {share:.0%} of the tested text, {verb} undecided, which does not mean "
        f"useless: an effect of up to {bound:.2f} could have been missed."
    )


def _notes_on_findings(found: Findings, findings: pd.DataFrame) -> Iterator[str]:
    units = found.plan.units

    def quoted(unit: int) -> str:
        return f"“{textwrap.shorten(units[unit].text, 60, placeholder='...')}” ({units[unit].tool})"

    for first, second in found.estimates.stand_ins:
        yield f"{quoted(first)} and {quoted(second)} do the same work: either helps mostly where the other is absent."
    for unit, scope in findings.index[findings["decision"] == "hurts"]:
        with_unit, without_unit = found.call_shares(unit, scope)
        if with_unit - without_unit >= MORE_CALLS:
            tasks = "the tasks that ever called it" if scope == OWN else "other tools' tasks"
            yield (
                f"{quoted(unit)} draws calls to {units[unit].tool}: on {tasks}, {with_unit:.0%} of the trials with it "
                f"called that tool, and {without_unit:.0%} of those without."
            )
    if withheld := [quoted(unit) for unit in np.flatnonzero(found.estimates.withheld.any(axis=1)).tolist()]:
        yield f"Whether a trial has a score depends on {listed(withheld, most=4)}, so no finding is given there."
    if found.untested:
        yield f"Not tested, for lack of a task that uses it: {listed(found.untested)}."


def _notes_on_trials(found: Findings) -> Iterator[str]:
    results, plan = found.results, found.plan
    scores = found.arrays.scores[~np.isnan(found.arrays.scores)]
    if results.trials["score"].isna().any():
        yield unscored_note(results)
    if overflows := int((results.trials["status"] == "context_overflow").sum()):
        yield f"Left out, since they tell of length and not of content: {counted(overflows, 'context overflow')}."
    if len(scores) and scores.min() == scores.max():
        yield f"Every trial scored {scores.max():g}, so these tasks cannot show what the documentation does."
    if drafted := model_labelled(results):
        yield f"A model wrote {counted(drafted, 'task')} from the documentation. Such tasks favour what it says."
    if kept := unreplayed(results):
        yield f"{counted(kept, 'trial')} came from the study file without executing their tools."
    if plan.draws > BLOCK:
        yield "If you added draws after seeing a result, each look had its own 5% risk of a false finding."
    yield (
        f"From {plan.draws} draws of {counted(len(plan.panel), 'task')} at {plan.level.name}, on "
        f"{plan.study.models[0].label} in {plan.study.formats[0]}. An effect is for these tasks, with a random half "
        "of the other text shown. Test a shorter version as a whole before you use it."
    )
