"""A suite's tools as a start level shows them, and the variants of it that show edited ones."""

from __future__ import annotations

from collections.abc import Iterable

from corral_nb.suites.suite import Suite
from corral_nb.tools.levels import Variant
from corral_nb.tools.prose import as_shown
from corral_nb.tools.tool import Tool

Versions = dict[str, Tool]  # By name.


class Documentation:
    """`own` has the suite's tools, and `editable` those to search on, with the start's prose."""

    def __init__(self, suite: Suite, start: Variant, testable: Iterable[str]) -> None:
        self.start, self.level = start, level_of(start)
        named: dict[str, list[Tool]] = {}
        for tool in suite.all_tools:
            named.setdefault(tool.name, []).append(tool)
        # A variant replaces prose by name, so different tools of one name are left alone.
        self.own = {name: tools[0] for name, tools in named.items() if _are_alike(tools)}
        self.editable = {name: as_shown(self.own[name], start) for name in testable if name in self.own}
        if not self.editable:
            raise ValueError(
                f"No tool of {suite.name} is offered, with one documentation, to both open and sealed tasks, so no "
                "change could be tested. Use tasks that share their tools."
            )
        is_faithful = all(
            self.own[name].schema(start) == tool.schema(self.level) for name, tool in self.editable.items()
        )
        if start.only is not None or start.pad_to or start.changes_the_set or not is_faithful:
            raise ValueError(
                f"No docstring would read as the variant {start.name!r} does, so it cannot be improved. "
                "Start from a level, or from a variant without only, pad_to, hide, rename and extra."
            )

    def variant(self, versions: Versions, name: str) -> Variant:
        return self.start.changed(replace={**self.start.replace, **versions}, name=name)

    def can_test(self, version: Tool) -> bool:
        """Whether a variant shows what the version would. Prose can state types and choices, which it cannot vary."""
        shown = self.own[version.name].schema(self.variant({version.name: version}, "candidate"))
        return shown == version.schema(self.level)


def level_of(variant: Variant) -> Variant:
    """The sections that it shows, of each tool's own prose."""
    return Variant(variant.level, drop=variant.drop, add=variant.add)


def _are_alike(tools: list[Tool]) -> bool:
    return all(tool.docstring == tools[0].docstring and tool.parameters == tools[0].parameters for tool in tools)
