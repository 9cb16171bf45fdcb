"""A suite's tasks as the study file keeps them."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any, cast

import pydantic_core

from corral_nb.credentials import redact_metadata, refuse_secret
from corral_nb.store.records import TaskRecord
from corral_nb.suites.suite import Suite
from corral_nb.suites.task import Task

LARGEST_VALUE_BYTES = 100_000  # Of a target or an item of metadata. A table that all tasks share is no description.


def task_records(suite: Suite) -> list[TaskRecord]:
    """Raises for a prompt or a target that holds a secret."""
    known: dict[int, Any] = {}  # By id, so that a value that many tasks share is read once.

    def plain(value: Any) -> Any:
        if id(value) not in known:
            known[id(value)] = _as_data(value)
        return known[id(value)]

    checked: set[int] = set()  # The tasks of one logged conversation share their earlier messages.

    def messages_of(task: Task) -> list[dict[str, Any]]:
        for part in [task.prompt] if isinstance(task.prompt, str) else task.prompt:
            if id(part) not in checked:
                refuse_secret(part, f"The prompt of task {task.id}")
                checked.add(id(part))
        return task.messages if isinstance(task.prompt, str) else cast("list[dict[str, Any]]", list(task.prompt))

    group_of: dict[str, str] = {}
    for name, members in suite.groups().items():
        if len(members) > 1 or members[0].group is not None:
            group_of |= {task.id: name for task in members}
    records = []
    for task in suite.tasks:
        metadata = {str(name): plain(value) for name, value in task.metadata.items()}
        target, group = plain(task.target), group_of.get(task.id)
        refuse_secret(target, f"The target of task {task.id}")
        records.append(TaskRecord(task.id, messages_of(task), target, redact_metadata(metadata), group=group))
    return records


def scorer_settings(suite: Suite) -> dict[str, Any]:
    """Those of a scorer from `cn.scorers`, or the keywords of a partial."""
    settings = getattr(suite.scorer, "settings", None) or getattr(suite.scorer, "keywords", None)
    if not isinstance(settings, dict):
        return {}
    return redact_metadata({str(name): _as_data(value) for name, value in settings.items()})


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
