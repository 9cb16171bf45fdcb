"""The variant that is being made in the preview."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache

from corral_nb.tools.declaration import Declaration
from corral_nb.tools.levels import ARG_SECTIONS, Sections, ToolVerbosity, Variant, sections_for, tool_level
from corral_nb.tools.prose import as_shown, texts, with_texts
from corral_nb.tools.render import DOCSTRING
from corral_nb.tools.schemas import Place, Schema
from corral_nb.tools.tool import Tool

Switches = tuple[tuple[str, bool], ...]  # Sections, each with whether it is wanted.


@dataclass
class Draft:
    """It holds what is wanted, and not a difference from one level, so that it carries over to another."""

    switches: dict[str, Switches]  # Of every tool.
    replacements: dict[str, str | Schema | Tool] = field(default_factory=dict)  # A docstring, or another version.
    pad_to: Variant | None = None
    padded: tuple[str, ...] | None = None  # The tools that get filler, if not all do.
    hide: tuple[str, ...] = ()
    rename: dict[str, str] = field(default_factory=dict)
    extra: tuple[Declaration, ...] = ()
    system: str | None = None
    name: str = ""

    @classmethod
    def of(cls, variant: Variant, tools: Iterable[str]) -> Draft:
        tools = [*tools, *(tool.name for tool in variant.extra)]
        draft = cls(dict.fromkeys(tools, ()), pad_to=variant.pad_to, padded=variant.only if variant.pad_to else None)
        draft.hide, draft.rename, draft.extra = variant.hide, dict(variant.rename), variant.extra
        draft.system = variant.system
        for tool in draft.switches if variant.only is None else variant.only:
            off, on = sections_for(tool, variant.drop), sections_for(tool, variant.add)
            draft.switches[tool] = (*((name, False) for name in off), *((name, True) for name in on))
            if tool in variant.replace:
                draft.replacements[tool] = variant.replace[tool]
        if draft.at(variant.level).name != variant.name:
            draft.name = variant.name
        return draft

    @property
    def has_changes(self) -> bool:
        return any(self.switches.values()) or self._changes_every_level

    @property
    def _changes_every_level(self) -> bool:
        return (
            bool(self.replacements or self.pad_to or self.hide or self.rename or self.extra) or self.system is not None
        )

    def at(self, level: ToolVerbosity, name: str | None = None) -> Variant:
        """The variant, in the shortest of the ways to write it."""
        changes = {tool: _drop_and_add(switches, level) for tool, switches in self.switches.items()}
        changed = {tool: change for tool, change in changes.items() if any(change)}
        name = (name or self.name) if changed or self._changes_every_level else None
        only = None if self.padded is None else list(dict.fromkeys([*self.padded, *changed, *self.replacements]))
        drop: Sections | Mapping[str, Sections] = {tool: change[0] for tool, change in changed.items()}
        add: Sections | Mapping[str, Sections] = {tool: change[1] for tool, change in changed.items()}
        if len(set(changed.values())) == 1:
            if len(changed) == len(changes):
                drop, add = next(iter(changed.values()))
            elif not self.pad_to and self.replacements.keys() <= changed.keys():
                (drop, add), only = next(iter(changed.values())), list(changed)
        return Variant(
            level,
            drop=drop,
            add=add,
            only=only,
            replace=self.replacements,
            pad_to=self.pad_to,
            hide=self.hide,
            rename=self.rename,
            extra=self.extra,
            system=self.system,
            name=name,
        )

    def shows(self, tool: str, section: str, level: ToolVerbosity) -> bool:
        shown = tool_level(level, *_drop_and_add(self.switches[tool], level)).shown
        return not shown.isdisjoint(ARG_SECTIONS) if section == "args" else section in shown

    def switch(self, tool: str, section: str, level: ToolVerbosity, *, on: bool) -> None:
        self.switches[tool] = tuple(switch for switch in self.switches[tool] if switch[0] != section)
        if self.shows(tool, section, level) != on:
            self.switches[tool] += ((section, on),)

    def edited(self, tool: Tool) -> Tool:
        """Its lines count in the editor, and no longer in its file."""
        if tool.name not in self.replacements:
            return tool
        version = as_shown(tool, Variant("full", replace={tool.name: self.replacements[tool.name]}))
        return replace(version, source_lines=tuple(range(1, version.docstring.count("\n") + 2)), text_lines={})

    def edit(self, tool: Tool, place: Place, text: str) -> None:
        version = with_texts(self.edited(tool), {place: text})
        # While its docstring lists an argument, the schema's description is hidden. It must be able to come back.
        if place == DOCSTRING and isinstance(self.replacements.get(tool.name, ""), str):
            version = with_texts(tool, {place: text})
        self.rewrite(tool, version)

    def rewrite(self, tool: Tool, version: Tool) -> None:
        if version.parameters != tool.parameters:
            self.replacements[tool.name] = version
        elif version.docstring in (tool.docstring, texts(tool)[DOCSTRING]):
            self.replacements.pop(tool.name, None)
        else:
            self.replacements[tool.name] = version.docstring


@lru_cache(maxsize=1024)
def _drop_and_add(switches: Switches, level: ToolVerbosity) -> tuple[Sections, Sections]:
    """Switches that make no difference at this level are left out."""

    def split(kept: Switches) -> tuple[Sections, Sections]:
        return tuple(name for name, on in kept if not on), tuple(name for name, on in kept if on)

    shown = tool_level(level, *split(switches)).shown
    for switch in switches:
        others = tuple(other for other in switches if other != switch)
        if tool_level(level, *split(others)).shown == shown:
            switches = others
    return split(switches)
