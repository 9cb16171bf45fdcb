"""Preview: exactly what a model is told at each level."""

from __future__ import annotations

import dataclasses
import os
import warnings
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from corral_nb.agent.formats.registry import FORMATS, get_format
from corral_nb.improving.draft_tags import draft_tags
from corral_nb.models.model import Model
from corral_nb.models.tokens import count_text
from corral_nb.sources.files import read_tools
from corral_nb.suites.suite import Suite
from corral_nb.tools.levels import SECTIONS, Level, ToolVerbosity, Variant, as_variant
from corral_nb.tools.lint import Finding, lint
from corral_nb.tools.tool import Tool, as_tools
from corral_nb.widgets import lines
from corral_nb.widgets.draft import Draft
from corral_nb.widgets.markup import render
from corral_nb.widgets.view import View

LEVELS = list(ToolVerbosity)
MOST_CHARACTERS_AT_ONCE = 200_000  # Past this, start on one tool: nine copies go to the browser.


@dataclasses.dataclass(frozen=True)
class Stop:
    """What the slider shows at one level."""

    level: ToolVerbosity
    tokens: int
    same_as_before: bool  # With the variant's changes.
    variant: Variant
    variant_tokens: int
    lines: list[lines.Line]
    ticks: dict[str, bool]


class Preview(View):
    """`level`, `format`, `tool`, `text` and `variant` follow the controls."""

    def __init__(
        self,
        tools: Any,
        level: Level,
        format: str,
        on_add: Callable[[Variant], None] | None = None,
        models: Sequence[Model] = (),
    ) -> None:
        """`models` are those that may be named, by label, to draft tags."""
        if isinstance(tools, str | os.PathLike):
            tools = read_tools(tools)
        self._suite = tools if isinstance(tools, Suite) else None
        offered = self._suite.tools_for(self._suite.tasks[0]) if self._suite else as_tools(tools)
        if not offered:
            raise ValueError("There is no tool to preview. Give at least one.")
        self._tools = {tool.name: tool for tool in offered}
        self._can_vary = self._suite is None or self._suite.takes_variants
        is_large = sum(len(tool.docstring) for tool in offered) > MOST_CHARACTERS_AT_ONCE
        self._tool = offered[0].name if is_large else None
        self._format = get_format(format).name
        self._start = start = as_variant(level)
        self._draft, self._on_add = Draft.of(start), on_add
        self._models = {model.label: model for model in models}
        self._is_editing, self._is_drafting, self._added = False, False, ""
        self._sections_by_prose = lru_cache(2 * len(offered))(lines.sections_by_prose)
        super().__init__(
            {
                "tool": lambda name: setattr(self, "tool", name or None),
                "format": lambda name: setattr(self, "format", name),
                "section": self._toggle_section,
                "scope": self._set_scope,
                "editor": self._toggle_editor,
                "edit": self._edit,
                "draft_tags": self._draft_tags,
                "name": self._rename,
                "reset": self._reset,
                "add": self._add,
            }
        )
        with self.drawing():
            self.level = start.level

    @property
    def level(self) -> ToolVerbosity:
        return LEVELS[self.screen.choice]

    @level.setter
    def level(self, level: str) -> None:
        self.screen.choice = LEVELS.index(ToolVerbosity(level))

    @property
    def format(self) -> str:
        return self._format

    @format.setter
    def format(self, format: str) -> None:
        with self.drawing():
            self._format = get_format(format).name

    @property
    def tool(self) -> str | None:
        """The name of the tool shown, or None for all."""
        return self._tool

    @tool.setter
    def tool(self, name: str | None) -> None:
        if name is not None and name not in self._tools:
            raise ValueError(f"No tool {name!r}. Choose from: {', '.join(self._tools)}.")
        with self.drawing():
            self._tool = name

    @property
    def text(self) -> str:
        return self._text(Variant(self.level))

    @property
    def variant(self) -> Variant:
        is_untouched = self.level == self._start.level and self._draft == Draft.of(self._start)
        return self._start if is_untouched else self._draft.at(self.level)

    def _toggle_section(self, section: str) -> None:
        if not self._draft.wanted:
            self._set_scope(self._tool if len(self._tools) > 1 else None)
        self._draft.toggle(section, self.level)

    def _set_scope(self, name: str | None) -> None:
        self._draft.only = (name,) if name else None

    def _toggle_editor(self) -> None:
        self._is_editing = not (self._is_editing and self._tool)
        self._tool = self._tool or next(iter(self._tools))

    def _edit(self, name: str, docstring: str) -> None:
        self._draft.edit(self._tools[name], docstring)

    def _draft_tags(self, model: str) -> None:
        """The drafts become edits, which can be read, changed and undone like any other."""
        tools = [self._draft.edited(tool) for tool in self._shown(Variant(self.level))]
        with self.drawing():
            self._is_drafting = True
        try:
            with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
                drafted = draft_tags(tools, self._models.get(model.strip(), model.strip()))
        finally:
            self._is_drafting = False
        changed = [new for old, new in zip(tools, drafted, strict=True) if new is not old]
        for tool in changed:
            self._draft.rewrite(self._tools[tool.name], tool)
        self.error = " ".join(str(each.message) for each in caught if each.category is UserWarning)
        if not changed and not self.error:
            raise ValueError("There is no sentence to sort beyond the first. Write more under Edit docstring.")

    def _rename(self, name: str) -> None:
        Variant(self.level, drop="args", name=name.strip())  # It raises for a name that a variant cannot have.
        self._draft.name = name.strip()

    def _reset(self) -> None:
        self._draft = Draft()

    def _add(self, name: str) -> None:
        self._rename(name)
        variant = self.variant
        if all(tool.schema(variant) == tool.schema(self.level) for tool in self._tools.values()):
            raise ValueError(f"This reads the same as {self.level}. Change a section that it has, or a docstring.")
        assert self._on_add
        self._on_add(variant)
        self._added = variant.code()

    def _shown(self, level: Variant) -> Sequence[Tool]:
        tools = self._suite.tools_at(self._suite.tasks[0], level) if self._suite else self._tools.values()
        return [tool for tool in tools if self._tool in (None, tool.name)]

    def _text(self, level: Variant) -> str:
        format, tools = get_format(self._format), self._shown(level)
        if self._tool is not None:
            return format.show(tools[0], level)
        # The native format's documentation is a field of its own, and no part of the system message.
        system = self._suite.system if self._suite and self._format != "native" else None
        return "\n\n".join(filter(None, [system, format.documentation(tools, level)]))

    def _lines(self, text: str, rewritten: dict[str, Any]) -> list[lines.Line]:
        sections = {}
        for name in self._tools if self._tool is None else [self._tool]:
            minimal = Variant("minimal", replace={name: rewritten[name]} if name in rewritten else None)
            sections[name] = self._sections_by_prose(self._tools[name], minimal)
        split = lines.split(text, self._tools, is_json=self._format == "native")
        return lines.with_sections(split, sections if self._can_vary else {})

    def _stops(self) -> list[Stop]:
        stops: list[Stop] = []
        before, lines_before = None, None
        for level in LEVELS:
            text, variant = self._text(Variant(level)), self._draft.at(level)
            plain = self._lines(text, {})
            shown, varied = lines.mark_new(plain, lines_before or plain), text
            if variant.has_changes:
                varied = self._text(variant)
                shown = lines.compare(shown, self._lines(varied, variant.replace))
            ticks = {section: self._draft.shows(section, level) for section in (*SECTIONS, "args")}
            stops.append(Stop(level, count_text(text), varied == before, variant, count_text(varied), shown, ticks))
            before, lines_before = varied, plain
        return stops

    def _findings(self) -> list[Finding]:
        """All tools are linted together, so that an example may call a sibling."""
        if not self._can_vary:
            return []
        tools = [self._draft.edited(tool) for tool in self._tools.values()]
        return [finding for finding in lint(tools) if self._tool in (None, finding.tool)]

    def _values(self) -> dict[str, Any]:
        has_own_tools = self._suite and self._suite.tasks[0].tools is not None
        edited = self._tools[self._tool] if self._is_editing and self._tool else None
        return {
            "all_tools": "the first task's tools" if has_own_tools else "all tools",
            "system": self._suite.system if self._suite and self._format == "native" and not self._tool else None,
            "tools": self._tools,
            "tool": self._tool,
            "formats": FORMATS,
            "format": self._format,
            "stops": self._stops(),
            "findings": self._findings(),
            "draft": self._draft,
            "is_changed": self._draft != Draft(only=self._draft.only),
            "docstring": edited and self._draft.docstring(edited),
            "can_vary": self._can_vary,
            "can_add": self._on_add is not None,
            "writer": next(iter(self._models), "local"),
            "is_drafting": self._is_drafting,
            "added": self._added,
            "error": self.error,
        }

    def html(self) -> str:
        self._drawn = self._values()
        return render("preview", **self._drawn, still=None)

    def still_html(self) -> str:
        return render("still/preview", **self._drawn, still=self.level)


def preview(tools: Any, *, level: Level = "brief", format: str = "json") -> Preview:
    """A slider over the nine levels of a tool, a list of tools, a suite, or a file that `read_tools` reads."""
    return Preview(tools, level, format)
