"""Read a tool from a Python object: a function, a `ToolMessage` class or another framework's tool."""

from __future__ import annotations

import dataclasses
import inspect
import re
from collections.abc import Callable, Collection, Iterable
from functools import partial
from typing import Any

from corral_nb.credentials import learn_secrets
from corral_nb.lookup import framework_classes, look_up
from corral_nb.tools.declaration import Declaration
from corral_nb.tools.signature import (
    annotated_types,
    arguments_model,
    describe,
    namespace_of,
    schema_of,
    verbatim_fields,
    visible_parameters,
)
from corral_nb.tools.tool_message import ToolMessage


def each_tool(given: Any) -> Iterable[Any]:
    """The objects in one tool, several, or a suite."""
    if hasattr(given, "all_tools"):
        return given.all_tools
    if isinstance(given, str):
        raise TypeError(
            f"{given!r} is text, not a tool. Read a file with cn.read_tools, or a suite with cn.load_suite."
        )
    return [given] if callable(given) or framework_reader(given) else given


def declare(given: Any, hidden: tuple[str, ...] = (), name: str | None = None) -> Declaration:
    if isinstance(given, Declaration):
        if not hidden and not name:
            return given
        if given.arguments_model is None:
            return _adapted(given, hidden, name)
        given, hidden, name = given.function, (*given.hidden_args, *hidden), name or given.name
    if read := framework_reader(given, hidden):
        return _adapted(read(given), hidden, name)
    if isinstance(given, type) and issubclass(given, ToolMessage):
        return _from_message(given)
    if not callable(given):
        raise TypeError(
            f"{given!r:.200} is no tool. Give a function, a ToolMessage class, a framework's function tool or "
            "cn.Tool.from_schema(...); for an MCP server, cn.mcp_tools(server)."
        )
    return _from_function(given, hidden, name)


def framework_reader(given: Any, hidden: Collection[str] = ()) -> Callable[[Any], Declaration] | None:
    """What reads a framework's tool, or a function that is marked by one or takes its context. Else None."""
    kinds = annotated_types(given) if inspect.isroutine(given) else [type(given)]
    if hasattr(given, "__fastmcp__") or any(map(framework_classes, kinds)):
        return look_up("framework tool")(given, hidden)
    return None


def _adapted(tool: Declaration, hidden: tuple[str, ...], name: str | None) -> Declaration:
    """A tool that a schema describes, under another name or with some of the schema's arguments hidden."""
    _require_parameters(tool.name, hidden, tool.parameter_names)
    parameters = {
        **tool.parameters,
        "properties": {key: node for key, node in tool.parameters["properties"].items() if key not in hidden},
        "required": [key for key in tool.parameters["required"] if key not in hidden],
    }
    hidden = tuple(dict.fromkeys((*tool.hidden_args, *hidden)))
    return dataclasses.replace(tool, name=name or tool.name, parameters=parameters, hidden_args=hidden)


def _require_parameters(name: str, hidden: tuple[str, ...], known: Collection[str]) -> None:
    if unknown := [argument for argument in hidden if argument not in known]:
        raise ValueError(f"{name} has no parameter {unknown[0]!r} to hide. Choose from: {', '.join(known)}.")


def _from_function(function: Any, hidden: tuple[str, ...], name: str | None) -> Declaration:
    own_name, docstring = describe(function)
    name = name or own_name
    if not re.fullmatch(r"[\w.-]+", name):
        raise ValueError(f"A model cannot call a tool named {name!r}. Name it with cn.tool(function, name=...).")
    parameters = inspect.signature(function).parameters
    _require_parameters(name, hidden, parameters)
    secrets = learn_secrets({parameter.name: parameter.default for parameter in parameters.values()})
    model = arguments_model(name, visible_parameters(function, hidden), namespace_of(function))
    bound = tuple(function.keywords) if isinstance(function, partial) else ()
    return Declaration(
        name, docstring, schema_of(model), function, (*hidden, *bound), verbatim_fields(model), model, secrets=secrets
    )


def _from_message(message: type[ToolMessage]) -> Declaration:
    name, purpose = message.declared("request"), message.declared("purpose")
    if not name:
        raise TypeError(f'{message.__name__} has no name. Give it a field such as request: str = "my_tool".')
    schema = schema_of(message)
    schema["properties"] = {
        key: node for key, node in schema["properties"].items() if key not in ("request", "purpose")
    }
    hidden = tuple(parameter.name for parameter in visible_parameters(message.handle)[1:])
    return Declaration(name, purpose, schema, message, hidden, verbatim_fields(message), message)
