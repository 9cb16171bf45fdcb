"""A study's trials, and the answers drawn from them."""

from __future__ import annotations

import math
import os
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from corral_nb.analysis import inference, stats, verdict
from corral_nb.analysis.frame import CONDITION, USAGE, complete, in_order, level_name
from corral_nb.analysis.inference import Condition
from corral_nb.analysis.transcript import read_transcript
from corral_nb.design import Design
from corral_nb.store import Store
from corral_nb.suites.suite import require_count
from corral_nb.tools.levels import Level


@dataclass
class Origin:
    """What a study file knows beyond its trials' columns."""

    store: Store
    design: Design
    outside: int  # Trials in the file that the plan does not use.
    details: pd.DataFrame  # For each trial: its key, the kinds of its errors and repairs, and its fault.

    def transcript(self, key: str) -> list[dict[str, Any]]:
        return read_transcript(self.store, key)


class Results:
    """Scores from anywhere: a frame with the columns task, level and score, and any others that `trials` has.

    Wherever `strict=True` is taken, a trial with a repaired call counts as a failure.
    """

    def __init__(self, frame: pd.DataFrame, *, origin: Origin | None = None) -> None:
        self.trials = complete(frame)
        self.design = origin.design if origin else None
        self._origin = origin

    def summary(self, *, strict: bool = False) -> pd.DataFrame:
        """A row for each condition: the mean over tasks with its 95% interval, and tokens and cost for one trial."""
        means, repeats = self._table(strict), self._by_task(self.trials["score"], "count")
        trials = self.trials.copy(deep=False)
        shared = trials["key"].notna() & trials.duplicated("key")
        if shared.any():  # A shared trial is paid for once, but each level has that price.
            trials["cost"] = trials["cost"].mask(shared, trials.groupby("key")["cost"].transform("first"))
        usage = trials[trials["score"].notna()].groupby(CONDITION)[USAGE].mean()
        sizes = trials.groupby(CONDITION).size()
        rows = []
        for each in self._conditions:
            scored, total = ~np.isnan(means[each]), int(sizes.get(each, 0))
            score = means[each][scored].mean() if scored.any() else math.nan
            interval = stats.mean_interval(means[each][scored], repeats[each][scored])
            used = usage.loc[each] if each in usage.index else [math.nan] * len(USAGE)
            rows.append(
                [*each, score, *interval, int(scored.sum()), total, total - int(np.nansum(repeats[each])), *used]
            )
        summary = pd.DataFrame(
            rows, columns=[*CONDITION, "score", "low", "high", "tasks", "trials", "unscored", *USAGE]
        )
        twins = [
            first[2] if first != each and first[:2] == each[:2] else None for each, first in self._original.items()
        ]
        return summary.assign(same_as=pd.Series(twins, dtype=object))

    def compare(self, baseline: Level, *, by: str = "level", strict: bool = False) -> pd.DataFrame:
        """Each level, format or model less the baseline, paired on tasks, with Holm's adjustment over the rows.

        Where trials are unscored, `difference_if_0` and `difference_if_1` count them as 0 and as 1.
        """
        name = level_name(baseline) if by == "level" else getattr(baseline, "label", baseline)
        pairs = inference.pairs_with(str(name), by, self._conditions)
        compared = inference.compare(pairs, self._table(strict), self._original)
        for value in (0, 1) if self.trials["score"].isna().any() else ():
            table = self._by_task(self._scores(strict).fillna(value))
            compared[f"difference_if_{value}"] = [stats.Paired.of(table[one] - table[base]).mean for one, base in pairs]
        return compared

    def recommend(self, *, margin: float = 0.05, strict: bool = False) -> pd.DataFrame:
        """For each model and format, the cheapest level shown to be no more than `margin` below any other.

        If none is, the level is `undecided`, and `tasks_needed` is about how many tasks would decide it.
        """
        if not 0 <= margin < 1:
            raise ValueError(f"margin is a difference in score, from 0 to below 1, not {margin!r}.")
        table, rows = self._table(strict), []
        for (model, format), line in self.summary().groupby(["model", "format"], sort=False):
            line = line[line["same_as"].isna()].assign(tokens=line["input_tokens"] + line["output_tokens"].fillna(0))
            price = next((name for name in ("cost", "tokens") if (line[name] > 0).all()), None)
            levels = (line.sort_values(price, kind="stable") if price else line)["level"]
            rows.append(
                [model, format, *inference.recommend([(model, format, each) for each in levels], table, margin)]
            )
        return pd.DataFrame(rows, columns=["model", "format", "level", "tasks_needed"]).astype(
            {"tasks_needed": "Int64"}
        )

    def tasks_needed(self, *, gain: float = 0.1, comparisons: int = 1) -> int:
        """The tasks that would find this gain with 80% power, at this study's repeats and its noisiest variance."""
        if not 0 < gain <= 1:
            raise ValueError(f"gain is a difference in score, above 0 and at most 1, not {gain!r}.")
        require_count("comparisons", comparisons)
        distinct, table = list(dict.fromkeys(self._original.values())), self._table(False)
        lines = [[each for each in distinct if each[:2] == line] for line in {each[:2] for each in distinct}]
        for groups in (lines, [distinct]):  # With one level, the formats or models are what there is to compare.
            variances = [inference.typical_variance(group, table) for group in groups]
            if known := [each for each in variances if not math.isnan(each)]:
                return int(stats.tasks_needed(max(known), gain, stats.ALPHA / 2 / comparisons))
        raise ValueError("The variance of a difference needs two different conditions scored on the same tasks.")

    def pass_at_k(self, k: int, *, threshold: float = 1.0, strict: bool = False) -> pd.DataFrame:
        """Unbiased `pass_at_k` (any of k passes) and `pass_hat_k` (all pass), over the tasks with k scored trials."""
        require_count("k", k)
        scores = self._scores(strict)
        counts, passes = self._by_task(scores, "count"), self._by_task(scores >= threshold, "sum")
        if not any((each >= k).any() for each in counts.values()):
            raise ValueError(f"No task has {k} scored trials. Choose a smaller k, or run more repeats.")
        rows = []
        for each in self._conditions:
            tasks = [(int(n), int(passed)) for n, passed in zip(counts[each], passes[each], strict=True) if n >= k]
            rates = [[rate(n, passed, k) for n, passed in tasks] for rate in (stats.pass_at_k, stats.pass_hat_k)]
            rows.append([*each, *(np.mean(rate) if tasks else math.nan for rate in rates), len(tasks)])
        return pd.DataFrame(rows, columns=[*CONDITION, "pass_at_k", "pass_hat_k", "tasks"])

    def failures(self) -> pd.DataFrame:
        """By condition and kind: the failed `trials` that had it as first cause, and the `times` that it occurred."""
        blamed: Counter[tuple[str, ...]] = Counter()
        times: Counter[tuple[str, ...]] = Counter()
        for row, errors in zip(self.trials.itertuples(), self._detail("errors"), strict=True):
            status = [] if row.status == "ok" else [row.status]
            # Running out of steps is often the result of the errors before it. An outage never is.
            kinds = errors.split() + status if row.status == "max_steps" else status + errors.split()
            kinds = kinds or ["no_call" if row.calls == 0 else "wrong_answer"] * (row.score != 1)
            times.update((row.model, row.format, row.level, kind) for kind in kinds)
            blamed.update((row.model, row.format, row.level, kind) for kind in kinds[: int(row.score != 1)])
        order = sorted(times, key=lambda each: (self._conditions.index(each[:3]), each[3]))  # type: ignore[arg-type]
        rows = [[*each, blamed[each], times[each]] for each in order]
        return pd.DataFrame(rows, columns=[*CONDITION, "kind", "trials", "times"])

    def tasks(self) -> pd.DataFrame:
        """Each task's mean score. One that fails or passes everywhere says nothing about the documentation."""
        scores = self.trials.groupby("task", sort=False)["score"].agg(["mean", "min", "max"])
        cases = [scores["mean"].isna(), scores["max"] == 0, scores["min"] == 1]
        outcome = np.select(cases, ["unscored", "fails everywhere", "passes everywhere"], "varies")
        return pd.DataFrame({"task": scores.index, "score": scores["mean"].to_numpy(), "outcome": outcome})

    def flips(self, before: Level, after: Level) -> pd.DataFrame:
        """The tasks whose mean score differs between two levels, the largest gain first."""
        inference.pairs_with(level_name(after), "level", self._conditions)
        table, rows = self._table(False), list[list[Any]]()
        for each, base in inference.pairs_with(level_name(before), "level", self._conditions):
            if each[2] != level_name(after):
                continue
            changed = np.flatnonzero(abs(table[each] - table[base]) > 1e-9)
            rows += [[*each[:2], self._tasks[index], table[base][index], table[each][index]] for index in changed]
        rows.sort(key=lambda row: row[3] - row[4])
        return pd.DataFrame(rows, columns=["model", "format", "task", "before", "after"])

    def transcript(self, key: str) -> list[dict[str, Any]]:
        """A trial's messages. Each reply also has the `calls` read from it, its `repairs` and its `error`."""
        if self._origin is None:
            raise ValueError("These results were not read from a study, so they have no transcripts.")
        return self._origin.transcript(key)

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        """Write `trials`. Text that a spreadsheet would run as a formula gets an apostrophe in front."""
        texts = [*CONDITION, "task", "repeat", "key", "status"]
        safe = {name: self.trials[name].map(_as_spreadsheet_text) for name in texts}
        self.trials.assign(**safe).to_csv(path, index=False, encoding="utf-8-sig")

    def to_parquet(self, path: str | os.PathLike[str]) -> None:
        self.trials.to_parquet(path, index=False)

    def __repr__(self) -> str:
        return verdict.as_text(self)

    def _repr_html_(self) -> str:
        return verdict.as_html(self)

    @cached_property
    def _as_given(self) -> list[Condition]:
        """The conditions in the study's own order, with those that have no trial yet."""
        planned = self.design.conditions if self.design else self.trials[CONDITION].drop_duplicates().to_numpy()
        return [(model, format, level_name(level)) for model, format, level in planned]

    @cached_property
    def _conditions(self) -> list[Condition]:
        return in_order(self._as_given)

    @cached_property
    def _tasks(self) -> pd.Index:
        return pd.Index(self.trials["task"].unique())

    @cached_property
    def _original(self) -> dict[Condition, Condition]:
        """For each condition, the first that has the very same trials."""
        keys: defaultdict[Any, Any] = defaultdict(object)
        for each, group in self.trials.groupby(CONDITION)[["key", "score"]]:
            if group["key"].notna().all():
                keys[each] = (len(group), int(pd.util.hash_pandas_object(group, index=False).sum()))
        first: dict[Any, Condition] = {}
        return {each: first.setdefault(keys[each], each) for each in self._conditions}

    def _detail(self, name: str) -> list[str]:
        return self._origin.details[name].tolist() if self._origin else [""] * len(self.trials)

    def _scores(self, strict: bool) -> pd.Series:
        scores, repairs = self.trials["score"], self.trials["repairs"]
        if strict and len(repairs) and repairs.isna().all():
            raise ValueError("strict=True needs a repairs column, and these results have none.")
        return scores.mask((repairs > 0) & scores.notna(), 0.0) if strict else scores

    def _table(self, strict: bool) -> inference.Table:
        return self._by_task(self._scores(strict))

    def _by_task(self, values: pd.Series, how: str = "mean") -> inference.Table:
        """For each condition, an array over all tasks, with NaN where a task has no trial."""
        table = {each: np.full(len(self._tasks), math.nan) for each in self._conditions}
        grouped = values.groupby([self.trials[name] for name in [*CONDITION, "task"]]).agg(how)
        for each, column in grouped.groupby(level=CONDITION):
            table[each][self._tasks.get_indexer(column.index.get_level_values("task"))] = column.to_numpy()
        return table


def _as_spreadsheet_text(value: Any) -> Any:
    is_formula = isinstance(value, str) and (value[:1] in ("\t", "\r") or value.lstrip()[:1] in ("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value
