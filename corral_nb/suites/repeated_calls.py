"""Compare the results of calls that were made again with those that a trial stored."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from corral_nb.store.records import Trial
from corral_nb.suites.session import Observation
from corral_nb.suites.suite import Suite
from corral_nb.suites.volatile_ids import Difference, Ids, compare, count_new_ids

Results = list[Observation]  # Of one reply's calls.


class Step(NamedTuple):
    """One reply's calls: the tools' names, the results that the model read, and those of this execution."""

    sources: Sequence[str]
    stored: Results
    fresh: Results

    @property
    def has_new_error(self) -> bool:
        return any(fresh.error and not stored.error for stored, fresh in zip(self.stored, self.fresh, strict=False))

    @property
    def new_ids(self) -> int | None:
        """How many ids the results differ in. None if they differ in anything else."""
        pairs = zip(self.stored, self.fresh, strict=True)
        counts = [count_new_ids(_as_text(stored), _as_text(fresh)) for stored, fresh in pairs]
        return None if None in counts else sum(filter(None, counts))

    def differences(self, again: Results) -> list[Difference]:
        """For each call, given its result in one more execution."""
        if len(again) != len(self.fresh):
            return [Difference.NOISE]
        return [compare(*map(_as_text, results)) for results in zip(self.stored, self.fresh, again, strict=True)]

    def carry_ids(self, ids: Ids) -> Results:
        """Give the stored results, and carry the fresh ones' ids into what follows."""
        for stored, fresh in zip(self.stored, self.fresh, strict=True):
            if stored != fresh and count_new_ids(stored.text, fresh.text):
                ids.learn(stored.text, fresh.text)
        return self.stored


def results_in(trial: Trial, suite: Suite) -> list[Results]:
    """All that the model read in this trial which another execution could give otherwise, in order."""
    prompt = trial.prompt[-1]["content"]
    path = [[Observation(prompt)]] if suite.prompt_varies and isinstance(prompt, str) else []
    return path + [results for step in trial.steps if (results := results_of(step))]


def results_of(step: dict[str, Any]) -> Results:
    return [Observation(call["observation"], call["error"]) for call in step["calls"] if "error" in call]


def _as_text(result: Observation) -> str:
    return f"{'!' if result.error else ''} {result.text}"
