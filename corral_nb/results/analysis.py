"""A study's trials, and every question that can be asked of them."""

from __future__ import annotations

import math
import os
from collections.abc import Collection, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from corral_nb.results import early_stopping, exports, inference, measures, provenance, stats
from corral_nb.results.calls import CallLog
from corral_nb.results.early_stopping import Outcome, Stopping
from corral_nb.results.evidence import UNCHECKED, Claim, Evidence, Rule
from corral_nb.results.failures import count_failures, kinds_of_failure
from corral_nb.results.frame import (
    CONDITION,
    EARLY_STOP,
    EVIDENCE,
    KIND,
    LEVELS,
    MISSING,
    PROVENANCE,
    SETTINGS,
    TASK,
    complete,
    level_name,
    lines_of,
    name_of,
    names_of,
    with_tasks_of,
)
from corral_nb.results.grid import Grid
from corral_nb.results.plan_reader import Origin, details_of
from corral_nb.results.stats import ALPHA
from corral_nb.results.summary import summarize
from corral_nb.results.tool_records import ToolRecords
from corral_nb.store.records import CUT_SHORT, Condition, Kind
from corral_nb.suites.suite import require_count
from corral_nb.tools.levels import Level


class Analysis:
    """Trials, and the statistics of them. `cn.Results` adds the words, tables and plots, and describes the frame."""

    def __init__(self, frame: pd.DataFrame, *, origin: Origin | list[Origin] | None = None) -> None:
        """`origin` is the plan that the frame was read from, or a list of those of frames that were joined."""
        # Results from a frame have neither, and joined ones have only the lists: a file may have brought no plan.
        self.origin = origin if isinstance(origin, Origin) else None
        self.origins = [origin] if isinstance(origin, Origin) else origin or []
        self.design = self.origin.design if self.origin else None
        self.designs = [origin.design for origin in self.origins]
        self.trials = complete(with_tasks_of(self.design, frame) if self.design else frame)
        self._provenance = frame.filter(PROVENANCE).reindex(columns=PROVENANCE).reset_index(drop=True)
        self.conclusion = self.design.conclusion if self.design else None

    @cached_property
    def kind(self) -> Kind:
        """What the plan was run for. Trials with no plan are a study's, unless they were exported from an ablation."""
        if self.design:
            return self.design.kind
        return "ablation" if (self._provenance[KIND] == "ablation").any() else "study"

    def require_levels(self, question: str) -> None:
        """An ablation's draws stand in the column of levels, but each shows every task some other text."""
        if self.kind == "ablation":
            raise ValueError(
                f"{question} needs levels, and an ablation has random draws in their place. Print the results for its "
                "findings. What cn.ablate returns has each sentence's `effects`, and cn.plot.effects draws them."
            )

    @cached_property
    def grid(self) -> Grid:
        return Grid(self.trials, self.designs)

    @property
    def conditions(self) -> list[Condition]:
        """In the order of tables and plots, with those that have no trial yet."""
        return self.grid.conditions

    @cached_property
    def details(self) -> pd.DataFrame:
        """Row for row with `trials`: the kinds of its `errors` and `repairs`, its `error`, and its `origin` or -1."""
        return details_of(self.trials, self.origins)

    @cached_property
    def stopping(self) -> Stopping | None:
        """With `early_stop`, what the planned looks have decided. That does not hold once files are joined."""
        if self.design and self.design.early_stop:
            outcomes = early_stopping.outcomes_of(self.design, self.grid)
            return Stopping(self.design.early_stop, self.grid.as_given[0].level, outcomes)
        return provenance.stopping_of(self.trials, self._provenance[EARLY_STOP])

    @property
    def outcomes(self) -> dict[Condition, Outcome]:
        return self.stopping.outcomes if self.stopping else {}

    @cached_property
    def planned(self) -> int:
        """The trials that there will be once every plan has finished, less those that stopping early has saved."""
        return len(self.trials) + int(self._missing.sum())

    @property
    def interim(self) -> bool:
        """Whether some planned trials have yet to finish."""
        return len(self.trials) < self.planned

    @cached_property
    def stopped_early(self) -> bool:
        """Whether `early_stop` has saved any trial."""
        without_stopping = self.grid.missing(map(self.grid.planned, self.designs))
        is_by_plan = self._missing_from_plans.sum() < without_stopping.sum()
        return bool(is_by_plan) or provenance.was_stopped_early(self._provenance[EARLY_STOP])

    def baseline(self, *, by: str = "level") -> str:
        """The lowest level; but the study's first with `early_stop`, among variants, and for formats and models."""
        if self.stopping and by == "level":
            return self.stopping.baseline
        is_ladder = all(condition.level in LEVELS for condition in self.conditions)
        return names_of(self.conditions if is_ladder else self.grid.as_given, by)[0]

    def by_task(self, *, metric: str = "score", strict: bool = False) -> pd.DataFrame:
        """The mean of the scored repeats, with a row for each suite and task and a column for each condition.

        Args:
            metric: As for `compare`.
        """
        means = self.grid.mean(measures.measure(self.trials, metric, strict=strict))
        return pd.DataFrame(
            np.reshape(list(means.values()), (len(means), len(self.grid.tasks))).T,
            pd.MultiIndex.from_tuples(self.grid.tasks, names=TASK),
            pd.MultiIndex.from_tuples(self.conditions, names=CONDITION),
        )

    def summary(self, *, strict: bool = False) -> pd.DataFrame:
        """A row for each condition: the mean over tasks with its 95% interval, and tokens and cost for one trial."""
        return summarize(self.grid, strict=strict)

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
            by: What `baseline` names and the rows differ in: "level", "format" or "model".
            metric: The score, or something of which less is better: steps, errors, tokens, cost, seconds and so on.
            within: "suite", "tool" or a key of the tasks' metadata. Each of its values gets its own rows.
            pool: "model", "format" or both, to average over. Tasks count equally; `weights` has each one's share.
        """
        self.require_levels("A comparison")
        name = name_of(baseline, by)
        contrasts = inference.differences(self.conditions, by, name)
        compared = self._estimate(contrasts, [by], metric, strict, within, pool)
        is_found = (compared["p_adjusted"] < ALPHA) & (not self.interim)
        is_gain = compared["difference"] > 0 if metric == "score" else compared["difference"] < 0
        compared["decision"] = np.select([is_found & is_gain, is_found], ["better", "worse"], "undecided")
        is_planned = (by, name, metric) == ("level", self.baseline(), "score") and not (strict or within or pool)
        if not (self.outcomes and is_planned):
            return self._mark_exploratory(compared)
        columns = ["difference", "low", "high", "p", "p_adjusted", "decision"]
        for row, contrast in enumerate(contrasts):
            if outcome := self.outcomes.get(contrast.plus[0]):
                compared.loc[row, columns] = [getattr(outcome, name) for name in columns]
                compared.loc[row, f"{self.grid.unit}s"] = outcome.tasks
                if outcome.decision == "equivalent" and not self.equivalences[contrast.plus[0]].holds:
                    compared.loc[row, "decision"] = "undecided"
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

        Args:
            by: "model" or "format".
        """
        self.require_levels("An interaction")
        if by not in ("model", "format"):
            raise ValueError(f"An interaction is by model or by format, not by {by!r}.")
        gains = inference.differences(self.conditions, "level", level_name(baseline))
        if not (contrasts := inference.interactions(gains, by)):
            raise ValueError(f"An interaction needs two {by}s that both have {level_name(baseline)} and another level.")
        return self._mark_exploratory(self._estimate(contrasts, ["level", by], metric, strict, within, pool))

    def recommend(self, *, margin: float = 0.05, strict: bool = False) -> pd.DataFrame:
        """For each model and format, the cheapest level shown to be no more than `margin` below any other.

        If none is, the level is `undecided`, and `tasks_needed` is about how many tasks would decide it. It is also
        undecided, with no such number, if unscored trials could reverse the choice, or if the trials could not have
        shown a loss. `caveat` then says why; beside a level, it names the text that was not tested.
        """
        self.require_levels("A recommendation")
        if self.kind in ("search", "check"):
            raise ValueError(
                f"These trials are only a part of a {self.kind}, so no level is recommended from them. Print the "
                "results for its verdict, or run a study of the levels that you want to choose from."
            )
        if not 0 <= margin < 1:
            raise ValueError(f"margin is a difference in score, from 0 to below 1, not {margin!r}.")
        grid, scores = self.grid, measures.scores(self.trials, strict=strict)
        means, worst, best = grid.mean(scores), grid.mean(scores.fillna(0)), grid.mean(scores.fillna(1))
        rows = []
        for line in self.cheapest_first():
            level, tasks_needed = inference.recommend(line, grid, means, margin, worst=worst, best=best)
            place = next((place for place, condition in enumerate(line) if condition.level == level), 0)
            evidence = self.evidence(line[place], line[place + 1 :], margin=margin)
            caveat = "" if evidence.holds and level == "undecided" else evidence.caveat
            if not evidence.holds:
                level, tasks_needed = "undecided", math.nan
            rows.append([line[0].model, line[0].format, level, tasks_needed, caveat])
        frame = pd.DataFrame(rows, columns=["model", "format", "level", "tasks_needed", "caveat"])
        return self._mark_exploratory(frame.astype({"tasks_needed": "Int64"}))

    def evidence(
        self,
        level: Condition,
        others: Sequence[Condition],
        *,
        margin: float = 0.05,
        tools: Collection[str] | None = None,
    ) -> Evidence:
        """Whether it means anything that `level` scores as well as `others`. See evidence.py.

        Args:
            tools: Ask about the text of these alone.
        """
        evidence = self._rule.evidence(level, others, margin, tools)
        if evidence.caveat == UNCHECKED:
            return provenance.kept_evidence(self.grid, self._provenance[EVIDENCE], level, others)
        return evidence

    @cached_property
    def equivalences(self) -> dict[Condition, Evidence]:
        """For each level that a planned look found within the margin, whether that means anything."""
        if not (stopping := self.stopping):
            return {}
        return {
            level: self.evidence(level, [level._replace(level=stopping.baseline)], margin=stopping.margin)
            for level, outcome in stopping.outcomes.items()
            if outcome.decision == "equivalent"
        }

    def cheapest_first(self) -> list[list[Condition]]:
        """For each model and format, its distinct levels: by cost at list price, else by tokens, else in order.

        Neither a provider's cache nor a trial that was cut short makes a level look cheap.
        """
        trials, grid = self.trials, self.grid
        is_whole = ~trials["status"].isin(list(CUT_SHORT)) & trials["score"].notna()
        dollars = grid.overall_mean(measures.list_cost(trials, self.designs).where(is_whole))
        tokens = grid.overall_mean(measures.usage(trials, "tokens").where(is_whole))
        whole_trials, originals, lines = grid.count(is_whole), grid.originals(), []
        for line in lines_of(self.conditions):
            distinct = [level for level in line if originals[level] == level or originals[level] not in line]
            priced = [level for level in distinct if whole_trials[level].any()]
            for prices in (dollars, tokens):
                if all(prices[level] > 0 for level in priced):
                    priced.sort(key=prices.__getitem__)
                    break
            lines.append(priced + [level for level in distinct if level not in priced])
        return lines

    def tasks_needed(self, *, gain: float = 0.1, comparisons: int = 1) -> int:
        """The tasks that would find this gain with 80% power, at this study's repeats and its noisiest variance.

        Args:
            comparisons: How many the study would make. They share the 5% error level.
        """
        self.require_levels("tasks_needed")
        if not 0 < gain <= 1:
            raise ValueError(f"gain is a difference in score, above 0 and at most 1, not {gain!r}.")
        require_count("comparisons", comparisons)
        distinct = list(dict.fromkeys(self.grid.originals().values()))
        for lines in (lines_of(distinct), [distinct]):  # With one level, there are formats or models to compare.
            variances = [inference.typical_variance(line, self.grid) for line in lines]
            if known := [variance for variance in variances if not math.isnan(variance)]:
                return int(stats.tasks_needed(max(known), gain, ALPHA / 2 / comparisons))
        raise ValueError("The variance of a difference needs two different conditions scored on the same tasks.")

    def pass_at_k(self, k: int, *, threshold: float = 1.0, strict: bool = False) -> pd.DataFrame:
        """Unbiased `pass_at_k` (any of k passes) and `pass_hat_k` (all pass), over the tasks with k scored trials.

        Args:
            threshold: The lowest score that passes.
        """
        require_count("k", k)
        scores = measures.scores(self.trials, strict=strict)
        counts, passes = self.grid.count(scores.notna()), self.grid.count(scores >= threshold)
        if not any((count >= k).any() for count in counts.values()):
            raise ValueError(f"No task has {k} scored trials. Choose a smaller k, or run more repeats.")
        rows = []
        for condition in self.conditions:
            pairs = np.column_stack([counts[condition], passes[condition]]).astype(int).tolist()
            by_task = [[rate(n, passed, k) for n, passed in pairs] for rate in (stats.pass_at_k, stats.pass_hat_k)]
            means = [pd.Series(self.grid.by_group(np.array(rates))).mean() for rates in by_task]
            rows.append([*condition, *means, int((counts[condition] >= k).sum())])
        return pd.DataFrame(rows, columns=[*CONDITION, "pass_at_k", "pass_hat_k", "tasks"])

    def failures(self) -> pd.DataFrame:
        """By condition and kind: the failed `trials` that had it as first cause, and the `times` that it occurred."""
        return count_failures(self.trials, self.details["errors"], self.first_causes, self.conditions)

    @cached_property
    def first_causes(self) -> pd.Series:
        """Row for row with `trials`: the kind that `failures` counts it under, or "" if it passed."""
        kinds = kinds_of_failure(self.trials, self.details["errors"])
        causes = pd.Series([found[0] if found else "" for found in kinds], self.trials.index, dtype=object)
        causes = causes.mask(self.trials["score"] == 1, "")
        causes.update(self._call_log.what_was_wrong(causes == "wrong_answer"))
        return causes

    @cached_property
    def calls(self) -> pd.DataFrame:
        """A row for each call: its trial's columns, and its step, tool, arguments and error."""
        return self._call_log.frame()

    def confusion(self) -> pd.DataFrame:
        """By condition: each `expected` tool, the one that was `called` in its place, and in how many scored `trials`.

        It covers the tasks whose target is calls. Either tool may be "(no call)".
        """
        return self._call_log.confusion(self.conditions)

    def tasks(self) -> pd.DataFrame:
        """Each task's mean score. One that fails or passes everywhere says nothing about the documentation."""
        scores = self.trials.groupby(self._task_columns, sort=False)["score"].agg(["mean", "min", "max"])
        cases = [scores["mean"].isna(), scores["max"] == 0, scores["min"] == 1]
        outcome = np.select(cases, ["unscored", "fails everywhere", "passes everywhere"], "varies")
        return pd.DataFrame({"score": scores["mean"], "outcome": outcome}).reset_index()

    def flips(self, before: Level, after: Level) -> pd.DataFrame:
        """The tasks whose mean score differs between two levels, the largest gain first."""
        self.require_levels("flips")
        inference.require_among(self.conditions, "level", level_name(after))
        scores, rows = self.grid.scores, list[list[Any]]()
        for _, (level,), (baseline,) in inference.differences(self.conditions, "level", level_name(before)):
            if level.level == level_name(after):
                for row in np.flatnonzero(abs(scores[level] - scores[baseline]) > 1e-9):
                    task = self.grid.tasks[row]
                    rows.append([level.model, level.format, *task, scores[baseline][row], scores[level][row]])
        flips = pd.DataFrame(rows, columns=["model", "format", *TASK, "before", "after"])
        flips = flips.iloc[np.argsort(flips["before"] - flips["after"], kind="stable")].reset_index(drop=True)
        return flips[["model", "format", *self._task_columns, "before", "after"]]

    def transcript(self, key: str, *, suite: str | None = None) -> list[dict[str, Any]]:
        """A trial's messages. Each reply also has the `calls` read from it, its `repairs` and its `error`.

        Joined suites with the same prompts and tools have the same keys, and `suite` tells them apart.
        """
        if not self.origins:
            raise ValueError("These results were not read from a study, so they have no transcripts.")
        is_meant = (self.trials["key"] == key) & (suite is None or self.trials["suite"] == suite)
        holders = self.details["origin"][is_meant & (self.details["origin"] >= 0)]
        return self.origins[next(iter(holders), 0)].transcript(key)

    def plans(self) -> pd.DataFrame:
        """Every plan in the study file, with its `kind`. `cn.load_results(path, plan=...)` takes one's number."""
        if self.origin is None:
            raise ValueError("These results were not read from one study file, so they have no plans to list.")
        return self.origin.plans()

    def with_provenance(self) -> pd.DataFrame:
        """What an export holds: `trials`, with columns for what a reader of the scores alone would not know."""
        missing = self.trials["suite"].map(self._missing[self._missing > 0]).astype("Int64")
        early_stop = provenance.early_stop_column(self.trials, self.stopping, stopped_early=self.stopped_early)
        settings = provenance.settings_of(self.design, self.trials) if self.design else self._provenance[SETTINGS]
        columns = pd.DataFrame({MISSING: missing, EARLY_STOP: early_stop, SETTINGS: settings}, self.trials.index)
        columns[KIND] = self.kind if self.kind == "ablation" else None  # Or its draws would be read as levels.
        columns[EVIDENCE] = self._evidence_column() if self.origins else self._provenance[EVIDENCE]
        return self.trials.join(columns.dropna(axis=1, how="all"))

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        """Write the trials. Text that a spreadsheet would run as a formula gets an apostrophe in front."""
        exports.write_csv(self.with_provenance(), path)

    def to_parquet(self, path: str | os.PathLike[str]) -> None:
        """Write the trials, with the same columns as `to_csv`."""
        exports.write_parquet(self.with_provenance(), path)

    def _evidence_column(self) -> list[str | None]:
        answers: dict[Claim, Evidence] = {}
        for line in self.cheapest_first() if self.kind != "ablation" else ():
            for place, level in enumerate(line):
                answers[level, tuple(line[place + 1 :])] = self.evidence(level, line[place + 1 :])
        for level, evidence in self.equivalences.items():
            answers[level, (level._replace(level=self.baseline()),)] = evidence
        return provenance.evidence_column(self.grid, answers)

    @property
    def _task_columns(self) -> list[str]:
        return TASK if self.trials["suite"].nunique() > 1 else ["task"]

    @cached_property
    def _rule(self) -> Rule:
        return Rule(self.grid, self.details["errors"], ToolRecords(self.grid, self.origins, self.details["origin"]))

    @cached_property
    def _call_log(self) -> CallLog:
        return CallLog(self.trials, self.origins, self.details["origin"])

    @cached_property
    def _missing_from_plans(self) -> pd.Series:
        return self.grid.missing(early_stopping.needed(design, self.grid) for design in self.designs)

    @cached_property
    def _missing(self) -> pd.Series:
        """By suite, the trials that have yet to finish. Each row of an interim export has that export's count."""
        noted = self.trials[["suite"]].assign(count=pd.to_numeric(self._provenance[MISSING])).dropna().drop_duplicates()
        return self._missing_from_plans.add(noted.groupby("suite")["count"].sum().astype(float), fill_value=0)

    def _mark_exploratory(self, answer: pd.DataFrame) -> pd.DataFrame:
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
        pool = inference.axes_to_pool(pool, compared)
        values, filled = measures.measure(self.trials, metric, strict=strict), {}
        test: inference.Test = partial(stats.Unbounded.of, unit=0 if metric in ("cost", "seconds") else 1)
        if metric == "score":
            test = partial(stats.Paired.of, limit=len(compared))  # A difference of differences reaches 2.
            if values.isna().any():
                filled = {f"difference_if_{score}": self.grid.mean(values.fillna(score)) for score in (0, 1)}
        means = self.grid.mean(values)
        return inference.estimate(contrasts, self.grid, means, test, within=within, pool=pool, filled=filled)
