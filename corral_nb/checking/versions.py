"""Pair each of a suite's tools, and its servers' instructions, with the earlier version."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from corral_nb.checking.python_versions import FilesToday, NeedsSnapshot, as_it_was, read_whole
from corral_nb.checking.renames import back_to_old_names, read_renames, under_new_names
from corral_nb.checking.snapshot import instructions_in, instructions_of
from corral_nb.integrations.mcp.tools import mcp_tools, tools_of
from corral_nb.integrations.mcp.trials import functions_of
from corral_nb.reporting.table import markdown_code
from corral_nb.suites.suite import Suite
from corral_nb.tools.levels import Variant
from corral_nb.tools.tool import Tool, require_unique


class _Source(NamedTuple):
    """One --against."""

    tools: list[Tool]
    instructions: list[str] | None  # None if it does not say.
    is_python: bool = False


def reads_alike(first: Tool, second: Tool, level: Variant) -> bool:
    one, other = first.schema(level), second.schema(level)
    return one == other and list(one["parameters"]["properties"]) == list(other["parameters"]["properties"])


class Versions:
    """What the old side of a check is shown.

    Attributes:
        before: For each of the suite's tools that is not new, that tool with its whole earlier schema.
        old_names: All of those have today's names. A variant with this `rename` shows the old ones.
        removed: The earlier tools that are gone.
        system: The suite's system message, with the servers' earlier instructions.
        untested: A sentence in Markdown for each change that no trial can test.
    """

    def __init__(
        self, suite: Suite, against: Sequence[str | os.PathLike[str]], rename: Sequence[str], levels: Sequence[Variant]
    ) -> None:
        tools, self._levels = suite.all_tools, levels
        self.untested: list[str] = []
        sources = [_read(Path(path).expanduser()) for path in against]
        old_tools = [tool for source in sources for tool in source.tools]
        renames = read_renames(rename, old_tools, tools)
        self.old_names = back_to_old_names(renames)
        require_unique("tool name in --against", [renames.tool(tool.name) for tool in old_tools])
        old = {renames.tool(tool.name): under_new_names(tool, renames) for tool in old_tools}
        source_of = {renames.tool(tool.name): source for source in sources for tool in source.tools}
        names = list(dict.fromkeys(tool.name for tool in tools))
        if old.keys().isdisjoint(names):
            raise ValueError(
                f"{', '.join(map(str, against))} has none of the suite's tools ({', '.join(names)}). "
                "Give their earlier version."
            )
        new = [name for name in names if name not in old]
        if new and any(source.is_python for source in sources):
            raise NeedsSnapshot(f"{new[0]} is not in it, and may be imported, new or renamed (see --rename).")

        self.before: dict[Tool, Tool] = {}
        files = FilesToday()
        for tool in (tool for tool in tools if tool.name in old):
            was = old[tool.name]
            if source_of[tool.name].is_python:
                was = as_it_was(tool, was, files.as_written(tool))
            self.before[tool] = tool if self._is_unchanged(was, tool) else _with_schema_of(tool, was)

        self.removed: list[Tool] = []
        if unoffered := [tool for name, tool in old.items() if name not in names]:
            self._take_unoffered(unoffered, _neighbours(tools, files))
        undocumented = [tool for tool in self.before if source_of[tool.name].instructions is None]
        self.system = suite.system
        if instructions_of(undocumented):
            self.untested.append(
                "The old tools come without the server's instructions, so an edit of those would not be seen. "
                "Take a snapshot with `corral-nb tools SUITE --run`, which keeps them."
            )
        else:
            earlier = [text for source in sources for text in source.instructions or ()]
            self._take_instructions(list(dict.fromkeys(earlier)), _instructions_today(tools))

    def _take_unoffered(self, old_tools: list[Tool], today: dict[str, Tool]) -> None:
        for old in old_tools:
            name = markdown_code(old.name)
            if old.name not in today:
                self.removed.append(dataclasses.replace(old, function=None))
                self.untested.append(
                    f"{name} was removed, so no task can show what it was for. If it was renamed, use --rename."
                )
            elif not self._is_unchanged(old, today[old.name]):
                self.untested.append(f"{name} was edited, and the suite does not offer it.")

    def _take_instructions(self, earlier: list[str], today: list[str]) -> None:
        """A suite has its servers' instructions at the end of its system message."""
        was, now, system = "\n\n".join(earlier), "\n\n".join(today), self.system or ""
        if was == now or sorted(earlier) == sorted(today):
            return
        if now not in system:
            self.untested.append("The server's instructions were edited, and the suite does not show them.")
        elif now:
            start, _, end = system.rpartition(now)
            self.system = f"{start}{was}{end}".strip()
        else:
            self.system = f"{system}\n\n{was}".strip()

    def _is_unchanged(self, old: Tool, new: Tool) -> bool:
        return all(reads_alike(old, new, level) for level in self._levels)


def _with_schema_of(tool: Tool, version: Tool) -> Tool:
    """It is still today's code that runs."""
    hidden = tuple(name for name in tool.hidden_args if name not in version.parameters["properties"])
    return dataclasses.replace(tool, docstring=version.docstring, parameters=version.parameters, hidden_args=hidden)


def _read(path: Path) -> _Source:
    if path.suffix.lower() == ".py":
        return _Source(read_whole(path), None, is_python=True)
    tools = tools_of(path)
    return _Source(tools, instructions_of(tools) if functions_of(tools) else instructions_in(path))


def _instructions_today(tools: list[Tool]) -> list[str]:
    """Those of their servers, and of any snapshot that they were read from."""
    paths = dict.fromkeys(tool.source_path for tool in tools)
    snapshots = [path for path in paths if path and path.suffix.lower() != ".py"]
    return [*instructions_of(tools), *(text for path in snapshots for text in instructions_in(path) or ())]


def _neighbours(tools: list[Tool], files: FilesToday) -> dict[str, Tool]:
    """All that today's servers and files have, since a suite may offer only some."""
    found: dict[str, Tool] = {}
    for tool in tools:
        found |= files.tools_beside(tool)
    for server in dict.fromkeys(function.server for function in functions_of(tools)):
        found |= {tool.name: tool for tool in mcp_tools(server.address)}
    return found
