"""Pair each of a suite's tools with its earlier version, so that both are read in the same way."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from corral_nb.checking.renames import back_to_old_names, read_renames, under_new_names
from corral_nb.integrations.frameworks.tools import reader_for
from corral_nb.integrations.mcp.server import ListedServer
from corral_nb.integrations.mcp.tools import mcp_tools, tools_of
from corral_nb.integrations.mcp.trials import functions_of, instructions_of
from corral_nb.reporting.table import markdown_code
from corral_nb.suites.suite import Suite
from corral_nb.tools.levels import Variant
from corral_nb.tools.signature import underlying
from corral_nb.tools.tool import Tool, require_unique

_SNAPSHOT = "Check against a snapshot from `corral-nb tools SUITE --run`."


class _Source(NamedTuple):
    """A file or a server, with all of its tools."""

    tools: dict[str, Tool]
    python: bytes | None = None  # The content of a .py file.
    gaps: frozenset[str] = frozenset()  # What only running that file could tell.


def reads_alike(first: Tool, second: Tool, level: Variant) -> bool:
    one, other = first.schema(level), second.schema(level)
    return one == other and list(one["parameters"]["properties"]) == list(other["parameters"]["properties"])


class Versions:
    """What each side of a check is shown.

    Attributes:
        before, after: For each of the suite's tools, that tool with the side's whole schema. A new one has no before.
        old_names: All of those have today's names. A variant with this `rename` shows the old ones.
        removed: The earlier tools that are gone.
        untested: A sentence in Markdown for each change that no trial can test.
        unread: What neither side's file tells without being run.
    """

    def __init__(
        self, suite: Suite, against: Sequence[str | os.PathLike[str]], rename: Sequence[str], levels: Sequence[Variant]
    ) -> None:
        tools, self._levels = suite.all_tools, levels
        self.before, self.after = {tool: tool for tool in tools}, {tool: tool for tool in tools}
        self.untested: list[str] = []
        earlier = [_read_file(Path(path).expanduser()) for path in against]
        old_tools = [tool for source in earlier for tool in source.tools.values()]
        renames = read_renames(rename, old_tools, tools)
        self.old_names = back_to_old_names(renames)
        require_unique("tool name in --against", [renames.tool(tool.name) for tool in old_tools])
        for index, source in enumerate(earlier):
            renamed = [under_new_names(tool, renames) for tool in source.tools.values()]
            earlier[index] = source._replace(tools=_by_name(renamed))
        old_source = {name: source for source in earlier for name in source.tools}
        old_contents, read = {source.python for source in earlier if source.python}, functools.cache(_read_today)
        new_source = {tool: _source_of(tool, read, wants_file=bool(old_contents)) for tool in tools}
        names = list(dict.fromkeys(tool.name for tool in tools))
        if old_source.keys().isdisjoint(names):
            raise ValueError(
                f"{', '.join(map(str, against))} has none of the suite's tools ({', '.join(names)}). "
                "Give their earlier version."
            )
        for tool, source in new_source.items():
            if source.python not in old_contents:
                self._pair(tool, old_source.get(tool.name), source)

        self.removed: list[Tool] = []
        beside = {name: tool for source in new_source.values() for name, tool in source.tools.items()}
        for name, source in old_source.items():
            if name in names:
                continue
            if name not in beside:
                self.removed.append(dataclasses.replace(source.tools[name], function=None))
                self._note(name, "was removed, so no task can show what it was for. If it was renamed, use --rename.")
            elif not self._is_unchanged(source.tools[name], beside[name]):
                self._note(name, "was edited, and the suite does not offer it.")

        old_gaps = {gap for source in earlier for gap in source.gaps}
        new_gaps = {gap for source in new_source.values() for gap in source.gaps} if old_contents else set()
        self.unread = sorted(old_gaps & new_gaps)
        for gap in sorted(old_gaps ^ new_gaps):
            self.untested.append(f"One side could not be read whole: {markdown_code(gap)} {_SNAPSHOT}")
        if functions_of(old_tools) and instructions_of(old_tools) != instructions_of(tools):
            self.untested.append("The server's instructions were edited, and both sides have today's.")

    def _pair(self, tool: Tool, old_source: _Source | None, new_source: _Source) -> None:
        """`tool` was made by running its code. `reread` is the same tool as its file gives it without a run."""
        reread = new_source.tools.get(tool.name)
        if old_source is None:
            if new_source.python and reread is None:
                self._note(tool.name, f"cannot be found without running its file, so it may have changed. {_SNAPSHOT}")
            else:
                del self.before[tool]
            return
        old = old_source.tools[tool.name]
        if self._is_unchanged(old, tool) or (reread and self._is_unchanged(old, reread)):
            return
        self.before[tool] = _with_schema_of(tool, old)
        if not old_source.python or (reread and self._is_unchanged(reread, tool)):
            return
        if reread is None or not new_source.python:
            self._note(tool.name, f"is in no .py file now, so its two versions were not read alike. {_SNAPSHOT}")
        elif old.parameters == reread.parameters and reread.docstring == tool.docstring:
            self.before[tool] = dataclasses.replace(tool, docstring=old.docstring)
        else:
            self.after[tool] = _with_schema_of(tool, reread)
            if new_source.gaps:
                self._note(tool.name, f"was tried without what only running its file could tell. {_SNAPSHOT}")

    def _is_unchanged(self, old: Tool, new: Tool) -> bool:
        return all(reads_alike(old, new, level) for level in self._levels)

    def _note(self, name: str, reason: str) -> None:
        self.untested.append(f"{markdown_code(name)} {reason}")


def _with_schema_of(tool: Tool, version: Tool) -> Tool:
    """It is still today's code that runs."""
    hidden = tuple(name for name in tool.hidden_args if name not in version.parameters["properties"])
    return dataclasses.replace(tool, docstring=version.docstring, parameters=version.parameters, hidden_args=hidden)


def _by_name(tools: Iterable[Tool]) -> dict[str, Tool]:
    return {tool.name: tool for tool in tools}


def _read_file(path: Path) -> _Source:
    if path.suffix.lower() != ".py":
        return _Source(_by_name(tools_of(path)))
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        tools = tools_of(path)
    # An edit above a gap moves its line.
    gaps = frozenset(re.sub(r" on line \d+|^Line \d+: ", "", str(warning.message)) for warning in caught)
    return _Source(_by_name(tools), path.read_bytes(), gaps)


def _read_today(origin: Path | ListedServer) -> _Source:
    if isinstance(origin, ListedServer):  # The suite may have only some of its tools.
        return _Source(_by_name(mcp_tools(origin.address)))
    try:
        return _read_file(origin)
    except (ValueError, OSError):  # The tool was made in a way that its file does not show.
        return _Source({})


def _source_of(tool: Tool, read: Callable[[Path | ListedServer], _Source], *, wants_file: bool) -> _Source:
    """A server's tool is read from the server's script only to be compared with a .py file."""
    served = functions_of([tool])
    sources = [read(path) for path in _files_that_may_hold(tool)] if wants_file or not served else []
    for source in sources:
        if tool.name in source.tools:
            return source
    if served:
        return read(served[0].server)
    return sources[0] if sources else _Source({})


def _files_that_may_hold(tool: Tool) -> Iterator[Path]:
    if tool.source_path:
        yield tool.source_path
    elif served := functions_of([tool]):
        yield from (path for path in served[0].server.address.scripts.values() if path.suffix == ".py")
    elif tool.arguments_model and inspect.isfunction(function := underlying(tool.body)):
        yield Path(function.__code__.co_filename)
    elif tool.function:  # A framework's object does not know its file, but the module there has it by name.
        for module in list(sys.modules.values()):
            members = getattr(module, "__dict__", {})
            if members.get("__file__") and tool.name in members and reader_for(members[tool.name]):
                yield Path(members["__file__"])
