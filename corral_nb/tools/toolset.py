"""The tools as a variant offers them: some hidden, some added, some under other names."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from corral_nb.tools.levels import Level, Variant
from corral_nb.tools.renaming import Renames
from corral_nb.tools.tool import BadArguments, Rendering, Tool, as_tool

Arguments = Mapping[str, Any]


class RenamedTool(Tool):
    """A tool as the model knows it. Its prose has the new names of all tools, and its calls go to `real`."""

    real: Tool
    renames: Renames

    @classmethod
    def of(cls, real: Tool, renames: Renames) -> RenamedTool:
        parameters = renames.in_parameters(real.name, real.parameters)
        verbatim = frozenset(renames.argument(real.name, name) for name in real.verbatim)
        tool = cls(renames.tool(real.name), "", parameters, real.function, real.hidden_args, verbatim)
        vars(tool).update(real=real, renames=renames)
        return tool

    def rendering(self, level: Level) -> Rendering:
        real = self.real.rendering(level)
        return Rendering(real.level, self.renames.in_schema(self.real.name, real.schema))

    def real_arguments(self, arguments: Arguments) -> dict[str, Any]:
        """An old name is marked, or a scorer would take an argument that was refused for the right one."""
        new_names = self.renames.arguments.get(self.real.name, {})
        real_names = {old: f"{old} (old name)" for old in new_names} | {new: old for old, new in new_names.items()}
        return {real_names.get(name, name): value for name, value in arguments.items()}

    def bind(self, arguments: Arguments, state: Mapping[str, Any]) -> Callable[[], Any]:
        try:
            return self.real.bind(self.real_arguments(arguments), state)
        except BadArguments as error:  # Each fault starts with its argument's name.
            faults = re.sub(r"(?:^|(?<=; ))\w+(?=[.:])", lambda match: self._new_name(match[0]), str(error))
            raise BadArguments(faults) from None

    def _new_name(self, argument: str) -> str:
        return self.renames.argument(self.real.name, argument)


class ToolSet:
    """`real` has a task's tools and the variant's extra ones. `offered` has those that the model sees, by real name."""

    def __init__(self, tools: Iterable[Tool], variant: Variant) -> None:
        self.real = (*tools, *map(as_tool, variant.extra))
        self.offered = {tool.name: tool for tool in self.real if tool.name not in variant.hide}
        parameters = {tool.name: tool.parameters for tool in self.real}
        self.renames = Renames(variant.rename, parameters.keys(), parameters) if variant.rename else None
        if self.renames:
            self.offered = {name: RenamedTool.of(tool, self.renames) for name, tool in self.offered.items()}
        self.by_shown_name = {tool.name: tool for tool in self.offered.values()}
        self._hidden = variant.hide
        if variant.changes_the_set:
            self._refuse_clashes(variant.name)

    def _refuse_clashes(self, variant: str) -> None:
        groups = [
            ("tools", [tool.name for tool in self.real]),
            ("tools", [tool.name for tool in self.offered.values()]),
        ]
        for tool in self.real:
            if self.renames:
                names = [self.renames.argument(tool.name, name) for name in tool.parameters["properties"]]
                groups.append((f"arguments of {tool.name}", names))
        for what, names in groups:
            if repeated := [name for name, count in Counter(names).items() if count > 1]:
                raise ValueError(
                    f"The variant {variant!r} has two {what} named {repeated[0]!r}. Give one of them another name; "
                    "for an extra tool, use cn.tool(tool, name=...)."
                )

    def to_real(self, name: str, arguments: Arguments) -> tuple[str, dict[str, Any]]:
        """A call as the model wrote it, in the real names. One that cannot be made is marked, so that it is wrong."""
        if isinstance(tool := self.by_shown_name.get(name), RenamedTool):
            return tool.real.name, tool.real_arguments(arguments)
        if tool is None and name in self._hidden:
            return f"{name} (hidden)", dict(arguments)
        if tool is None and name in self.offered:
            return f"{name} (old name)", dict(arguments)
        return name, dict(arguments)

    def new_names(self) -> list[tuple[str, str]]:
        """Each real name that the model reads otherwise, with the new one."""
        if not self.renames:
            return []
        pairs = [(name, tool.name) for name, tool in self.offered.items() if name != tool.name]
        for tool in self.offered:
            pairs += [(f"{tool}.{old}", new) for old, new in self.renames.arguments.get(tool, {}).items()]
        return sorted(pairs)

    def in_prose(self, text: str) -> str:
        return self.renames.in_prose(text) if self.renames else text


def check_names(variant: Variant, tools: Iterable[Tool]) -> None:
    """Raise if the variant names a tool or an argument that is not among these tools and its extra ones."""
    known = [*tools, *variant.extra]
    names = list(dict.fromkeys(tool.name for tool in known))
    variant.check_tools(names)
    arguments = [f"{tool.name}.{name}" for tool in known for name in tool.parameters["properties"]]
    for old in variant.rename:
        if old not in names and old not in arguments:
            of_tool = [name for name in dict.fromkeys(arguments) if name.rpartition(".")[0] == old.rpartition(".")[0]]
            raise ValueError(
                f"The variant {variant.name!r} renames {old!r}, which is no tool and no tool.argument. "
                f"Choose from: {', '.join(of_tool or names)}."
            )
