"""The line that says when stored results were run, and whether they were checked against today's code."""

from __future__ import annotations

import time
from typing import Literal, NamedTuple

from corral_nb.reporting.results import Results
from corral_nb.results.formatting import counted


class Stamp(NamedTuple):
    state: Literal["checked", "unchecked", "outdated"]
    text: str  # It gives times, and never says "just now", so that a saved copy stays true.


def date_and_time(timestamp: float) -> str:
    return time.strftime("%d %b %Y at %H:%M %Z", time.localtime(timestamp))


def stamp_of(results: Results, opened: float) -> Stamp | None:
    """Results count as checked if a run handed them over, or replayed them after their view was `opened`."""
    if not results.origins:
        return None
    ran, changed = [], []
    for origin in results.origins:
        with origin.store.reader() as store:
            ran.append(store.last_finished(origin.plan) or 0)
            changed += [
                start.time
                for start in store.changes_since(origin.plan)
                if start.number not in origin.run_starts and store.design(start.plan).suite == origin.design.suite
            ]
    if not any(ran):
        return None
    when = f"Run on {date_and_time(max(ran))}."
    if changed:
        found = f"A replay on {date_and_time(min(changed))} found that the code now gives other results."
        return Stamp("outdated", f"{when} {found} These may no longer hold.")
    last_runs = [origin.design.last_run or 0 for origin in results.origins]
    if min(last_runs) < opened and not all(origin.run_starts for origin in results.origins):
        return Stamp("unchecked", f"{when} Not checked against today's code.")
    if unreplayed := sum(origin.design.unreplayed for origin in results.origins):
        return Stamp("unchecked", f"{when} Not checked against today's code: {counted(unreplayed, 'trial')}.")
    if max(ran) >= min(last_runs):
        return Stamp("checked", f"Run on {date_and_time(max(ran))}, with the code as it was then.")
    return Stamp("checked", f"{when} Checked against the code on {date_and_time(min(last_runs))}.")
