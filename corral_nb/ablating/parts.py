"""A level as units that can be left out, and the variant, tokens and diff that go with any choice of them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property

from corral_nb.ablating.units import SYSTEM, Unit, noun_for
from corral_nb.models.tokens import count_text
from corral_nb.reporting.verdict import Change
from corral_nb.results.formatting import counted
from corral_nb.suites.suite import Suite
from corral_nb.tools.kept_sentences import why_kept
from corral_nb.tools.levels import Variant
from corral_nb.tools.prose import leave_out
from corral_nb.tools.tool import Tool
from corral_nb.tools.toolset import ToolSet


class Parts:
    """A unit is known by its position in `units`.

    Attributes:
        tools: By name, those whose text may change.
        unit: "sentence", "section" or "tool".
        owners: The tools' names, and then `SYSTEM` if the system message has units.
        kept: For each unit, why it is never cut: "warning" or "named in keep". It is empty if it may be.
    """

    def __init__(
        self,
        suite: Suite,
        level: Variant,
        tools: Mapping[str, Tool],
        units: Sequence[Unit],
        *,
        unit: str = "sentence",
        keep: str | Iterable[str] = (),
    ) -> None:
        self._suite, self.level, self.tools, self.units, self.unit = suite, level, dict(tools), list(units), unit
        self._has_system = any(part.tool == SYSTEM for part in units)
        self.owners = [*tools, *[SYSTEM] * self._has_system]
        # keep may name a sentence of any tool, and only some tools have units.
        reasons = why_kept(
            [*suite.all_tools, *tools.values()] if keep else tools.values(), level, system=suite.system, keep=keep
        )
        self.kept: list[str] = [next(filter(None, map(reasons.get, part.sentences)), "") for part in units]

    @cached_property
    def unit_tokens(self) -> list[int]:
        return [count_text(part.text) for part in self.units]

    def name_without(self, units: int) -> str:
        return f"{self.level.name} less {counted(units, noun_for(self.unit))}"

    def without(self, cut: Collection[int], *, name: str | None = None) -> Variant:
        """The level less these units."""
        gone = [sentence for number in sorted(cut) for sentence in self.units[number].sentences]
        name = name or self.name_without(len(cut))
        return leave_out(self.tools.values(), self.level, gone, name=name, system=self._suite.system)

    def tokens(self, level: Variant) -> int:
        """Of the documentation in a request, on average over the tasks. The system message counts if it has units."""
        offers: Counter[Tool] = Counter()
        for tools, tasks in Counter(tuple(self._suite.tools_for(task)) for task in self._suite.tasks).items():
            offers.update(dict.fromkeys(ToolSet(tools, level).offered.values(), tasks))
        of_tools = sum(count_text(tool.render(level)) * tasks for tool, tasks in offers.items())
        of_system = count_text(level.system_message(self._suite.system)) if self._has_system else 0
        return round(of_tools / len(self._suite.tasks)) + of_system

    def changes(self, variant: Variant) -> list[Change]:
        """Each text that the variant shows otherwise than the level does."""
        texts = {name: (tool.render(self.level), tool.render(variant)) for name, tool in self.tools.items()}
        system = self._suite.system
        texts["system message"] = self.level.system_message(system), variant.system_message(system)
        return [
            Change(before, after, f"{name} ({self.level.name})", f"{name} ({variant.name})")
            for name, (before, after) in texts.items()
            if before != after
        ]
