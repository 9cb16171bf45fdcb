"""A study's verdict: its headline, its second line, a row for each condition, and its notes."""

from __future__ import annotations

import pandas as pd

from corral_nb.reporting import headlines, many_variants, notes
from corral_nb.reporting.advice import advice
from corral_nb.reporting.table import Cell, Styled
from corral_nb.reporting.verdict import Row, Verdict
from corral_nb.results.analysis import Analysis
from corral_nb.results.evidence import crashes
from corral_nb.results.formatting import counted, interval, named, number
from corral_nb.results.frame import CONDITION, tokens_of, varying, with_short_model_names
from corral_nb.store.records import Condition

MARGIN = 0.05


def verdict_of(results: Analysis, *, is_running: bool = False) -> Verdict:
    """It compares levels; with one level, formats; with one format too, models."""
    if not results.conditions:
        return Verdict("There are no trials.", "")
    axes = varying(results.conditions) or ["level"]
    summary, baseline = results.summary(), results.baseline(by=axes[-1])
    compared = results.compare(baseline, by=axes[-1])
    is_interim = is_running or results.interim
    if is_interim and not (results.interim and results.outcomes):  # A planned look decides for good.
        compared["decision"] = "undecided"
    headline, *lines = _sentences(results, summary, compared, axes[-1], is_interim)
    detail, *other_notes = dict.fromkeys([*lines, *notes.notes(results, summary)])
    detail = " ".join(filter(None, [detail, crashes(results.trials), *notes.about_the_tasks(results)]))
    figures = summary.assign(tokens=tokens_of).merge(compared, "left", CONDITION, suffixes=("", "_compared"))
    fold = many_variants.Fold([], [], "")
    if many_variants.has_many_variants(results.conditions):
        fold = many_variants.fold_levels(compared)
        order = {level: place for place, level in enumerate([baseline, *fold.shown, *fold.rest])}
        figures = figures.sort_values("level", key=lambda levels: levels.map(order).fillna(0), kind="stable")
        figures = with_short_model_names(figures)
        axes = ["level", *axes[:-1]]
    columns = [" / ".join(axes).capitalize(), "Score", f"Against {baseline}", "", "Tokens"]
    if summary["tasks"].nunique() > 1:
        columns.append("Tasks")
    rows = [_row(row, axes, is_interim) for _, row in figures.iterrows()]
    folded = int(figures["level"].isin(fold.rest).sum())
    cells = [_cells(row)[: len(columns)] for row in rows]
    return Verdict(
        headline, detail, other_notes, is_interim, baseline, columns, rows, cells, folded=folded, fold_label=fold.label
    )


def _sentences(
    results: Analysis, summary: pd.DataFrame, compared: pd.DataFrame, by: str, is_interim: bool
) -> list[str]:
    """The headline, the second line, and any findings and doubts that those leave out."""
    trials = results.trials
    if len(trials) and trials["score"].isna().all():
        return ["No trial could be scored.", notes.unscored_note(results)]
    if is_interim:
        count = f"These results are interim: {len(trials):,} of {results.planned:,} planned trials have finished."
        if not results.interim:
            count = "These results are interim: the run is still going."
        if results.outcomes:
            return [count, "Each level stops at the first planned look that decides it, so fewer may be needed."]
        return [count, "Looking early gives false findings, so none is named until the study has run to its end."]
    if len(summary) == 1:
        (row,) = summary.itertuples()
        score = f"{number(row.score)} {interval(row.low, row.high, signed=False)}"
        return [f"{row.level} scores {score} on {counted(row.tasks, 'task')}.", "Add a level to compare it with."]
    margin = results.stopping.margin if results.stopping else MARGIN
    headline, doubts = headlines.headline(results, compared, by, margin), notes.doubts(results, compared, by, margin)
    if doubts and many_variants.is_finding(compared).any():
        headline = f"{headline.removesuffix('.')}{next(iter(doubts.values()))}."
    if "exploratory" in compared:
        headline = f"{headline.removesuffix('.')} (exploratory, since a study stopped early)."
    lines = list(doubts) or [advice(results, compared, summary, by, margin)]
    lines += headlines.other_findings(results, by)
    is_unclear = (compared["decision"] == "undecided") & ((compared["low"] > 0) | (compared["high"] < 0))
    if is_unclear.any():
        lines.append(
            "An interval excludes 0 and is still undecided: intervals stand alone, and decisions allow for all "
            f"{compared['p'].count()} comparisons (Holm)."
        )
    return [headline, *lines]


def _row(row: pd.Series, axes: list[str], is_interim: bool) -> Row:
    if pd.isna(row["p"]) and pd.notna(row["same_as"]):
        decision = f"same as {row['same_as']}"
    elif is_interim and row["decision"] == "undecided":
        decision = "interim"
    else:
        decision = row["decision"] if pd.notna(row["p"]) else ""
    return Row(
        name=named(Condition(*row[CONDITION]), axes),
        score=number(row["score"]),
        difference=number(row["difference"], signed=True),
        interval=interval(row["low_compared"], row["high_compared"]),
        decision=decision,
        tokens=number(row["tokens"], places=0),
        tasks=f"{row['tasks']:,}",
    )


def _cells(row: Row) -> list[Cell]:
    decision = Styled(row.decision, many_variants.STYLES.get(row.decision, "quiet"))
    return [row.name, row.score, [row.difference, Styled(row.interval, "quiet")], decision, row.tokens, row.tasks]
