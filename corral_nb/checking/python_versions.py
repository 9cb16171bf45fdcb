"""What an earlier .py file tells of a tool. It is never run, so whatever it leaves in doubt is refused."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path

from corral_nb.integrations.frameworks.tools import reader_for
from corral_nb.tools.files.read import read_tools
from corral_nb.tools.signature import underlying
from corral_nb.tools.tool import Tool


class NeedsSnapshot(ValueError):
    def __init__(self, why: str) -> None:
        super().__init__(
            f"A .py file cannot tell what the tools were, since it is never run. {why} Take a snapshot before the "
            "edit, with `corral-nb tools SUITE --run > tools.json`, and check against that."
        )


def read_whole(path: Path) -> list[Tool]:
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        tools = read_tools(path)
    if gaps := [warning.message for warning in caught if warning.category is UserWarning]:
        raise NeedsSnapshot(f"In {path}: {gaps[0]}")
    return tools


class FilesToday:
    """The files in which a suite's tools are defined. Each is read once."""

    def __init__(self) -> None:
        self._read, self._read_whole = functools.cache(_read_in_part), functools.cache(read_whole)

    def tools_beside(self, tool: Tool) -> dict[str, Tool]:
        """Those of its file, and itself as it stands there. There are none if no file shows it."""
        files = map(self._read, _files_that_have(tool))
        return next((tools for tools in files if tool.name in tools), {})

    def as_written(self, tool: Tool) -> Tool:
        written = self.tools_beside(tool).get(tool.name)
        if not (written and written.source_path):
            raise NeedsSnapshot(f"{tool.name} comes from a server, or from code that has to be run.")
        self._read_whole(written.source_path)
        return written


def as_it_was(tool: Tool, old: Tool, read_today: Tool) -> Tool:
    """`tool` was made by running its code. Today's file, read as the old one was, shows what such a reading misses."""
    if read_today.schema("full") == tool.schema("full"):
        return old
    is_by_a_framework = tool.has_final_schema
    if is_by_a_framework and old.parameters == read_today.parameters:  # It writes the same arguments in its own way.
        if old.docstring == read_today.docstring:
            return tool
        if read_today.docstring == tool.docstring:
            return dataclasses.replace(tool, docstring=old.docstring)
    raise NeedsSnapshot(f"A framework or other code makes {tool.name} read otherwise than it stands in its file.")


def _read_in_part(path: Path) -> dict[str, Tool]:
    try:
        with warnings.catch_warnings(action="ignore"):
            return {tool.name: tool for tool in read_tools(path)}
    except (ValueError, OSError):  # It only imports its tools, or it is a notebook's cell.
        return {}


def _files_that_have(tool: Tool) -> Iterator[Path]:
    if tool.source_path:
        yield tool.source_path
    elif tool.has_final_schema:  # A framework's object does not know its file, but the module there has it by name.
        for module in list(sys.modules.values()):
            members = getattr(module, "__dict__", {})
            if members.get("__file__") and tool.name in members and reader_for(members[tool.name]):
                yield Path(members["__file__"])
    elif tool.arguments_model and inspect.isfunction(function := underlying(tool.body)):
        yield Path(function.__code__.co_filename)
