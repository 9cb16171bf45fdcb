"""Read and run the tools of LangChain, FastMCP, pydantic-ai, OpenAI Agents and smolagents.

A framework is imported only once one of its objects has been met. Each gives the schema that it would send itself.
"""

from __future__ import annotations

import asyncio
import contextlib
import copy
import dataclasses
import inspect
import json
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator
from functools import partial
from typing import Any

from corral_nb.lookup import framework_classes
from corral_nb.tools.adapters.json_schema import declare_schema
from corral_nb.tools.content_blocks import readable
from corral_nb.tools.declaration import Declaration
from corral_nb.tools.outage import Outage
from corral_nb.tools.schemas import Schema, transform
from corral_nb.tools.signature import annotated_types

_CALL_ID = "call_0"


def _declare(
    tool: Any, parameters: Schema, run: Callable[..., Any], *, needs: Collection[str] = (), takes: Collection[str] = ()
) -> Declaration:
    """`run` takes any argument by name. A setup must give the hidden arguments `needs`, and may give `takes`."""
    kind = inspect.Parameter
    hidden = [kind(name, kind.KEYWORD_ONLY, default=kind.empty if name in needs else None) for name in (*needs, *takes)]
    vars(run)["__signature__"] = inspect.Signature([*hidden, kind("_arguments", kind.VAR_KEYWORD)])
    declared = declare_schema({"name": tool.name, "description": tool.description, "parameters": parameters}, run)
    return dataclasses.replace(declared, has_final_schema=True)


def _langchain(tool: Any) -> Declaration:
    from langchain_core.tools import InjectedToolCallId
    from langchain_core.utils.function_calling import convert_to_openai_tool
    from langchain_core.utils.pydantic import get_fields

    parameters = convert_to_openai_tool(tool)["function"]["parameters"]
    fields = get_fields(tool.args_schema) if isinstance(tool.args_schema, type) else {}
    injected = {
        name: field
        for name, field in fields.items()
        if not {name, field.alias} & parameters.get("properties", {}).keys()
        and not any(mark is InjectedToolCallId or isinstance(mark, InjectedToolCallId) for mark in field.metadata)
    }

    async def run_async(call: dict[str, Any]) -> Any:
        return readable(await tool.ainvoke(call))

    def run(**arguments: Any) -> Any:
        call = {"type": "tool_call", "id": _CALL_ID, "name": tool.name, "args": arguments}
        try:
            return readable(tool.invoke(call))
        except NotImplementedError:  # How LangChain says that a tool is only async.
            return run_async(call)

    needs = [name for name, field in injected.items() if field.is_required()]
    return _declare(tool, parameters, run, needs=needs, takes=[name for name in injected if name not in needs])


def _fastmcp(given: Any) -> Declaration:
    import fastmcp

    tool = fastmcp.FastMCP("tools").add_tool(given)

    async def ignore(message: Any) -> None:
        pass

    async def run(**arguments: Any) -> str:
        server = fastmcp.FastMCP("tools")
        client = fastmcp.Client(server, log_handler=ignore)
        return readable(await _within_request(server, client, lambda context: tool.run(arguments), fastmcp.Context))

    return _declare(tool, tool.parameters, run)


def _mcp_sdk(function: Any) -> Declaration:
    """A function for the MCP SDK's own server, which was once called FastMCP too."""
    import mcp
    from mcp.server.mcpserver import Context, MCPServer
    from mcp.server.mcpserver.tools import Tool

    tool = Tool.from_function(function)

    async def run(**arguments: Any) -> Any:
        server = MCPServer("tools", log_level=None)  # A level would configure the logging of the whole process.
        try:
            return await _within_request(server, mcp.Client(server), partial(tool.run, arguments), Context)
        except Exception as error:
            raise error.__cause__ or error from None

    return _declare(tool, tool.parameters, run)


async def _within_request(server: Any, client: Any, call: Callable[[Any], Awaitable[Any]], context_type: type) -> Any:
    """An MCP context works only within a request. The outcome goes around the server, which would mask an error."""
    outcome = asyncio.get_running_loop().create_future()

    async def relay(context: Any) -> None:
        try:
            outcome.set_result(await call(context))
        except Exception as error:
            outcome.set_exception(error)

    relay.__annotations__ = {"context": context_type}
    server.add_tool(relay)
    async with client:
        await client.call_tool("relay", {})
    return outcome.result()


def _pydantic_ai(given: Any) -> Declaration:
    from pydantic_ai import RunContext, Tool
    from pydantic_ai.models.test import TestModel
    from pydantic_ai.usage import RunUsage

    tool = given if isinstance(given, Tool) else Tool(given)
    schema = tool.function_schema
    key = _free_name("deps", schema.json_schema)

    async def run(**arguments: Any) -> Any:
        deps = arguments.pop(key, None)
        context = RunContext(deps=deps, model=TestModel(), usage=RunUsage(), tool_name=tool.name, tool_call_id=_CALL_ID)
        with _blaming_the_setup(tool.name, key, is_missing=schema.takes_ctx and deps is None):
            return await schema.call(schema.validator.validate_python(arguments), context)

    return _declare(tool, schema.json_schema, run, takes=[key] if schema.takes_ctx else [])


def _openai_agents(given: Any) -> Declaration:
    from agents import tool as sdk
    from agents.tool_context import ToolContext

    tool = copy.copy(given) if isinstance(given, sdk.FunctionTool) else sdk.function_tool(given)
    # By default a failure comes back as an ordinary result, which would hide errors and outages from the study.
    if sdk.resolve_function_tool_failure_error_function(tool) is sdk.default_tool_error_function:
        sdk.set_function_tool_failure_error_function(tool, None)
    key = _free_name("context", tool.params_json_schema)
    takes_context = not hasattr(tool, "__wrapped__") or _reader_for_context(tool.__wrapped__, ()) is not None

    async def run(**arguments: Any) -> Any:
        state = arguments.pop(key, None)
        text = json.dumps(arguments)
        context = ToolContext(state, tool_name=tool.name, tool_call_id=_CALL_ID, tool_arguments=text)
        with _blaming_the_setup(tool.name, key, is_missing=takes_context and state is None):
            return readable(await tool.on_invoke_tool(context, text), has_dict_blocks=True)

    return _declare(tool, tool.params_json_schema, run, takes=[key] if takes_context else [])


def _smolagents(tool: Any) -> Declaration:
    def run(**arguments: Any) -> Any:
        return tool(**arguments)

    return _declare(tool, smolagents_parameters(tool.inputs), run)


def smolagents_parameters(inputs: Schema) -> Schema:
    def untyped(node: Schema) -> Schema:
        kinds = node["type"] if isinstance(node.get("type"), list) else [node.get("type")]
        if any(kind in ("any", "image", "audio") for kind in kinds):
            del node["type"]
        return node

    required = [name for name, node in inputs.items() if not node.get("nullable")]
    return transform({"properties": inputs, "required": required}, untyped)


def _free_name(name: str, parameters: Schema) -> str:
    return _free_name(f"{name}_", parameters) if name in parameters.get("properties", ()) else name


@contextlib.contextmanager
def _blaming_the_setup(tool: str, key: str, *, is_missing: bool) -> Iterator[None]:
    """Many tools never read their context's state, so it is optional. One that trips over None is not scored."""
    try:
        yield
    except (AttributeError, TypeError) as error:
        if is_missing and "NoneType" in str(error):
            raise Outage(f"{tool} reads its context, but the setup gave no {key!r}. Add it to the dict.") from error
        raise


# By package and class, so that nothing is imported to ask.
_TOOLS = {
    ("langchain_core", "BaseTool"): _langchain,
    ("fastmcp", "Tool"): _fastmcp,
    ("pydantic_ai", "Tool"): _pydantic_ai,
    ("agents", "FunctionTool"): _openai_agents,
    ("smolagents", "Tool"): _smolagents,
}
_CONTEXTS = {
    ("fastmcp", "Context"): _fastmcp,
    ("mcp", "Context"): _mcp_sdk,
    ("pydantic_ai", "RunContext"): _pydantic_ai,
    ("agents", "RunContextWrapper"): _openai_agents,
}
Reader = Callable[[Any], Declaration]


def _reader_in(table: dict[tuple[str, str], Any], kinds: Iterable[Any]) -> Reader | None:
    return next((table[key] for kind in kinds for key in framework_classes(kind) if key in table), None)


def _reader_for_context(function: Any, hidden: Collection[str]) -> Reader | None:
    return _reader_in(_CONTEXTS, annotated_types(function, hidden))


def reader_for(given: Any, hidden: Collection[str] = ()) -> Reader | None:
    """What reads a framework's tool, or a function that is written for one. None for anything else."""
    if not inspect.isroutine(given):
        return _reader_in(_TOOLS, [type(given)])
    if _reader_for_context(given, ()) and not _reader_for_context(given, hidden):  # The setup gives the context.
        return None
    # FastMCP's decorator returns the function, with a note of the options.
    return _fastmcp if hasattr(given, "__fastmcp__") else _reader_for_context(given, ())
