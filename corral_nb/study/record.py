"""Describe a plan for its study file, so that a reader needs none of its code."""

from __future__ import annotations

import importlib.metadata
import json
import platform
from collections.abc import Iterator
from typing import Any

import pydantic_core

from corral_nb.credentials import is_secret_name, redact
from corral_nb.store.records import Design, TaskRecord
from corral_nb.study.plan import Plan

LARGEST_VALUE_BYTES = 100_000  # Of a target or an item of metadata. A table that all tasks share is no description.


def describe(plan: Plan) -> Design:
    settings, suite = plan.settings, plan.suite
    toolsets: dict[Any, int] = {}
    known: dict[int, Any] = {}

    def plain(value: Any) -> Any:
        if id(value) not in known:
            known[id(value)] = _as_data(value)
        return known[id(value)]

    tasks = [
        TaskRecord(
            task.id,
            task.messages,
            plain(task.target),
            _without_secrets({str(name): plain(value) for name, value in task.metadata.items()}),
            toolsets.setdefault(tuple(tools[index] for tools in plan.tools.values()), len(toolsets)),
        )
        for index, task in enumerate(suite.tasks)
    ]
    texts = [
        {
            level.name: {tool.name: tool.render(level) for tool in tools}
            for level, tools in zip(settings.levels, toolset, strict=True)
        }
        for toolset in toolsets
    ]
    return Design(
        suite=suite.name,
        conditions=[arm.condition for arm in plan.arms],
        tasks=tasks,
        repeats=settings.repeats,
        models={model.label: model.record() for model in settings.models},
        levels={level.name: level.arguments() for level in settings.levels},
        toolsets=texts,
        order=plan.order,
        mode=suite.mode,
        system=suite.system,
        scorer=getattr(suite.scorer, "__name__", type(suite.scorer).__name__),
        suite_version=None if suite.version is None else str(suite.version),
        seed=settings.seed,
        max_steps=settings.max_steps,
        timeout=settings.timeout,
        early_stop=settings.early_stop,
        looks=plan.looks and list(plan.looks),
        tested=list(plan.baselines) if plan.looks else [],
        versions={"python": platform.python_version(), **{name: _version(name) for name in ("corral_nb", "litellm")}},
    )


def _version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:  # Run from a checkout.
        return "unknown"


def _as_data(value: Any) -> Any:
    def opaque(unknown: Any) -> Any:
        return unknown.item() if getattr(unknown, "shape", None) == () else f"<{type(unknown).__name__}>"

    if isinstance(value, Iterator):  # Reading it would use it up.
        return opaque(value)
    try:
        text = pydantic_core.to_json(value, fallback=opaque, inf_nan_mode="null")
    except ValueError:  # A cycle, or bytes that are no text.
        return opaque(value)
    return json.loads(text) if len(text) <= LARGEST_VALUE_BYTES else opaque(value)


def _without_secrets(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: "***" if is_secret_name(name) else _without_secrets(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_without_secrets(item) for item in value]
    return redact(value) if isinstance(value, str) and "://" in value else value
