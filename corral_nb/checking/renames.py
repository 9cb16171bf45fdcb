"""Link a renamed tool or argument to its old name. Only the model of a check's old side sees the old names."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

from corral_nb.suites.judge import judges_of
from corral_nb.suites.suite import Suite
from corral_nb.suites.task import Attempt, Call
from corral_nb.tools.tool import Tool


class Renames:
    """From `OLD=NEW` for a tool, and `TOOL.OLD=NEW` for an argument, with the tool's old name."""

    def __init__(self, pairs: Iterable[str], old_tools: Mapping[str, Tool], suite: Suite) -> None:
        self._tools: dict[str, str] = {}  # Old names to new ones.
        self._arguments: dict[str, dict[str, str]] = {}  # The same, under each tool's old name.
        for pair in pairs:
            old, _, new = pair.partition("=")
            tool, _, argument = old.rpartition(".")
            if new and old in old_tools:
                self._tools[old] = new
            elif new and tool in old_tools and argument in old_tools[tool].parameters["properties"]:
                self._arguments.setdefault(tool, {})[argument] = new
            else:
                raise ValueError(f"--rename {pair} names nothing in --against. Write OLD=NEW, or OLD_TOOL.OLD=NEW.")
        self._old_names = {self._tools.get(old, old): old for old in (*self._tools, *self._arguments)}
        today = {tool.name: tool.parameters["properties"] for tool in suite.all_tools}
        for new, old in self._old_names.items():
            if new not in today or not set(self._arguments.get(old, {}).values()) <= today[new].keys():
                raise ValueError(f"--rename gives {old} a name or an argument that the suite does not have. Mend it.")
        if self._old_names and (suite.mode != "first_reply" or judges_of(suite.scorer)):
            raise ValueError('--rename needs a suite with mode="first_reply" and no judge. Check without it.')

    def touches(self, new_name: str) -> bool:
        return new_name in self._old_names

    def tool_now(self, old: Tool) -> Tool:
        """An old tool under today's names. Its prose stays."""
        return _renamed(old, self._tools.get(old.name, old.name), self._arguments.get(old.name, {}))

    def tool_then(self, tool: Tool) -> Tool:
        """The reverse of `tool_now`."""
        if not self.touches(tool.name):
            return tool
        name = self._old_names[tool.name]
        return _renamed(tool, name, {new: old for old, new in self._arguments.get(name, {}).items()})

    def call_now(self, call: Call) -> Call:
        names = self._arguments.get(call.name, {})
        return Call(self._tools.get(call.name, call.name), _with_keys(call.arguments, names))

    def suite_then(self, suite: Suite) -> Suite:
        """It shows the old names, and its scorer still reads today's."""
        if not self._old_names:
            return suite

        def scorer(attempt: Attempt) -> Any:
            calls, tools = list(map(self.call_now, attempt.calls)), list(map(self.tool_now, attempt.tools))
            return suite.scorer(dataclasses.replace(attempt, calls=calls, tools=tools))

        shown = copy.copy(suite)
        shown.scorer, shown.tools = scorer, list(map(self.tool_then, suite.tools))
        shown.tasks = [copy.copy(task) for task in suite.tasks]
        for task in shown.tasks:
            task.tools = task.tools and tuple(map(self.tool_then, task.tools))
        return shown


def _renamed(tool: Tool, name: str, arguments: Mapping[str, str]) -> Tool:
    if name == tool.name and not arguments:
        return tool
    properties = _with_keys(tool.parameters["properties"], arguments)
    if len(properties) < len(tool.parameters["properties"]):
        raise ValueError(f"--rename gives two arguments of {tool.name} one name. Mend it.")
    required = [arguments.get(argument, argument) for argument in tool.parameters["required"]]
    parameters = {**tool.parameters, "properties": properties, "required": required}
    return dataclasses.replace(tool, name=name, parameters=parameters)


def _with_keys(values: Mapping[str, Any], keys: Mapping[str, str]) -> dict[str, Any]:
    return {keys.get(key, key): value for key, value in values.items()}
