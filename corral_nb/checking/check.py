"""Check an edit of the tools' documentation against the version before it. See docs/check.md."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import pandas as pd

from corral_nb.checking.findings import Sides
from corral_nb.checking.summary import Edit, Summary
from corral_nb.results.results import Results
from corral_nb.scorers import expected_calls
from corral_nb.sources.files import read_tools
from corral_nb.study.study import Study
from corral_nb.suites.read_calls import read_calls
from corral_nb.suites.suite import Suite
from corral_nb.suites.task import Task, calls_in
from corral_nb.tools.levels import Variant
from corral_nb.tools.tool import Tool


def check(
    suite: Suite,
    against: str | os.PathLike[str],
    models: Sequence[Any] = (),
    *,
    margin: float | None = None,
    levels: Sequence[str] | None = None,
    **options: Any,
) -> tuple[str, int]:
    """A summary in Markdown, and an exit status: 0 passed, 1 worse, 2 not scored, 3 a loss not ruled out.

    Args:
        suite: With the tools as they are now.
        against: A file of the tools as they were. It is read, never run.
        models: Needed only if the documentation differs.
        margin: A loss of this size, over all tasks, must be ruled out.
        levels: At which the tools are shown; by default full, the whole docstring.
        options: For `Study`.
    """
    if margin is not None and not 0 < margin < 1:
        raise ValueError(f"The margin is a loss of score between 0 and 1, such as 0.05, not {margin}.")
    tools, old_tools = suite.all_tools, {tool.name: tool for tool in read_tools(against)}
    names = list(dict.fromkeys(tool.name for tool in tools))
    if not (earlier := [old_tools[name] for name in names if name in old_tools]):
        raise ValueError(f"{against} has none of the suite's tools ({', '.join(names)}). Give their earlier version.")
    edits, pairs = [], []
    for new in map(Variant, levels or ["full"]):
        old = Variant(new.level, replace=earlier, name=f"{new.name} before the edit")
        if found := [Edit(tool.name, *texts) for tool in tools if (texts := _texts(tool, old, new))]:
            edits += found
            pairs.append((old, new))
    untested = list(dict.fromkeys(tool.name for tool in tools if _arguments_differ(tool, old_tools.get(tool.name))))
    sides: list[Sides] = []
    if edits:
        if not models:
            edited = ", ".join(dict.fromkeys(edit.tool for edit in edits))
            raise ValueError(f"The documentation of {edited} differs, so a model must try it. Give one with --model.")
        study = Study(suite, models, levels=[level for pair in pairs for level in pair], **options)
        results = study.run()
        sides = [each for old, new in pairs for each in _sides(study, results, old, new)]
    summary = Summary(edits, untested, sides, margin)
    return summary.markdown(), summary.status


def _texts(tool: Tool, old: Variant, new: Variant) -> tuple[str, str] | None:
    return None if tool.schema(old) == tool.schema(new) else (tool.render(old), tool.render(new))


def _arguments_differ(tool: Tool, old: Tool | None) -> bool:
    return old is None or tool.parameters["properties"].keys() != old.parameters["properties"].keys()


def _sides(study: Study, results: Results, old: Variant, new: Variant) -> Iterator[Sides]:
    suite, trials = study.suite, results.trials.set_index(["task", "repeat"])
    planned = pd.MultiIndex.from_product([[task.id for task in suite.tasks], range(study.repeats)])
    for model, format in product(study.models, study.formats):
        line = trials[(trials["model"] == model.label) & (trials["format"] == format)]
        before, after = (line[line["level"] == level.name].reindex(planned) for level in (old, new))
        used = {task.id: _tools_of_target(suite, task) for task in suite.tasks}
        for side in (before, after):
            side["made"] = [calls_in(results.transcript(key)) if isinstance(key, str) else [] for key in side["key"]]
            for (task_id, _), calls in zip(planned, side["made"], strict=True):
                used[task_id].update(call.name for call in calls)
        yield Sides(f"{model.label}, {format}, {new.name}", suite.tasks, before, after, list(used.values()))


def _tools_of_target(suite: Suite, task: Task) -> set[str]:
    if suite.scorer is not expected_calls:
        return set()
    return {call.name for call in read_calls(task, suite.tools_for(task))}
