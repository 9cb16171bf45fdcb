"""Read a task's target: as the answers that it accepts, or as the calls that it expects."""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from corral_nb.suites.task import Call, Task
from corral_nb.tools.schemas import json_literal
from corral_nb.tools.tool import Tool

_ARGUMENT_KEYS = ("arguments", "args", "kwargs", "parameters", "params", "input", "tool_input")
_KEYS_BESIDE_A_CALL = {"name", "id", "call_id", "type", "index"}
_UNREADABLE = (ValueError, SyntaxError, TypeError, KeyError, AttributeError, RecursionError, MemoryError)
_TEXT_OR_CALLED_NAME = re.compile(r"""(?s)("{3}|'{3}|"|')(?:\\.|.)*?\1|(?P<name>\w[\w./:-]*)(?=\s*\()""")


def accepted_answers(target: Any) -> list[Any]:
    """A target is one answer, or a collection of answers that are all right."""
    target = target.tolist() if hasattr(target, "tolist") else target
    return list(target) if isinstance(target, list | tuple | set | frozenset) else [target]


def read_calls(task: Task, tools: Sequence[Tool]) -> list[Call]:
    """The calls that a task expects, or ValueError."""
    try:
        return _calls(task.target, {tool.name: list(tool.parameters["properties"]) for tool in tools})
    except _UNREADABLE:
        raise ValueError(
            f"The target of task {task.id!r} is no call of its tools: {task.target!r}. "
            'Write it as {"name": "lookup", "arguments": {"keyword": "tin"}} or as lookup(keyword="tin").'
        ) from None


def stored_calls(
    target: Any, offered: Collection[str], parameters: Mapping[str, list[str]] | None = None
) -> list[Call]:
    """The calls in a target from a study file, or none if it is something else.

    Without the tools' `parameters`, an argument that is given by position is named by its number.
    """
    try:
        calls = _calls(target, parameters)
    except _UNREADABLE:
        return []
    return calls if all(call.name in offered for call in calls) else []


def tools_called(target: Any, offered: Collection[str]) -> set[str]:
    """The offered tools that a stored target calls. BFCL's has each as a key, with dots where we show underscores."""
    keys = {str(key) for gold in accepted_answers(target) if isinstance(gold, Mapping) for key in gold}
    by_key = {name for key in keys for name in (key, key.replace(".", "_")) if name in offered}
    return {call.name for call in stored_calls(target, offered)} or by_key


def _calls(target: Any, parameters: Mapping[str, list[str]] | None) -> list[Call]:
    if isinstance(target, str):
        target = json.loads(target) if re.match(r"[\s\[]*\{", target) else _python_calls(target, parameters)
    return [_as_call(call) for call in (target if isinstance(target, list | tuple) else [target])]


def _as_call(given: Call | Mapping[str, Any]) -> Call:
    if isinstance(given, Call):
        return given
    given = given.get("function", given)  # As OpenAI nests it.
    key = next((key for key in _ARGUMENT_KEYS if key in given), None)
    if key is None and given.keys() - _KEYS_BESIDE_A_CALL:
        raise ValueError("The other keys may hold its arguments.")
    arguments = (given[key] if key else None) or {}
    if not isinstance(given["name"], str):
        raise TypeError("A tool's name is text.")
    return Call(given["name"], dict(json.loads(arguments) if isinstance(arguments, str) else arguments))


def _python_calls(text: str, parameters: Mapping[str, list[str]] | None) -> list[Call]:
    # A name such as get-book is no Python, but parses once it is in quotes.
    quoted = _TEXT_OR_CALLED_NAME.sub(lambda match: repr(match["name"]) if match["name"] else match[0], text)
    tree: Any = ast.parse(quoted.strip(), mode="eval").body
    calls = []
    for node in getattr(tree, "elts", [tree]):
        name = node.func.value
        if not isinstance(name, str):
            raise TypeError("Only a name can be called.")
        arguments = {word.arg: word.value for word in node.keywords}
        names = [str(number + 1) for number in range(len(node.args))]
        if node.args and parameters is not None:
            names = parameters[name][: len(node.args)]
        arguments = dict(zip(names, node.args, strict=True)) | arguments
        calls.append(Call(name, {key: json_literal(value) for key, value in arguments.items()}))
    return calls
