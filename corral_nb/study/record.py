"""Describe a plan for its study file, so that a reader needs none of its code."""

from __future__ import annotations

import dataclasses
import importlib.metadata
import platform
from typing import Any

from corral_nb.credentials import redact
from corral_nb.store.records import Design
from corral_nb.study.draws import Draw
from corral_nb.study.plan import Plan
from corral_nb.study.task_records import scorer_settings
from corral_nb.tools.toolset import ToolSet
from corral_nb.version import __version__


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
        levels={level.name: level.arguments() for level in settings.levels},
        toolsets=texts,
        order=plan.order,
        mode=suite.mode,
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
        kind="ablation" if isinstance(settings.levels[0], Draw) else "study",
        agent=settings.agent_name,
        versions=versions,
    )
