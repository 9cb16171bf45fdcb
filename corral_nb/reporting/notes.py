"""What a reader should know before trusting a study's figures."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pandas as pd

from corral_nb.results.analysis import Analysis
from corral_nb.results.formatting import clipped, counted, listed, named
from corral_nb.results.frame import CONDITION, varying
from corral_nb.results.inference import differences
from corral_nb.results.stats import ALPHA, Paired
from corral_nb.store.records import CUT_SHORT, UNSCORED, Condition

FEW_SHARED = 0.8  # Of the tasks that either side has.


def doubts(results: Analysis, compared: pd.DataFrame, by: str, margin: float) -> dict[str, str]:
    """What could overturn the headline: each sentence, and the words that it adds to a finding."""
    baseline, axes, scores = results.baseline(by=by), varying(results.conditions), results.trials["score"]
    grid = results.grid
    means, worst, best = grid.scores, grid.mean(scores.fillna(0)), grid.mean(scores.fillna(1))
    contrasts, fragile, apart = differences(results.conditions, by, baseline), [], []
    for (_, (level,), (base,)), row in zip(contrasts, compared.itertuples(), strict=True):
        tried = np.count_nonzero(~np.isnan(worst[level]) | ~np.isnan(worst[base]))
        least, most = grid.paired(worst[level], best[base]), grid.paired(best[level], worst[base])
        if least.mean < most.mean and _could_change(row.decision, least, most, margin):
            fragile.append(named(level, axes))
        shared = np.count_nonzero(~np.isnan(worst[level] - worst[base]))
        is_few = shared < FEW_SHARED * tried and not results.stopped_early
        if is_few or _opposes(row.decision, grid.by_group(means[level]), grid.by_group(means[base])):
            apart.append(f"{named(level, axes)} shares {row.tasks:,} of {tried:,} tasks with {baseline}")
    found = {}
    if fragile:
        count = counted(int(scores.isna().sum()), "unscored trial")
        sentence = f"{count} could change the result for {listed(fragile)}, so nothing is recommended."
        found[sentence] = ", among the trials that were scored"
    if apart:
        sentence = f"Each score is over its own tasks, and each difference over shared ones: {listed(apart)}."
        found[sentence] = ", on the tasks that they share"
    paired = {condition for contrast in contrasts for condition in contrast.plus}
    unpaired = [condition for condition in results.conditions if condition not in paired]
    others = [axis for axis in axes if axis != by]
    lacking = [named(condition, others) for condition in unpaired if getattr(condition, by) != baseline]
    if lacking:
        found[f"Not compared, for lack of trials at {baseline}: {listed(dict.fromkeys(lacking))}."] = ""
    return found


def _could_change(decision: str, least: Paired, most: Paired, margin: float) -> bool:
    """`least` and `most` are the comparison with the unscored trials at their two extremes."""
    if decision == "better":
        return least.bound(ALPHA / 2) <= 0
    if decision == "worse":
        return most.bound(1 - ALPHA / 2) >= 0
    return most.mean - least.mean > margin


def _opposes(decision: str, level: np.ndarray, baseline: np.ndarray) -> bool:
    """Whether the two scores, each over its own tasks, point the other way."""
    sign = {"better": 1, "worse": -1}.get(decision)
    return sign is not None and sign * (np.nanmean(level) - np.nanmean(baseline)) <= 0


def about_the_tasks(results: Analysis) -> Iterator[str]:
    """What changes the meaning of every figure, and so is never folded away."""
    grid = results.grid
    if grid.has_groups:
        yield f"The {len(grid.tasks):,} tasks form {counted(count_groups(results), 'group')}, and each counts as one."
    if logged := labelled_by(results, "log"):
        yield (
            f"On {counted(logged, 'task')} the score is agreement with a log, which favours the documentation that "
            "the logged agent had."
        )
    levels = {name: level for design in results.designs for name, level in design.levels.items()}
    hides = {name: level["hide"] for name, level in levels.items() if level.get("hide")}
    needs = list(grid.tools_needed()) if hides else []
    counts = {name: len({row for row, tool in needs if tool in hidden}) for name, hidden in hides.items()}
    if affected := [f"{counted(count, 'task')} at {name}" for name, count in counts.items() if count]:
        yield f"Tasks that need a hidden tool still count: {listed(affected, most=4)}."


def count_groups(results: Analysis) -> int:
    return len(np.unique(results.grid.group_of_task))


def notes(results: Analysis, summary: pd.DataFrame) -> Iterator[str]:
    trials = results.trials
    if trials["score"].isna().any():
        yield unscored_note(results)
    for status, what in CUT_SHORT.items():
        if len(cut := trials[trials["status"] == status]):
            axes = varying(results.conditions) or ["level"]
            sizes = cut.groupby(CONDITION, sort=False).size().sort_values(ascending=False, kind="stable")
            where = listed(f"{count:,} at {named(Condition(*names), axes)}" for names, count in sizes.items())
            yield f"{counted(len(cut), 'trial')} {what}, and scored 0: {where}."
    if tracebacks := list(filter(None, results.details["error"][trials["status"] == "agent_error"])):
        yield f"The agent's first crash: {clipped(tracebacks[0].strip().splitlines()[-1], 300)}"
    twins = summary.dropna(subset="same_as").drop_duplicates(["level", "same_as"])
    for original, levels in twins.groupby("same_as", sort=False)["level"]:
        yield f"Identical to {original}: {listed(levels)}. Such levels share its trials, and are not tested against it."
    if not results.interim and (trials["score"].max() == 0 or trials["score"].min() == 1):
        yield f"Every trial scored {trials['score'].max():g}, so these tasks cannot tell conditions apart."
    if repaired := int(((trials["repairs"] > 0) & (trials["score"] > 0)).sum()):
        yield f"{repaired:,} of the trials that scored had a repaired call; strict=True counts them as failures."
    yield from _notes_on_plans(results)


def _notes_on_plans(results: Analysis) -> Iterator[str]:
    if results.stopped_early:
        yield (
            "Levels stopped early, so their scores are over different tasks. A lucky run stops sooner, so the "
            "difference at which a level stopped tends to be too large."
        )
        protected = f"scores against {results.baseline()}" if results.outcomes else "each study on its own"
        yield f"The planned looks protect {protected}. Any other comparison or recommendation is exploratory."
    frozen = [
        label
        for design in results.designs
        for label, model in design.models.items()
        if design.repeats > 1 and model["parameters"].get("temperature") == 0
    ]
    if frozen:
        yield f"Repeats at temperature 0 add next to nothing ({listed(dict.fromkeys(frozen))}). Add tasks instead."
    if drafted := model_labelled(results):
        yield (
            f"A model wrote and labelled {counted(drafted, 'task')} from the documentation. "
            "Such tasks cannot test a fact that the documentation omits."
        )
    if count := unreplayed(results):
        yield (
            f"{counted(count, 'trial')} came from the study file without executing their tools, so a change to "
            "the tools or their data does not show in them. The run had replay=False, or could not replay them."
        )
    yield from on_other_plans(results)


def on_other_plans(results: Analysis) -> Iterator[str]:
    for origin in results.origins:
        if others := [f"{suite} (plan={plan})" for suite, plan in origin.other_suites.items()]:
            yield (
                f"These results are for the suite {origin.design.suite}. The file also holds {listed(others)}. "
                "To see another, give its plan to cn.load_results."
            )
    if outside := sum(origin.outside for origin in results.origins):
        yield f"{outside:,} other trials in the file belong to other plans. results.plans() lists them."


def unreplayed(results: Analysis) -> int:
    return sum(design.unreplayed for design in results.designs)


def model_labelled(results: Analysis) -> int:
    return labelled_by(results, "model")


def labelled_by(results: Analysis, source: str) -> int:
    """How many tasks say that their target is from this source."""
    trials = results.trials
    if "labelled_by" not in trials:
        return 0
    return len(trials.loc[trials["labelled_by"].isin([source]), ["suite", "task"]].drop_duplicates())


def unscored_note(results: Analysis) -> str:
    unscored, statuses = results.trials["score"].isna(), results.trials["status"]
    kinds = ", ".join(f"{count} {kind}" for kind, count in statuses[unscored].value_counts().items())
    note = f"{unscored.sum()} of {len(unscored)} trials have no score and are left out ({kinds})."
    if statuses.isin(UNSCORED).any():
        note += " Run the study again to retry them, once the cause is mended."
    if reason := next(filter(None, results.details["error"][unscored]), None):
        note += f" The first: {reason[:500]}"
    return note
