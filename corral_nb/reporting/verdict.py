"""The one verdict: a headline, a second line, a short table and notes, as data, as text and as HTML."""

from __future__ import annotations

from dataclasses import dataclass
from html import escape

import pandas as pd

from corral_nb.reporting import findings, notes, variants
from corral_nb.reporting.table import Cell, Styled, Table
from corral_nb.results.analysis import Analysis
from corral_nb.results.formatting import counted, interval, named, number
from corral_nb.results.frame import CONDITION, tokens_of, varying, with_short_model_names
from corral_nb.store.records import Condition

MARGIN = 0.05


@dataclass(frozen=True)
class Row:
    """A condition's figures, ready to show. One that is unknown is empty."""

    name: str
    score: str
    difference: str
    interval: str
    decision: str  # As `compare` gives it, or "interim", or "same as" another level.
    tokens: str
    tasks: str


@dataclass(frozen=True)
class Verdict:
    """What a study's results show. All of its text is plain, and needs escaping in HTML.

    Attributes:
        headline: The finding, in one sentence.
        detail: The second line: which level is enough, or how much could have been missed.
        notes: What to know before trusting the figures.
        interim: Whether the run has yet to end.
        baseline: What the rows are compared with.
        columns: The table's headings.
        rows: Each condition's figures, as text.
    """

    headline: str
    detail: str
    notes: list[str]
    interim: bool
    baseline: str
    columns: list[str]  # Name, score, difference, decision, tokens; and tasks, if the rows differ in them.
    rows: list[Row]
    folded: int = 0  # With many variants, this many of the last rows are folded away,
    fold_label: str = ""  # and these words stand for them.

    def __str__(self) -> str:
        rest = f"And {self.fold_label}. results.compare({self.baseline!r}) has them all." if self.folded else ""
        table = self._table(self.rows[: len(self.rows) - self.folded], rest)
        return verdict_text(self.headline, self.detail, table, self.notes)

    def html(self) -> str:
        """It needs no style sheet, which an untrusted notebook and GitHub would strip."""
        return verdict_html(self.headline, self.detail, self.table_html(), self.notes)

    def table_html(self) -> str:
        shown = len(self.rows) - self.folded
        html = self._table(self.rows[:shown]).html() if self.rows else ""
        if self.folded:
            rest = self._table(self.rows[shown:]).html()
            html += f"<details><summary>{escape(self.fold_label)}</summary>{rest}</details>"
        return html

    def _table(self, rows: list[Row], caption: str = "") -> Table:
        return Table(self.columns, [_cells(row)[: len(self.columns)] for row in rows], caption=caption)


def verdict_text(headline: str, detail: str, table: Table, notes: list[str]) -> str:
    bullets = "\n".join(f"- {note}" for note in notes)
    return "\n\n".join(filter(None, [f"{headline}\n{detail}".strip(), table.text() if table.rows else "", bullets]))


def verdict_html(headline: str, detail: str, body: str, notes: list[str]) -> str:
    """Only `body` is HTML already."""
    parts = [f'<p><b style="font-size: 120%">{escape(headline)}</b><br>{escape(detail)}</p>']
    parts.append(f'<div style="overflow-x: auto">{body}</div>')
    if notes:
        items = "".join(f"<li>{escape(note)}</li>" for note in notes)
        parts.append(f"<details><summary>{counted(len(notes), 'note')}</summary><ul>{items}</ul></details>")
    return f'<div class="cn-summary tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _cells(row: Row) -> list[Cell]:
    decision = Styled(row.decision, variants.STYLES.get(row.decision, "quiet"))
    return [row.name, row.score, [row.difference, Styled(row.interval, "quiet")], decision, row.tokens, row.tasks]


def verdict_of(results: Analysis, *, is_running: bool = False) -> Verdict:
    """It compares levels; with one level, formats; with one format too, models."""
    if not results.conditions:
        return Verdict("There are no trials.", "", [], False, "", [], [])
    axes = varying(results.conditions) or ["level"]
    summary, baseline = results.summary(), results.baseline(by=axes[-1])
    compared = results.compare(baseline, by=axes[-1])
    is_interim = is_running or results.interim
    if is_interim and not (results.interim and results.outcomes):  # A planned look decides for good.
        compared["decision"] = "undecided"
    headline, *lines = _sentences(results, summary, compared, axes[-1], is_interim)
    if results.origin and results.origin.other_suites:
        headline = f"{results.origin.design.suite}: {headline}"
    detail, *other_notes = dict.fromkeys([*lines, *notes.notes(results, summary)])
    detail = " ".join([detail, *notes.about_the_tasks(results)]).strip()
    figures = summary.assign(tokens=tokens_of).merge(compared, "left", CONDITION, suffixes=("", "_compared"))
    fold = variants.Fold([], [], "")
    if variants.has_many_variants(results.conditions):
        fold = variants.fold_levels(compared)
        order = {level: place for place, level in enumerate([baseline, *fold.shown, *fold.rest])}
        figures = figures.sort_values("level", key=lambda levels: levels.map(order).fillna(0), kind="stable")
        figures = with_short_model_names(figures)
        axes = ["level", *axes[:-1]]
    columns = [" / ".join(axes).capitalize(), "Score", f"Against {baseline}", "", "Tokens"]
    if summary["tasks"].nunique() > 1:
        columns.append("Tasks")
    rows = [_row(row, axes, is_interim) for _, row in figures.iterrows()]
    folded = int(figures["level"].isin(fold.rest).sum())
    return Verdict(headline, detail, other_notes, is_interim, baseline, columns, rows, folded, fold.label)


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
    headline, doubts = findings.headline(results, compared, by, margin), notes.doubts(results, compared, by, margin)
    if doubts and variants.is_finding(compared).any():
        headline = f"{headline.removesuffix('.')}{next(iter(doubts.values()))}."
    if "exploratory" in compared:
        headline = f"{headline.removesuffix('.')} (exploratory, since a study stopped early)."
    lines = list(doubts) or [findings.advice(results, compared, summary, by, margin)]
    lines += findings.other_findings(results, by)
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
