"""Take a level out of a study: the tools with its prose, for any framework."""

from __future__ import annotations

import inspect
import json
from collections.abc import Callable
from typing import Annotated, Any

import pydantic

from corral_nb.tools.levels import Level, ToolVerbosity, Variant, as_variant
from corral_nb.tools.prose import as_shown, check_replacement
from corral_nb.tools.renaming import Renames
from corral_nb.tools.render import render_schema
from corral_nb.tools.schemas import Schema, walk
from corral_nb.tools.signature import underlying
from corral_nb.tools.tags import find_tags
from corral_nb.tools.tool import Tool, as_tools
from corral_nb.tools.toolset import ToolSet, check_names

_OMITTED = object()


def export(tools: Any, level: Level) -> list[Any]:
    """The tools with the prose of a level or variant, and no tags. The originals are left alone.

    A Python function gives a function that calls it. Any other tool gives a schema: name, description and parameters.
    """
    variant, given = as_variant(level), as_tools(tools)
    check_names(variant, given)
    for tool in given:
        check_replacement(tool, variant)
    toolset, exported = ToolSet(given, variant), list[Any]()
    for real in toolset.real:
        if real.name in toolset.offered:
            schema = _schema(real, variant, toolset.renames)
            exported.append(_function(toolset.offered[real.name], schema) if _is_function(real) else schema)
    return exported


def _is_function(tool: Tool) -> bool:
    return tool.arguments_model is not None and not tool.message_class


def _schema(tool: Tool, variant: Variant, renames: Renames | None) -> Schema:
    level = variant.for_tool(tool.name)
    if level.verbosity == ToolVerbosity.FULL and _is_function(tool) and as_shown(tool, variant).doc.entries:
        # FastMCP cuts a docstring at `Args:`. Laid out as the other levels are, it has the same prose and no such list.
        level = level._replace(verbosity=ToolVerbosity.COMPREHENSIVE)
    schema = render_schema(tool, level)
    schema = json.loads(json.dumps(renames.in_schema(tool.name, schema) if renames else schema))  # As plain strings.
    if level.verbosity == ToolVerbosity.FULL:  # No other level shows tags.
        for node in (schema, *(node for _, node in walk(schema["parameters"]))):
            if "description" in node:
                node["description"] = _without_tags(node["description"])
    return schema


def _without_tags(text: str) -> str:
    for tag in reversed(find_tags(text)[0]):
        before, after = text[: tag.start], text[tag.end :]
        if tag.closes:
            before = before.rstrip(" ")
        else:
            after = after.lstrip(" ")
        stood_alone = before.rstrip(" ").endswith("\n") and after.startswith("\n")
        if stood_alone:
            before, after = before.rstrip(" "), after[1:]
        text = before + (" " if before[-1:].strip() and after[:1].isalnum() else "") + after
    return text.strip()


def _function(tool: Tool, schema: Schema) -> Callable[..., Any]:
    """Its annotations give each argument's schema as it was tested, and its call converts them as a trial does."""
    if tool.required_hidden_args:
        name = tool.required_hidden_args[0]
        raise ValueError(
            f"A framework would show the model {tool.name}'s hidden argument {name}. "
            f"Bind it first, and export functools.partial({tool.name}, {name}=...)."
        )
    if any("$ref" in node for _, node in walk(schema["parameters"])):
        raise ValueError(
            f"{tool.name} takes a recursive type, whose prose no annotation can replace. "
            f"Give your framework the schema cn.tool({tool.name}).schema(level) instead."
        )
    signature = _signature(schema["parameters"])

    def call(*args: Any, **kwargs: Any) -> Any:
        given = signature.bind(*args, **kwargs).arguments
        return tool.bind({name: value for name, value in given.items() if value is not _OMITTED}, {})()

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        return await call(*args, **kwargs)

    function: Any = call_async if inspect.iscoroutinefunction(underlying(tool.function)) else call
    function.__name__ = function.__qualname__ = tool.name
    function.__doc__ = f"\n{schema['description']}"  # On a line of its own, the first line stops any dedenting.
    function.__signature__ = signature
    function.__annotations__ = {name: parameter.annotation for name, parameter in signature.parameters.items()}
    return function


def _signature(schema: Schema) -> inspect.Signature:
    parameters = []
    kind: Any = inspect.Parameter.POSITIONAL_OR_KEYWORD
    follows_optional = False
    for name, node in schema["properties"].items():
        is_required = name in schema["required"]
        if is_required and follows_optional:
            kind = inspect.Parameter.KEYWORD_ONLY
        follows_optional |= not is_required
        # The function's own default applies. The schema has only its JSON form, if that.
        default = inspect.Parameter.empty if is_required else pydantic.Field(default_factory=lambda: _OMITTED)
        annotation = Annotated[Any, pydantic.WithJsonSchema(node)]
        parameters.append(inspect.Parameter(name, kind, default=default, annotation=annotation))
    return inspect.Signature(parameters)
