"""Rounds of draws as plans: which tasks share their draws, and what each trial is shown."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from corral_nb.ablating.draws import HALF, draw_units, panels_of
from corral_nb.ablating.parts import Parts
from corral_nb.ablating.regression import Mask
from corral_nb.ablating.units import SYSTEM
from corral_nb.results.grid import offered_tools
from corral_nb.store.records import Design, Kind
from corral_nb.study.plan import Plan
from corral_nb.study.study import Study
from corral_nb.suites.suite import Suite
from corral_nb.suites.targets import tools_called
from corral_nb.suites.task import Task
from corral_nb.tools.levels import Variant
from corral_nb.tools.tool import Tool
from corral_nb.tools.toolset import ToolSet

Expected = dict[str, frozenset[str] | None]  # By task id, the tools that its target calls. None if it is no call.


class Draw(Variant):
    """`variants` maps each task's id to what it is shown.

    `number` is part of each reply's key, so two draws are two samples even where they read alike.
    """

    def __init__(self, name: str, number: int | str, variants: Mapping[str, Variant]) -> None:
        super().__init__(next(iter(variants.values())).level, name=name)
        self.number, self.variants = number, dict(variants)

    def for_task(self, task_id: str) -> Variant:
        return self.variants[task_id]

    def repeat_name(self, repeat: int) -> str:
        return f"draw {self.number}, repeat {repeat}"


class Round(NamedTuple):
    """Some draws of some tasks. Each draw is a level of `study`."""

    study: Study
    plan: Plan
    shown: Mask  # Panels x draws x units, in whole blocks.

    @property
    def size(self) -> int:
        return len(self.study.levels) * len(self.study.suite.tasks)


class Drawing:
    """A study's tasks and a level's units, as the arrays that its rounds share. The system message counts as a tool.

    Attributes:
        source: The study that was given.
        panel: The number of each task's panel.
        tool_of: The number of each unit's tool.
        offered: Tasks x tools.
        expected: Tasks x tools: the target calls it.
        names_no_tool: For each task, whether its target is no call.
    """

    def __init__(self, study: Study, parts: Parts, kind: Kind) -> None:
        suite = study.suite
        self.source, self.parts, self._kind = study, parts, kind
        self.level, self.tools, self.units, self.unit = parts.level, parts.tools, parts.units, parts.unit
        expected = {task.id: _expected_tools(task, suite) for task in suite.tasks}
        self._panels = panels_of(expected, _stored_panels(study, expected))
        self._panel_names = sorted(set(self._panels.values()), key=lambda name: (len(name), name))  # 2 before 10.
        positions = {name: position for position, name in enumerate(self._panel_names)}
        self.panel = np.array([positions[name] for name in self._panels.values()])
        numbers = {name: number for number, name in enumerate(parts.owners)}
        self.tool_of = np.array([numbers[part.tool] for part in self.units], int)
        offered = (offered_at(suite.tools_for(task), self.level) for task in suite.tasks)
        self.offered = self.tool_mask([SYSTEM, *(tool.name for tool in tools)] for tools in offered)
        self.expected = self.tool_mask([SYSTEM, *(names or ())] for names in expected.values()) & self.offered
        self.names_no_tool = np.array([names is None for names in expected.values()])

    def tool_mask(self, names: Iterable[Iterable[str]]) -> Mask:
        """A row for each group of names, and a column for each tool."""
        return np.array([[tool in group for tool in self.parts.owners] for group in map(set, names)])

    def round(self, draws: int, *, label: str = "", times: ArrayLike = HALF, tasks: Mask | None = None) -> Round:
        """Rounds with different labels are drawn independently.

        Args:
            times: In how many draws of a block each unit is shown.
            tasks: Which tasks run; by default all.
        """
        seed, unit_tools, prefix = self.source.seed, [part.tool for part in self.units], f"{label} ".lstrip()
        shown = np.stack([draw_units(seed, f"{prefix}{name}", unit_tools, draws, times) for name in self._panel_names])
        chosen = range(len(self.panel)) if tasks is None else np.flatnonzero(tasks)
        panels = {self.source.suite.tasks[task].id: int(self.panel[task]) for task in chosen}
        is_offered = {panel: self.offered[self.panel == panel].any(axis=0) for panel in set(panels.values())}
        levels = []
        for number in range(draws):
            name = f"{prefix}draw {number + 1}"
            variants = {
                panel: self.parts.without(np.flatnonzero(tools[self.tool_of] & ~shown[panel, number]), name=name)
                for panel, tools in is_offered.items()
            }
            levels.append(Draw(name, f"{prefix}{number}", {task: variants[panel] for task, panel in panels.items()}))
        suite = self.source.suite if tasks is None else self.source.suite.select(panels)
        study = self.source.replace(suite=suite, levels=levels, repeats=1, early_stop=None)
        return Round(study, study.plan(self._kind, panels=self._panels), shown)


def require_no_chain(suite: Suite) -> None:
    if not suite.schedule.are_independent:
        raise ValueError("These tasks run in a chain, so one trial's draw would change the next trial's score.")


def offered_at(tools: Iterable[Tool], level: Variant) -> list[Tool]:
    """Less those that the level hides, and with those that it adds, under their real names."""
    toolset = ToolSet(list(tools), level)
    return [tool for tool in toolset.real if tool.name in toolset.offered]


def _expected_tools(task: Task, suite: Suite) -> frozenset[str] | None:
    """None if the target is no call of the task's tools."""
    if (calls := suite.right_calls(task)) is None:
        return None
    names = frozenset(call.name for call in calls)
    return names if names <= {tool.name for tool in suite.tools_for(task)} else None


def _stored_panels(study: Study, expected: Expected) -> list[Mapping[str, str]]:
    """Those of the suite's draws in the study file: first any of these very tasks, and then the latest first."""
    with study.open_file() as store:
        designs = [design for design in map(store.design, store.starts()) if design.suite == study.suite.name]
    stored = [panels for design in designs for panels in _panels_in(design, expected)]
    return sorted(stored, key=lambda panels: list(panels) != list(expected))


def _panels_in(design: Design, expected: Expected) -> Iterator[Mapping[str, str]]:
    if "panels" in design.method:
        yield design.method["panels"]
    elif design.kind == "ablation":  # Before format 4 they went by the order of the tasks.
        called = map(tools_called, (task.target for task in design.tasks), offered_tools(design))
        pairs = zip(design.tasks, called, strict=True)
        yield panels_of({task.id: expected.get(task.id, frozenset(tools) or None) for task, tools in pairs})
