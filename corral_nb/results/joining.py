"""Join the results of several files into one."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypeVar

import pandas as pd

from corral_nb.results.analysis import Analysis
from corral_nb.results.formatting import listed
from corral_nb.results.frame import CONDITION, EVIDENCE, MISSING, SETTINGS, TASK, UNKNOWN
from corral_nb.results.provenance import SETTINGS_BY_SCOPE, split_settings

T = TypeVar("T", bound=Analysis)
_TRIAL = [*CONDITION, *TASK, "repeat", "key"]
_ROUNDING = 0.005  # What a spreadsheet can do to a score.


def join(parts: Mapping[str, T], make: type[T]) -> T:
    """`parts` has each file's results by its name. A trial that several of them have counts once."""
    for name, part in parts.items():
        if part.kind == "ablation":
            raise ValueError(
                f"Cannot join {name}: it holds an ablation, whose draws are no levels. Load it alone. If it also holds "
                "a study, load that with plan= and join its export."
            )
    trials = _stacked(parts)
    _require_same_settings(trials)
    _require_same_scores(trials)
    joined = make(_without_copies(trials), origin=[origin for part in parts.values() for origin in part.origins])
    for part in parts.values():  # If one file has it all, its planned looks still decide.
        if _size(part) == _size(joined) and (part.origins or not joined.origins):
            return part
    return joined


def _stacked(parts: Mapping[str, Analysis]) -> pd.DataFrame:
    """All the rows, by file and row. Study files come first, since they know the most."""
    frames: dict[str, pd.DataFrame] = {}
    seen: list[pd.DataFrame] = []
    for name, part in sorted(parts.items(), key=lambda item: not item[1].origins):
        if len(part.trials) and not any(_is_copy(part.trials, earlier) for earlier in seen):
            rows = part.with_provenance()
            # A study file's plan goes along, and says better what is missing.
            frames[name] = rows.filter([*part.trials, SETTINGS, EVIDENCE]) if part.origins else rows
        seen.append(part.trials)
    if not frames:
        raise ValueError(f"There is no trial in {listed(parts)}. Run the studies first.")
    for name in sorted(frames, key=lambda name: frames[name]["key"].isna().all()):
        if (frames[name]["suite"] == UNKNOWN).all():
            others = {other: frame for other, frame in frames.items() if other != name}
            frames[name] = frames[name].assign(suite=_suite_for(name, frames[name], others))
    return pd.concat(frames, names=["file", "row"])


def _is_copy(trials: pd.DataFrame, earlier: pd.DataFrame) -> bool:
    """Trials without keys can be told for copies only as a whole: one score alone may well come twice."""
    columns = [*CONDITION, *TASK, "score", "input_tokens", "seconds"]
    return trials["key"].isna().all() and trials[columns].astype(object).equals(earlier[columns].astype(object))


def _suite_for(name: str, trials: pd.DataFrame, others: Mapping[str, pd.DataFrame]) -> str:
    """A file with no suite has that of the trials whose keys it shares, or one of its own if its tasks are."""
    keys = trials["key"].dropna()
    suites = {suite for frame in others.values() for suite in frame["suite"][frame["key"].isin(keys)].unique()}
    if suites == {UNKNOWN}:  # They will take this name in their turn.
        return name
    if len(suites := suites - {UNKNOWN}) == 1:
        return suites.pop()
    for other, frame in others.items():
        if len(shared := frame["task"][frame["task"].isin(trials["task"])]):
            raise ValueError(
                f"Cannot join {name} and {other}: both have a task {shared.iloc[0]!r}, and {name} names no suite. "
                "Give it a `suite` column: the same name for the same tasks, and another for other tasks."
            )
    return name


def _require_same_settings(trials: pd.DataFrame) -> None:
    """Otherwise the effect of a rubric or a prompt would be shown as one of the documentation."""
    if SETTINGS not in trials:
        return
    digests = split_settings(trials[SETTINGS])
    trials = trials.assign(Python=digests["Python"])
    for setting, scope in SETTINGS_BY_SCOPE.items():
        if scope is None:
            continue
        distinct = trials[scope].assign(digest=digests[setting]).dropna().drop_duplicates()
        if len(clashing := distinct[distinct.duplicated(scope, keep=False)]):
            first = clashing.iloc[0][scope]
            files = clashing[(clashing[scope] == first).all(axis=1)].index.unique("file")
            where = ", ".join(f"{name} {value!r}" for name, value in first.items() if name != "Python")
            alike = "Run them alike"
            if "Python" in scope:
                alike = "Run each study again with today's scorer, which scores the stored replies"
            rename = "models another label" if "model" in scope else "suites another name"
            raise ValueError(
                f"Cannot join {listed(files)}: they differ in {setting} ({where}). {alike}. Or give one of the "
                f"{rename}, or load them apart."
            )


def _require_same_scores(trials: pd.DataFrame) -> None:
    copies = trials.dropna(subset=["key", "score"])
    copies = copies[copies.duplicated(_TRIAL, keep=False)]
    for_each_trial = copies.groupby(_TRIAL, sort=False)["score"]
    if len(clashing := copies[for_each_trial.transform("max") - for_each_trial.transform("min") > _ROUNDING]):
        first = clashing.iloc[0]
        files = clashing[clashing["key"] == first["key"]].index.unique("file")
        raise ValueError(
            f"Cannot join {listed(files)}: they give one trial of task {first['task']!r} different scores, so a tool, "
            "the scorer or the model has changed between them. Leave out the older file."
        )


def _without_copies(trials: pd.DataFrame) -> pd.DataFrame:
    """The copy that is kept has a score if any has, and is from the export that was made last."""
    trials = trials.reset_index(drop=True)
    known_group = trials.groupby(TASK)["group"].transform("first")  # An older file has none.
    trials["group"] = trials["group"].fillna(known_group)
    ranks = pd.DataFrame({"unscored": trials["score"].isna(), "missing": trials.get(MISSING, 0)}).fillna(0)
    best_first = trials.loc[ranks.sort_values(["unscored", "missing"], kind="stable").index].dropna(subset="key")
    trials = trials.drop(best_first.index[best_first.duplicated(_TRIAL)])
    is_shared = trials["key"].notna() & trials.duplicated(["suite", "key"]) & trials["cost"].notna()
    return trials.assign(cost=trials["cost"].mask(is_shared, 0.0))  # It was paid for once.


def _size(results: Analysis) -> tuple[int, int, int]:
    return len(results.trials), results.trials["score"].count(), results.planned
