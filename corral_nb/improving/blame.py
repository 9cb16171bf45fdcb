"""Lay failed trials at the door of a tool or of one argument, and put them into words for a writer."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from corral_nb.improving.search import Outcome, Outcomes
from corral_nb.suites.suite import Suite
from corral_nb.suites.task import Call, call_text, calls_in, value_text
from corral_nb.tools.tool import Tool

LONGEST_QUOTE = 600


class Fault(NamedTuple):
    tool: str
    argument: str | None  # None if the tool was wrongly called or passed over, or the right call is unknown.


def faults_in(outcomes: Outcomes, suite: Suite) -> dict[Fault, list[Outcome]]:
    """Each fault with one failed trial from each task that has it, the commonest first."""
    found: dict[Fault, dict[str, Outcome]] = {}
    for trial in (trial for trials in outcomes.values() for trial in trials if trial.score < 1):
        offered = {tool.name: tool for tool in suite.tools_for(trial.task)}
        vague = [Fault(name, None) for name in offered if name in trial.tools or not trial.tools & offered.keys()]
        for fault in list(_against_target(trial, offered)) or vague:
            found.setdefault(fault, {}).setdefault(trial.task.id, trial)
    return {fault: list(found[fault].values()) for fault in sorted(found, key=lambda fault: -len(found[fault]))}


def scored_by(fault: Fault, outcomes: Outcomes, suite: Suite) -> Outcomes:
    """The trials, with a score of 1 for each that has neither this fault nor a wrong choice of its tool."""

    def score(trial: Outcome) -> float:
        return float(faults_in({"": [trial]}, suite).keys().isdisjoint([fault, Fault(fault.tool, None)]))

    return {task: [Outcome(each.task, score(each), *each[2:]) for each in trials] for task, trials in outcomes.items()}


def _against_target(trial: Outcome, offered: dict[str, Tool]) -> Iterator[Fault]:
    if trial.expected is None:
        return
    for tool in (tool for name, tool in offered.items() if name in trial.tools):
        if len(_calls_of(trial.calls, tool)) != len(_calls_of(trial.expected, tool)):
            yield Fault(tool.name, None)
            continue
        for argument in tool.parameters["properties"]:
            given, right = (_values(calls, tool, argument) for calls in (trial.calls, trial.expected))
            if any(value not in given for value in right):
                yield Fault(tool.name, argument)


def _calls_of(calls: list[Call], tool: Tool) -> list[Call]:
    return [call for call in calls if call.name == tool.name]


def _values(calls: list[Call], tool: Tool, argument: str) -> list[Any]:
    default = tool.parameters["properties"][argument].get("default")
    return [call.arguments.get(argument, default) for call in _calls_of(calls, tool)]


def account_of(trial: Outcome, tool: Tool, argument: str | None) -> str:
    """The request, what the agent did, and what was right."""
    lines = [("Request", _text(trial.task.prompt))]
    if argument and trial.expected:
        given, right = (
            ", ".join(map(value_text, _values(calls, tool, argument))) for calls in (trial.calls, trial.expected)
        )
        lines += [(f"Wrong {argument}", given), (f"Right {argument}", right)]
    else:
        lines += _steps(trial)
        if trial.expected is not None:
            lines.append(("Right calls", "; ".join(map(call_text, trial.expected)) or "none"))
        elif trial.task.target is not None:
            lines.append(("Right answer", _text(trial.task.target)))
    return "\n".join(f"{label}: {text[:LONGEST_QUOTE]}" for label, text in lines)


def _steps(trial: Outcome) -> Iterator[tuple[str, str]]:
    for turn in trial.transcript:
        if turn.get("calls"):
            yield "Called", "; ".join(map(call_text, calls_in([turn])))
        elif "calls" in turn:
            yield "Replied", turn.get("content") or ""
        elif turn["role"] == "tool" and "error" in turn:
            yield "Result", turn["content"]
        elif turn["role"] == "scorer":
            yield "Grader", turn["content"]


def _text(value: Any) -> str:
    return value if isinstance(value, str) else value_text(value)
