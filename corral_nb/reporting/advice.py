"""A verdict's second line: which level is enough, why none is, or how much could have been missed."""

from __future__ import annotations

import math
from collections.abc import Mapping

import pandas as pd

from corral_nb.reporting.many_variants import has_many_variants, is_finding
from corral_nb.results import stats
from corral_nb.results.analysis import Analysis
from corral_nb.results.evidence import SOME_TOOLS, Evidence
from corral_nb.results.formatting import counted, listed, named, number
from corral_nb.results.frame import tokens_of, varying
from corral_nb.results.stats import ALPHA
from corral_nb.store.records import Condition


def advice(results: Analysis, compared: pd.DataFrame, summary: pd.DataFrame, by: str, margin: float) -> str:
    tested = compared.dropna(subset="p")
    if tested.empty:
        return ""
    found = tested[is_finding(tested)]
    if results.outcomes:
        is_decided = all(outcome.decision != "undecided" for outcome in results.outcomes.values())
        line = _by_plan(results, tested, margin) if is_decided else _what_could_be_missed(results, tested)
        return " ".join(filter(None, _about_equivalences(results, line)))
    if by != "level":
        return _what_could_be_missed(results, tested)
    lines = results.cheapest_first()
    if results.stopped_early or has_many_variants(results.conditions):
        refused = _refused(results, lines, margin)
        return _nothing_recommended(results, refused) if refused else _what_could_be_missed(results, tested)
    enough, refused = _enough(results, lines, found, margin)
    if len(refused) == len(lines):
        return _nothing_recommended(results, refused)
    if len(lines) == 1 and (enough or len(found)):
        return _against_the_best(results, lines[0], enough, found, summary, margin)
    if enough:
        line = _choices(results, enough, margin)
        line += " The rest are undecided." if len(enough) + len(refused) < len(lines) else ""
    elif len(found):
        line = f"To find the cheapest level that loses at most {margin:g}, you need more {results.grid.unit}s."
    else:
        line = _what_could_be_missed(results, tested)
    return f"{line} {_nothing_recommended(results, refused)}" if refused else line


def _line_name(results: Analysis, condition: Condition) -> str:
    """Its model and format, as far as the study has several."""
    return named(condition, [axis for axis in varying(results.conditions) if axis != "level"])


def _choices(results: Analysis, enough: dict[Condition, Evidence], margin: float) -> str:
    choices = listed((f"{choice.level} for {_line_name(results, choice)}" for choice in enough), most=4)
    scope = SOME_TOOLS if any(evidence.scope for evidence in enough.values()) else ""
    caveats = _by_caveat({choice: evidence.caveat for choice, evidence in enough.items()})
    sentences = [f"The cheapest level shown to lose at most {margin:g}{scope}: {choices}."]
    for caveat, own in caveats.items():
        names = listed((_line_name(results, choice) for choice in own), most=4)
        sentences.append(caveat if len(own) == len(enough) else f"For {names}: {caveat}")
    return " ".join(sentences)


def _by_caveat(caveats: Mapping[Condition, str]) -> dict[str, list[Condition]]:
    grouped: dict[str, list[Condition]] = {}
    for condition, caveat in caveats.items():
        if caveat:
            grouped.setdefault(caveat, []).append(condition)
    return grouped


def _nothing_recommended(results: Analysis, refused: Mapping[Condition, str]) -> str:
    sentences = []
    for caveat, own in _by_caveat(refused).items():
        names = listed((_line_name(results, condition) for condition in own), most=4)
        sentences.append(f"No level is recommended{names and f' for {names}'}. {caveat}")
    return " ".join(sentences)


def _about_equivalences(results: Analysis, line: str) -> list[str]:
    """Before the line, the levels that stopped within the margin with no evidence. After it, the others' caveats."""
    groups: dict[tuple[bool, str], list[str]] = {}
    for level, evidence in results.equivalences.items():
        groups.setdefault((evidence.holds, evidence.caveat), []).append(named(level, varying(results.conditions)))
    sentences = [line]
    for (holds, caveat), levels in groups.items():
        names = listed(levels, most=4)
        if not holds:
            sentences.insert(0, f"{names} scored like {results.baseline()}, but that shows nothing. {caveat}")
        elif caveat:
            sentences.append(f"For {names}: {caveat}")
    return sentences


def _what_could_be_missed(results: Analysis, tested: pd.DataFrame) -> str:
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
    line = "Every level was decided" if (tested["decision"] != "undecided").all() else "Every level stopped"
    if results.stopped_early and results.design:
        line += f" at a planned look, on {len(results.trials):,} of {results.design.planned_trials:,} trials"
    if (tested["decision"] == "equivalent").any():
        return f"{line}. Equivalent means within {margin:g} of {results.baseline()}."
    return f"{line}."


def _enough(
    results: Analysis, lines: list[list[Condition]], found: pd.DataFrame, margin: float
) -> tuple[dict[Condition, Evidence], dict[Condition, str]]:
    """The recommendations, less any that would have people pay more than the baseline for no gain that was shown.

    Then, by its first condition, why each line without evidence has none.
    """
    gains = found.loc[found["decision"] == "better", ["model", "format"]].to_numpy().tolist()
    baseline, enough, refused = results.baseline(), dict[Condition, Evidence](), dict[Condition, str]()
    for line, row in zip(lines, results.recommend(margin=margin).to_dict("records"), strict=True):
        levels = [condition.level for condition in line]
        if row["level"] not in levels:
            refused |= {line[0]: row["caveat"]} if row["caveat"] else {}
            continue
        place = levels.index(row["level"])
        if [row["model"], row["format"]] in gains or baseline not in levels[:place]:
            enough[line[place]] = results.evidence(line[place], line[place + 1 :], margin=margin)
        else:
            refused |= _refused(results, [line], margin)
    return enough, refused


def _refused(results: Analysis, lines: list[list[Condition]], margin: float) -> dict[Condition, str]:
    """Where more tasks of the same kind could never show that the cheapest level is enough, why not."""
    answers = {cheapest: results.evidence(cheapest, dearer, margin=margin) for cheapest, *dearer in lines}
    return {cheapest: evidence.caveat for cheapest, evidence in answers.items() if not evidence.holds}


def _against_the_best(
    results: Analysis,
    cheapest_first: list[Condition],
    enough: dict[Condition, Evidence],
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

    def saving(level: str, ending: str = "") -> str:
        """A sentence with a space after it, or nothing if this level uses about as many tokens as the best."""
        if not 0 < tokens[level] < 0.995 * tokens[best.level]:
            return ""
        return f"{level} uses {1 - tokens[level] / tokens[best.level]:.0%} fewer tokens than {best.level}{ending}. "

    for choice, evidence in enough.items():
        if choice in cheaper or not cheaper:
            shown = f"it is shown to lose at most {margin:g} to any other level"
            claim = f"{choice.level} is enough{evidence.scope}: {shown}."
            if not evidence.scope:
                return f"{saving(choice.level)}{claim} {evidence.caveat}".strip()
            with_all = saving(choice.level, ", counting the text that was not tested")
            return f"{claim} {evidence.caveat} Keep that text as it is, or test it. {with_all}".strip()
    scores, unit, tail = results.grid.scores, results.grid.unit, ALPHA / max(1, len(cheapest_first) - 1)
    for candidate in cheaper:
        test = results.grid.paired(scores[candidate], scores[best])
        if test.tasks and test.bound(1 - tail) >= 0:
            if not (evidence := results.evidence(candidate, [best], margin=margin)).holds:
                return f"These trials cannot tell if {candidate.level} is as good as {best.level}. {evidence.caveat}"
            # It is settled once the level is shown to be either worse or within the margin.
            needed = stats.tasks_needed(test.variance, max(-test.mean, test.mean + margin), tail)
            size = f"about {needed:,}" if test.tasks < needed < math.inf else "more"
            question = f"whether {candidate.level} scores as well as {best.level}"
            return f"{saving(candidate.level)}To tell {question}, you need {size} {unit}s; you have {test.tasks:,}."
    if cheaper:
        return f"Every cheaper level is shown to score below {best.level}."
    return f"{best.level} is the cheapest level, and none is shown to beat it."
