"""The variant that is being made in the preview."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from corral_nb.tools.levels import ARG_SECTIONS, ToolVerbosity, Variant, tool_level
from corral_nb.tools.tool import Tool


@dataclass
class Draft:
    """It holds what is wanted, and not a difference from one level, so that it carries over to another."""

    wanted: dict[str, bool] = field(default_factory=dict)  # By section.
    only: tuple[str, ...] | None = None  # The tools whose sections change.
    docstrings: dict[str, Any] = field(default_factory=dict)  # By tool, as a variant's `replace` has them.
    pad_to: Variant | None = None
    name: str = ""

    @classmethod
    def of(cls, variant: Variant) -> Draft:
        wanted = dict.fromkeys(variant.drop, False) | dict.fromkeys(variant.add, True)
        docstrings = {name: each for name, each in variant.replace.items() if name in (variant.only or [name])}
        draft = cls(wanted, variant.only, docstrings, variant.pad_to)
        if draft.at(variant.level).name != variant.name:
            draft.name = variant.name
        return draft

    def at(self, level: ToolVerbosity) -> Variant:
        drop = [name for name, wanted in self.wanted.items() if not wanted]
        add = [name for name, wanted in self.wanted.items() if wanted]
        # Leave out what this level does already.
        shown = tool_level(level, tuple(drop), tuple(add)).shown
        for names in (drop, add):
            for name in list(names):
                rest = [[each for each in kept if each != name] for kept in (drop, add)]
                if tool_level(level, *map(tuple, rest)).shown == shown:
                    names.remove(name)
        only = None
        if self.only is not None and (drop or add or self.pad_to):
            only = list(dict.fromkeys([*self.only, *self.docstrings]))  # A variant changes no tool outside `only`.
        has_changes = drop or add or self.docstrings or self.pad_to
        label = self.name if has_changes else None
        return Variant(level, drop=drop, add=add, only=only, replace=self.docstrings, pad_to=self.pad_to, name=label)

    def docstring(self, tool: Tool) -> str:
        written = self.docstrings.get(tool.name, tool.doc.text)
        return written if isinstance(written, str) else written["description"]

    def edited(self, tool: Tool) -> Tool:
        """Its lines count in the editor, and no longer in its file."""
        if tool.name not in self.docstrings:
            return tool
        text = self.docstring(tool)
        return replace(tool, docstring=text, source_lines=tuple(range(1, text.count("\n") + 2)))

    def edit(self, tool: Tool, docstring: str) -> None:
        if isinstance(version := self.docstrings.get(tool.name), dict):
            self.docstrings[tool.name] = {**version, "description": docstring}
        elif docstring == tool.doc.text:
            self.docstrings.pop(tool.name, None)
        else:
            self.docstrings[tool.name] = docstring

    def rewrite(self, tool: Tool, version: Tool) -> None:
        if version.parameters == tool.parameters:
            self.edit(tool, version.docstring)
        else:
            self.docstrings |= Variant("full", replace=[version]).replace

    def shows(self, section: str, level: ToolVerbosity) -> bool:
        shown = self.at(level).for_tool((self.only or ("",))[0]).shown
        return bool(shown & set(ARG_SECTIONS)) if section == "args" else section in shown

    def toggle(self, section: str, level: ToolVerbosity) -> None:
        wanted = not self.shows(section, level)
        if section in self.wanted:
            del self.wanted[section]
        if self.shows(section, level) != wanted:
            self.wanted[section] = wanted
