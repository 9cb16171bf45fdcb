"""Blame each failed trial on a tool or on one argument, and describe it for a writer."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from corral_nb.improving.scored_trials import ScoredTrial, TrialsByTask
from corral_nb.suites.suite import Suite
from corral_nb.suites.task import Call, call_text, request_in, value_text
from corral_nb.tools.tool import Tool

LONGEST_QUOTE = 600


class Fault(NamedTuple):
    tool: str
    argument: str | None  # None if the tool was wrongly called or passed over, or the right call is unknown.


def find_faults(by_task: TrialsByTask, suite: Suite) -> dict[Fault, list[ScoredTrial]]:
    """Each fault with one failed trial from each task that has it, the commonest first."""
    failures: dict[Fault, dict[str, ScoredTrial]] = {}
    for task_id, trials in by_task.items():
        for trial in trials:
            for fault in _faults_of(trial, suite):
                failures.setdefault(fault, {}).setdefault(task_id, trial)
    commonest_first = sorted(failures, key=lambda fault: -len(failures[fault]))
    return {fault: list(failures[fault].values()) for fault in commonest_first}


def scored_by(fault: Fault, by_task: TrialsByTask, suite: Suite) -> TrialsByTask:
    """The trials, with a score of 1 for each that has neither this fault nor a wrong choice of its tool."""

    def rescored(trial: ScoredTrial) -> ScoredTrial:
        faults = _faults_of(trial, suite)
        return trial._replace(score=0 if fault in faults or Fault(fault.tool, None) in faults else 1)

    return {task_id: [rescored(trial) for trial in trials] for task_id, trials in by_task.items()}


def _faults_of(trial: ScoredTrial, suite: Suite) -> list[Fault]:
    """Where the target does not show the fault, it lies with the tools that were used, or else with all."""
    if trial.score >= 1:
        return []
    offered = list(suite.tools_for(trial.task))
    used = [tool for tool in offered if tool.name in trial.tools]
    return list(_against_target(trial, used)) or [Fault(tool.name, None) for tool in used or offered]


def _against_target(trial: ScoredTrial, used: list[Tool]) -> Iterator[Fault]:
    if trial.expected is None:
        return
    for tool in used:
        if len(_calls_of(trial.calls, tool)) != len(_calls_of(trial.expected, tool)):
            yield Fault(tool.name, None)
            continue
        for argument in tool.parameters["properties"]:
            given, right = _values(trial.calls, tool, argument), _values(trial.expected, tool, argument)
            if any(value not in given for value in right):
                yield Fault(tool.name, argument)


def _calls_of(calls: list[Call], tool: Tool) -> list[Call]:
    return [call for call in calls if call.name == tool.name]


def _values(calls: list[Call], tool: Tool, argument: str) -> list[Any]:
    default = tool.parameters["properties"][argument].get("default")
    return [call.arguments.get(argument, default) for call in _calls_of(calls, tool)]


def describe_failure(trial: ScoredTrial, tool: Tool, argument: str | None) -> str:
    """The request, what the agent did, and what was right."""
    lines = [("Request", request_in(trial.task.messages))]
    if argument and trial.expected:
        for label, calls in (("Wrong", trial.calls), ("Right", trial.expected)):
            lines.append((f"{label} {argument}", ", ".join(map(value_text, _values(calls, tool, argument)))))
    else:
        lines += _steps(trial)
        if trial.expected is not None:
            lines.append(("Right calls", "; ".join(map(call_text, trial.expected)) or "none"))
        elif trial.task.target is not None:
            lines.append(("Right answer", _text(trial.task.target)))
    return "\n".join(f"{label}: {text[:LONGEST_QUOTE]}" for label, text in lines)


def _steps(trial: ScoredTrial) -> Iterator[tuple[str, str]]:
    labels = {"reply": "Replied", "result": "Result", "reason": "Grader"}
    for turn in trial.transcript.turns:
        if turn.calls:
            yield "Called", "; ".join(map(call_text, turn.calls))
        elif turn.kind in labels:
            yield labels[turn.kind], turn.text


def _text(value: Any) -> str:
    return value if isinstance(value, str) else value_text(value)
