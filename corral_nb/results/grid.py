"""Trials laid out by task and condition. A task is a suite and an id, and a group's tasks count as one."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from corral_nb.results.frame import COLUMNS, CONDITION, TASK, UNKNOWN, in_order, level_name
from corral_nb.results.stats import Paired
from corral_nb.store.records import Condition, Design
from corral_nb.suites.targets import tools_called

PerTask = dict[Condition, np.ndarray]  # For each condition, a value for each task.


class Grid:
    """Every planned task and condition has its place, with or without trials."""

    def __init__(self, trials: pd.DataFrame, designs: Sequence[Design]) -> None:
        self.trials, self._designs = trials, designs
        conditions, condition_codes = _coded(trials[CONDITION], [_conditions_of(design) for design in designs])
        self.tasks, self._rows = _coded(trials[TASK], [_tasks_of(design) for design in designs])
        self.as_given = [Condition(*names) for names in conditions]
        self.conditions = in_order(self.as_given)
        columns = {condition: column for column, condition in enumerate(self.conditions)}
        starts = np.array([columns[condition] * len(self.tasks) for condition in self.as_given], int)
        self._cells = starts[condition_codes] + self._rows

    def count(self, chosen: pd.Series) -> PerTask:
        """How many of the chosen trials each cell has."""
        return self._by_condition(self._sum(chosen.to_numpy(float)))

    def mean(self, values: pd.Series) -> PerTask:
        """The mean of each cell's repeats, or NaN if none has a value."""
        numbers = values.to_numpy(float, na_value=math.nan)
        with np.errstate(invalid="ignore"):
            return self._by_condition(self._sum(np.nan_to_num(numbers)) / self._sum(~np.isnan(numbers)))

    def overall_mean(self, values: pd.Series, tasks: Any = slice(None)) -> dict[Condition, float]:
        """The mean over each condition's trials on the tasks at these positions, or NaN if none has a value."""
        totals, counts = self.count(values.astype(float).fillna(0)), self.count(values.notna())
        with np.errstate(invalid="ignore"):
            return {name: totals[name][tasks].sum() / counts[name][tasks].sum() for name in self.conditions}

    @cached_property
    def group_of_task(self) -> np.ndarray:
        """A number for each task. Groups that share a task, as those of joined files may, are one."""
        given = self.trials["group"].notna().to_numpy()
        links = set(zip(self._rows[given].tolist(), self.trials["group"][given].tolist(), strict=True))
        for design in self._designs:
            if any(task.group is not None for task in design.tasks):
                pairs = zip(self.rows_of(design).tolist(), design.tasks, strict=True)
                links |= {(row, task.group) for row, task in pairs if task.group is not None}
        if not links:
            return np.arange(len(self.tasks))
        from scipy.sparse import coo_array, csgraph

        first_rows: dict[tuple[str, str], int] = {}
        edges = [(row, first_rows.setdefault((self.tasks[row][0], group), row)) for row, group in links]
        graph = coo_array((np.ones(len(edges)), np.transpose(edges)), shape=(len(self.tasks), len(self.tasks)))
        return csgraph.connected_components(graph, directed=False)[1]

    @cached_property
    def has_groups(self) -> bool:
        return len(np.unique(self.group_of_task)) < len(self.tasks)

    @property
    def unit(self) -> str:
        """What intervals take for their sample."""
        return "group" if self.has_groups else "task"

    def by_group(self, values: np.ndarray, tasks: Any = slice(None)) -> np.ndarray:
        """From a value for each task at these positions, each group's mean. It is NaN for a group that has none."""
        if not self.has_groups:
            return values
        groups = self.group_of_task[tasks]
        with np.errstate(invalid="ignore"):
            return np.bincount(groups, np.nan_to_num(values)) / np.bincount(groups, ~np.isnan(values))

    def paired(self, first: np.ndarray, second: np.ndarray) -> Paired:
        """The test of one score less another: paired on tasks, and with the groups as its sample."""
        return Paired.of(self.by_group(first - second))

    def is_in(self, condition: Condition) -> np.ndarray:
        """For each trial, whether it is this condition's."""
        return self._cells // len(self.tasks) == self.conditions.index(condition)

    def of_trials(self, values: PerTask) -> np.ndarray:
        """For each trial, the value of its cell."""
        return np.concatenate([values[condition] for condition in self.conditions])[self._cells]

    @cached_property
    def scores(self) -> PerTask:
        return self.mean(self.trials["score"])

    @cached_property
    def finished(self) -> PerTask:
        return self._by_condition(self._sum(np.ones(len(self._cells))))

    def rows_of(self, design: Design) -> np.ndarray:
        """The positions of a plan's tasks."""
        rows = {task: row for row, task in enumerate(self.tasks)}
        return np.array([rows[task] for task in _tasks_of(design)], int)

    def planned(self, design: Design) -> PerTask:
        """The trials that a plan has in each cell."""
        repeats = np.zeros(len(self.tasks))
        repeats[self.rows_of(design)] = design.repeats
        return dict.fromkeys(_conditions_of(design), repeats)

    def missing(self, plans: Iterable[PerTask]) -> pd.Series:
        """By suite, how many of these plans' trials have not finished. One that several plans want counts once."""
        wanted = dict(self.finished)
        for plan in plans:
            wanted.update({condition: np.maximum(wanted[condition], plan[condition]) for condition in plan})
        by_task = sum((wanted[condition] - self.finished[condition] for condition in wanted), np.zeros(len(self.tasks)))
        return pd.Series(by_task, [suite for suite, _ in self.tasks]).groupby(level=0).sum()

    def originals(self, tasks: Any = slice(None)) -> dict[Condition, Condition]:
        """For each condition, the first that has the very same trials on these tasks."""
        first: dict[bytes, Condition] = {}
        originals = {}
        for condition, digests in self._digests.items():
            is_known = digests[tasks].any()
            originals[condition] = first.setdefault(digests[tasks].tobytes(), condition) if is_known else condition
        return originals

    def subsets(self, name: str) -> dict[str, np.ndarray]:
        """For each value of something that describes tasks, the positions of the tasks that have it."""
        rows: dict[Any, list[int]] = {}
        for row, value in self.tools_needed() if name == "tool" else self._values(name):
            rows.setdefault(value, []).append(row)
        if not rows:
            raise ValueError(f'No task names its {name}. Give each one metadata={{"{name}": ...}}.')
        subsets = {str(value): np.array(rows[value]) for value in sorted(rows)}
        if len(rest := np.setdiff1d(self._rows, np.concatenate(list(subsets.values())))):
            subsets[UNKNOWN] = np.union1d(rest, subsets.get(UNKNOWN, rest))
        return subsets

    def tools_needed(self) -> Iterator[tuple[int, str]]:
        """Tasks' positions, each with its metadata's tool; or else with those its target calls, or its only one."""
        if "tool" in self.trials:
            return self._values("tool")
        found = set()
        for design in self._designs:
            for row, task, offered in zip(self.rows_of(design), design.tasks, offered_tools(design), strict=True):
                tools = offered if len(offered) == 1 else tools_called(task.target, offered)
                found |= {(row, tool) for tool in tools}
        return iter(sorted(found))

    def _values(self, name: str) -> Iterator[tuple[int, Any]]:
        choices = list(dict.fromkeys(["suite", "tool", *self.trials.columns.drop(COLUMNS)]))
        if f"metadata_{name}" in choices:
            name = f"metadata_{name}"
        if name not in choices:
            raise ValueError(f"within takes what describes a task, not {name!r}. Choose from: {', '.join(choices)}.")
        values = pd.DataFrame({"row": self._rows, "value": self.trials[name].array}).dropna().drop_duplicates()
        if (again := values["row"].duplicated()).any():
            _, task = self.tasks[values["row"][again].iloc[0]]
            raise ValueError(f"The trials of task {task!r} differ in {name}. within needs one value for each task.")
        return zip(values["row"], values["value"], strict=True)

    @cached_property
    def _digests(self) -> PerTask:
        """A digest of each cell's trials. Without keys, no two conditions can be told to share them."""
        keys, _ = pd.factorize(self.trials["key"])
        trials = pd.DataFrame({"key": np.where(keys < 0, -1 - self._cells, keys), "score": self.trials["score"]})
        digests = np.zeros(len(self.conditions) * len(self.tasks), np.uint64)
        np.add.at(digests, self._cells, pd.util.hash_pandas_object(trials, index=False).to_numpy())
        return self._by_condition(digests)

    def _sum(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self._cells, values, len(self.conditions) * len(self.tasks))

    def _by_condition(self, cells: np.ndarray) -> PerTask:
        return dict(zip(self.conditions, cells.reshape(len(self.conditions), len(self.tasks)), strict=True))


def offered_tools(design: Design) -> list[set[str]]:
    """For each task, the tools that it is offered at any level, or that a variant hides."""
    hidden = {tool for level in design.levels.values() for tool in level.get("hide") or ()}
    toolsets = [{tool for texts in toolset.values() for tool in texts} | hidden for toolset in design.toolsets]
    return [set() if task.toolset is None else toolsets[task.toolset] for task in design.tasks]


def _coded(names: pd.DataFrame, plans: Sequence[Sequence[Any]]) -> tuple[list[Any], np.ndarray]:
    """The distinct rows, those of the plans first, and each row's position among them."""
    codes = {row: code for code, row in enumerate(dict.fromkeys(chain(*plans)))}
    groups = names.groupby(list(names), sort=False).ngroup()
    distinct = names[~groups.duplicated()].itertuples(index=False, name=None)
    positions = np.array([codes.setdefault(row, len(codes)) for row in distinct], int)
    return list(codes), positions[groups.to_numpy()]


def _conditions_of(design: Design) -> list[Condition]:
    return [condition._replace(level=level_name(condition.level)) for condition in design.conditions]


def _tasks_of(design: Design) -> list[tuple[str, str]]:
    return [(design.suite, task.id) for task in design.tasks]
