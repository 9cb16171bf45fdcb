"""A Jupyter workbench for ablation studies of tool documentation."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # For editors and type checkers.
    from corral_nb.agent.formats import parse_reply
    from corral_nb.agent.models.model import Model
    from corral_nb.analysis import plot
    from corral_nb.analysis.load import load_results
    from corral_nb.analysis.results import Results
    from corral_nb.compat.runner import CorralRunner, ReActAgent, ToolCallingAgent
    from corral_nb.compat.tool_agent import ToolAgent
    from corral_nb.improving.draft_tags import draft_tags
    from corral_nb.improving.draft_tasks import draft_tasks
    from corral_nb.improving.improve import improve
    from corral_nb.study.study import Study
    from corral_nb.suites import scorers
    from corral_nb.suites.load import load_suite
    from corral_nb.suites.read_tasks import read_tasks
    from corral_nb.suites.router import CorralRouter
    from corral_nb.suites.suite import Suite
    from corral_nb.suites.task import Task
    from corral_nb.tools import designs
    from corral_nb.tools.levels import ToolVerbosity, Variant
    from corral_nb.tools.lint import lint
    from corral_nb.tools.message import ToolMessage, WriteFileTool, XMLToolMessage
    from corral_nb.tools.outage import Outage
    from corral_nb.tools.signature import Field, Verbatim, function_to_tool_schema
    from corral_nb.tools.sources.files import read_tools
    from corral_nb.tools.sources.mcp.server import mcp_tools as mcp_tools
    from corral_nb.tools.tool import Tool, tool
    from corral_nb.widgets.explorer import explorer
    from corral_nb.widgets.launcher import launcher
    from corral_nb.widgets.preview import preview
    from corral_nb.widgets.workbench import workbench

# Each name is imported on first use, so that writing a tool does not wait for pandas or litellm.
_HOMES = {
    "agent.formats": "parse_reply",
    "agent.models.model": "Model",
    "analysis.load": "load_results",
    "analysis.results": "Results",
    "suites.router": "CorralRouter",
    "compat.runner": "CorralRunner ReActAgent ToolCallingAgent",
    "compat.tool_agent": "ToolAgent",
    "improving.draft_tags": "draft_tags",
    "improving.draft_tasks": "draft_tasks",
    "improving.improve": "improve",
    "study.study": "Study",
    "suites.load": "load_suite",
    "suites.read_tasks": "read_tasks",
    "suites.suite": "Suite",
    "suites.task": "Task",
    "tools.levels": "ToolVerbosity Variant",
    "tools.lint": "lint",
    "tools.outage": "Outage",
    "tools.message": "ToolMessage WriteFileTool XMLToolMessage",
    "tools.sources.files": "read_tools",
    "tools.signature": "Field Verbatim function_to_tool_schema",
    "tools.sources.mcp.server": "mcp_tools",
    "tools.tool": "Tool tool",
    "widgets.explorer": "explorer",
    "widgets.launcher": "launcher",
    "widgets.preview": "preview",
    "widgets.workbench": "workbench",
}
_MODULES = {"designs": "tools.designs", "plot": "analysis.plot", "scorers": "suites.scorers"}
__all__ = sorted([*_MODULES, *(name for names in _HOMES.values() for name in names.split())])


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"{__name__}.{_MODULES[name]}")
    for home, names in _HOMES.items():
        if name in names.split():
            return getattr(import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
