"""Check an edit of the tools against the version before it. See docs/check.md."""

from __future__ import annotations

import copy
import os
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any

import pandas as pd

from corral_nb.checking.significance import Sides
from corral_nb.checking.summary import INSTRUCTIONS, Edit, Summary, diff_of
from corral_nb.checking.versions import Versions, reads_alike
from corral_nb.models.faults import ModelError
from corral_nb.models.model import Model, as_model
from corral_nb.reporting.conclusion import conclusion_of
from corral_nb.reporting.results import Results
from corral_nb.reporting.table import markdown_code
from corral_nb.results.formatting import counted, listed
from corral_nb.store.records import Condition
from corral_nb.study.run import Run
from corral_nb.study.study import Study
from corral_nb.suites.suite import Suite
from corral_nb.suites.targets import read_calls, tools_called
from corral_nb.suites.task import Call, Task
from corral_nb.suites.transcript import Transcript
from corral_nb.tools.levels import Variant
from corral_nb.tools.tool import BadArguments, Tool
from corral_nb.tools.toolset import ToolSet

Source = str | os.PathLike[str]


def check(
    suite: Suite,
    against: Source | Sequence[Source],
    models: Sequence[Any] = (),
    *,
    margin: float | None = None,
    levels: Sequence[str] | None = None,
    formats: Sequence[str] | None = None,
    rename: Sequence[str] = (),
    **options: Any,
) -> tuple[str, int]:
    """A summary in Markdown, and an exit status: 0 passed, 1 worse, 2 not scored, 3 untested, or a loss possible.

    Args:
        suite: With the tools as they are now.
        against: The tools as they were: .py files, which are never run, JSON files or servers' configs.
        models: Needed only if there is a change to try.
        margin: A loss of this size, over all tasks, must be ruled out.
        levels: At which the tools are shown; by default full, the whole docstring.
        formats: By default native, as agents send tools; or json, if a model is known not to take native tools.
        rename: `OLD=NEW` for each renamed tool, and `OLD_TOOL.OLD=NEW` for each renamed argument.
        options: For `Study`.
    """
    if margin is not None and not 0 < margin < 1:
        raise ValueError(f"The margin is a loss of score between 0 and 1, such as 0.05, not {margin}.")
    suite.require_can_vary("it cannot show them as they were. Check its source.")
    wanted = [Variant(level) for level in levels or ["full"]]
    versions = Versions(suite, [against] if isinstance(against, str | os.PathLike) else against, rename, wanted)
    edits_at = {level: edits for level in wanted if (edits := list(_edits(suite, versions, level)))}
    edits = [edit for found in edits_at.values() for edit in found]
    untested = list(versions.untested)
    if edits:
        suite.check_runnable()
        # A tool that is gone has no code left to run.
        removed = versions.removed if suite.mode == "first_reply" else []
        before, after = (
            _side(suite, versions.before, removed),
            _side(suite, {tool: tool for tool in suite.all_tools}, []),
        )
        before.system = versions.system
        tasks = _tasks_for_both(suite, before, untested)
        if tasks and not models:
            raise ValueError(
                f"The documentation of {listed(list(dict.fromkeys(edit.tool for edit in edits)))} differs, so a model "
                f"must try it. Give one with --model.\n{diff_of(edits)}"
            )
        if tasks:
            models = [as_model(model) for model in models]
            formats = formats or ["native" if all(map(_takes_native_tools, models)) else "json"]
            study = Study(after.select(tasks), models, levels=list(edits_at), formats=formats, **options)
            old_levels = [_old_level(versions, level) for level in edits_at]
            old_study = study.replace(suite=before.select(tasks), levels=old_levels)

            def compare(run: Run) -> Summary:
                old, new = run.results, run.execute(study.plan("check"))
                both = Results(pd.concat([old.trials, new.trials]), origin=old.origins + new.origins)
                sides = list(_sides(study, old_levels, both, margin))
                misjudged = list(_misjudged(suite, versions, sides))
                summary = Summary(edits, untested + misjudged, sides, margin)
                if not (old.interim or new.interim):
                    run.conclude(conclusion_of(summary.verdict(), summary.methods(both)))
                return summary

            run = Run(old_study.plan("check"), compare)
            summary = run.complete()
            run.warn_of_failures(run.results)
            return summary.markdown(), summary.status
        untested.append("No task can be done with both versions of the tools, so nothing was run.")
    summary = Summary(edits, untested, [], margin)
    return summary.markdown(), summary.status


def _takes_native_tools(model: Model) -> bool:
    try:
        model.prepare(native=True)
    except ModelError:
        model.prepare(native=False)  # It raises if the tools were not the cause.
        return False
    return True


def _old_level(versions: Versions, level: Variant) -> Variant:
    return Variant(level.level, rename=versions.old_names, name=f"{level.name} before the edit")


def _edits(suite: Suite, versions: Versions, level: Variant) -> Iterator[Edit]:
    if versions.system != suite.system:
        yield Edit(INSTRUCTIONS, versions.system or "", suite.system or "")
    for tool in suite.all_tools:
        if tool not in versions.before:
            yield Edit(tool.name, "", tool.render(level))
            continue
        old = ToolSet([versions.before[tool]], _old_level(versions, level)).offered[tool.name]
        if not reads_alike(old, tool, level):
            yield Edit(tool.name, old.render(level), tool.render(level))
    for tool in versions.removed:
        yield Edit(tool.name, tool.render(level), "")


def _side(suite: Suite, versions: Mapping[Tool, Tool], others: list[Tool]) -> Suite:
    """The suite with these versions of its tools, and without those that have none."""
    side = copy.copy(suite)
    side.tools = [versions[tool] for tool in suite.tools if tool in versions] + others
    side.tasks = [copy.copy(task) for task in suite.tasks]
    for task in side.tasks:
        if _scores_calls(suite):  # By name, since the side's arguments may stand in another order.
            task.target = [vars(call) for call in read_calls(task, suite.tools_for(task))]
        if task.tools is not None:
            task.tools = tuple(versions[tool] for tool in task.tools if tool in versions)
    return side


def _scores_calls(suite: Suite) -> bool:
    return getattr(suite.scorer, "compares_calls", False)


def _tools_of_target(suite: Suite, task: Task) -> set[str]:
    return tools_called(task.target, [tool.name for tool in suite.tools_for(task)])


def _tasks_for_both(suite: Suite, before: Suite, untested: list[str]) -> list[str]:
    """A target that the old tools cannot meet would count as a gain, and hide a loss elsewhere."""
    fitting, left_out = [], []
    check_task = getattr(suite.scorer, "check_task", lambda task, tools: None)
    for task in before.tasks:
        try:
            check_task(task, before.tools_for(task))
            fitting.append(task.id)
        except ValueError:
            left_out.append(markdown_code(task.id))
    if left_out:
        untested.append(
            f"The old tools cannot meet the target of {listed(left_out)}, which needs a new tool or other arguments. "
            f"So {counted(len(left_out), 'task')} did not run, on either side."
        )
    return fitting


def _sides(study: Study, old_levels: list[Variant], results: Results, margin: float | None) -> Iterator[Sides]:
    suite = study.suite
    planned = pd.MultiIndex.from_product([[task.id for task in suite.tasks], range(study.repeats)])
    group_of = suite.group_names()
    groups = [group_of[task.id] for task in suite.tasks]

    def trials_of(model: str, format: str, level: Variant) -> pd.DataFrame:
        trials = results.trials.set_index(["task", "repeat"])
        is_chosen = (trials["model"] == model) & (trials["format"] == format) & (trials["level"] == level.name)
        chosen = trials[is_chosen].reindex(planned)
        chosen["made"] = [
            Transcript(results.transcript(key)).calls if isinstance(key, str) else [] for key in chosen["key"]
        ]
        return chosen

    for (old, new), model, format in product(zip(old_levels, study.levels, strict=True), study.models, study.formats):
        before = trials_of(model.label, format, old)
        after = trials_of(model.label, format, new)
        used = {task.id: _tools_of_target(suite, task) for task in suite.tasks}
        for (task_id, _), old_calls, new_calls in zip(planned, before["made"], after["made"], strict=True):
            used[task_id].update(call.name for call in (*old_calls, *new_calls))
        real_tools = {tool.name for tool in suite.all_tools}  # A model may make up others.
        tools_used = [tools & real_tools for tools in used.values()]
        name, are_copies = f"{model.label}, {format}, {new.name}", model.parameters.get("temperature") == 0
        now, then = (Condition(model.label, format, level.name) for level in (new, old))
        evidence = results.evidence(now, [then], margin=margin or 0)
        yield Sides(name, suite.tasks, before, after, tools_used, groups, are_copies, evidence)


def _misjudged(suite: Suite, versions: Versions, all_sides: list[Sides]) -> Iterator[str]:
    """Today's code and targets judge the old side too. A failure that is due to that would flatter the edit."""
    calls: list[Call] = []
    for sides in all_sides:
        failed = sides.before[sides.before["score"] < 1]
        calls += [call for made in failed["made"] for call in made]
    for new, old in versions.before.items():
        if count := sum(call.name == new.name and _means_something_else(call, old, new, suite) for call in calls):
            yield (
                f"{markdown_code(new.name)} no longer takes {counted(count, 'call')} as its old version did, "
                "so the score before the edit may be too low."
            )


def _means_something_else(call: Call, old: Tool, new: Tool, suite: Suite) -> bool:
    if not _fits(call, old):
        return False
    old_arguments, new_arguments = old.parameters["properties"], new.parameters["properties"]
    for name in old_arguments.keys() & new_arguments.keys():
        default = new_arguments[name].get("default")
        if old_arguments[name].get("default", default) != default and call.arguments.get(name, default) == default:
            return True
    if _scores_calls(suite):  # The target says which values are right.
        return not call.arguments.keys() <= new_arguments.keys()
    return not _fits(call, new)


def _fits(call: Call, tool: Tool) -> bool:
    try:
        tool.check(call.arguments)
    except BadArguments:
        return False
    return True
