"""What finished results show, in plain sentences that claim no more than their table."""

from __future__ import annotations

import math
from collections.abc import Iterator

import pandas as pd

from corral_nb.reporting.many_variants import has_many_variants, is_finding
from corral_nb.results import stats
from corral_nb.results.analysis import Analysis
from corral_nb.results.formatting import counted, interval, listed, named, number
from corral_nb.results.frame import CONDITION, LEVELS, names_of, tokens_of, varying
from corral_nb.results.stats import ALPHA
from corral_nb.store.records import Condition


def headline(results: Analysis, compared: pd.DataFrame, by: str, margin: float) -> str:
    baseline, tested = results.baseline(by=by), compared.dropna(subset="p")
    if tested.empty:
        if compared["tasks"].any():
            return f"Nothing to compare: every {by} has the very trials of {baseline}."
        return f"Nothing to compare: no {by} shares a scored task with {baseline}."
    others = [axis for axis in varying(results.conditions) if axis != by]
    better, worse = (tested[tested["decision"] == word] for word in ("better", "worse"))
    levels = names_of(results.conditions, "level")
    is_ladder = by == "level" and set(levels) <= set(LEVELS) and baseline == min(levels, key=LEVELS.index)
    if len(better) and len(worse):
        above, below = (_largest(rows, by, [*others, by]) for rows in (better, worse))
        return f"Results are mixed: {above} {baseline}, and {below} it."
    if len(found := better if len(better) else worse):
        finding = f"{_largest(found, by, [by])} {baseline}"
        scope = _scope(found, tested, others)
        if is_ladder:
            return f"{'Documentation helps' if len(better) else 'More documentation hurts'}{scope}: {finding}."
        return f"The {'wording' if by == 'level' else by} matters{scope}: {finding}."
    if (tested["decision"] == "equivalent").all():
        return f"{baseline} is enough: every other level is shown to be within {margin:g} of it."
    scope = f" for any one {' and '.join(others)}" if others else ""
    return f"No {by} is shown to differ from {baseline}{scope}."


def _largest(rows: pd.DataFrame, by: str, axes: list[str]) -> str:
    row = rows.loc[rows["difference"].abs().round(9).idxmax()]
    name = named(Condition(*row[CONDITION]), axes)
    up_to = "up to " if axes == [by] and (rows[by] == row[by]).sum() > 1 else ""
    size = number(abs(row["difference"]), places=2 if abs(row["difference"]) >= 0.005 else 4)
    return f"{name} scores {up_to}{size} {'above' if row['difference'] > 0 else 'below'}"


def _scope(found: pd.DataFrame, tested: pd.DataFrame, others: list[str]) -> str:
    """For which of the models and formats there is a finding."""
    if not others:
        return ""
    shown, lines = (rows[others].drop_duplicates() for rows in (found, tested))
    noun = f"{others[0]}s" if len(others) == 1 else "pairs of model and format"
    if len(shown) == 1:
        return f" for {' / '.join(shown.iloc[0])}"
    return f" for {len(shown)} of {len(lines)} {noun}"


def advice(results: Analysis, compared: pd.DataFrame, summary: pd.DataFrame, by: str, margin: float) -> str:
    """The second line: which level is enough, or else how much could have been missed."""
    tested = compared.dropna(subset="p")
    if tested.empty:
        return ""
    found = tested[is_finding(tested)]
    if results.outcomes:
        if (tested["decision"] != "undecided").all():
            return _by_plan(results, tested, margin)
    elif by == "level" and not results.stopped_early and not has_many_variants(results.conditions):
        lines = results.cheapest_first()
        enough = _enough(results, lines, found, margin)
        if len(lines) == 1 and (enough or len(found)):
            return _against_the_best(results, lines[0], enough, found, summary, margin)
        if enough:
            others = [axis for axis in varying(results.conditions) if axis != by]
            choices = listed((f"{choice.level} for {named(choice, others)}" for choice in enough), most=4)
            rest = " The rest are undecided." if len(enough) < len(lines) else ""
            return f"The cheapest level shown to lose at most {margin:g}: {choices}.{rest}"
        if len(found):
            return f"To find the cheapest level that loses at most {margin:g}, you need more {results.grid.unit}s."
    if (undecided := tested[tested["decision"] == "undecided"]).empty:
        return ""
    low, high = number(undecided["low"].min(), signed=True), number(undecided["high"].max(), signed=True)
    scope = " in the undecided rows" if len(undecided) < len(tested) else ""
    unit = results.grid.unit
    size = counted(undecided[f"{unit}s"].max(), unit)
    line = f"With {size}, the true difference could be anywhere from {low} to {high}{scope}."
    needed = results.tasks_needed(gain=0.1, comparisons=len(tested))
    if needed > tested[f"{unit}s"].max():
        line += f" To find a difference of 0.1, you need about {needed:,} {unit}s."
    return line


def _by_plan(results: Analysis, tested: pd.DataFrame, margin: float) -> str:
    """The looks compare levels with the baseline alone, so they cannot say which of two better ones is enough."""
    line = "Every level was decided"
    if results.stopped_early and results.design:
        line += f" at a planned look, on {len(results.trials):,} of {results.design.planned_trials:,} trials"
    if (tested["decision"] == "equivalent").any():
        return f"{line}. Equivalent means within {margin:g} of {results.baseline()}."
    return f"{line}."


def _enough(results: Analysis, lines: list[list[Condition]], found: pd.DataFrame, margin: float) -> list[Condition]:
    """The recommendations, less any that would have people pay more than the baseline for no gain that was shown."""
    gains = found.loc[found["decision"] == "better", ["model", "format"]].to_numpy().tolist()
    baseline, enough = results.baseline(), []
    for line, level in zip(lines, results.recommend(margin=margin)["level"], strict=True):
        levels = [condition.level for condition in line]
        if level in levels:
            choice = line[levels.index(level)]
            if [choice.model, choice.format] in gains or baseline not in levels[: levels.index(level)]:
                enough.append(choice)
    return enough


def _against_the_best(
    results: Analysis,
    cheapest_first: list[Condition],
    enough: list[Condition],
    found: pd.DataFrame,
    summary: pd.DataFrame,
    margin: float,
) -> str:
    """Whether a cheaper level would do in place of the one with the largest gain, or else of the baseline."""
    gains = found[found["decision"] == "better"].set_index("level")["difference"].round(9)
    name = gains.idxmax() if len(gains) else results.baseline()
    best = results.grid.originals()[Condition(cheapest_first[0].model, cheapest_first[0].format, name)]
    cheaper = cheapest_first[: cheapest_first.index(best)]
    tokens = tokens_of(summary.set_index("level"))

    def saving(level: str) -> str:
        """A sentence with a space after it, or nothing if this level uses about as many tokens as the best."""
        if not 0 < tokens[level] < 0.995 * tokens[best.level]:
            return ""
        return f"{level} uses {1 - tokens[level] / tokens[best.level]:.0%} fewer tokens than {best.level}. "

    if enough and (enough[0] in cheaper or not cheaper):
        level = enough[0].level
        return f"{saving(level)}{level} is enough: it is shown to lose at most {margin:g} to any other level."
    scores, unit, tail = results.grid.scores, results.grid.unit, ALPHA / max(1, len(cheapest_first) - 1)
    for candidate in cheaper:
        test = results.grid.paired(scores[candidate], scores[best])
        if test.tasks and test.bound(1 - tail) >= 0:
            # It is settled once the level is shown to be either worse or within the margin.
            needed = stats.tasks_needed(test.variance, max(-test.mean, test.mean + margin), tail)
            size = f"about {needed:,}" if test.tasks < needed < math.inf else "more"
            question = f"whether {candidate.level} scores as well as {best.level}"
            return f"{saving(candidate.level)}To tell {question}, you need {size} {unit}s; you have {test.tasks:,}."
    if cheaper:
        return f"Every cheaper level is shown to score below {best.level}."
    return f"{best.level} is the cheapest level, and none is shown to beat it."


def other_findings(results: Analysis, by: str) -> Iterator[str]:
    """Where there are several models or formats: the effect over all of them, and how they differ."""
    axes = varying(results.conditions)
    if not (others := [axis for axis in axes if axis != by]):
        return
    over = " and ".join(f"{axis}s" for axis in others)
    yield from _findings(results, f"Over all {over}", [by], by=by, pool=others)
    for axis in reversed(others):
        yield from _findings(results, f"By {axis}", axes, by=axis, pool=None)


def _findings(results: Analysis, lead: str, axes: list[str], *, by: str, pool: list[str] | None) -> Iterator[str]:
    baseline = results.baseline(by=by)
    tested = results.compare(baseline, by=by, pool=pool).dropna(subset="p")
    if results.stopped_early:
        lead += " (exploratory)"
    for word in ("better", "worse"):
        rows = [
            f"{' / '.join(row[axes])} {number(row['difference'], signed=True)} {interval(row['low'], row['high'])}"
            for _, row in tested[tested["decision"] == word].iterrows()
        ]
        if rows:
            yield f"{lead}, {word} than {baseline}: {listed(rows, most=4)}."
    if len(tested) and (tested["decision"] == "undecided").all():
        yield f"{lead}, none is shown to differ from {baseline}."
