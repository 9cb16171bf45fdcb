"""Plain data that a study, its file and its results share."""

from __future__ import annotations

import dataclasses
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

# These score 0, whatever the scorer would say. Each has its words for a verdict.
CUT_SHORT = {
    "context_overflow": "overflowed the model's context",
    "refusal": "met the provider's safety refusal",
    "agent_error": "ended in an exception of the agent's own code",
}
SCORED = ("ok", "max_steps", *CUT_SHORT)
UNSCORED = ("provider_error", "setup_error", "scorer_error")

# What a plan is for. An ablation's levels are random draws; a search has many steps, and then one sealed test.
Kind = Literal["study", "ablation", "search", "sealed test", "check"]


class Condition(NamedTuple):
    """By name: a model's label, a format, and a level or variant."""

    model: str
    format: str
    level: str


@dataclass
class Trial:
    """One repeat of one task in one condition. Usage is that of its replies, whenever they were bought."""

    status: str = "ok"
    score: float = math.nan
    reason: str | None = None  # The scorer's.
    error: str | None = None  # Why it has no score, or why it overflowed or was refused.
    errors: list[str] = field(default_factory=list)  # The kind of each of the agent's failures.
    repairs: list[str] = field(default_factory=list)
    input_tokens: float = math.nan
    output_tokens: float = math.nan
    cached_tokens: float = math.nan
    reasoning_tokens: float = math.nan
    cost: float = math.nan
    seconds: float = 0.0
    prompt: list[dict[str, Any]] = field(default_factory=list)
    steps: list[dict[str, Any]] = field(default_factory=list)
    answer: str = ""
    ended: bool = False  # By the agent, and not by the step limit.
    unoffered: list[str] = field(default_factory=list)  # The tools that no request of a user's own agent held.
    repeated: list[str] = field(default_factory=list)  # The tools whose hidden text that agent's prompt held.
    parameters: list[dict[str, Any]] = field(default_factory=list)  # Each set that its requests went out with.

    def came_out_as(self, other: Trial) -> bool:
        """Whether the two have the same transcript and score. Time and usage may differ."""

        def outcome(trial: Trial) -> list[Any]:
            score = None if math.isnan(trial.score) else trial.score
            of_own_agent = [trial.unoffered, trial.repeated, trial.parameters]
            return [trial.status, score, trial.reason, trial.errors, trial.steps, trial.answer, *of_own_agent]

        mine, theirs = outcome(self), outcome(other)
        # As text too, since a stored trial has been through JSON, and NaN equals nothing.
        is_alike = mine == theirs or json.dumps(mine, default=str) == json.dumps(theirs, default=str)
        return is_alike and self.prompt == other.prompt


@dataclass(frozen=True)
class TaskRecord:
    """A task as JSON data. An object that JSON cannot hold is a dict of its fields, or the name of its type."""

    id: str
    messages: list[dict[str, Any]] = field(default_factory=list)
    target: Any = None
    metadata: dict[str, Any] = field(default_factory=dict)
    toolset: int | None = None  # An index into `Design.toolsets`.
    group: str | None = None  # As given, or the id of its first copy. None for a task that is its own.


@dataclass(frozen=True)
class Design:
    """All that a reader needs to know of a plan, without its code.

    A plan from a version-1 file has only the suite, the conditions, the tasks' ids, the repeats and each model's
    temperature. The rest is None or empty.
    """

    suite: str
    conditions: list[Condition]  # In the study's own order.
    tasks: list[TaskRecord]
    repeats: int
    models: dict[str, dict[str, Any]] = field(default_factory=dict)  # By label: what `Model.record` gives.
    levels: dict[str, dict[str, Any]] = field(default_factory=dict)  # By name: the arguments of its `Variant`.
    toolsets: list[dict[str, dict[str, str]]] = field(default_factory=list)  # Each: by level, by tool, its text.
    # For each model whose route drops part of a native tool: as `toolsets`, with a digest of what arrives, and one of
    # each keyword that does not.
    routed: dict[str, list[dict[str, dict[str, Any]]]] = field(default_factory=dict)
    order: list[int] = field(default_factory=list)  # Indexes into `tasks`, as they are run: group by group.
    mode: str | None = None
    lookups: list[str] = field(default_factory=list)  # The tools that may be called on the way.
    system: str | None = None
    scorer: str | None = None  # Its name.
    scorer_settings: dict[str, Any] | None = None  # Such as a tolerance or a rubric.
    suite_version: str | None = None
    seed: int | None = None
    max_steps: int | None = None
    timeout: float | None = None
    early_stop: float | None = None
    looks: list[Any] | None = None  # With early_stop: the fields of `Looks`.
    tested: list[int] = field(default_factory=list)  # With early_stop: the conditions that differ from their baseline.
    kind: Kind = "study"
    method: dict[str, Any] = field(default_factory=dict)  # What its method records, such as each task's panel.
    agent: str | None = None  # The name of the user's own, if it took the place of our loop.
    versions: dict[str, str] = field(default_factory=dict)  # Of Python and packages, when the plan first ran.
    # These are about the plan's last run. The store fills them in.
    last_run: float | None = field(default=None, compare=False)  # When it started, in Unix seconds.
    unreplayed: int = field(default=0, compare=False)  # Trials with a score whose tools it did not execute.
    note: Any = field(default=None, compare=False)  # What a launcher needs to go on with it.
    conclusion: Any = field(default=None, compare=False)  # What its method made of it, if that came to an end.
    scorer_digests: dict[str, str] = field(default_factory=dict, compare=False)  # Of what last gave all of its scores.
    has_kind: bool = field(default=True, compare=False)  # False before format 4, where a search's plans are studies.

    @property
    def planned_trials(self) -> int:
        return len(self.conditions) * len(self.tasks) * self.repeats

    @cached_property
    def _tasks_by_id(self) -> dict[str, TaskRecord]:
        return {task.id: task for task in self.tasks}

    def task(self, task_id: str) -> TaskRecord:
        return self._tasks_by_id[task_id]

    def documentation(self, task_id: str, level: str) -> Mapping[str, str]:
        """The text of each tool that a task is offered, as the prompt formats show it at this level."""
        toolset = self.task(task_id).toolset
        return {} if toolset is None else self.toolsets[toolset][level]

    def to_json(self) -> str:
        fixed = {part.name: getattr(self, part.name) for part in dataclasses.fields(self) if part.compare}
        # A message that many tasks share is written once.
        messages = {id(message): message for task in self.tasks for message in task.messages}
        numbers = {identity: number for number, identity in enumerate(messages)}
        tasks = [vars(task) | {"messages": [numbers[id(message)] for message in task.messages]} for task in self.tasks]
        return json.dumps({**fixed, "tasks": tasks, "messages": list(messages.values())}, default=str)

    @classmethod
    def from_json(cls, text: str | bytes) -> Design:
        given = json.loads(text)
        if "temperatures" in given:  # Version 1.
            given["tasks"] = [{"id": task_id} for task_id in given["tasks"]]
            given["models"] = {
                label: {"label": label, "parameters": {"temperature": temperature}}
                for label, temperature in given.pop("temperatures").items()
            }
        if messages := given.pop("messages", None):  # Since version 3.
            for task in given["tasks"]:
                task["messages"] = [messages[number] for number in task["messages"]]
        given["has_kind"] = "kind" in given
        if given.pop("is_ablation", False):  # Version 3.
            given["kind"] = "ablation"
        given["conditions"] = [Condition(*names) for names in given["conditions"]]
        given["tasks"] = [TaskRecord(**task) for task in given["tasks"]]
        return cls(**given)
