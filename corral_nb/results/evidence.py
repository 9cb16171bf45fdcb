"""A study's trials, and the figures drawn from them. `Results` adds words, plots and files to these."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from corral_nb.results import early_stopping, inference, stats
from corral_nb.results.early_stopping import Outcome
from corral_nb.results.frame import (
    CONDITION,
    LEVELS,
    TASK,
    USAGE,
    complete,
    level_name,
    lines_of,
    name_of,
    names_of,
    tokens_of,
    with_tasks_of,
)
from corral_nb.results.grid import Grid, PerTask
from corral_nb.results.stats import ALPHA
from corral_nb.results.stored import Origin
from corral_nb.store.records import Condition
from corral_nb.suites.suite import require_count
from corral_nb.tools.levels import Level

METRICS = ["score", "steps", "calls", "errors", "repairs", "tokens", *USAGE, "seconds"]
CUT_SHORT = ("context_overflow", "refusal")
_NO_DETAILS = {"errors": "", "repairs": "", "error": "", "diverged": False}


class Evidence:
    def __init__(self, frame: pd.DataFrame, *, origin: Origin | list[Origin] | None = None) -> None:
        """`origin` is the plan that the frame was read from, or a list of those of frames that were joined."""
        if isinstance(origin, Origin):
            frame, origin = with_tasks_of(origin.design, frame), [origin]
        self.trials = complete(frame)
        self.origins = origin or []
        self.designs = [each.design for each in self.origins]
        # Results from a frame have neither, and those joined from several plans have only the lists.
        self.origin = self.origins[0] if len(self.origins) == 1 else None
        self.design = self.origin.design if self.origin else None

    @cached_property
    def grid(self) -> Grid:
        return Grid(self.trials, self.designs)

    @property
    def conditions(self) -> list[Condition]:
        """In the order of tables and plots, with those that have no trial yet."""
        return self.grid.conditions

    @cached_property
    def details(self) -> pd.DataFrame:
        """Row for row with `trials`: the kinds of its `errors` and `repairs`, its `error`, and if it `diverged`."""
        if not self.origins:
            return pd.DataFrame(_NO_DETAILS, index=self.trials.index)
        known = pd.concat([each.details for each in self.origins]).drop_duplicates("key").set_index("key")
        columns = {
            name: known[name].dropna().reindex(self.trials["key"], fill_value=blank).array
            for name, blank in _NO_DETAILS.items()
        }
        return pd.DataFrame(columns, index=self.trials.index)

    @cached_property
    def outcomes(self) -> dict[Condition, Outcome]:
        """With `early_stop`, what the planned looks have decided for each level. Joined plans have no such decision."""
        return early_stopping.outcomes_of(self.design, self.grid) if self.design else {}

    @cached_property
    def planned(self) -> int:
        """The trials that there will be once every plan has finished, less those that stopping early has saved."""
        return self._trials_of(early_stopping.needed(each, self.grid) for each in self.designs)

    @property
    def interim(self) -> bool:
        return len(self.trials) < self.planned

    @cached_property
    def stopped_early(self) -> bool:
        return self.planned < self._trials_of(map(self.grid.planned, self.designs))

    def baseline(self, *, by: str = "level") -> str:
        """The lowest level; but the study's first with `early_stop`, among variants, and for formats and models."""
        is_ladder = all(each.level in LEVELS for each in self.conditions) and not self.outcomes
        return names_of(self.conditions if is_ladder else self.grid.as_given, by)[0]

    def by_task(self, *, metric: str = "score", strict: bool = False) -> pd.DataFrame:
        """The mean of the scored repeats, with a row for each suite and task and a column for each condition."""
        means = self.grid.mean(self._measure(metric, strict))
        return pd.DataFrame(
            np.reshape(list(means.values()), (len(means), len(self.grid.tasks))).T,
            pd.MultiIndex.from_tuples(self.grid.tasks, names=TASK),
            pd.MultiIndex.from_tuples(self.conditions, names=CONDITION),
        )

    def summary(self, *, strict: bool = False) -> pd.DataFrame:
        """A row for each condition: the mean over tasks with its 95% interval, and tokens and cost for one trial."""
        means, repeats = self.grid.mean(self._scores(strict)), self.grid.count(self.trials["score"].notna())
        usage = [self._trial_means(self._usage(name)) for name in USAGE]
        rows, twins = [], []
        for each, first in self.grid.originals().items():
            scored, total = repeats[each] > 0, int(self.grid.finished[each].sum())
            score = means[each][scored].mean() if scored.any() else math.nan
            interval = stats.mean_interval(means[each][scored], repeats[each][scored])
            counts = [int(scored.sum()), total, total - int(repeats[each].sum())]
            rows.append([*each, score, *interval, *counts, *(used[each] for used in usage)])
            is_twin = first != each and (first.model, first.format) == (each.model, each.format)
            twins.append(first.level if is_twin else None)
        columns = [*CONDITION, "score", "low", "high", "tasks", "trials", "unscored", *USAGE]
        return pd.DataFrame(rows, columns=columns).assign(same_as=pd.Series(twins, dtype=object))

    def compare(
        self,
        baseline: Level,
        *,
        by: str = "level",
        strict: bool = False,
        metric: str = "score",
        within: str | None = None,
        pool: str | Sequence[str] | None = None,
    ) -> pd.DataFrame:
        """Each level, format or model less the baseline, paired on tasks, with Holm's adjustment over the rows.

        Where trials are unscored, `difference_if_0` and `difference_if_1` count them as 0 and as 1. The `decision`
        is better, worse or undecided, and stays undecided while the results are interim. With `early_stop`, scores
        against the first level have the figures and the decision of the planned looks, which may be equivalent.

        Args:
            metric: The score, or something of which less is better: steps, errors, tokens, cost, seconds and so on.
            within: "suite", "tool" or a key of the tasks' metadata. Each of its values gets its own rows.
            pool: "model", "format" or both, to average over. Tasks count equally; `weights` has each one's share.
        """
        name = name_of(baseline, by)
        contrasts = inference.differences(self.conditions, by, name)
        compared = self._estimate(contrasts, [by], metric, strict, within, pool)
        is_found = (compared["p_adjusted"] < ALPHA) & (not self.interim)
        is_gain = compared["difference"] > 0 if metric == "score" else compared["difference"] < 0
        compared["decision"] = np.select([is_found & is_gain, is_found], ["better", "worse"], "undecided")
        is_planned = (by, name, metric) == ("level", self.baseline(), "score") and not (strict or within or pool)
        if not (self.outcomes and is_planned):
            return self._flagged(compared)
        columns = ["difference", "low", "high", "p", "p_adjusted", "tasks", "decision"]
        for row, contrast in enumerate(contrasts):
            if outcome := self.outcomes.get(contrast.plus[0]):
                compared.loc[row, columns] = [getattr(outcome, name) for name in columns]
        return compared

    def interaction(
        self,
        baseline: Level,
        *,
        by: str = "model",
        strict: bool = False,
        metric: str = "score",
        within: str | None = None,
        pool: str | Sequence[str] | None = None,
    ) -> pd.DataFrame:
        """Does a level's gain over the baseline differ between models, or formats? The options are `compare`'s.

        For each two of them, `difference` is the gain of the row's own less the gain of the one in `versus`.
        """
        if by not in ("model", "format"):
            raise ValueError(f"An interaction is by model or by format, not by {by!r}.")
        gains = inference.differences(self.conditions, "level", level_name(baseline))
        if not (contrasts := inference.interactions(gains, by)):
            raise ValueError(f"An interaction needs two {by}s that both have {level_name(baseline)} and another level.")
        return self._flagged(self._estimate(contrasts, ["level", by], metric, strict, within, pool))

    def recommend(self, *, margin: float = 0.05, strict: bool = False) -> pd.DataFrame:
        """For each model and format, the cheapest level shown to be no more than `margin` below any other.

        If none is, the level is `undecided`, and `tasks_needed` is about how many tasks would decide it. It is also
        undecided, with no such number, if unscored trials could reverse the choice.
        """
        if not 0 <= margin < 1:
            raise ValueError(f"margin is a difference in score, from 0 to below 1, not {margin!r}.")
        scores = self._scores(strict)
        table, worst, best = (self.grid.mean(each) for each in (scores, scores.fillna(0), scores.fillna(1)))
        rows = [
            [line[0].model, line[0].format, *inference.recommend(line, table, margin, worst=worst, best=best)]
            for line in self.cheapest_first()
        ]
        frame = pd.DataFrame(rows, columns=["model", "format", "level", "tasks_needed"])
        return self._flagged(frame.astype({"tasks_needed": "Int64"}))

    def cheapest_first(self) -> list[list[Condition]]:
        """For each model and format, its distinct levels: by cost at list price, else by tokens, else in order.

        Neither a provider's cache nor a trial that was cut short makes a level look cheap.
        """
        whole = ~self.trials["status"].isin(CUT_SHORT)
        prices = [self._trial_means(each.where(whole)) for each in (self._list_cost(), self._usage("tokens"))]
        has_whole = self.grid.count(whole & self.trials["score"].notna())
        originals, lines = self.grid.originals(), []
        for line in lines_of(self.conditions):
            distinct = [each for each in line if originals[each] == each or originals[each] not in line]
            priced = [each for each in distinct if has_whole[each].any()]
            if price := next((price for price in prices if all(price[each] > 0 for each in priced)), None):
                priced.sort(key=price.__getitem__)
            lines.append(priced + [each for each in distinct if each not in priced])
        return lines

    def tasks_needed(self, *, gain: float = 0.1, comparisons: int = 1) -> int:
        """The tasks that would find this gain with 80% power, at this study's repeats and its noisiest variance."""
        if not 0 < gain <= 1:
            raise ValueError(f"gain is a difference in score, above 0 and at most 1, not {gain!r}.")
        require_count("comparisons", comparisons)
        distinct, table = list(dict.fromkeys(self.grid.originals().values())), self.grid.scores
        for groups in (lines_of(distinct), [distinct]):  # With one level, there are formats or models to compare.
            variances = [inference.typical_variance(group, table) for group in groups]
            if known := [each for each in variances if not math.isnan(each)]:
                return int(stats.tasks_needed(max(known), gain, ALPHA / 2 / comparisons))
        raise ValueError("The variance of a difference needs two different conditions scored on the same tasks.")

    def pass_at_k(self, k: int, *, threshold: float = 1.0, strict: bool = False) -> pd.DataFrame:
        """Unbiased `pass_at_k` (any of k passes) and `pass_hat_k` (all pass), over the tasks with k scored trials."""
        require_count("k", k)
        scores = self._scores(strict)
        counts, passes = self.grid.count(scores.notna()), self.grid.count(scores >= threshold)
        if not any((each >= k).any() for each in counts.values()):
            raise ValueError(f"No task has {k} scored trials. Choose a smaller k, or run more repeats.")
        rows = []
        for each in self.conditions:
            tasks = [(int(n), int(passed)) for n, passed in zip(counts[each], passes[each], strict=True) if n >= k]
            rates = [[rate(n, passed, k) for n, passed in tasks] for rate in (stats.pass_at_k, stats.pass_hat_k)]
            rows.append([*each, *(np.mean(rate) if tasks else math.nan for rate in rates), len(tasks)])
        return pd.DataFrame(rows, columns=[*CONDITION, "pass_at_k", "pass_hat_k", "tasks"])

    def failures(self) -> pd.DataFrame:
        """By condition and kind: the failed `trials` that had it as first cause, and the `times` that it occurred."""
        blamed: Counter[tuple[Condition, str]] = Counter()
        times: Counter[tuple[Condition, str]] = Counter()
        trials = self.trials[[*CONDITION, "status", "score", "calls"]]
        for row, errors in zip(trials.itertuples(), self.details["errors"], strict=True):
            condition = Condition(row.model, row.format, row.level)
            status = [] if row.status == "ok" else [row.status]
            # Running out of steps is often the result of the errors before it. An outage never is.
            kinds = errors.split() + status if row.status == "max_steps" else status + errors.split()
            if row.score != 1:
                kinds = kinds or ["no_call" if row.calls == 0 else "wrong_answer"]
                blamed[condition, kinds[0]] += 1
            times.update((condition, kind) for kind in kinds)
        order = sorted(times, key=lambda each: (self.conditions.index(each[0]), each[1]))
        rows = [[*condition, kind, blamed[condition, kind], times[condition, kind]] for condition, kind in order]
        return pd.DataFrame(rows, columns=[*CONDITION, "kind", "trials", "times"])

    def tasks(self) -> pd.DataFrame:
        """Each task's mean score. One that fails or passes everywhere says nothing about the documentation."""
        scores = self.trials.groupby(self._task_columns, sort=False)["score"].agg(["mean", "min", "max"])
        cases = [scores["mean"].isna(), scores["max"] == 0, scores["min"] == 1]
        outcome = np.select(cases, ["unscored", "fails everywhere", "passes everywhere"], "varies")
        return pd.DataFrame({"score": scores["mean"], "outcome": outcome}).reset_index()

    def flips(self, before: Level, after: Level) -> pd.DataFrame:
        """The tasks whose mean score differs between two levels, the largest gain first."""
        inference.require_among(self.conditions, "level", level_name(after))
        table, tasks, rows = self.grid.scores, self.grid.tasks, list[list[Any]]()
        for _, (each,), (base,) in inference.differences(self.conditions, "level", level_name(before)):
            if each.level == level_name(after):
                changed = np.flatnonzero(abs(table[each] - table[base]) > 1e-9)
                rows += [[each.model, each.format, *tasks[row], table[base][row], table[each][row]] for row in changed]
        rows.sort(key=lambda row: row[-2] - row[-1])
        flips = pd.DataFrame(rows, columns=["model", "format", *TASK, "before", "after"])
        return flips[["model", "format", *self._task_columns, "before", "after"]]

    def transcript(self, key: str) -> list[dict[str, Any]]:
        """A trial's messages. Each reply also has the `calls` read from it, its `repairs` and its `error`."""
        if not self.origins:
            raise ValueError("These results were not read from a study, so they have no transcripts.")
        holders = (each for each in self.origins if (each.details["key"] == key).any())
        return next(holders, self.origins[0]).transcript(key)

    @property
    def _task_columns(self) -> list[str]:
        return TASK if self.trials["suite"].nunique() > 1 else ["task"]

    def _trials_of(self, plans: Iterable[PerTask]) -> int:
        wanted = dict(self.grid.finished)
        for plan in plans:
            wanted.update({each: np.maximum(wanted[each], repeats) for each, repeats in plan.items()})
        return int(sum(each.sum() for each in wanted.values()))

    def _flagged(self, answer: pd.DataFrame) -> pd.DataFrame:
        """The planned looks protect no other question, and which tasks there are now depends on the scores."""
        return answer.assign(exploratory=True) if self.stopped_early else answer

    def _estimate(
        self,
        contrasts: list[inference.Contrast],
        compared: list[str],
        metric: str,
        strict: bool,
        within: str | None,
        pool: str | Sequence[str] | None,
    ) -> pd.DataFrame:
        pool = [pool] if isinstance(pool, str) else list(pool or [])
        choices = [name for name in CONDITION if name not in compared]
        if wrong := [name for name in pool if name not in choices]:
            raise ValueError(
                f"Cannot pool over {wrong[0]!r} here. Choose from: {', '.join(choices)}. "
                "Tasks, and so suites, are pooled unless `within` parts them."
            )
        values, filled = self._measure(metric, strict), {}
        test: inference.Test = partial(stats.Unbounded.of, unit=0 if metric in ("cost", "seconds") else 1)
        if metric == "score":
            test = partial(stats.Paired.of, limit=len(compared))  # A difference of differences reaches 2.
            if values.isna().any():
                filled = {f"difference_if_{score}": self.grid.mean(values.fillna(score)) for score in (0, 1)}
        table = self.grid.mean(values)
        return inference.estimate(contrasts, self.grid, table, test, within=within, pool=pool, filled=filled)

    def _measure(self, metric: str, strict: bool) -> pd.Series:
        if metric not in METRICS:
            raise ValueError(f"No metric {metric!r}. Choose from: {', '.join(METRICS)}.")
        if metric == "score":
            return self._scores(strict)
        values = self._usage(metric)
        if values.isna().all() and self.trials["score"].notna().any():
            raise ValueError(f"These results have no {metric}. Choose another metric.")
        return values

    def _scores(self, strict: bool) -> pd.Series:
        scores, repairs = self.trials["score"], self.trials["repairs"]
        if strict and len(repairs) and repairs.isna().all():
            raise ValueError("strict=True needs a repairs column, and these results have none.")
        return scores.mask((repairs > 0) & scores.notna(), 0.0) if strict else scores

    def _usage(self, name: str) -> pd.Series:
        """What each scored trial used. One without a score may have ended early."""
        trials = self.trials
        values = tokens_of(trials) if name == "tokens" else trials[name]
        if name == "cost":  # A shared trial is paid for once, but each level has that price.
            values = values.mask(trials["key"].notna(), values.groupby(trials["key"], dropna=False).transform("max"))
        return values.where(trials["score"].notna())

    def _list_cost(self) -> pd.Series:
        """Each trial's cost with no discount. Without the price list, that is unknown for one that hit a cache."""
        models = {label: model for design in self.designs for label, model in design.models.items()}
        prices = {label: model["list_price"][:2] for label, model in models.items() if model.get("list_price")}
        rates = pd.DataFrame.from_dict(prices, "index", float, ["input", "output"]).reindex(self.trials["model"])
        listed = self._usage("input_tokens") * rates["input"].to_numpy()
        listed += self._usage("output_tokens").fillna(0) * rates["output"].to_numpy()
        has_cache = (self.trials["cached_tokens"] > 0).groupby(self.trials["model"]).transform("any")
        return (listed / 1e6).fillna(self._usage("cost").mask(has_cache))

    def _trial_means(self, values: pd.Series) -> dict[Condition, float]:
        means = values.astype(float).groupby([self.trials[name] for name in CONDITION]).mean().to_dict()
        return {each: means.get(each, math.nan) for each in self.conditions}
