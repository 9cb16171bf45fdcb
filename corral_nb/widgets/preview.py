"""Preview: exactly what a model is told at each level."""

from __future__ import annotations

import dataclasses
import itertools
import os
import warnings
from typing import TYPE_CHECKING, Any

from corral_nb.agent.formats.registry import FORMATS, get_format
from corral_nb.credentials import redact
from corral_nb.lookup import look_up
from corral_nb.models.tokens import count_text
from corral_nb.study.study import Study
from corral_nb.suites.load import load_suite
from corral_nb.suites.suite import Suite
from corral_nb.tools import spans
from corral_nb.tools.files.read import read_tools
from corral_nb.tools.levels import SECTIONS, Level, ToolVerbosity, Variant, as_variant
from corral_nb.tools.lint import CLIENT_LIMIT, Finding, lint
from corral_nb.tools.prose import check_replacement, documents, texts
from corral_nb.tools.render import DOCSTRING, argument_at
from corral_nb.tools.schemas import Place, Schema
from corral_nb.tools.tool import Tool, as_tools
from corral_nb.tools.toolset import ToolSet, check_names
from corral_nb.widgets import marked_lines
from corral_nb.widgets.launcher import Launcher
from corral_nb.widgets.markup import render
from corral_nb.widgets.variant_draft import Draft
from corral_nb.widgets.view import View

if TYPE_CHECKING:  # These belong to a method, and are imported when they are asked for.
    from corral_nb.widgets.ablation import AblationPanel
    from corral_nb.widgets.heat_map import HeatMap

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
    lines: list[marked_lines.Line]
    pressed: dict[str, bool | str]  # By section. It is "mixed" if only some of the tools show it.


class Preview(View):
    """`level`, `format`, `tool`, `text` and `variant` follow the controls."""

    def __init__(self, tools: Any, level: Level, format: str, launcher: Launcher | None = None) -> None:
        """Variants join the study of `launcher`, and its models may be named, by label, to draft tags."""
        self._suite = tools if isinstance(tools, Suite) else None
        offered = self._suite.tools_for(self._suite.tasks[0]) if self._suite else as_tools(tools)
        if not offered:
            raise ValueError("There is no tool to preview. Give at least one.")
        self._tools = {tool.name: tool for tool in offered}
        self._can_vary = self._suite is None or self._suite.can_vary
        is_large = sum(len(tool.docstring) for tool in offered) > MOST_CHARACTERS_AT_ONCE
        self._tool = offered[0].name if is_large else None
        self._format = get_format(format).name
        self._start = start = as_variant(level)
        self._names = list(dict.fromkeys(tool.name for tool in (self._suite.all_tools if self._suite else offered)))
        if start.changes_the_set:
            check_names(start, self._suite.all_tools if self._suite else offered)
        self._draft = Draft.of(start, self._names)
        self._undone: Draft | None = None  # What "Undo all" took away.
        self._plain_of = self._tool, self._format
        self._plain_levels: dict[ToolVerbosity, tuple[spans.Text, list[marked_lines.Line]]] = {}
        self._launcher = launcher
        self._writer = launcher.study.models[0].label if launcher else "local/granite"
        self._in_study = launcher.ticked_levels if launcher else []
        self._added: dict[str, list[Variant]] = {}  # What was added to the study, under each name.
        self.ablation: AblationPanel | None = None  # Made when it is first opened.
        self._is_editing = self._is_drafting = self._has_drafted = False
        super().__init__(
            {
                "tool": lambda name: setattr(self, "tool", name or None),
                "format": lambda name: setattr(self, "format", name),
                "mode": self._set_mode,
                "section": self._toggle_section,
                "hide": self._toggle_hidden,
                "rename": self._rename_tool,
                "editor": self._toggle_editor,
                "edit": self._edit,
                "draft_tags": self._draft_tags,
                "name": self._set_name,
                "reset": self._reset,
                "bring_back": self._bring_back,
                "add": self._add,
                "add_all_levels": self._add_all_levels,
            }
        )
        if launcher:
            launcher.screen.observe(self._follow_launcher, "html")
        with self.drawing():
            self.level = start.level
        if launcher and self._can_vary and self._is_untagged:  # The nine levels have little to tell apart.
            self.act("mode", "what matters")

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
        return str(self._text(self.variant))

    @property
    def variant(self) -> Variant:
        is_untouched = self.level == self._start.level and self._draft == Draft.of(self._start, self._names)
        return self._start if is_untouched else self._draft.at(self.level)

    @property
    def _is_untagged(self) -> bool:
        return not any(
            piece.is_tag for tool in self._tools.values() for doc in documents(tool).values() for piece in doc.pieces
        )

    @property
    def _shows_ablation(self) -> bool:
        return self.ablation in self.children

    def _set_mode(self, mode: str) -> None:
        if mode == "levels" or not self._launcher:
            self.children = [self.screen]
            return
        from corral_nb.widgets.ablation import AblationPanel

        self.ablation = self.ablation or AblationPanel(
            self._launcher,
            self._format,
            lambda level: self._draft.at(level),
            "full" if self._is_untagged else "comprehensive",
        )
        self.children = [self.screen, self.ablation]
        self.ablation.act("refresh")

    def _follow_launcher(self, _change: Any) -> None:
        if self._launcher and (levels := self._launcher.ticked_levels) != self._in_study:
            with self.drawing():
                self._in_study = levels

    def _is_pressed(self, section: str, level: ToolVerbosity) -> bool | str:
        states = {self._draft.shows(name, section, level) for name in ([self._tool] if self._tool else self._tools)}
        return states.pop() if len(states) == 1 else "mixed"

    def _toggle_section(self, section: str) -> None:
        on = self._is_pressed(section, self.level) is not True
        for name in [self._tool] if self._tool else self._draft.switches:
            self._draft.switch(name, section, self.level, on=on)

    def _toggle_hidden(self, name: str) -> None:
        others = tuple(hidden for hidden in self._draft.hide if hidden != name)
        self._change_set(hide=others if name in self._draft.hide else (*others, name))

    def _renamable(self, tool: str) -> dict[str, str]:
        """By its key in a variant's `rename`, the real name of the tool and of each argument."""
        return {tool: tool, **{f"{tool}.{name}": name for name in self._tools[tool].parameters["properties"]}}

    def _rename_tool(self, tool: str, *new_names: str) -> None:
        real_names = self._renamable(tool)
        rename = {key: new for key, new in self._draft.rename.items() if key not in real_names}
        for (key, real), new in zip(real_names.items(), map(str.strip, new_names), strict=True):
            if new not in ("", real):
                rename[key] = new
        self._change_set(rename=rename)

    def _change_set(self, **changes: Any) -> None:
        draft = dataclasses.replace(self._draft, **changes)
        ToolSet(self._tools.values(), draft.at(self.level))  # It raises for a clash, and then nothing changes.
        self._draft = draft

    def _toggle_editor(self) -> None:
        self._is_editing = not (self._is_editing and self._tool)
        self._tool = self._tool or next(iter(self._tools))

    def _edit(self, name: str, *values: Any) -> None:
        """The values are the keys of the text's place, if it is not the docstring, and then the text."""
        *place, text = values
        self._draft.edit(self._tools[name], tuple(place) or DOCSTRING, text)

    def _flat_tools(self) -> list[Tool]:
        """Those shown that read the same from brief to comprehensive, as they are edited."""
        tools = [self._draft.edited(tool) for tool in self._tools.values() if self._tool in (None, tool.name)]
        return [tool for tool in tools if tool.schema("brief") == tool.schema("comprehensive")]

    def _draft_tags(self, writer: str) -> None:
        """The drafts become edits, which can be read, changed and undone like any other."""
        from corral_nb.improving.draft_tags import draft_tags

        if not (tools := self._flat_tools()):
            return
        models = {model.label: model for model in self._launcher.study.models} if self._launcher else {}
        with self.drawing():
            self._is_drafting = True
        try:
            with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
                drafted = draft_tags(tools, models.get(writer.strip(), writer.strip()))
        finally:
            self._is_drafting = False
        changed = [new for old, new in zip(tools, drafted, strict=True) if new is not old]
        for tool in changed:
            self._draft.rewrite(self._tools[tool.name], tool)
            self._has_drafted = True
        self.error = " ".join(str(warning.message) for warning in caught if warning.category is UserWarning)
        if not changed and not self.error:
            raise ValueError("There is no sentence to sort beyond the first. Write more under Edit docstring.")

    def _set_name(self, name: str) -> None:
        Variant(self.level, drop="args", name=name.strip())  # It raises for a name that a variant cannot have.
        self._draft.name = name.strip()

    def _reset(self) -> None:
        if self._draft.has_changes:
            self._undone = self._draft
        self._draft, self._has_drafted = Draft.of(Variant(self.level), self._names), False

    def _bring_back(self) -> None:
        """Changes that were made meanwhile swap places with them, so that neither is lost."""
        if self._undone:
            self._draft, self._undone = self._undone, self._draft if self._draft.has_changes else None

    def _schemas(self, level: Level) -> list[Schema]:
        return [tool.schema(level) for tool in ToolSet(self._tools.values(), as_variant(level)).offered.values()]

    def _add(self, name: str) -> None:
        self._set_name(name)
        if self.variant.system is None and self._schemas(self.variant) == self._schemas(self.level):
            raise ValueError(f"This reads the same as {self.level}. Change a section that it has, or a docstring.")
        self._put_in_study(self.variant.name, [self.variant])

    def _add_all_levels(self) -> None:
        self._put_in_study(self._all_levels_name, self._all_levels())

    @property
    def _all_levels_name(self) -> str:
        return f"all levels of {self._draft.name or 'draft'}"

    def _all_levels(self) -> list[Variant]:
        """The draft at each level where it reads otherwise than at the one before."""
        variants = [self._draft.at(level, f"{self._draft.name or 'draft'} {level}") for level in LEVELS]
        return [next(alike) for _, alike in itertools.groupby(variants, self._schemas)]

    def _put_in_study(self, name: str, levels: list[Variant]) -> None:
        """They take the place of what was added under this name before."""
        assert self._launcher
        for tool in self._tools.values():
            check_replacement(tool, levels[0])
        self._launcher.add_levels(levels, replacing=self._added.get(name, ()))
        self._added[name] = levels

    def _text(self, level: Variant) -> spans.Text:
        format = get_format(self._format)
        tools = self._suite.tools_at(self._suite.tasks[0], level) if self._suite else list(self._tools.values())
        toolset = ToolSet(tools, level)
        if self._tool is not None:
            return (
                format.show(toolset.offered[self._tool], level) if self._tool in toolset.offered else spans.concat([])
            )
        # The native format's documentation is a field of its own, and no part of the system message.
        system = [toolset.in_prose(self._system(level))] if self._system(level) and self._format != "native" else []
        return spans.join("\n\n", [*system, format.documentation(list(toolset.offered.values()), level)])

    def _system(self, level: Variant) -> str:
        return redact(level.system_message(self._suite.system if self._suite else None))

    def _lines(self, text: spans.Text, level: Variant) -> list[marked_lines.Line]:
        """Each has its tool's real name, so that a renamed tool is compared with itself."""
        is_json = self._format == "native"
        split = marked_lines.mark_cuts(
            marked_lines.split(text, is_json=is_json), self._cut_descriptions(level), is_json=is_json
        )
        if level.rename:
            real = {tool.name: name for name, tool in ToolSet(self._tools.values(), level).offered.items()}
            return [dataclasses.replace(line, tool=real.get(line.tool, "")) for line in split]
        # A server's text comes rendered, so its sections are not known.
        return split if self._can_vary else [dataclasses.replace(line, section="") for line in split]

    def _cut_descriptions(self, level: Variant) -> dict[str, str]:
        """For each tool whose description a client would cut, the part that its model reads."""
        schemas = self._schemas(level) if self._can_vary else []
        return {
            each["name"]: each["description"][:CLIENT_LIMIT] for each in schemas if each["description"][CLIENT_LIMIT:]
        }

    def _plain(self, level: ToolVerbosity) -> tuple[spans.Text, list[marked_lines.Line]]:
        """A level without the draft. It is kept until the tool or the format changes."""
        if self._plain_of != (self._tool, self._format):
            self._plain_of, self._plain_levels = (self._tool, self._format), {}
        if level not in self._plain_levels:
            text = self._text(Variant(level))
            self._plain_levels[level] = text, self._lines(text, Variant(level))
        return self._plain_levels[level]

    def _stops(self) -> list[Stop]:
        stops: list[Stop] = []
        text_before, lines_before = None, None
        for level in LEVELS:
            (plain, plain_lines), variant = self._plain(level), self._draft.at(level)
            varied = self._text(variant) if variant.has_changes else plain
            varied_lines = plain_lines if varied == plain else self._lines(varied, variant)
            shown = marked_lines.mark_new(varied_lines, lines_before or varied_lines)
            if varied != plain:
                shown = marked_lines.compare(plain_lines, shown)
            pressed = {section: self._is_pressed(section, level) for section in (*SECTIONS, "args")}
            is_same = varied == text_before
            stops.append(Stop(level, count_text(plain), is_same, variant, count_text(varied), shown, pressed))
            text_before, lines_before = varied, varied_lines
        return stops

    def _findings(self) -> list[Finding]:
        """All tools are linted together, so that an example may call a sibling."""
        if not self._can_vary:
            return []
        tools = [self._draft.edited(tool) for tool in self._tools.values()]
        return [finding for finding in lint(tools) if self._tool in (None, finding.tool)]

    def _editors(self) -> list[tuple[str, Place, str]]:
        """A label, a place and a text for the docstring and for each description in the schema."""
        if not (self._is_editing and self._tool):
            return []
        editors = []
        for place, text in texts(self._draft.edited(self._tools[self._tool])).items():
            if place == DOCSTRING:
                editors.append((f"Docstring of {self._tool}", place, text))
            else:
                editors.append((f"Description of {argument_at(place) or 'the arguments'}", place, text))
        return editors

    def _values(self) -> dict[str, Any]:
        has_own_tools = self._suite and self._suite.tasks[0].tools is not None
        system = ToolSet(self._tools.values(), self.variant).in_prose(self._system(self.variant))
        all_levels = self._added.get(self._all_levels_name)
        return {
            "all_tools": "the first task's tools" if has_own_tools else "all tools",
            "system": system if self._format == "native" and not self._tool else None,
            "tools": self._tools,
            "tool": self._tool,
            "formats": FORMATS,
            "format": self._format,
            "stops": self._stops(),
            "findings": self._findings(),
            "draft": self._draft,
            "renamable": self._renamable(self._tool) if self._tool else {},
            "editors": self._editors(),
            "can_vary": self._can_vary,
            "can_add": self._launcher is not None,
            "writer": self._writer,
            "is_drafting": self._is_drafting,
            "still_flat": [tool.name for tool in self._flat_tools()] if self._has_drafted else [],
            "added": self._added,
            "in_study": self._in_study,
            "can_bring_back": self._undone is not None,
            "added_levels": all_levels,
            "are_added_levels_current": all_levels and all_levels == self._all_levels(),
            "error": self.error,
        }

    def html(self) -> str:
        if self._shows_ablation:
            return render("preview_modes")
        self._drawn = self._values()
        return render("preview", **self._drawn)

    def still(self) -> str:
        """The map is asked first, and not under this view's lock: its actions reach this view under its own."""
        heat_map = self.ablation.heat_map if self.ablation else None
        of_map = heat_map.still() if heat_map else ""
        return of_map if of_map and self._shows_ablation else super().still() + of_map

    def still_html(self) -> str:
        return render("still/preview", **self._drawn, still=self.level)

    def close(self) -> None:
        if ablation := getattr(self, "ablation", None):
            ablation.close()
        super().close()


def starting_level(study: Study) -> Variant:
    """One of its own, so that a variant differs from it only by what was changed. Minimal has nothing to change."""
    return next((level for level in study.levels if level != Variant("minimal")), study.levels[0])


def preview(tools: Any, *, level: Level | None = None, format: str | None = None) -> Preview | HeatMap:
    """A slider over the nine levels of a tool, a list of tools, a suite or a study.

    It also takes a bundled suite's name, or a file that `read_tools` reads.
    What `cn.ablate` found is shown as a heat map, at the level and in the format that were ablated.

    Args:
        level: Where the slider starts: by default at a study's level, or else at brief.
        format: By default a study's first, or else json.
    """
    if view := getattr(type(tools), "previewed_as", None):  # What a method found names its own view.
        return look_up(view)(tools)
    if isinstance(tools, Study):
        return Preview(tools.suite, level or starting_level(tools), format or tools.formats[0])
    if isinstance(tools, str | os.PathLike):
        is_file = isinstance(tools, os.PathLike) or os.path.isfile(tools) or os.path.splitext(tools)[1]
        tools = read_tools(tools) if is_file else load_suite(tools)
    return Preview(tools, level or "brief", format or "json")
