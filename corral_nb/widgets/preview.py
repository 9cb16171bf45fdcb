"""Preview: exactly what a model is told at each level."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import ipywidgets as widgets

from corral_nb.agent.formats import FORMATS, get_format
from corral_nb.agent.models.tokens import count_text
from corral_nb.suites.suite import Suite
from corral_nb.tools.levels import SECTIONS, Level, ToolVerbosity, Variant, as_variant, sections_of
from corral_nb.tools.lint import lint
from corral_nb.tools.tool import Tool, as_tools
from corral_nb.widgets.highlight import highlight
from corral_nb.widgets.view import View, block, button, checkbox, error_note, escape, row

LEVELS = list(ToolVerbosity)
MOST_CHARACTERS_AT_ONCE = 200_000  # Past this, start on one tool: nine copies go to the browser.
MOST_FINDINGS = 20


class Preview(View):
    """`level`, `format`, `tool`, `text` and `variant` follow the controls."""

    def __init__(self, tools: Any, level: Level, format: str, on_add: Callable[[Variant], None] | None = None) -> None:
        self._suite = tools if isinstance(tools, Suite) else None
        self._tools = self._suite.tools_for(self._suite.tasks[0]) if self._suite else as_tools(tools)
        if not self._tools:
            raise ValueError("There is no tool to preview. Give at least one.")
        self._on_add, self._resetting = on_add, False
        start = as_variant(level)
        whole = "all tools" if not self._suite or self._suite.tasks[0].tools is None else "the first task's tools"
        is_large = sum(len(tool.docstring) for tool in self._tools) > MOST_CHARACTERS_AT_ONCE
        self._slider = widgets.SelectionSlider(
            options=[each.value for each in LEVELS],
            value=start.level.value,
            description="Level",
            layout={"width": "600px"},
        )
        self._picker = widgets.Dropdown(
            options=[(whole, None), *((tool.name, tool.name) for tool in self._tools)],
            index=int(is_large),
            description="Tool",
        )
        self._formats = widgets.Dropdown(options=list(FORMATS), value=get_format(format).name, description="Format")
        self._picker.layout.width, self._formats.layout.width = "250px", "180px"
        self._panes = [widgets.HTML() for _ in LEVELS]
        stack = widgets.Stack(self._panes, selected_index=self._slider.index).add_class("cn-levels")
        widgets.jsdlink((self._slider, "index"), (stack, "selected_index"))  # In the browser, for a busy kernel.
        self._findings = widgets.HTML()
        self._boxes = {section: checkbox(section, False) for section in (*SECTIONS, "args")}
        self._editor = widgets.Textarea(rows=8, layout={"width": "98%"}, tooltip="Another docstring")
        self._editor.placeholder = "Pick one tool above to try another docstring."
        self._variant_pane, self._message = widgets.HTML(), widgets.HTML()
        self._name = widgets.Text(description="Name", placeholder="optional")
        adding = [row(self._name, button("Add to study", self._add), self._message)] if on_add else []
        maker = widgets.VBox([row(*self._boxes.values()), self._editor, self._variant_pane, *adding])
        self._maker = widgets.Accordion([maker], titles=["Make a variant"])
        can_vary = not (self._suite and self._suite.is_remote)
        super().__init__(
            row(self._slider, self._picker, self._formats), stack, self._findings, *[self._maker] * can_vary
        )
        self._slider.observe(lambda _: self._reset_sections(), "value")
        self._picker.observe(lambda _: self._show_tool(), "value")
        self._formats.observe(lambda _: self._show_levels(), "value")
        for control in (*self._boxes.values(), self._editor, self._name):
            control.observe(lambda _: self._show_variant(), "value")
        self._start: Variant | None = None  # A variant given in place of a level, until a control moves.
        self._show_tool()
        self._reset_sections()
        self._start = start if start.has_changes else None
        if self._start:
            self._maker.selected_index = 0
            self._variant_pane.value = self._variant_html(start)

    @property
    def level(self) -> ToolVerbosity:
        return ToolVerbosity(self._slider.value)

    @level.setter
    def level(self, level: str) -> None:
        self._slider.value = ToolVerbosity(level).value

    @property
    def format(self) -> str:
        return self._formats.value

    @format.setter
    def format(self, format: str) -> None:
        self._formats.value = get_format(format).name

    @property
    def tool(self) -> str | None:
        """The name of the tool shown, or None for all."""
        return self._picker.value

    @tool.setter
    def tool(self, name: str | None) -> None:
        self._picker.value = name

    @property
    def text(self) -> str:
        return self._text(Variant(self.level))

    @property
    def variant(self) -> Variant:
        if self._start:
            return self._start
        usual = self._usual_sections()
        drop = [name for name, box in self._boxes.items() if name in usual and not box.value]
        add = [name for name, box in self._boxes.items() if name not in usual and box.value]
        edited = self.tool is not None and self._editor.value != self._shown(Variant(self.level))[0].doc.text
        return Variant(
            self.level,
            drop=drop,
            add=add,
            only=self.tool if (drop or add) and len(self._tools) > 1 else None,
            replace={self.tool: self._editor.value} if edited else None,
            name=self._name.value.strip() or None,
        )

    def _usual_sections(self) -> list[str]:
        return [*sections_of(self.level), *["args"] * (self.level != ToolVerbosity.MINIMAL)]

    def _shown(self, level: Variant) -> Sequence[Tool]:
        tools = self._suite.tools_at(self._suite.tasks[0], level) if self._suite else self._tools
        return [tool for tool in tools if self.tool in (None, tool.name)]

    def _text(self, level: Variant) -> str:
        format, tools = get_format(self.format), self._shown(level)
        return format.documentation(tools, level) if self.tool is None else format.show(tools[0], level)

    def _show_tool(self) -> None:
        tools = self._shown(Variant("full"))
        self._editor.disabled = self.tool is None
        self._editor.value = "" if self.tool is None else tools[0].doc.text
        findings = [] if self._suite and self._suite.is_remote else lint(tools)
        items = [*findings[:MOST_FINDINGS], *["More: see cn.lint(tools)."] * (len(findings) > MOST_FINDINGS)]
        listed = "".join(f"<li>{escape(item)}</li>" for item in items)
        self._findings.value = f"<b>Lint</b><ul>{listed}</ul>" if items else ""
        self._show_levels()

    def _show_levels(self) -> None:
        texts = [self._text(Variant(level)) for level in LEVELS]
        tokens = self._tokens = [count_text(text) for text in texts]
        for index, (pane, text) in enumerate(zip(self._panes, texts, strict=True)):
            earlier = max(index - 1, 0)
            before = texts[earlier]
            change = f"{tokens[index] - tokens[earlier]:+,} on" if text != before else "the same as"
            note = f", {change} {LEVELS[earlier]}" if index else ""
            pane.value = f"<b>{LEVELS[index]}</b>: about {tokens[index]:,} tokens{note}{block(highlight(text, before))}"
        self._show_variant()

    def _reset_sections(self) -> None:
        self._resetting = True
        for name, box in self._boxes.items():
            box.value = name in self._usual_sections()
        self._resetting = False
        self._show_variant()

    def _show_variant(self) -> None:
        if not self._resetting:
            self._start = None
            self._variant_pane.value, self._message.value = self._variant_html(self.variant), ""

    def _variant_html(self, variant: Variant) -> str:
        if not variant.has_changes:
            return "Tick or clear a section, or edit the docstring."
        text, base = self._text(variant), self._text(Variant(variant.level))
        note = f"about {count_text(text):,} tokens" if text != base else f"the same as {variant.level}"
        return f"<b>{escape(variant.name)}</b>: {note}{block(highlight(text, base))}{block(escape(variant.code()))}"

    def _add(self) -> None:
        variant = self.variant
        try:
            if self._text(variant) == self.text:
                raise ValueError("This variant changes nothing. Tick or clear a section, or edit the docstring.")
            assert self._on_add
            self._on_add(variant)
            self._message.value = f"Added {escape(variant.name)}."
        except ValueError as error:
            self._message.value = error_note(error)

    def static_html(self) -> str:
        counts = ", ".join(f"{level} {count:,}" for level, count in zip(LEVELS, self._tokens, strict=True))
        pane = self._variant_pane if self._start else self._panes[self._slider.index]
        return f"<div>{pane.value}Tokens at each level: {counts}.{self._findings.value}</div>"


def preview(tools: Any, *, level: Level = "brief", format: str = "json") -> Preview:
    """A slider over the nine levels of a tool, a list of tools or a suite."""
    return Preview(tools, level, format)
