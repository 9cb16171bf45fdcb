"""Search on the open tasks, and test one winner on the sealed ones."""

from __future__ import annotations

import warnings
from typing import Any

from corral_nb.improving.editable_tools import Documentation
from corral_nb.improving.improvement import Improvement
from corral_nb.improving.patch import Sources
from corral_nb.improving.rewrite import rewrite
from corral_nb.improving.sealed import Split
from corral_nb.improving.search import Search, Unfinished, require_nothing_new
from corral_nb.improving.shorten import shorten
from corral_nb.models.model import as_model
from corral_nb.study.record import stored_results
from corral_nb.study.run import Run
from corral_nb.study.study import Study, require_one_condition

GOALS = {"score": "improved", "tokens": "shortened"}


def improve(study: Study, *, writer: Any = None, goal: str = "score", margin: float = 0.05) -> Improvement:
    """Look for better documentation on half of a study's tasks, and test the winner on the other half.

    Args:
        study: It has one model, one format, and the one level to start from. Its `max_cost` covers all of this.
        writer: The model that proposes sentences; by default the study's.
        goal: "score" adds and corrects sentences. "tokens" deletes them, and has no writer.
        margin: For "tokens", the loss in score that is too small to matter.
    """
    _check(study, writer, goal, margin)
    split = Split(study.replace(early_stop=None), margin if goal == "tokens" else None)
    if too_few := split.shortage(1):
        raise ValueError(too_few)
    documentation = Documentation(study.suite, study.levels[0], split.shared_tools())
    sources, open_study = Sources(documentation.own.values()), split.study_of(split.open)
    study.suite.check_runnable()
    writer = study.models[0] if writer is None else as_model(writer)
    if goal == "score":
        writer.prepare(native=False)
    name = f"{documentation.start.name}, {GOALS[goal]}"
    first = open_study.plan("search")
    # A search that has anything to pay for is a new one, whose test would come after all those in the file.
    refusal = split.shortage(split.number_of(stored_results(first)))
    require_nothing_new(first, refusal)

    def search_and_test(run: Run) -> Improvement:
        search = Search(open_study, documentation, run, refusal)
        winner, test, stopped_because = documentation.variant({}, name), None, None
        try:
            versions = rewrite(search, writer) if goal == "score" else split.in_use(shorten(search), search)
            if versions:
                winner = documentation.variant(versions, name)
                test = split.test(winner, search)
        except Unfinished as error:
            stopped_because = str(error)
        found = Improvement(search, split, winner, test, sources, stopped_because)
        if not stopped_because:
            run.conclude(found.conclusion(writer.label))
        if test:
            found.results = run.results  # The test was the last plan, and now has the conclusion.
        return found

    found: Improvement = Run(first, search_and_test).complete()
    if found.stopped_because:
        warnings.warn(f"cn.improve did not finish. {found.stopped_because} Run it again to go on.", stacklevel=2)
    return found


def _check(study: Study, writer: Any, goal: str, margin: float) -> None:
    require_one_condition(study, "improve", "full")
    if goal not in GOALS:
        raise ValueError(f"No goal {goal!r}. Choose from: {', '.join(GOALS)}.")
    if goal == "tokens" and writer is not None:
        raise ValueError('goal="tokens" only deletes sentences, so it takes no writer. Leave it out.')
    if isinstance(margin, bool) or not isinstance(margin, int | float) or not 0 < margin < 1:
        raise ValueError(f"margin is a difference in score, above 0 and below 1, not {margin!r}.")
