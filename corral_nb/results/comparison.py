"""A comparison as the forest plot, the tables and the report ask for it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from corral_nb.results.evidence import Evidence
from corral_nb.results.frame import CONDITION, name_of
from corral_nb.results.inference import group_column


@dataclass
class Answer:
    rows: pd.DataFrame
    baseline: str
    metric: str
    subject: str  # What `difference` is, in words.
    names: list[str]  # The columns that say what a row compares.
    lines: list[str]  # The columns that say for which model or format.
    pooling: str  # A sentence, if the rows are pooled.


def ask(
    results: Evidence,
    baseline: Any = None,
    *,
    by: str = "level",
    strict: bool = False,
    metric: str = "score",
    within: str | None = None,
    pool: str | Sequence[str] | None = None,
    interaction: str | None = None,
) -> Answer:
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
    names = [group_column(within), *compared] if within else compared
    lines = [name for name in CONDITION if name not in compared and rows[name].nunique() > 1]
    pooling = ""
    if pool:
        over = " and ".join(f"{name}s" for name in CONDITION if name in pool)
        is_equal = rows["weights"].str.endswith(" each").all()
        pooling = f"Pooled over {over}, with equal weights{'' if is_equal else ' within each task that has them'}."
    return Answer(rows, baseline, metric, subject, names, lines, pooling)
