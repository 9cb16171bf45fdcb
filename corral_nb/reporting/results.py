"""`Results`: the analysis of a study's trials, with every way to show it."""

from __future__ import annotations

import dataclasses
import os
from pathlib import Path
from typing import Any

from corral_nb.reporting.comparison import table_of
from corral_nb.reporting.conclusion import concluded_methods, concluded_verdict
from corral_nb.reporting.methods import methods_of
from corral_nb.reporting.study_verdict import verdict_of
from corral_nb.reporting.verdict import Verdict
from corral_nb.results.analysis import Analysis
from corral_nb.results.plan_reader import read_plan
from corral_nb.store.records import Design
from corral_nb.store.store import Store


class ShownAsIs(str):
    """Text that a notebook shows as it is, ready to copy."""

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))


class Results(Analysis):
    """Scores from anywhere: a frame with the columns task, level and score, and any others that `trials` has.

    A task is a `suite` and an id. The tasks of a `group` count as one, in every mean, interval and number of tasks
    needed. Further columns describe the tasks, and `within=` takes their names.
    Wherever `strict=True` is taken, a trial with a repaired call counts as a failure.

    Attributes:
        trials: A row for each trial.
        kind: "study", or else "ablation", "search", "sealed test" or "check".
        design: What the study's plan records of it; None for a frame, and for several files that were joined.
        designs: That of each study file that the trials came from.
    """

    def verdict(self, *, interim: bool = False) -> Verdict:
        """What the results show as, in plain data: a headline, a second line, a short table and notes.

        The trials of an ablation, a search or a check have the verdict that it came to.

        Args:
            interim: Name no finding even if every trial has a row, as while a run tries failed ones again.
        """
        verdict = verdict_of(self, is_running=interim) if self.kind == "study" else concluded_verdict(self)
        if self.origin and self.origin.other_suites:
            return dataclasses.replace(verdict, headline=f"{self.origin.design.suite}: {verdict.headline}")
        return verdict

    def methods(self) -> str:
        """A paper's methods paragraph, with this study's tasks, models, settings, exclusions, tests and versions."""
        if self.trials["score"].isna().all():
            raise ValueError("No trial has a score, so there are no methods to describe. Print the results to see why.")
        return ShownAsIs(methods_of(self) if self.kind == "study" else concluded_methods(self))

    def table(self, style: str, baseline: Any = None, **question: Any) -> str:
        """A comparison as a "latex" or "markdown" table with its caption. It takes the options of `cn.plot.forest`.

        Args:
            baseline: By default, what `baseline()` gives.
        """
        if style not in ("latex", "markdown"):
            raise ValueError(f"No table style {style!r}. Choose from: latex, markdown.")
        table = table_of(self, baseline, **question)
        return ShownAsIs(table.latex() if style == "latex" else table.markdown())

    def report(self, path: str | os.PathLike[str]) -> Path:
        """Write one HTML file: the verdict, plots, comparisons, each level's text, methods and flipped tasks.

        That of an ablation, a step of a search or a check has its verdict and its methods.
        """
        from corral_nb.reporting.report import write_report  # It loads matplotlib.

        return write_report(self, self.verdict(), self.methods(), path)

    def __repr__(self) -> str:
        return str(self.verdict())

    def _repr_html_(self) -> str:
        return self.verdict().html()


def read_results(store: Store, plan: int, design: Design | None = None) -> Results:
    """A plan that was never started has the number 0, and the file lacks its `design`."""
    with store.reader() as reader:
        frame, origin = read_plan(reader, plan, design or reader.design(plan))
    return Results(frame, origin=origin)
