"""What finished results show, in plain sentences that claim no more than their table."""

from __future__ import annotations

from collections.abc import Iterator

import pandas as pd

from corral_nb.results.analysis import Analysis
from corral_nb.results.evidence import SOME_TOOLS
from corral_nb.results.formatting import interval, listed, named, number
from corral_nb.results.frame import CONDITION, LEVELS, names_of, varying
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
        scope = SOME_TOOLS if any(evidence.scope for evidence in results.equivalences.values()) else ""
        return f"{baseline} is enough{scope}: every other level is shown to be within {margin:g} of it."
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
