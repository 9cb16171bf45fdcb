"""The last run and the last choices in a study's file, which a launcher shows, and offers to go on with."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from typing import Any

from corral_nb.reporting.results import Results, read_results
from corral_nb.store.records import Design
from corral_nb.study.estimate import Estimate
from corral_nb.study.study import Study
from corral_nb.widgets.choices import Choices


@dataclass(frozen=True)
class LastRun:
    results: Results
    choices: Choices | None = None  # If the launcher's choices can give that very plan.
    estimate: Estimate | None = None
    spent: float = 0.0  # Dollars, over all of its starts.

    @property
    def can_go_on(self) -> bool:
        return self.choices is not None and self.results.trials["score"].count() < self.results.planned


def last_run(study: Study, own: Results) -> LastRun | None:
    """Of the study's suite. None if no choices can give it, and the study has results of its own to show."""
    assert own.origin
    with own.origin.store.reader() as store:
        is_latest = True
        for plan in store.starts():
            design = store.design(plan)
            if design.suite != study.suite.name or design.kind != "study":
                continue
            if is_latest and (restored := _restored(study, own, plan, design)):
                return restored
            if not own.trials.empty:
                return None
            if store.count_scored(plan):
                return LastRun(read_results(own.origin.store, plan, design))
            is_latest = False
    return None


def _restored(study: Study, own: Results, plan: int, design: Design) -> LastRun | None:
    if not design.levels:  # A version-1 file does not record them.
        return None
    choices = Choices(study)
    try:
        with warnings.catch_warnings(action="ignore"):
            choices.restore(design)
            restored = choices.study
    except ValueError:  # It had a function for a model, or tools or tasks that the suite has no more.
        return None
    results = own if own.origin and own.origin.plan == plan else restored.results
    if not (results.origin and results.origin.plan == plan):
        return None
    return LastRun(results, choices, restored.estimate(), restored.plan().spending()[0])


def saved_choices(study: Study, record: dict[str, Any] | None) -> Choices | None:
    """Those that a launcher saved, if they are not the study's own and it can take them."""
    if not (record and record["ticks"]):
        return None
    choices = Choices(study)
    own = choices.ticks()
    try:
        choices.tick(record["ticks"])
    except ValueError:  # A variant had tools of its own.
        return None
    if record["cap"] is not None:
        choices.typed["cap"] = record["cap"]
    return None if choices.ticks() == own else choices
