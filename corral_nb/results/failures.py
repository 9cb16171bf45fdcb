"""Why trials fell short."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import pandas as pd

from corral_nb.results.frame import CONDITION
from corral_nb.store.records import Condition


def kinds_of_failure(trials: pd.DataFrame, errors: pd.Series) -> list[list[str]]:
    """For each trial, what went wrong, with the first cause first. `errors` has the kinds of the agent's errors."""
    kinds = []
    columns = [column.tolist() for column in (trials["status"], trials["score"], trials["calls"], errors)]
    for status, score, calls, own_errors in zip(*columns, strict=True):
        found = own_errors.split()
        if status == "max_steps":  # Running out of steps is often the result of the errors before it.
            found.append(status)
        elif status != "ok":
            found.insert(0, status)
        if score != 1 and not found:
            found.append("no_call" if calls == 0 else "wrong_answer")
        kinds.append(found)
    return kinds


def count_failures(
    trials: pd.DataFrame, errors: pd.Series, first_causes: pd.Series, conditions: Sequence[Condition]
) -> pd.DataFrame:
    blamed = {condition: Counter[str]() for condition in conditions}
    times = {condition: Counter[str]() for condition in conditions}
    of_trials = map(Condition, *(trials[name].tolist() for name in CONDITION))
    for condition, first, kinds in zip(of_trials, first_causes.tolist(), kinds_of_failure(trials, errors), strict=True):
        blamed[condition][first] += 1
        times[condition].update([first, *kinds[1:]] if first else kinds)
    rows = [
        [*condition, kind, blamed[condition][kind], count]
        for condition in conditions
        for kind, count in sorted(times[condition].items())
    ]
    return pd.DataFrame(rows, columns=[*CONDITION, "kind", "trials", "times"])
