"""A plan as its study file keeps it, so that a reader needs none of its code."""

from __future__ import annotations

import dataclasses
import importlib.metadata
import platform
from typing import TYPE_CHECKING, Any

from corral_nb.credentials import redact
from corral_nb.store.records import Design
from corral_nb.study.plan import Plan
from corral_nb.study.task_records import scorer_settings
from corral_nb.tools.levels import Variant
from corral_nb.tools.toolset import ToolSet
from corral_nb.version import __version__

if TYPE_CHECKING:
    from corral_nb.reporting.results import Results


def stored_results(plan: Plan) -> Results:
    """The plan's last run, as the file has it. Nothing is executed."""
    from corral_nb.reporting.results import read_results

    with plan.settings.file.open() as store:
        number = store.find_plan(plan.digest)
        return read_results(store, number, None if number else describe(plan))


def describe(plan: Plan) -> Design:
    settings, suite = plan.settings, plan.suite
    toolsets: dict[Any, int] = {}  # Each has a task's tools at every level.
    tasks = []
    for index, task in enumerate(plan.task_records):
        toolset = tuple(tools[index] for tools in plan.tools.values())
        tasks.append(dataclasses.replace(task, toolset=toolsets.setdefault(toolset, len(toolsets))))
    texts = [
        {
            level.name: {name: tool.render(level) for name, tool in ToolSet(tools, level).offered.items()}
            for level, tools in zip(settings.levels, toolset, strict=True)
        }
        for toolset in toolsets
    ]
    versions = {
        "python": platform.python_version(),
        "corral_nb": __version__,
        "litellm": importlib.metadata.version("litellm"),
    }
    return Design(
        suite=suite.name,
        conditions=[condition.names for condition in plan.conditions],
        tasks=tasks,
        repeats=settings.repeats,
        models={model.label: model.record() for model in settings.models},
        levels={level.name: _stored_arguments(level) for level in settings.levels},
        toolsets=texts,
        order=plan.order,
        mode=suite.mode,
        lookups=list(suite.lookups),
        system=suite.system and redact(suite.system),
        scorer=suite.scorer_name,
        scorer_settings=scorer_settings(suite),
        suite_version=None if suite.version is None else str(suite.version),
        seed=settings.seed,
        max_steps=settings.max_steps,
        timeout=settings.timeout,
        early_stop=settings.early_stop,
        looks=plan.looks and list(plan.looks),
        tested=list(plan.baselines) if plan.looks else [],
        kind=settings.kind,
        method=settings.method,
        agent=settings.agent.name,
        versions=versions,
    )


def _stored_arguments(level: Variant) -> dict[str, Any]:
    return level.arguments() | ({"system": redact(level.system)} if level.system else {})
