"""The run that a launcher offers to go on with."""

from __future__ import annotations

import warnings
from dataclasses import dataclass

from corral_nb.results.results import Results, read_results
from corral_nb.store.records import Design
from corral_nb.study.estimate import Estimate
from corral_nb.study.study import Study
from corral_nb.widgets.choices import Choices


@dataclass(frozen=True)
class LastRun:
    """The plan that was started last in a study's file, as before a restart of the kernel."""

    results: Results
    study: Study | None = None  # If the launcher's choices can give that very plan.
    estimate: Estimate | None = None

    @property
    def can_go_on(self) -> bool:
        return self.study is not None and self.results.trials["score"].count() < self.results.planned


def last_run(study: Study, own: Results) -> LastRun | None:
    """None if it is the study's own plan or another suite's, or would add nothing to the study's own results."""
    assert own.origin
    with own.origin.store.reader() as store:
        if (plan := store.latest_plan()) in (0, own.origin.plan):
            return None
        design = store.design(plan)
    if design.suite != study.suite.name:
        return None
    if restored := _restored(study, design):
        results = restored.results
        if results.origin and results.origin.plan == plan:
            return LastRun(results, restored, restored.estimate())
    return LastRun(read_results(own.origin.store, plan, design)) if own.trials.empty else None


def _restored(study: Study, design: Design) -> Study | None:
    if not design.levels:  # A version-1 file does not record them.
        return None
    choices = Choices(study)
    try:
        with warnings.catch_warnings(action="ignore"):
            choices.restore(design)
            return choices.study
    except ValueError:  # It had a function for a model, or tools or tasks that the suite has no more.
        return None
