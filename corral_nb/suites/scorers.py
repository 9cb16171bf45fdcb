"""The usual scorers. Each takes an attempt and returns 0 or 1. Case matters in all of them: Co is not CO."""

from __future__ import annotations

import ast
import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from corral_nb.suites.matching import all_matched
from corral_nb.suites.task import Attempt, Call
from corral_nb.tools.schemas import json_literal
from corral_nb.tools.tool import Tool

__all__ = ["contains", "exact", "expected_calls", "number"]

_NUMBER = re.compile(
    r"(?<![\w.^])(?<![A-Za-z^]-)[-+]?(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?"
)


def _targets(attempt: Attempt) -> list[str]:
    target = attempt.task.target
    targets = [str(each).strip() for each in (target if isinstance(target, list | tuple) else [target])]
    if target is None or not targets or not all(targets):
        raise ValueError(f"Task {attempt.task.id!r} has no target to compare with. Give it one.")
    return targets


def exact(attempt: Attempt) -> float:
    """The answer is the target, or one of a list of targets, apart from white space around it."""
    return float(attempt.answer.strip() in _targets(attempt))


def contains(attempt: Attempt) -> float:
    """The answer holds the target, or one of a list, as a whole: 42 is not in 142, 42.5 or -42."""
    for target in _targets(attempt):
        before = (
            r"(?<!\w)(?<!\d[.,])(?<!\.)(?<!(?<!\w)[-\u2212])"
            if target[0].isdigit()
            else r"(?<!\w)" * target[0].isalnum()
        )
        after = r"(?!\w|[.,]\d)" if target[-1].isdigit() else r"(?!\w)" * target[-1].isalnum()
        if re.search(before + re.escape(target) + after, attempt.answer):
            return 1.0
    return 0.0


def number(*, tolerance: float = 0.0, relative: float = 1e-9) -> Callable[[Attempt], float]:
    """A scorer: the last number in the answer is within `tolerance`, or the share `relative`, of the target."""

    def last_number_is_close(attempt: Attempt) -> float:
        targets = [float(target) for target in _targets(attempt)]
        given = [float(found.replace(",", "")) for found in _NUMBER.findall(attempt.answer.replace("\u2212", "-"))]
        slack = tolerance * (1 + 1e-9)  # 1.1 - 1.0 is a hair over 0.1.
        return float(any(math.isclose(last, target, abs_tol=slack, rel_tol=relative)
                         for last in given[-1:] for target in targets))  # fmt: skip

    return last_number_is_close


def expected_calls(attempt: Attempt) -> float:
    """The calls are the target's, in any order, and there are no others. Giving a default equals leaving it out.

    The target is `{"name": ..., "arguments": {...}}`, a list of them (empty for no call), or text:
    that as JSON, or calls as in Python, such as `lookup(keyword="tin")`.
    """
    tools = {tool.name: tool for tool in attempt.tools}

    def filled(call: Call) -> Any:
        properties = tools[call.name].parameters["properties"] if call.name in tools else {}
        defaults = {name: node["default"] for name, node in properties.items() if "default" in node}
        return [call.name, {**defaults, **call.arguments}]

    expected = _read_calls(attempt.task.target, tools, attempt.task.id)
    return float(all_matched([filled(call) for call in attempt.calls], [filled(call) for call in expected], _same))


def _same(given: Any, expected: Any) -> bool:
    if isinstance(given, dict) and isinstance(expected, dict):
        return given.keys() == expected.keys() and all(_same(given[key], expected[key]) for key in given)
    if isinstance(given, list | tuple) and isinstance(expected, list | tuple):
        return len(given) == len(expected) and all(map(_same, given, expected))
    return isinstance(given, bool) == isinstance(expected, bool) and bool(given == expected)


def _read_calls(target: Any, tools: Mapping[str, Tool], task: str) -> Sequence[Call]:
    try:
        if isinstance(target, str):
            target = json.loads(target) if re.match(r"[\s\[]*\{", target) else _python_calls(target, tools)
        calls = target if isinstance(target, list | tuple) else [target]
        return [
            call if isinstance(call, Call) else Call(call["name"], dict(call.get("arguments", {}))) for call in calls
        ]
    except (ValueError, SyntaxError, TypeError, KeyError, AttributeError):
        raise ValueError(
            f"The target of task {task!r} is no call: {target!r}. "
            'Write it as {"name": "lookup", "arguments": {"keyword": "tin"}} or as lookup(keyword="tin").'
        ) from None


def _python_calls(text: str, tools: Mapping[str, Tool]) -> list[Call]:
    tree: Any = ast.parse(text.strip(), mode="eval").body
    calls = []
    for node in getattr(tree, "elts", [tree]):
        name = ast.unparse(node.func)
        names = list(tools[name].parameters["properties"])[: len(node.args)] if node.args else []
        values = [*zip(names, node.args, strict=True), *((word.arg, word.value) for word in node.keywords)]
        calls.append(Call(name, {key: json_literal(value) for key, value in values}))
    return calls
