"""Join the results of several files into one."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from itertools import combinations

import pandas as pd

from corral_nb.results.formatting import listed
from corral_nb.results.frame import CONDITION, TASK, UNKNOWN
from corral_nb.results.results import Results
from corral_nb.store.records import Design


def join(parts: Mapping[str, Results]) -> Results:
    """`parts` has each file's results by its name. A trial that several of them have counts once."""
    for (first, one), (second, other) in combinations(parts.items(), 2):
        if one.design and other.design and (change := _difference(one.design, other.design)):
            raise ValueError(
                f"Cannot join {first} and {second}: {change}. Give one of the two suites another name or load them "
                "apart, since trials of different things must not be averaged."
            )
    frames: list[pd.DataFrame] = []
    given = sorted(parts.items(), key=lambda each: not each[1].origins)  # Study files know the most.
    for index, (name, part) in enumerate(given):
        if len(part.trials) and not any(_is_copy(part.trials, earlier.trials) for _, earlier in given[:index]):
            frames.append(_with_suite(name, part.trials, frames))
    if not frames:
        raise ValueError(f"There is no trial in {listed(parts)}. Run the studies first.")
    trials = pd.concat(frames, ignore_index=True)
    # Of two copies, one that was scored is kept: the other was exported before a retry.
    copies = trials[trials["key"].notna()].sort_values("score", key=pd.Series.isna, kind="stable")
    trials = trials.drop(copies.index[copies.duplicated([*CONDITION, *TASK, "repeat", "key"])])
    is_shared = trials["key"].notna() & trials.duplicated("key") & trials["cost"].notna()
    trials["cost"] = trials["cost"].mask(is_shared, 0.0)  # It was paid for once.
    return Results(trials, origin=[origin for part in parts.values() for origin in part.origins])


def _is_copy(trials: pd.DataFrame, earlier: pd.DataFrame) -> bool:
    """Trials without keys can be told for copies only as a whole: one score alone may well come twice."""
    columns = [*CONDITION, *TASK, "score", "input_tokens", "seconds"]
    return trials["key"].isna().all() and trials[columns].astype(object).equals(earlier[columns].astype(object))


def _with_suite(name: str, trials: pd.DataFrame, earlier: list[pd.DataFrame]) -> pd.DataFrame:
    """An export with no suite has that of the trials whose keys it shares, or else one of its own."""
    if (trials["suite"] != UNKNOWN).any():
        return trials
    keys = trials["key"].dropna()
    suites = {suite for frame in earlier for suite in frame["suite"][frame["key"].isin(keys)].unique()}
    if len(suites) == 1:
        return trials.assign(suite=suites.pop())
    warnings.warn(
        f"{name} names no suite, so its tasks are kept apart from those of the other files. "
        "If they are the same tasks, give it a `suite` column.",
        stacklevel=4,
    )
    return trials.assign(suite=name)


def _difference(one: Design, other: Design) -> str | None:
    """How two plans of one suite mean different things by the same names. A version-1 plan cannot tell."""
    if one.suite != other.suite or not (one.toolsets and other.toolsets):
        return None
    if one.scorer != other.scorer:
        return f"{one.suite} is scored by {one.scorer} in one and by {other.scorer} in the other"
    levels = [level for level in one.levels if level in other.levels]
    others = {task.id: task for task in other.tasks}
    for task in one.tasks:
        if (twin := others.get(task.id)) is None:
            continue
        if (task.messages, task.target) != (twin.messages, twin.target):
            return f"task {task.id!r} of {one.suite} has another prompt or target in each"
        if edited := [
            each for each in levels if one.documentation(task.id, each) != other.documentation(task.id, each)
        ]:
            return f"the tools of {one.suite} read differently in each at {listed(edited)}"
    return None
