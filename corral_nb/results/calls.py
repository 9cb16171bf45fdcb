"""The calls that trials made, beside those that their tasks expect."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from corral_nb.results.frame import CONDITION, TASK
from corral_nb.results.grid import offered_tools
from corral_nb.results.plan_reader import Origin
from corral_nb.store.records import Condition, Design, TaskRecord
from corral_nb.suites.targets import accepted_answers, stored_calls, tools_called
from corral_nb.suites.task import Call

NO_CALL = "(no call)"


class MadeCall(NamedTuple):
    step: int
    tool: str
    arguments: dict[str, Any]
    error: str | None
    is_lookup: bool  # One that may be made on the way, so it is no wrong call.


class Expected(NamedTuple):
    tools: list[str]  # One for each call.
    calls: list[Call]  # Empty if the target gives a choice of arguments, as BFCL's does.


class CallLog:
    """Reads calls from the transcripts of the study files that these trials came from."""

    def __init__(self, trials: pd.DataFrame, origins: Sequence[Origin], origin_of_trial: pd.Series) -> None:
        self._trials, self._origins, self._origin_of_trial = trials, origins, origin_of_trial
        self._expected = _expected_by_task([origin.design for origin in origins])
        self._is_stored = origin_of_trial >= 0
        tasks = zip(trials["suite"].tolist(), trials["task"].tolist(), strict=True)
        self._can_be_checked = self._is_stored & np.array([task in self._expected for task in tasks], bool)

    @property
    def expects_calls(self) -> bool:
        return bool(self._expected)

    def frame(self) -> pd.DataFrame:
        self._require_transcripts()
        rows = [[*trial, *call] for trial, calls in self._read(self._trials).items() for call in calls]
        trials = self._trials.rename(columns={name: f"metadata_{name}" for name in MadeCall._fields})
        calls = pd.DataFrame(rows, columns=["suite", "key", *MadeCall._fields])
        return trials.merge(calls.astype({"suite": str, "key": str}), on=["suite", "key"])

    def confusion(self, conditions: Sequence[Condition]) -> pd.DataFrame:
        self._require_transcripts()
        if not self.expects_calls:
            raise ValueError("No task's target is a call, so no tool is expected. results.calls has what was called.")
        trials = self._trials[self._can_be_checked].dropna(subset="score")
        made, counts = self._read(trials), {condition: Counter[tuple[str, str]]() for condition in conditions}
        for *names, suite, task, key in trials[[*CONDITION, *TASK, "key"]].itertuples(index=False):
            pairs = _paired(
                self._expected[suite, task].tools, [call.tool for call in made[suite, key] if not call.is_lookup]
            )
            counts[Condition(*names)].update(set(pairs))
        rows = [[*names, *pair, count] for names in conditions for pair, count in sorted(counts[names].items())]
        return pd.DataFrame(rows, columns=[*CONDITION, "expected", "called", "trials"])

    def what_was_wrong(self, chosen: pd.Series) -> pd.Series:
        """For the chosen trials whose calls tell it: no_call, wrong_tool, wrong_argument or missing_argument."""
        trials = self._trials[chosen & self._can_be_checked]
        made = self._read(trials)
        rows = trials[[*TASK, "key"]].itertuples(index=False)
        kinds = [_kind_of_wrong_call(self._expected[suite, task], made[suite, key]) for suite, task, key in rows]
        return pd.Series(kinds, trials.index, dtype=object).dropna()

    def _read(self, trials: pd.DataFrame) -> dict[tuple[str, str], list[MadeCall]]:
        """By suite and key."""
        made = {}
        for index, keys in trials["key"].groupby(self._origin_of_trial[trials.index]):
            origin, distinct = self._origins[index], keys.unique().tolist()
            task_of = dict(zip(keys, trials["task"][keys.index], strict=True))
            for key, trial in zip(distinct, origin.trials(distinct), strict=True):
                expected = self._expected.get((origin.design.suite, task_of[key]))
                lookups = set(origin.design.lookups) - set(expected.tools if expected else ())
                made[origin.design.suite, key] = [
                    MadeCall(number, call["name"], call["arguments"], call.get("error"), call["name"] in lookups)
                    for number, step in enumerate(trial.steps, 1)
                    for call in step["calls"]
                ]
        return made

    def _require_transcripts(self) -> None:
        if not self._is_stored.all():
            raise ValueError("Some of these trials are from an export or a frame, which has no calls. Load the study.")


def _expected_by_task(designs: Sequence[Design]) -> dict[tuple[str, str], Expected]:
    """For each suite and task whose target is calls."""
    expected = {}
    for design in designs:
        for task, offered in zip(design.tasks, offered_tools(design), strict=True):
            calls = expected_calls(design, task, offered)
            tools = [call.name for call in calls]
            tools = tools or [tool for gold in accepted_answers(task.target) for tool in tools_called(gold, offered)]
            if tools or (task.target == [] and design.mode == "first_reply"):
                expected[design.suite, task.id] = Expected(tools, calls)
    return expected


def expected_calls(design: Design, task: TaskRecord, offered: Collection[str]) -> list[Call]:
    """Those of a task's target, with names for the arguments that it gives by position."""
    numbered = stored_calls(task.target, offered)
    if not any("1" in call.arguments for call in numbered):
        return numbered
    parameters = {call.name: _parameters(design, task, call.name) for call in numbered}
    return stored_calls(task.target, offered, parameters) or numbered


def _parameters(design: Design, task: TaskRecord, tool: str) -> list[str]:
    """A tool's real ones, in order. Its text starts with them, as in `## ship(weight, country)`."""
    for level, variant in design.levels.items():
        if text := design.documentation(task.id, level).get(tool):
            shown = text.partition("\n")[0].partition("(")[2].removesuffix(")").split(", ")
            renamed = [(old, new) for old, new in variant.get("rename", {}).items() if old.startswith(f"{tool}.")]
            real = {new: old.removeprefix(f"{tool}.") for old, new in renamed}
            return [real.get(name, name) for name in shown]
    return []


def _paired(expected: list[str], called: list[str]) -> Iterator[tuple[str, str]]:
    """Each right call with itself, then the others in their order."""
    if not expected and not called:
        yield NO_CALL, NO_CALL
    right = Counter(expected) & Counter(called)
    yield from ((tool, tool) for tool in right)
    missed, surplus = Counter(expected) - right, Counter(called) - right
    yield from zip_longest(missed.elements(), surplus.elements(), fillvalue=NO_CALL)


def _kind_of_wrong_call(expected: Expected, made: list[MadeCall]) -> str | None:
    """Why the calls of a trial that fell short are not the expected ones, or None if that cannot be told."""
    made = [call for call in made if not call.is_lookup]
    called = [call.tool for call in made]
    if expected.tools and not called:
        return "no_call"
    if set(called) - set(expected.tools):
        return "wrong_tool"
    if Counter(called) != Counter(expected.tools):
        return None
    if not expected.calls:
        return "wrong_argument"
    given = [Call(call.tool, call.arguments) for call in made]
    unmet = next((call for call in expected.calls if call not in given), None)
    tried = [call for call in given if unmet and call.name == unmet.name and call not in expected.calls]
    if not (unmet and tried):
        return None
    wanted, arguments = unmet.arguments, tried[0].arguments
    agrees = all(arguments[name] == wanted[name] for name in arguments.keys() & wanted.keys())
    return "missing_argument" if agrees and len(arguments) < len(wanted) else "wrong_argument"
