"""A plan as its study file keeps it, so that a reader needs none of its code."""

from __future__ import annotations

import dataclasses
import importlib.metadata
import json
import platform
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from corral_nb.agent.formats.native import native_name
from corral_nb.credentials import redact
from corral_nb.models.model import Model
from corral_nb.store.records import Design
from corral_nb.study.plan import Plan
from corral_nb.study.reply_cache import digest
from corral_nb.study.task_records import scorer_settings
from corral_nb.tools.levels import Variant
from corral_nb.tools.schemas import Schema, transform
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
        routed=_routed(plan, list(toolsets)),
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


def _routed(plan: Plan, toolsets: list[Any]) -> dict[str, list[dict[str, dict[str, Any]]]]:
    """See `Design.routed`."""
    routed = {}
    for model in plan.settings.models if "native" in plan.settings.formats else ():
        arrival = cache(partial(_arrival, model))  # Hundreds of variants share most of their schemas.
        by_toolset = [
            {
                level.name: {
                    name: arrival(tool.rendering(level).schema_json)
                    for name, tool in ToolSet(tools, level).offered.items()
                }
                for level, tools in zip(plan.settings.levels, toolset, strict=True)
            }
            for toolset in toolsets
        ]
        if any(dropped for levels in by_toolset for tools in levels.values() for _, dropped in tools.values()):
            routed[model.label] = by_toolset
    return routed


def _arrival(model: Model, schema_json: str) -> tuple[str, dict[str, str]]:
    """A digest of what the model reads of a native tool, and one of each keyword that its route drops."""
    schema = json.loads(schema_json)
    schema["name"] = native_name(schema["name"])
    lost = model.backend.lost_keywords({"type": "function", "function": schema})
    dropped: dict[str, list[Any]] = {keyword: [] for keyword in lost}

    def less_the_lost(node: Schema) -> Schema:
        for keyword in lost & node.keys():
            dropped[keyword].append(node[keyword])
        return {keyword: value for keyword, value in node.items() if keyword not in lost}

    arrived = {**schema, "parameters": transform(schema["parameters"], less_the_lost)}
    return digest(arrived), {keyword: digest(values) for keyword, values in dropped.items()}
