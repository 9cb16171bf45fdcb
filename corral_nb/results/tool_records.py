"""What study files record of each tool: its text at each level, what reached the model, and which tasks use it."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from corral_nb.results.frame import level_name
from corral_nb.results.grid import Grid, offered_tools
from corral_nb.results.plan_reader import Origin
from corral_nb.store.records import Condition, Design
from corral_nb.suites.targets import tools_called

ALL_TOOLS = ""  # In a tool's place, what bears on every task: the system message, and tools added as distractors.

TasksByTool = defaultdict[str, set[int]]  # Their positions in the grid.


class Reading(NamedTuple):
    """One tool at one level. Two are compared for equality, and no more."""

    arrived: str | None = None
    dropped: dict[str, str] = {}  # noqa: RUF012  By keyword.


class Seen(NamedTuple):
    """In the transcripts of one condition."""

    called: TasksByTool
    unoffered: TasksByTool  # In every trial of the task.
    repeated: TasksByTool  # By a user's own agent, whose prompt held text that the level hides.


class ToolRecords:
    def __init__(self, grid: Grid, origins: Sequence[Origin], origin_of_trial: pd.Series) -> None:
        self._grid, self._origins, self._origin_of_trial = grid, origins, origin_of_trial
        self._designs = [origin.design for origin in origins if origin.design.toolsets]
        self._readings: dict[Condition, tuple[np.ndarray, list[dict[str, Reading]]]] = {}
        self._seen: dict[Condition, Seen] = {}

    def cover(self, conditions: Sequence[Condition]) -> bool:
        """Whether all of their trials have records. Those of a frame, an export or a file of format 1 have none."""
        return all((self._read(name)[0][self._grid.finished[name] > 0] >= 0).all() for name in conditions)

    def differences(
        self, level: Condition, others: Sequence[Condition], tools: Collection[str] | None
    ) -> tuple[dict[str, np.ndarray], dict[str, set[str]]]:
        """By tool: the tasks whose model read another text of it, and the keywords that differ but were dropped."""
        are_drawn = any(design.kind == "ablation" for design in self._designs)
        differing: TasksByTool = defaultdict(set)
        dropped: defaultdict[str, set[str]] = defaultdict(set)
        own_codes, own = self._read(level)
        for other in others:
            codes, theirs = self._read(other)
            shared = np.flatnonzero(np.isfinite(self._grid.scores[level] - self._grid.scores[other]))
            tasks_of: defaultdict[tuple[int, int], list[int]] = defaultdict(list)
            for task, first, second in zip(shared.tolist(), own_codes[shared], codes[shared], strict=True):
                tasks_of[first, second].append(task)
            for (first, second), tasks in tasks_of.items():
                for tool in own[first] | theirs[second]:
                    if tools is not None and tool not in tools:
                        continue
                    one, two = own[first].get(tool, Reading()), theirs[second].get(tool, Reading())
                    if are_drawn or one.arrived != two.arrived:
                        differing[tool].update(tasks)
                    for keyword in one.dropped | two.dropped:
                        if are_drawn or one.dropped.get(keyword) != two.dropped.get(keyword):
                            dropped[tool].add(keyword)
        return {tool: np.array(sorted(tasks)) for tool, tasks in differing.items()}, dropped

    def offered(self, tool: str, tasks: np.ndarray, conditions: Sequence[Condition]) -> np.ndarray:
        """Those of the tasks on which the agent offered it to the model. Our own loop always does."""
        if not any(design.agent for design in self._designs):
            return tasks
        never = set.intersection(*(self._transcripts(name).unoffered[tool] for name in conditions))
        return tasks[~np.isin(tasks, list(never))]

    def hidden(self, tool: str, tasks: np.ndarray, conditions: Sequence[Condition]) -> np.ndarray:
        """Those of the tasks on which the text that a level hides stood nowhere in the agent's own prompt."""
        if not any(design.agent for design in self._designs):
            return tasks
        repeated = set.union(*(self._transcripts(name).repeated[tool] for name in conditions))
        return tasks[~np.isin(tasks, list(repeated))]

    def using(self, tool: str, tasks: np.ndarray, conditions: Sequence[Condition]) -> np.ndarray:
        """Those of the tasks that name it. If none does, those on which it was called."""
        if len(naming := tasks[np.isin(tasks, list(self._named[tool]))]):
            return naming
        called = set.union(*(self._transcripts(name).called[tool] for name in conditions))
        return tasks[np.isin(tasks, list(called))]

    @cached_property
    def _named(self) -> TasksByTool:
        """By the task's target, or by `tool` in its metadata."""
        named: TasksByTool = defaultdict(set)
        for design in self._designs:
            rows = self._grid.rows_of(design).tolist()
            for row, task, offered in zip(rows, design.tasks, offered_tools(design), strict=True):
                tools = tools_called(task.target, offered) | (offered & {str(task.metadata.get("tool"))})
                if design.mode == "first_reply" and len(offered) == 1:  # It tests whether to call it.
                    tools = offered
                for tool in tools:
                    named[tool].add(row)
        return named

    def _transcripts(self, condition: Condition) -> Seen:
        if condition in self._seen:
            return self._seen[condition]
        trials, row_of = self._grid.trials, {task: row for row, task in enumerate(self._grid.tasks)}
        chosen = trials[self._grid.is_in(condition) & trials["score"].notna()]
        naming = set[int]().union(*self._named.values())
        seen, unoffered = Seen(defaultdict(set), defaultdict(set), defaultdict(set)), dict[int, set[str]]()
        for index, own in chosen.groupby(self._origin_of_trial[chosen.index].to_numpy()):
            origin = self._origins[index]
            own = own if origin.design.agent else own[own["calls"] > 0]
            for task, trial in zip(own["task"], origin.trials(own["key"]), strict=True):
                row = row_of[origin.design.suite, task]
                unoffered[row] = unoffered.get(row, set(trial.unoffered)) & set(trial.unoffered)
                for tool in trial.repeated:
                    seen.repeated[tool].add(row)
                if trial.score > 0 or row not in naming:  # Else it was called by mistake.
                    for call in (call for step in trial.steps for call in step["calls"]):
                        seen.called[call["name"]].add(row)
        for row, tools in unoffered.items():
            for tool in tools:
                seen.unoffered[tool].add(row)
        return self._seen.setdefault(condition, seen)

    def _read(self, condition: Condition) -> tuple[np.ndarray, list[dict[str, Reading]]]:
        """The distinct sets of tools that the tasks were shown, and each task's index into them or -1."""
        if condition not in self._readings:
            codes, readings = np.full(len(self._grid.tasks), -1), list[dict[str, Reading]]()
            for design, rows, toolsets in self._plans:
                for named in design.conditions:
                    if named[:2] == condition[:2] and level_name(named.level) == condition.level:
                        codes[rows] = toolsets + len(readings)
                        readings += [_readings(design, named, index) for index in range(len(design.toolsets))]
            self._readings[condition] = codes, readings
        return self._readings[condition]

    @cached_property
    def _plans(self) -> list[tuple[Design, np.ndarray, np.ndarray]]:
        """Each with its tasks' positions and toolsets."""
        return [
            (design, self._grid.rows_of(design), np.array([task.toolset or 0 for task in design.tasks]))
            for design in self._designs
        ]


def _readings(design: Design, condition: Condition, toolset: int) -> dict[str, Reading]:
    level = design.levels.get(condition.level, {})
    texts = dict(design.toolsets[toolset][condition.level])
    added = [texts.pop(tool["name"], None) for tool in level.get("extra", ())]
    readings = {tool: Reading(text) for tool, text in texts.items()}
    if condition.format == "native" and (routed := design.routed.get(condition.model)):
        readings |= {tool: Reading(*parts) for tool, parts in routed[toolset][condition.level].items() if tool in texts}
    return readings | {ALL_TOOLS: Reading(json.dumps([level.get("system", design.system) or "", added]))}
