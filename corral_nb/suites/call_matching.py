"""Compare calls with expected calls, and with the tools that they call."""

from __future__ import annotations

import dataclasses
import functools
import json
from collections.abc import Callable, Sequence
from typing import Any

from corral_nb.suites.task import Call
from corral_nb.tools.schemas import Schema, map_children, transform
from corral_nb.tools.tool import BadArguments, Tool


def all_matched(given: Sequence[Any], expected: Sequence[Any], fits: Callable[[Any, Any], bool]) -> bool:
    """Whether a one-to-one pairing exists. Taking the first fit for each can miss one, so this backtracks."""
    partner: dict[int, int] = {}

    def place(index: int, tried: set[int]) -> bool:
        for slot, wanted in enumerate(expected):
            if slot not in tried and fits(given[index], wanted):
                tried.add(slot)
                if slot not in partner or place(partner[slot], tried):
                    partner[slot] = index
                    return True
        return False

    return len(given) == len(expected) and all(place(index, set()) for index in range(len(given)))


def misfit(calls: Sequence[Call], tools: Sequence[Tool], *, is_logged: bool = False) -> str | None:
    """Why no right reply could make these calls, as the end of a sentence. None if one could.

    A field that an inner object does not list is a slip in a target that someone typed. In a log it is what happened.
    """
    named = {tool.name: tool for tool in tools}
    for call in calls:
        if call.name not in named:
            return f"calls {call.name!r}, a tool that is not offered (choose from: {', '.join(named)})"
        tool = _with_open_objects(named[call.name]) if is_logged else named[call.name]
        required = tool.parameters["required"]
        arguments = without_defaults(call, tools).arguments  # A default, such as None, need not fit its own type.
        arguments |= {name: value for name, value in call.arguments.items() if name in required}
        try:
            tool.check(json.loads(json.dumps(arguments, default=lambda numpy_value: numpy_value.tolist())))
        except BadArguments as error:
            return f"does not fit {call.name} ({error})"
        except AttributeError:
            return f"does not fit {call.name} (an argument is no JSON value)"
    return None


@functools.lru_cache(maxsize=1024)
def _with_open_objects(tool: Tool) -> Tool:
    def opened(node: Schema) -> Schema:
        return {"additionalProperties": True, **node} if "properties" in node else node

    parameters = map_children(tool.parameters, lambda place, child: transform(child, opened))
    return dataclasses.replace(tool, parameters=parameters)


def without_defaults(call: Call, tools: Sequence[Tool]) -> Call:
    properties: Any = next((tool.parameters["properties"] for tool in tools if tool.name == call.name), {})
    defaults = {
        name: node["default"] for name, node in properties.items() if isinstance(node, dict) and "default" in node
    }
    given = {name: value for name, value in call.arguments.items() if not same_value(value, defaults.get(name, ...))}
    return Call(call.name, given)


def same_value(given: Any, expected: Any) -> bool:
    if isinstance(given, dict) and isinstance(expected, dict):
        return given.keys() == expected.keys() and all(same_value(given[key], expected[key]) for key in given)
    if isinstance(given, list | tuple) and isinstance(expected, list | tuple):
        return len(given) == len(expected) and all(map(same_value, given, expected))
    return isinstance(given, bool) == isinstance(expected, bool) and bool(given == expected)
