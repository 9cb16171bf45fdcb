"""How far a study has come, in words."""

from __future__ import annotations

import math
from dataclasses import dataclass

from corral_nb.credentials import redact
from corral_nb.reporting.results import Results
from corral_nb.results.formatting import counted, dollars
from corral_nb.study.progress import Progress
from corral_nb.study.run import Run


@dataclass(frozen=True)
class Status:
    state: str  # Not started, Running, Stopped, Failed, Incomplete or Finished.
    scored: int
    failed: int
    planned: int
    share_done: float  # Of the plan, or of a run that has stored trials to replay.
    facts: list[str]
    waiting: dict[str, str]  # By model: why.
    fault: str  # Of the first trial without a score.
    is_at_cap: bool


def status_of(results: Results, run: Run | None, *, is_running: bool, spent: float, cap: float | None) -> Status:
    """The counts are those of the whole plan, whichever run did its trials. `spent` is what the cap counts."""
    progress = run.progress if run else Progress()
    unscored = results.trials["score"].isna()
    failed = int(unscored.sum())
    scored, planned = len(unscored) - failed, results.planned
    is_replay_left = scored + failed == planned and progress.done < progress.total
    if is_running:
        state = "Running"
    elif failed and not scored:
        state = "Failed"
    elif scored + failed < planned or is_replay_left:
        state = "Stopped" if scored or run else "Not started"
    else:
        state = "Incomplete" if failed else "Finished"

    facts = [f"{progress.done:,} of {progress.total:,} checked"] if is_replay_left else []
    if run or spent:
        facts.append(_spending(spent, cap, is_partial=progress.unpriced))
    if is_running and not math.isnan(progress.seconds_left) and not progress.waiting:
        facts.append(f"about {_duration(progress.seconds_left)} left")
    is_at_cap = state == "Stopped" and cap is not None and spent >= cap
    if progress.stopped_because and state not in ("Running", "Finished") and not is_at_cap:
        facts.append(progress.stopped_because)
    if not is_running and (saved := saved_by_stopping(results)):
        facts.append(saved)
    share_done = progress.done / progress.total if is_replay_left else scored / max(planned, 1)
    fault = next(filter(None, results.details["error"][unscored]), "")
    if progress.failed_replays and not fault:
        unchecked = counted(len(progress.failed_replays), "stored trial")
        fault = f"{unchecked} could not be checked. {progress.failed_replays[0]}"
    waiting = progress.waiting if is_running else {}
    return Status(state, scored, failed, planned, share_done, facts, waiting, redact(fault), is_at_cap)


def saved_by_stopping(results: Results) -> str:
    if not (results.design and results.design.early_stop and (results.stopped_early or not results.interim)):
        return ""
    whole = results.design.planned_trials
    return f"stopping early saved {whole - results.planned:,} of {counted(whole, 'trial')}"


def _spending(spent: float, cap: float | None, *, is_partial: bool) -> str:
    if is_partial:
        return f"{dollars(spent)} spent where the price is known" if spent else "cost unknown"
    return f"{dollars(spent)} spent" if cap is None else f"{dollars(spent)} spent of a cap of {dollars(cap)}"


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
