"""The plans of one `improve`, one after another: run as one piece of work, or only read from the study file."""

from __future__ import annotations

from typing import Any

from corral_nb.improving.sealed import Split
from corral_nb.models.completion import Completion
from corral_nb.models.faults import ProviderFault
from corral_nb.reporting.notes import unscored_note
from corral_nb.reporting.results import Results
from corral_nb.study.estimate import estimate
from corral_nb.study.plan import Plan
from corral_nb.study.record import stored_results
from corral_nb.study.run import Run


class Unfinished(Exception):
    """The work ended early. Its text has the reason and the cure."""

    def __init__(self, reason: str, cure: str = "") -> None:
        super().__init__(f"{reason} {cure or 'Run it again to go on.'}")


class Steps:
    """It pays for nothing whose sealed test could not pass."""

    def __init__(self, work: Run, split: Split) -> None:
        self._work, self._split = work, split
        # A search that has anything to pay for is a new one, whose test would come after all those in the file.
        self._refusal = split.shortage(split.number_of(stored_results(work.first)))
        self._require_nothing_new(work.first)

    def execute(self, plan: Plan, doing: str) -> Results:
        """The work's first plan has run already."""
        if plan is not self._work.first:
            self._require_nothing_new(plan)
            self._work.execute(plan, doing)
        results = self._work.results
        if len(results.trials) and results.trials["status"].isin(["provider_error", "setup_error"]).all():
            raise Unfinished(unscored_note(results))
        self._require_going()
        return _with_scores(results)

    def ask(self, writer: Any, prompt: str, repeat: int) -> Completion:
        self._work.progress.doing = "writing"
        try:
            completion = self._work.ask(writer, [{"role": "user", "content": prompt}], repeat=repeat)
        except ProviderFault as error:
            raise Unfinished(f"The writer gave no reply: {error}") from None
        self._require_going()
        assert completion
        return completion

    def _require_going(self) -> None:
        if self._work.is_stopped:
            progress = self._work.progress
            raise Unfinished(f"It stopped, since {progress.stopped_because or 'it was told to'}.", progress.cure)

    def _require_nothing_new(self, plan: Plan) -> None:
        refusal = self._refusal
        if plan.settings.kind == "sealed test":
            refusal = self._split.shortage(self._split.number_of(stored_results(plan)))
        if refusal and estimate(plan).trials:
            raise ValueError(refusal)


def read(plan: Plan, doing: str) -> Results:
    """In place of `Steps.execute`: what the study file has of the plan, if that is all of it."""
    results = stored_results(plan)
    if len(results.trials) < results.planned:
        raise Unfinished(
            f"Of {doing}, {len(results.trials):,} of {results.planned:,} trials have run.", "Run it to go on."
        )
    return _with_scores(results)


def _with_scores(results: Results) -> Results:
    if results.trials["score"].isna().all():
        raise Unfinished(unscored_note(results))
    return results
