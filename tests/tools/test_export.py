"""What a framework sends for an exported level is what was tested."""

import asyncio
import functools
import inspect
import json
import os
from typing import Annotated, Literal

import pydantic
import pytest

import corral_nb as cn
from corral_nb.tools.schemas import without

os.environ.update(LANGSMITH_TRACING="false", LANGCHAIN_TRACING_V2="false", FASTMCP_CHECK_FOR_UPDATES="off")


class Port(pydantic.BaseModel):
    name: str = pydantic.Field(description="The harbour. [ARGS_DETAILED] In capitals. [/ARGS_DETAILED]")


def tide(
    port: Port,
    unit: Literal["m", "ft"] = "m",
    days: Annotated[list[int], pydantic.Field(default_factory=lambda: [0], description="From today.")] = ...,
):
    """Give the tide.

    [DETAILED] It reads a table. [/DETAILED]
    [EXAMPLES]
    tide({"name": "BREST"})
    [/EXAMPLES]

    Args:
        unit: [ARGS_BRIEF] Of the height. [/ARGS_BRIEF]

    Returns:
        The height.

    Raises:
        KeyError: No such port.
    """
    return f"{port.name} {unit} {days}"


async def wind(knots: int):
    """Name the wind."""
    return knots + 1


def through_langchain(functions):
    from langchain_core.tools import tool
    from langchain_core.utils.function_calling import convert_to_openai_tool

    tools = {function.__name__: tool(function) for function in functions}
    sent = [convert_to_openai_tool(made)["function"] for made in tools.values()]
    return sent, lambda name, arguments: str(asyncio.run(tools[name].ainvoke(arguments)))


def through_fastmcp(functions):
    import fastmcp

    server = fastmcp.FastMCP("sea", tools=functions)

    async def ask(method, *arguments):
        async with fastmcp.Client(server) as client:
            return await getattr(client, method)(*arguments)

    listed = [tool.model_dump(by_alias=True) for tool in asyncio.run(ask("list_tools"))]
    sent = [
        {"name": tool["name"], "description": tool["description"], "parameters": tool["inputSchema"]} for tool in listed
    ]
    return sent, lambda name, arguments: asyncio.run(ask("call_tool", name, arguments)).content[0].text


def comparable(schema):
    return {**schema, "parameters": without(schema["parameters"], "title", "additionalProperties")}


@pytest.mark.parametrize("framework", [through_langchain, through_fastmcp])
@pytest.mark.parametrize(
    "level", ["minimal", "comprehensive", "full", cn.Variant("brief", add="returns", replace={"wind": "Gauge it."})]
)
def test_a_framework_sends_what_was_tested_and_calls_the_function(framework, level):
    docstring = tide.__doc__
    sent, call = framework(cn.export([tide, wind], level))
    untagged = cn.Variant("comprehensive", add="returns") if level == "full" else level
    tested = [cn.tool(function).schema(untagged) for function in (tide, wind)]
    assert list(map(comparable, sent)) == list(map(comparable, tested))
    assert "[/" not in json.dumps(sent) and tide.__doc__ == docstring
    assert call("tide", {"port": {"name": "BREST"}}) == "BREST m [0]" and call("wind", {"knots": 3}) == "4"


def test_a_schema_at_full_loses_only_its_tags():
    (exported,) = cn.export([cn.Tool.from_schema(cn.tool(tide).schema("full"))], "full")
    start = 'Give the tide.\n\nIt reads a table.\ntide({"name": "BREST"})\n\nArgs:\n    unit: Of the height.\n'
    assert exported["description"].startswith(start) and "The harbour. In capitals." in json.dumps(exported)


def test_the_function_takes_its_own_types_too():
    assert cn.export([tide], "brief")[0](Port(name="VIGO"), "ft") == "VIGO ft [0]"


def test_a_tool_that_is_no_function_gives_a_schema():
    tool = cn.Tool.from_schema({"name": "f", "description": "Do. [DETAILED] Slowly. [/DETAILED]"})
    assert cn.export([tool], "brief") == [tool.schema("brief")]


def test_a_hidden_argument_must_be_bound():
    def look_up(key: str, table: dict):
        """Look it up."""
        return table[key]

    with pytest.raises(ValueError, match=r"partial\(look_up, table=\.\.\.\)"):
        cn.export([cn.tool(look_up, hidden_args="table")], "brief")
    (exported,) = cn.export([functools.partial(look_up, table={"a": 1})], "brief")
    assert list(inspect.signature(exported).parameters) == ["key"] and exported("a") == 1
