"""Read a task's target as the calls that it expects."""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from corral_nb.suites.task import Call, Task
from corral_nb.tools.schemas import json_literal
from corral_nb.tools.tool import Tool

_ARGUMENT_KEYS = ("arguments", "args", "parameters", "input")
_TEXT_OR_CALLED_NAME = re.compile(r"""(?s)("{3}|'{3}|"|')(?:\\.|.)*?\1|(?P<name>\w[\w./:-]*)(?=\s*\()""")


def read_calls(task: Task, tools: Sequence[Tool]) -> list[Call]:
    target = task.target
    try:
        if isinstance(target, str):
            target = json.loads(target) if re.match(r"[\s\[]*\{", target) else _python_calls(target, tools)
        return [_as_call(call) for call in (target if isinstance(target, list | tuple) else [target])]
    except (ValueError, SyntaxError, TypeError, KeyError, AttributeError):
        raise ValueError(
            f"The target of task {task.id!r} is no call of its tools: {task.target!r}. "
            'Write it as {"name": "lookup", "arguments": {"keyword": "tin"}} or as lookup(keyword="tin").'
        ) from None


def _as_call(given: Call | Mapping[str, Any]) -> Call:
    if isinstance(given, Call):
        return given
    given = given.get("function", given)  # As OpenAI nests it.
    arguments = next((given[key] for key in _ARGUMENT_KEYS if key in given), None) or {}
    return Call(given["name"], dict(json.loads(arguments) if isinstance(arguments, str) else arguments))


def _python_calls(text: str, tools: Sequence[Tool]) -> list[Call]:
    # A name such as get-book is no Python, but parses once it is in quotes.
    quoted = _TEXT_OR_CALLED_NAME.sub(lambda match: repr(match["name"]) if match["name"] else match[0], text)
    tree: Any = ast.parse(quoted.strip(), mode="eval").body
    parameters = {tool.name: list(tool.parameters["properties"]) for tool in tools}
    calls = []
    for node in getattr(tree, "elts", [tree]):
        names = parameters[node.func.value][: len(node.args)] if node.args else []
        values = [*zip(names, node.args, strict=True), *((word.arg, word.value) for word in node.keywords)]
        calls.append(Call(node.func.value, {key: json_literal(value) for key, value in values}))
    return calls
