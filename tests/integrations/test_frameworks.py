"""Each framework's real object, in a study."""

import json
import os
import runpy
from pathlib import Path

import pytest

import corral_nb as cn

from helpers import Scripted, call, make_study, make_suite

os.environ.update(
    LANGSMITH_TRACING="false", LANGCHAIN_TRACING_V2="false", OPENAI_AGENTS_DISABLE_TRACING="1",
    FASTMCP_CHECK_FOR_UPDATES="off",
)  # fmt: skip

COMMON = '''
from typing import Annotated
from pydantic import BaseModel, Field
import corral_nb as cn
TEXT = "Give the " + "tide."
Port = Annotated[str, Field(description="A harbour.")]
def look_up(port, station="north"):
    """A helper, and no tool."""
    if port != "Brest":
        raise cn.Outage("down") if port == "down" else KeyError(port)
    return f"high at {station}"
'''
SOURCES = {
    "langchain": '''
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import InjectedToolArg, InjectedToolCallId, tool as langchain_tool
@langchain_tool("tide", description=TEXT)
def made(port: Port, station: Annotated[str, InjectedToolArg], id: Annotated[str, InjectedToolCallId], config: RunnableConfig):
    """Not shown."""
    return look_up(port, station)
''',
    "langchain, async with a schema": '''
from langchain_core.tools import StructuredTool
class Where(BaseModel):
    port: Port
async def fetch(**given):
    return look_up(given["port"])
made = StructuredTool.from_function(coroutine=fetch, name="tide", description=TEXT, args_schema=Where)
''',
    "langchain, a class": '''
from langchain_core.tools import BaseTool
class Tide(BaseTool):
    name: str = "tide"
    description: str = TEXT
    def _run(self, port: Port):
        return look_up(port)
made = Tide()
''',
    "fastmcp": '''
from fastmcp import Context, FastMCP
server = FastMCP("sea")
@server.tool(name="tide", description=f"{TEXT}")
async def made(port: Port, ctx: Context) -> str:
    await ctx.info("Looking.")
    await ctx.report_progress(1, 1)
    return look_up(port)
''',
    "pydantic-ai": '''
from pydantic_ai import RunContext, Tool
def fetch(ctx: RunContext[dict], port: Port):
    return look_up(port, ctx.deps["station"])
made = Tool(fetch, name="tide", description=TEXT)
''',
    "pydantic-ai, on an agent": '''
from pydantic_ai import Agent, RunContext
agent = Agent()
@agent.tool
async def tide(ctx: "RunContext[dict]", port: Port):
    """Give the tide."""
    return look_up(port, ctx.deps["station"])
made = tide
''',
    "openai agents": '''
from agents import RunContextWrapper, function_tool
@function_tool(name_override="tide", description_override=TEXT)
def made(ctx: RunContextWrapper[dict], port: Port):
    return look_up(port, ctx.context["station"])
''',
    "smolagents": '''
from smolagents import Tool
class Tide(Tool):
    output_type = "string"
    name = "tide"
    description = TEXT
    inputs = {"port": {"type": "string", "description": "A harbour."}}
    def forward(self, port):
        return look_up(port)
made = Tide()
''',
}  # fmt: skip
STATE = {"station": "north", "deps": {"station": "north"}, "context": {"station": "north"}}


def load(source):
    Path("sea.py").write_text(COMMON + source)
    names = {"__name__": "sea"}
    exec(compile(COMMON + source, "sea.py", "exec"), names)
    return names["made"]


def trial(tool, *ports, setup=lambda task: STATE, **options):
    model = Scripted(*(call("tide", port=port) for port in ports), "42")
    results = make_study(model, make_suite(1, tools=tool, setup=setup), **options).run()
    return results.trials.iloc[0], json.dumps(model.requests[-1:])


@pytest.mark.filterwarnings("ignore:.*no score")
@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
def test_a_frameworks_tool_is_shown_as_declared_and_runs(source, recwarn):
    made = load(source)
    shown = "## tide(port)\nGive the tide.\nArguments:\n- port (string, required): A harbour."
    assert cn.tool(made).render("full") == shown
    recwarn.clear()
    assert [tool.render("full") for tool in cn.read_tools("sea.py")] == [shown] and not recwarn.list
    row, sent = trial(made, "Brest", "Ys")
    assert (row.score, row.errors) == (1, 1) and "high at north" in sent and "KeyError: 'Ys'" in sent
    assert trial(made, "down")[0].status == "setup_error"


@pytest.mark.filterwarnings("ignore:.*no score")
def test_a_context_that_the_setup_does_not_fill_is_never_the_agents_failure():
    with pytest.raises(ValueError, match=r"hidden arguments \(station\)"):
        trial(load(SOURCES["langchain"]), "Brest", setup=None)
    for name, key in [("pydantic-ai", "'deps'"), ("openai agents", "'context'")]:
        with pytest.warns(UserWarning, match=f"setup gave no {key}"):
            assert trial(load(SOURCES[name]), "Brest", setup=None)[0].status == "setup_error"


def test_a_function_for_the_mcp_sdks_server_gets_a_working_context():
    source = """
from mcp.server.mcpserver import Context
async def tide(port: Port, ctx: Context) -> str:
    await ctx.report_progress(1, 1)
    return look_up(port)
made = tide
"""
    row, sent = trial(load(source), "Brest")
    assert row.errors == 0 and "tide(port)" in sent and "high at north" in sent
    with pytest.warns(UserWarning, match="down"):
        assert trial(load(source), "down")[0].status == "setup_error"


def test_a_function_for_fastmcp_stays_callable_and_its_context_may_come_from_the_setup():
    plain = 'from fastmcp import FastMCP\n@FastMCP("sea").tool\ndef made(port: str):\n    return look_up(port)'
    assert cn.tool(load(plain))("Brest") == "high at north"
    assert cn.tool(load(SOURCES["fastmcp"]), hidden_args=["ctx"]).parameter_names == ("port", "ctx")


def test_the_smolagents_decorator_gives_its_arguments():
    Path("sea.py").write_text(
        "from smolagents import tool\n@tool\ndef tide(port: str, days: int = 1) -> str:\n"
        '    """Give it.\n\n    Args:\n        port: A harbour.\n        days: Ahead.\n    """\n    return port * days'
    )
    tool = cn.tool(runpy.run_path("sea.py")["tide"], name="sea")
    assert (tool.name, tool.parameters["required"], tool(port="a", days=2)) == ("sea", ["port"], "aa")


def test_the_git_servers_source_is_read_without_running_it():
    import mcp_server_git.server

    tools = {tool.name: tool for tool in cn.read_tools(mcp_server_git.server.__file__)}
    assert len(tools) >= 12 and list(tools["git_commit"].parameters["properties"]) == ["repo_path", "message"]


def test_a_frameworks_schema_takes_no_type_from_the_docstring():
    def water(minutes=None):
        """Water the lawn.

        Parameters
        ----------
        minutes : str, optional
            How long.
        """

    theirs = cn.tool(pytest.importorskip("langchain_core.tools").tool(water))
    theirs.check({"minutes": 30})
    nodes = [each.schema("full")["parameters"]["properties"]["minutes"] for each in (cn.tool(water), theirs)]
    assert [node.get("type") for node in nodes] == ["string", None]
