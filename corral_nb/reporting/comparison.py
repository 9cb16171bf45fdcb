"""A comparison with the words that describe it, as the forest plot draws it and as a table for a paper."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from corral_nb.reporting.table import Table
from corral_nb.results.analysis import Analysis
from corral_nb.results.formatting import interval, number
from corral_nb.results.frame import CONDITION, name_of, varying
from corral_nb.results.inference import subset_column
from corral_nb.results.stats import ALPHA


@dataclass
class Comparison:
    rows: pd.DataFrame
    baseline: str
    metric: str
    subject: str  # What `difference` is, in words.
    names: list[str]  # The columns that say what a row compares.
    lines: list[str]  # The columns that say for which model or format.
    pooling: str  # A sentence, if the rows are pooled.
    is_found: pd.Series  # For each row, whether it is shown to differ.
    margin: float | None  # The difference too small to matter, if the rows are those of the planned looks.


def comparison_of(
    results: Analysis,
    baseline: Any = None,
    *,
    by: str = "level",
    strict: bool = False,
    metric: str = "score",
    within: str | None = None,
    pool: str | Sequence[str] | None = None,
    interaction: str | None = None,
) -> Comparison:
    """`results.compare`, or with `interaction="model"` or `"format"`, `results.interaction`."""
    baseline = results.baseline(by=by) if baseline is None else name_of(baseline, by)
    options: dict[str, Any] = {"strict": strict, "metric": metric, "within": within, "pool": pool}
    measure = {"score": "strict score" if strict else "score", "cost": "dollars"}.get(metric, metric.replace("_", " "))
    if not interaction:
        rows, compared = results.compare(baseline, by=by, **options), [by]
        subject = f"Difference in {measure} from {baseline}"
    elif by == "level":
        rows, compared = results.interaction(baseline, by=interaction, **options), ["level", interaction]
        rows[interaction] += " less " + rows["versus"]
        subject = f"Difference between {interaction}s in the change in {measure} from {baseline}"
    else:
        raise ValueError(f"An interaction is about the gains of levels, so leave out by={by!r}.")
    names = [subset_column(within), *compared] if within else compared
    lines = [name for name in CONDITION if name not in compared and rows[name].nunique() > 1]
    pooling = ""
    if pool:
        over = " and ".join(f"{name}s" for name in CONDITION if name in pool)
        is_equal = rows["weights"].str.endswith(" each").all()
        pooling = f"Pooled over {over}, with equal weights{'' if is_equal else ' within each task that has them'}."
    if interaction:
        is_found = (rows["p_adjusted"] < ALPHA) & (not results.interim)
    else:
        is_found = rows["decision"].isin(["better", "worse"])
    margin = results.stopping.margin if results.stopping and "exploratory" not in rows and not interaction else None
    return Comparison(rows, baseline, metric, subject, names, lines, pooling, is_found, margin)


def table_of(results: Analysis, baseline: Any = None, **question: Any) -> Table:
    """A plain comparison of scores also has each condition's own score, and so the baseline's rows."""
    if not results.conditions:
        raise ValueError("These results have no trials, so there is no table. Run the study first.")
    comparison = comparison_of(results, baseline, **question)
    rows, names, columns = comparison.rows, [*comparison.lines, *comparison.names], {}
    is_plain = comparison.metric == "score" and len(comparison.names) == 1 and "weights" not in rows
    sizes = ["tasks", "groups"] if results.grid.has_groups else ["tasks"]
    if is_plain:
        summary = results.summary(strict=question.get("strict", False))
        rows = summary.merge(rows, "left", CONDITION, suffixes=("_alone", ""))
        for size in sizes:
            rows[size] = rows[size].fillna(rows[f"{size}_alone"])
        names = varying(results.conditions) or names
        columns["Score (95% CI)"] = _estimates(rows[["score", "low_alone", "high_alone"]], 2, signed=False)
    figures = rows[["difference", "low", "high"]]
    columns["Difference (95% CI)"] = _estimates(figures, _places(figures, comparison.metric), signed=True)
    columns["Adjusted p"] = ["<0.001" if p < 0.001 else number(p, places=3) for p in rows["p_adjusted"]]
    for size in sizes:
        columns[size.capitalize()] = [number(count, places=0) for count in rows[size]]
    if "weights" in rows and not rows["weights"].str.endswith(" each").all():
        names = [*names, "weights"]
    cells = zip(*(rows[name] for name in names), *columns.values(), strict=True)
    header = [*(name.replace("_", " ").capitalize() for name in names), *columns]
    return Table(header, list(cells), len(names), _caption(results, comparison, is_plain))


def _estimates(figures: pd.DataFrame, places: int, *, signed: bool) -> list[str]:
    return [
        f"{number(value, places=places, signed=signed)} {interval(low, high, places=places, signed=signed)}".strip()
        for value, low, high in figures.to_numpy(float)
    ]


def _places(figures: pd.DataFrame, metric: str) -> int:
    """Three digits of the largest figure, be it thousands of tokens or thousandths of a dollar."""
    largest = figures.abs().max(axis=None)
    if metric == "score" or not largest > 0:
        return 2
    return max(0, 2 - math.floor(math.log10(largest)))


def _caption(results: Analysis, comparison: Comparison, has_scores: bool) -> str:
    sentences = [f"{comparison.subject}, paired on tasks.", comparison.pooling]
    if has_scores:
        sentences.append(f"Scores are means over {results.grid.unit}s.")
    if results.grid.has_groups:
        sentences.append("The tasks of a group count as one.")
    if results.stopped_early and "exploratory" in comparison.rows:
        sentences.append("Exploratory: the study stopped early on other comparisons.")
    if results.outcomes and "exploratory" not in comparison.rows and has_scores:
        sentences.append("The p values and the intervals of differences allow for all planned looks and comparisons.")
    else:
        sentences.append("The p values have Holm's adjustment over the rows; the intervals are not adjusted.")
    if results.interim:
        sentences.append(f"Interim: {len(results.trials):,} of {results.planned:,} trials.")
    return " ".join(filter(None, sentences))
