"""An ablation in words: what was found, what could have been missed, and the methods."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Iterator
from itertools import compress
from typing import Protocol

import numpy as np
import pandas as pd

from corral_nb.ablating.draws import BLOCK, DENSE
from corral_nb.ablating.effects import OWN, Estimates, Trials
from corral_nb.ablating.measurement import FINDINGS
from corral_nb.ablating.plan import AblationPlan
from corral_nb.ablating.rounds import Round
from corral_nb.ablating.units import noun_for
from corral_nb.reporting.methods import paragraph, tasks_in_words
from corral_nb.reporting.notes import model_labelled, unreplayed, unscored_note
from corral_nb.reporting.results import Results
from corral_nb.reporting.table import Cell, Styled
from corral_nb.reporting.verdict import Verdict
from corral_nb.results.evidence import Evidence, crashes
from corral_nb.results.formatting import counted, interval, listed, number
from corral_nb.study.estimate import Estimate

MORE_CALLS = 0.1  # A harmful unit is said to draw calls if it raises its tool's share of trials by this much.


class Findings(Protocol):
    """What a verdict reads of an `Ablation`."""

    plan: AblationPlan
    results: Results
    all_results: Results
    arrays: Trials
    is_complete: bool
    next_round: Round | None

    @property
    def estimates(self) -> Estimates: ...
    @property
    def evidence(self) -> Evidence: ...
    @property
    def tests(self) -> pd.DataFrame: ...
    @property
    def untested(self) -> list[str]: ...
    def estimate(self) -> Estimate: ...
    def call_shares(self, unit: int, scope: int) -> tuple[float, float]: ...


def verdict_of(found: Findings) -> Verdict:
    plan, tests = found.plan, found.tests
    findings = tests[tests["decision"].isin(FINDINGS)].sort_values("effect", ascending=False)
    if not found.is_complete:
        headline = f"{len(found.results.trials):,} of {plan.first.size:,} trials have run."
        if found.next_round:
            headline += " More are under way for tools that score low."
        return Verdict(headline, f"Nothing is decided until all have. {found.estimate()}", interim=True)
    noun = noun_for(plan.unit)
    return Verdict(
        _headline(findings, noun),
        " ".join(filter(None, [*_detail(found, findings, noun), crashes(found.all_results.trials)])),
        notes=[*_notes_on_findings(found, findings), *_notes_on_trials(found)],
        columns=["tool", plan.unit, "effect", "decision", "tokens"],
        cells=_rows(findings),
        names=2,
    )


def methods_of(found: Findings) -> str:
    """docs/ablation-method.md describes the same method at length."""
    plan, results, noun = found.plan, found.results, noun_for(found.plan.unit)
    opening = (
        f"We ablated {counted(len(plan.units), noun)} of the tools' documentation at {plan.level.name}, on "
        f"{tasks_in_words(results)}. Each task had {counted(plan.draws, 'draw')}: in each block of {BLOCK}, each "
        f"{noun} was shown in a random half, independently of the others. A tool's name, first sentence and "
        "arguments' names and types were always shown."
    )
    if any(not unit.tool for unit in plan.units):
        opening += " The system message was drawn in the same way."
    if dense := _drawn_densely(found):
        opening += (
            f" The draws of {listed(dense)} scored far below the whole text, so those tasks had as many draws again "
            f"with each of that text's {noun}s in {DENSE} of {BLOCK}. Its effects are from those draws, and its tests "
            "from all."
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


def _named(tool: str) -> str:
    return tool or "the system message"


def _drawn_densely(found: Findings) -> list[str]:
    units = np.flatnonzero(~found.arrays.measured_on(OWN).all(axis=0))
    return list(dict.fromkeys(_named(found.plan.units[unit].tool) for unit in units))


def _rows(findings: pd.DataFrame) -> list[list[Cell]]:
    return [
        [
            ".".join(filter(None, [row.tool or "system message", row.argument])),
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


def _detail(found: Findings, findings: pd.DataFrame, noun: str) -> Iterator[str]:
    units = found.tests.xs(OWN, level=1)
    without_finding = units.drop(findings.index.unique(level=0))
    undecided, untested = (without_finding[without_finding["decision"] == name] for name in ("undecided", "not tested"))
    if len(untested) == len(units):
        yield f"No {noun} could be tested. {found.evidence.caveat or 'No scored trial used a tool or its arguments.'}"
        return
    if undecided.empty:
        yield f"Every {noun} that was tested has an effect."
    elif found.next_round:
        low = map(_named, compress(found.plan.parts.owners, found.arrays.scores_low))
        yield f"The draws of {listed(low)} score too low to tell what was missed. Run cn.ablate again to look closer."
    else:
        yield _what_was_missed(undecided, units.drop(untested.index), noun)
    if len(untested):
        yield f"{counted(len(untested), noun)} {'was' if len(untested) == 1 else 'were'} not tested."


def _what_was_missed(undecided: pd.DataFrame, tested: pd.DataFrame, noun: str) -> str:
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
        return f"“{textwrap.shorten(units[unit].text, 60, placeholder='...')}” ({_named(units[unit].tool)})"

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
    if found.evidence.untested.keys() - set(found.untested):
        yield found.evidence.caveat
    untested = found.tests.xs(OWN, level=1).query("decision == 'not tested' and argument != ''")
    untested = untested[~untested["tool"].isin([*found.untested, *found.evidence.untested])]
    if found.evidence.holds and len(untested):
        arguments = dict.fromkeys(untested["tool"] + "." + untested["argument"])
        yield f"Not tested, since no task gives it: {listed(arguments)}."
    if dense := _drawn_densely(found):
        yield (
            f"Half of the text was too little for {listed(dense)}, where several facts may be needed together. "
            f"Those effects are from further draws that showed {DENSE} in {BLOCK}."
        )


def _notes_on_trials(found: Findings) -> Iterator[str]:
    results, plan = found.all_results, found.plan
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
        f"{plan.source.models[0].label} in {plan.source.formats[0]}. An effect is for these tasks, with a random half "
        "of the other text shown. Test a shorter version as a whole before you use it."
    )
