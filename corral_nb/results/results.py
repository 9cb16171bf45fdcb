"""Results: a study's figures, and the ways to show and hand them over."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import pandas as pd

from corral_nb.files import replacing
from corral_nb.reporting.comparison import table_of
from corral_nb.reporting.methods import methods_of
from corral_nb.reporting.verdict import Verdict, verdict_of
from corral_nb.results import exports
from corral_nb.results.evidence import Evidence
from corral_nb.results.stored import read_plan
from corral_nb.store.records import Design
from corral_nb.store.store import Store


class Text(str):
    """Text that a notebook shows as it is, ready to copy."""

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))


class Results(Evidence):
    """Scores from anywhere: a frame with the columns task, level and score, and any others that `trials` has.

    A task is a `suite` and an id. Further columns describe the tasks, and `within=` takes their names.
    Wherever `strict=True` is taken, a trial with a repaired call counts as a failure.
    """

    def verdict(self, *, interim: bool = False) -> Verdict:
        """What the results show as, in plain data: a headline, a second line, a short table and notes.

        Args:
            interim: Name no finding even if every trial has a row, as while a run tries failed ones again.
        """
        return verdict_of(self, is_running=interim)

    def methods(self) -> str:
        """A paper's methods paragraph, with this study's tasks, models, settings, exclusions, tests and versions."""
        return Text(methods_of(self))

    def table(self, style: str, baseline: Any = None, **question: Any) -> str:
        """A comparison as a "latex" or "markdown" table with its caption. It takes the options of `cn.plot.forest`."""
        if style not in ("latex", "markdown"):
            raise ValueError(f"No table style {style!r}. Choose from: latex, markdown.")
        table = table_of(self, baseline, **question)
        return Text(table.latex() if style == "latex" else table.markdown())

    def report(self, path: str | os.PathLike[str]) -> Path:
        """Write one HTML file: the verdict, plots, comparisons, each level's text, methods and flipped tasks."""
        from corral_nb.reporting.report import report_of  # It loads matplotlib.

        if Path(path).suffix.lower() not in (".html", ".htm"):
            raise ValueError(f"A report is a web page, so its name ends in .html, unlike {os.fspath(path)!r}.")
        page = report_of(self)
        with replacing(path) as draft:
            Path(draft).write_text(page, encoding="utf-8", errors="replace")
        return Path(path)

    def plans(self) -> pd.DataFrame:
        """Every plan in the study file. `cn.load_results(path, plan=...)` takes one's number."""
        if self.origin is None:
            raise ValueError("These results were not read from one study file, so they have no plans to list.")
        return self.origin.plans()

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        """Write `trials`. Text that a spreadsheet would run as a formula gets an apostrophe in front."""
        exports.write_csv(self.trials, path)

    def to_parquet(self, path: str | os.PathLike[str]) -> None:
        exports.write_parquet(self.trials, path)

    def __repr__(self) -> str:
        return str(self.verdict())

    def _repr_html_(self) -> str:
        return self.verdict().html()


def read_results(store: Store, plan: int, design: Design | None = None) -> Results:
    """A plan that was never started has the number 0, and the file lacks its `design`."""
    with store.reader() as reader:
        frame, origin = read_plan(reader, plan, design or reader.design(plan))
    return Results(frame, origin=origin)
