"""How far a study has come, in words."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from corral_nb.credentials import redact
from corral_nb.results.formatting import dollars
from corral_nb.results.results import Results
from corral_nb.study.run import Run


@dataclass(frozen=True)
class Status:
    state: str
    scored: int
    failed: int
    planned: int
    facts: list[str] = field(default_factory=list)
    waiting: dict[str, str] = field(default_factory=dict)  # By model: why.
    fault: str = ""  # Of the first trial without a score.


def status_of(results: Results, run: Run | None, *, is_running: bool) -> Status:
    """The counts are those of the whole plan, whichever run bought its trials."""
    unscored = results.trials["score"].isna()
    failed = int(unscored.sum())
    scored, planned = len(unscored) - failed, results.planned
    fault = redact(next(filter(None, results.details["error"][unscored]), ""))
    facts = [_spent(run)] if run else []
    if run and is_running:
        if not math.isnan(left := run.progress.seconds_left) and not run.progress.waiting:
            facts.append(f"about {_duration(left)} left")
        return Status("Running", scored, failed, planned, facts, dict(run.progress.waiting), fault)
    if failed and not scored:
        state = "Failed"
    elif scored + failed < planned:
        state = "Stopped" if scored or run else "Not started"
    else:
        state = "Incomplete" if failed else "Finished"
    if run and run.progress.stopped_because and state != "Finished":
        state = f"{state}, since {run.progress.stopped_because}"
    return Status(state, scored, failed, planned, facts, fault=fault)


def _spent(run: Run) -> str:
    cost = run.progress.cost
    if not run.progress.unpriced:
        return f"{dollars(cost)} spent"
    return f"{dollars(cost)} spent where the price is known" if cost else "cost unknown"


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
