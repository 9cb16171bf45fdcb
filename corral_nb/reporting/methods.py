"""A paper's methods paragraph, from what these results and their plans record. What they lack is left out."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from typing import Any

from corral_nb.reporting.notes import count_groups, labelled_by, model_labelled, unreplayed
from corral_nb.results.analysis import Analysis
from corral_nb.results.early_stopping import Looks
from corral_nb.results.formatting import counted, listed
from corral_nb.results.frame import UNKNOWN, names_of, varying
from corral_nb.store.records import CUT_SHORT, Design

_STATUSES = {
    "provider_error": "a fault of the model's provider",
    "setup_error": "a fault of the task's environment",
    "scorer_error": "a fault of the scorer",
    "max_steps": "reached the step limit",
    **CUT_SHORT,
}


def methods_of(results: Analysis) -> str:
    """Of a study."""
    levels = names_of(results.conditions, "level")
    opening = (
        f"We evaluated {counted(len(levels), 'version')} of the tools' documentation ({_list_all(levels)}) on "
        f"{tasks_in_words(results)}."
    )
    return paragraph(results, opening, " ".join([*_tests(results), *_stopping(results)]))


def paragraph(results: Analysis, opening: str, analysis: str) -> str:
    """What was done and how it was tested, around what any trials record: their models, settings and exclusions."""
    sentences = [opening, *_settings(results), *_exclusions(results), analysis]
    versions = [f"{name} {version}" for design in results.designs for name, version in design.versions.items()]
    if versions:
        sentences.append(f"The trials ran on {_list_all(versions)}.")
    return " ".join(sentences)


def _list_all(items: Iterable[Any]) -> str:
    distinct = list(dict.fromkeys(str(item) for item in items if item is not None))
    return listed(distinct, most=len(distinct))


def tasks_in_words(results: Analysis) -> str:
    tasks = results.trials.groupby("suite", sort=False)["task"].nunique()
    suites = [_suite(str(name), count, len(tasks), results.designs) for name, count in tasks.items()]
    source = "" if list(tasks.index) == [UNKNOWN] else f" from {_list_all(suites)}"
    return f"{counted(tasks.sum(), 'task')}{source}"


def _settings(results: Analysis) -> Iterator[str]:
    trials, designs = results.trials, results.designs
    formats, models = names_of(results.conditions, "format"), names_of(results.conditions, "model")
    if drafted := model_labelled(results):
        yield f"A language model wrote and labelled {drafted:,} of the tasks."
    if logged := labelled_by(results, "log"):
        yield (
            f"For {logged:,} of the tasks the target is what a logged agent did, so the score is agreement with the "
            "log, which favours the documentation of that time."
        )
    if agents := _list_all(design.agent for design in designs):
        yield f"The agent ({agents}) kept its own loop and prompt, and only its tools' documentation was replaced."
    if models != [UNKNOWN]:
        described = _list_all(text for label in models for text in _model(label, results))
        yield f"The model was {described}." if len(models) == 1 else f"The models were {described}."
    if formats != [UNKNOWN]:
        yield f"Tools were called in the {_list_all(formats)} {'format' if len(formats) == 1 else 'formats'}."
    repeats = [int(count) for cells in results.grid.finished.values() for count in set(cells) if count]
    times = counted(max(repeats), "time") if len(set(repeats)) == 1 else f"{min(repeats)} to {max(repeats)} times"
    distinct = int((trials["key"].isna() | ~trials.duplicated(["suite", "key"])).sum())
    each = "once in each draw" if results.kind == "ablation" else f"{times} in a condition"
    yield f"A task was run {each}, for {counted(len(trials), 'trial')} in all."
    if distinct < len(trials):
        yield f"Conditions that sent the same requests share their trials, so {distinct:,} were distinct."
    if count := unreplayed(results):
        yield f"We took {counted(count, 'trial')} from an earlier run, without executing their tools again."
    if seeds := _list_all(design.seed for design in designs):
        yield f"The study was seeded with {seeds}."
    if steps := _list_all(design.max_steps for design in designs if design.mode != "first_reply" or design.lookups):
        yield f"A trial could take up to {steps} steps."
    if timeouts := _list_all(f"{design.timeout:g}" for design in designs if design.timeout):
        yield f"The timeout was {timeouts} seconds."
    if results.interim:
        yield f"These results are interim: {results.planned:,} trials are planned."


def _suite(name: str, tasks: int, suites: int, designs: list[Design]) -> str:
    own = [design for design in designs if design.suite == name]
    facts = [counted(tasks, "task")] if suites > 1 else []
    if versions := _list_all(design.suite_version or None for design in own):
        facts.append(f"version {versions}")
    if scorers := _list_all(design.scorer for design in own):
        facts.append(f"scored by {scorers}")
    if any(design.mode == "first_reply" for design in own):
        facts.append("first reply only")
    if lookups := _list_all(lookup for design in own for lookup in design.lookups):
        facts.append(f"with calls of {lookups} allowed on the way")
    return f"{name} ({', '.join(facts)})" if facts else name


def _model(label: str, results: Analysis) -> Iterator[str]:
    """One description for each plan, since joined plans may have set it up differently."""
    plans = [index for index, origin in enumerate(results.origins) if label in origin.design.models]
    for index in plans:
        design = results.origins[index].design
        record = design.models[label]
        facts = [record["name"]] if record.get("name") not in (None, label) else []
        sent = _sent_by_own_agent(label, index, results) if design.agent else [record.get("parameters", {})]
        # Others are headers and the like.
        plain = [name for each in sent for name, value in each.items() if isinstance(value, str | int | float)]
        for name in dict.fromkeys(plain):
            values = [json.dumps(each[name], ensure_ascii=False) if name in each else "unset" for each in sent]
            facts.append(f"{name} {' or '.join(dict.fromkeys(values))}")
        yield f"{label} ({', '.join(facts)})" if facts else label
    if not plans:
        yield label


def _sent_by_own_agent(label: str, index: int, results: Analysis) -> list[dict[str, Any]]:
    """It chooses parameters too, so only its trials can tell what the model was sent."""
    trials = results.trials
    chosen = trials[(trials["model"] == label) & (results.details["origin"] == index) & trials["score"].notna()]
    return [sent for trial in results.origins[index].trials(chosen["key"].unique()) for sent in trial.parameters]


def _exclusions(results: Analysis) -> Iterator[str]:
    trials = results.trials
    unscored = trials["score"].isna()
    if unscored.any():
        counts = trials["status"][unscored].value_counts()
        causes = [f"{count:,} for {_STATUSES[status]}" for status, count in counts.items() if status in _STATUSES]
        reasons = f": {_list_all(causes)}" if causes else ""
        yield f"We excluded {counted(int(unscored.sum()), 'trial')} without a score{reasons}."
    else:
        yield "No trial was excluded."
    counts = trials["status"][~unscored].value_counts()
    if kept := [f"{count:,} that {_STATUSES[status]}" for status, count in counts.items() if status in _STATUSES]:
        yield f"The scores include the trials that were cut short: {_list_all(kept)}."
    if repaired := int((trials["repairs"] > 0).sum()):
        yield f"In {counted(repaired, 'trial')}, a malformed call was repaired before it was run."


def _tests(results: Analysis) -> Iterator[str]:
    if results.grid.has_groups:
        yield (
            "We averaged the repeats of each task, and then the tasks of each group. The "
            f"{counted(count_groups(results), 'group')} are the units of analysis, and have the same weight."
        )
    else:
        yield "We averaged the repeats of each task, so the tasks are the units of analysis, and have the same weight."
    yield (
        "Mean scores have 95% Wilson intervals on an effective sample size that allows for the correlation between "
        "repeats."
    )
    if not (axes := varying(results.conditions)):
        return
    yield (
        "We compared conditions on the same tasks with a two-sided paired t test, padded with two half-weight "
        "pseudo-observations at -1 and +1 to keep its coverage in small samples."
    )
    if "level" in axes and (others := " or ".join(f"{axis}s" for axis in axes[:-1])):
        yield (
            f"An effect over several {others} applies that test to each task's mean difference, with equal weights. "
            f"Whether a gain differs between two {others} is tested on each task's difference of differences."
        )
    if results.trials[["steps", "input_tokens", "cost", "seconds"]].notna().any(axis=None):
        yield (
            "For steps, errors, tokens, cost and time, which are skewed, each bound is that of a paired t interval "
            "with one pseudo-observation at twice the most extreme difference on its side."
        )
    scope = "Outside the planned looks, we" if results.outcomes else "We"
    yield f"{scope} adjusted p values by Holm's method over the rows of each table, and did not adjust the intervals."


def _stopping(results: Analysis) -> Iterator[str]:
    plans = [(Looks(*design.looks), design.conditions[0].level) for design in results.designs if design.looks]
    yield from dict.fromkeys(_rule(looks, baseline, results.grid.unit) for looks, baseline in plans)
    if (stopping := results.stopping) and not plans:  # An export keeps the decisions, but not the looks.
        yield (
            f"At planned looks, each level was tested for being better than {stopping.baseline}, worse, or equivalent "
            f"to it within {stopping.margin:g}, with a chance of 5% for any error over all looks and comparisons."
        )
    if results.stopped_early:
        yield "An estimate at which a level stopped is biased away from 0, and all other comparisons are exploratory."


def _rule(looks: Looks, baseline: str, unit: str) -> str:
    test = f"better than {baseline}, worse, or equivalent to it within {looks.margin:g}"
    if len(looks.counts) == 1:
        rule = f"At the end, each level was tested for being {test}, at a two-sided level of {looks.alphas[0]:.2g}"
    else:
        rule = (
            f"By plan, a level stopped once it was shown to be {test}. There were {len(looks.counts)} looks, evenly "
            f"spaced on a log scale from {looks.counts[0]:,} to {looks.counts[-1]:,} of the shuffled {unit}s, at a "
            f"two-sided level of {looks.alphas[0]:.2g} each and {looks.alphas[-1]:.2g} at the last"
        )
    rule += ", which keeps the chance of any error over all looks and comparisons at 5% (Dunnett)."
    if len(looks.easing) > 1:
        rule += " A level that was found to differ passed its share of that chance to the others' tests (step-down)."
    return rule
