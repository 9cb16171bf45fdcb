"""The nine verbosity levels, and variants of them."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping
from enum import StrEnum
from functools import lru_cache
from typing import Any, NamedTuple

from corral_nb.tools.adapters.json_schema import declare_schema
from corral_nb.tools.adapters.objects import declare, each_tool
from corral_nb.tools.declaration import Declaration
from corral_nb.tools.schemas import Schema


class ToolVerbosity(StrEnum):
    """How much of a docstring a model is shown. Each level includes the ones before it."""

    MINIMAL = "minimal"
    BRIEF = "brief"
    DETAILED = "detailed"
    PROCEDURAL = "procedural"
    CONTEXTUAL = "contextual"
    WORKFLOW = "workflow"
    SYNTACTICAL = "syntactical"
    COMPREHENSIVE = "comprehensive"
    FULL = "full"

    @classmethod
    def _missing_(cls, value: object) -> ToolVerbosity:
        if isinstance(value, str) and value.strip().upper() in cls.__members__:
            return cls[value.strip().upper()]
        raise ValueError(f"No verbosity level {value!r}. Choose from: {', '.join(cls)}.")


Sections = tuple[str, ...]

# A tool's sections, in the order they are shown.
SECTIONS = (
    "brief", "detailed", "procedural", "contextual", "workflow", "syntactical", "examples", "raises", "limitations",
    "returns",
)  # fmt: skip
ENTRY_SECTIONS = ("brief", "detailed", "syntactical", "examples")
ARG_SECTIONS = tuple(f"args_{section}" for section in ENTRY_SECTIONS)
SUBSECTIONS = {
    **dict.fromkeys(("prerequisite", "current", "follow_up"), "workflow"),
    **dict.fromkeys(("error_when", "error_details", "error_recovery"), "raises"),
}

_ADDED_BY = {
    ToolVerbosity.BRIEF: ("brief",),
    ToolVerbosity.DETAILED: ("detailed",),
    ToolVerbosity.PROCEDURAL: ("procedural",),
    ToolVerbosity.CONTEXTUAL: ("contextual",),
    ToolVerbosity.WORKFLOW: ("workflow",),
    ToolVerbosity.SYNTACTICAL: ("syntactical",),
    ToolVerbosity.COMPREHENSIVE: ("examples", "raises", "limitations"),
    ToolVerbosity.FULL: ("returns",),
}


class ToolLevel(NamedTuple):
    """What a level or a variant means for one tool. It is all that the renderer needs."""

    verbosity: ToolVerbosity
    shown: frozenset[str]
    dropped: frozenset[str]
    replacement: str | Schema | None = None
    pad_to: ToolLevel | None = None


def _with_parts(sections: Iterable[str]) -> frozenset[str]:
    """Add to each section its parts: `examples` brings `args_examples`, `raises` brings `error_when`."""
    names = set(sections)
    names |= {f"args_{name}" for name in ENTRY_SECTIONS if name in names or "args" in names}
    return frozenset(names | {part for part, whole in SUBSECTIONS.items() if whole in names})


@lru_cache(maxsize=1024)
def tool_level(verbosity: ToolVerbosity, drop: Sections = (), add: Sections = ()) -> ToolLevel:
    levels = list(ToolVerbosity)
    of_level = [section for lower in levels[1 : levels.index(verbosity) + 1] for section in _ADDED_BY[lower]]
    # What is named outright wins over what a wider name brings: drop="args" with add="args_brief".
    dropped = _with_parts(drop) - set(add)
    return ToolLevel(verbosity, _with_parts([*of_level, *add]) - dropped, dropped)


def _section_names(names: str | Iterable[str]) -> Sections:
    choices = (*SECTIONS, "args", *ARG_SECTIONS, *SUBSECTIONS)
    given = [names] if isinstance(names, str) else list(names)
    cleaned = [str(name).lower().replace("workflow_integration", "workflow") for name in given]
    for name, original in zip(cleaned, given, strict=True):
        if name not in choices:
            raise ValueError(f"No section {original!r}. Choose from: {', '.join(choices)}.")
    return tuple(dict.fromkeys(cleaned))


def _changed_sections(given: Any) -> Sections | dict[str, Sections]:
    """Those of all tools, or each tool's own."""
    if not isinstance(given, Mapping):
        return _section_names(given)
    by_tool = {_tool_name(tool): _section_names(names) for tool, names in given.items()}
    return {tool: names for tool, names in by_tool.items() if names} or ()


def sections_for(tool: str, sections: Sections | dict[str, Sections]) -> Sections:
    return sections.get(tool, ()) if isinstance(sections, dict) else sections


def _as_json(sections: Sections | dict[str, Sections]) -> list[str] | dict[str, list[str]]:
    return {tool: list(names) for tool, names in sections.items()} if isinstance(sections, dict) else list(sections)


def _tool_name(tool: Any) -> str:
    return tool if isinstance(tool, str) else declare(tool).name


def tool_names(tools: Any) -> tuple[str, ...]:
    return (tools,) if isinstance(tools, str) else tuple(map(_tool_name, each_tool(tools)))


def _new_names(given: Any) -> dict[str, str]:
    if not isinstance(given, Mapping):
        raise TypeError(
            'rename maps each name to its new one, as in {"edit_file": "patch", "move_file.source": "src"}.'
        )
    names = {_tool_name(old): new for old, new in given.items()}
    for old, new in names.items():
        if not isinstance(new, str) or not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", new):
            raise ValueError(
                f"{old} cannot be renamed {new!r}. Give the new name alone: up to 64 letters, digits, _ and -, "
                "with a letter first."
            )
    return {old: new for old, new in names.items() if old != new}


def _extra_tool(given: Any) -> Declaration:
    return declare_schema(given) if isinstance(given, Mapping) else declare(given)


def _version(name: str, other: Any) -> Schema:
    try:
        declared = declare_schema({"name": name, **other}) if isinstance(other, Mapping) else declare(other)
    except TypeError as error:
        message = f"replace gives {name} a {type(other).__name__}. Give it a docstring, as text, or a tool."
        raise TypeError(message) from error
    if declared.name != name:
        raise ValueError(
            f"replace gives {name} a version named {declared.name}, but it changes only prose, so the model would "
            f'still see {name}. Pass its docstring, or cn.tool({declared.name}, name="{name}"). To test a new name, '
            f'use rename={{"{name}": "{declared.name}"}}.'
        )
    return {"description": declared.docstring, "parameters": declared.parameters}


def _replacements(given: Any) -> dict[str, str | Schema]:
    """For each tool's name, a docstring or another version of the tool."""
    pairs = given.items() if isinstance(given, Mapping) else [(tool, tool) for tool in map(declare, each_tool(given))]
    replacements: dict[str, str | Schema] = {}
    for tool, other in pairs:
        name = _tool_name(tool)
        other = other if isinstance(other, str) else _version(name, other)
        if replacements.setdefault(name, other) != other:
            raise ValueError(f"replace has two versions of {name}. Keep one.")
    return replacements


def _few(names: Collection[str], plural: str) -> str:
    return ", ".join(names) if len(names) <= 3 else f"{len(names)} {plural}"


class Variant:
    """A level with changes. It takes a level's place anywhere.

    Args:
        level: The level to start from.
        drop: Sections to leave out, or a mapping from a tool to its own.
        add: Sections to put in, or a mapping from a tool to its own.
        only: The tools whose prose changes; the others stay at `level`.
        replace: Another version of the tools, whose prose is shown in place of theirs; or a mapping from a tool
            to another docstring or version.
        pad_to: Add neutral filler until each tool is as long as at this level.
        hide: Tools that the model is not offered.
        rename: New names, as in `{"edit_file": "patch", "move_file.source": "src"}`. Results keep the real ones.
        extra: More tools to offer, after the task's own.
        system: The text in place of the suite's system message, of which a server's instructions are part.
        name: What the `level` column shows. By default it describes the changes.
    """

    def __init__(
        self,
        level: str,
        *,
        drop: str | Iterable[str] | Mapping[Any, Any] = (),
        add: str | Iterable[str] | Mapping[Any, Any] = (),
        only: Any = None,
        replace: Any = None,
        pad_to: str | Variant | Mapping[str, Any] | None = None,
        hide: Any = (),
        rename: Mapping[str, str] | None = None,
        extra: Any = (),
        system: str | None = None,
        name: str | None = None,
    ) -> None:
        self.level = ToolVerbosity(level)
        self.drop, self.add = _changed_sections(drop), _changed_sections(add)
        for tool in ["", *self._tools_with_own_sections]:
            if both := sorted(set(sections_for(tool, self.drop)) & set(sections_for(tool, self.add))):
                raise ValueError(f"A variant cannot both drop and add {', '.join(both)}. Keep one of the two.")
        self.only = None if only is None else tool_names(only)
        self.replace = _replacements({} if replace is None else replace)
        if isinstance(pad_to, Mapping):
            pad_to = Variant(**pad_to)
        self.pad_to = None if pad_to is None else as_variant(pad_to)
        self.hide, self.rename = tool_names(hide), _new_names({} if rename is None else rename)
        self.extra = tuple(map(_extra_tool, each_tool(extra)))
        if not isinstance(system, str | None):
            raise TypeError(f'system is the text of the system message, or "" for none, not a {type(system).__name__}.')
        self.system = system
        self.name = name or self._describe()
        if self.name.upper() in ToolVerbosity.__members__ and (self.has_changes or self.name != self.level):
            raise ValueError(f"A variant cannot be named {self.name!r}, as a level is. Give it another name.")

    def for_task(self, task_id: str) -> Variant:
        """What one task is shown. A subclass may show each task something else."""
        return self

    def repeat_name(self, repeat: int) -> int | str:
        """Part of each reply's key. Levels that read alike share a trial only if they name its repeat alike."""
        return repeat

    def for_tool(self, name: str) -> ToolLevel:
        if self.only is not None and name not in self.only:
            return tool_level(self.level)
        level = tool_level(self.level, sections_for(name, self.drop), sections_for(name, self.add))
        if name not in self.replace and not self.pad_to:
            return level
        pad_to = self.pad_to.for_tool(name) if self.pad_to else None
        return level._replace(replacement=self.replace.get(name), pad_to=pad_to)

    def system_message(self, of_suite: str | None) -> str:
        """Its own if it has one, and else the suite's."""
        return (of_suite or "") if self.system is None else self.system

    @property
    def _tools_with_own_sections(self) -> list[str]:
        by_tool = [sections for sections in (self.drop, self.add) if isinstance(sections, dict)]
        return list(dict.fromkeys(tool for sections in by_tool for tool in sections))

    @property
    def has_changes(self) -> bool:
        changes_prose = bool(self.drop or self.add or self.replace or self.pad_to)
        return changes_prose or self.changes_the_set or self.system is not None

    @property
    def changes_the_set(self) -> bool:
        return bool(self.hide or self.rename or self.extra)

    def check_tools(self, names: Collection[str]) -> None:
        """Raise if the variant names a tool that is not among these. Another version may have some that are gone."""
        shares_any = any(name in names for name in self.replace)
        replaced = [name for name, other in self.replace.items() if isinstance(other, str) or not shares_any]
        named = [*(self.only or ()), *self._tools_with_own_sections, *replaced, *self.hide]
        if unknown := [name for name in named if name not in names]:
            raise ValueError(
                f"The variant {self.name!r} names no tool {unknown[0]!r}. Choose from: {', '.join(names)}."
            )

    def _describe(self) -> str:
        words = [self.level.value]
        for sign, sections in (("-", self.drop), ("+", self.add)):
            if isinstance(sections, dict):
                words += [f"{sign}{tool}.{name}" for tool, names in sections.items() for name in names]
            else:
                words += [f"{sign}{name}" for name in sections]
        if self.replace:
            is_many = len(self.replace) > 3 and not any(isinstance(other, str) for other in self.replace.values())
            words.append(f"with {f'{len(self.replace)} tools' if is_many else ', '.join(self.replace)} rewritten")
        if self.pad_to:
            words.append(f"padded to {self.pad_to.name}")
        if self.only is not None and len(words) > 1:
            words.append(f"({', '.join(self.only)})")
        if self.hide:
            words.append(f"without {_few(self.hide, 'tools')}")
        if self.rename:
            words.append(f"with {_few([f'{old} as {new}' for old, new in self.rename.items()], 'new names')}")
        if self.extra:
            words.append(f"plus {_few([tool.name for tool in self.extra], 'tools')}")
        if self.system is not None:
            words.append(f"with {'another' if self.system else 'no'} system message")
        return " ".join(words)

    def __repr__(self) -> str:
        options: dict[str, Any] = {"drop": _as_json(self.drop), "add": _as_json(self.add), "replace": self.replace}
        options |= self._set_arguments()
        arguments = [repr(self.level.value), *(f"{key}={value!r}" for key, value in options.items() if value)]
        if self.system is not None:
            arguments.append(f"system={self.system!r}")
        if self.only is not None:
            arguments.append(f"only={list(self.only)!r}")
        if self.pad_to:
            arguments.append(f"pad_to={self.pad_to.code()}")
        if self.name != self._describe():
            arguments.append(f"name={self.name!r}")
        return f"cn.Variant({', '.join(arguments)})"

    def code(self) -> str:
        """The shortest Python that stands for this level."""
        return repr(self) if self.has_changes or self.name != self.level else repr(self.name)

    def arguments(self) -> dict[str, Any]:
        """The variant as JSON data, from which `Variant(**arguments)` builds an equal one, less extra tools' bodies."""
        return {
            "level": self.level.value,
            "drop": _as_json(self.drop),
            "add": _as_json(self.add),
            "only": None if self.only is None else list(self.only),
            "replace": dict(self.replace),
            "pad_to": self.pad_to and self.pad_to.arguments(),
            "name": self.name,
            **self._set_arguments(),
            **({} if self.system is None else {"system": self.system}),
        }

    def _set_arguments(self) -> dict[str, Any]:
        extra = [
            {"name": tool.name, "description": tool.docstring, "parameters": tool.parameters} for tool in self.extra
        ]
        given = {"hide": list(self.hide), "rename": dict(self.rename), "extra": extra}
        return {key: value for key, value in given.items() if value}

    def changed(self, **arguments: Any) -> Variant:
        """A copy with other values for these arguments."""
        return Variant(**{**self.arguments(), "extra": self.extra, **arguments})

    def by_tool(self) -> Variant:
        """The same text without `only`, so that other tools' prose can change too. Filler cannot be given so."""
        if self.only is None or self.pad_to:
            return self
        drop, add = ({tool: sections_for(tool, names) for tool in self.only} for names in (self.drop, self.add))
        replace = {tool: version for tool, version in self.replace.items() if tool in self.only}
        return self.changed(only=None, drop=drop, add=add, replace=replace)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Variant) and self.arguments() == other.arguments()

    def __hash__(self) -> int:
        return hash(self.name)


Level = str | Variant


def as_variant(level: Level) -> Variant:
    return level if isinstance(level, Variant) else _plain_variant(ToolVerbosity(level))


@lru_cache(maxsize=64)
def _plain_variant(level: ToolVerbosity) -> Variant:
    return Variant(level)
