"""One-line designs. Each returns a list for a study's `levels`, with the baseline first."""

from __future__ import annotations

from typing import Any

from corral_nb.tools.levels import SECTIONS, Variant
from corral_nb.tools.tool import as_tools

__all__ = ["add_one", "filler_control", "leave_one_out", "one_tool_at_a_time"]


def _that_matter(tools: Any, level: str, variants: list[Variant]) -> list[Variant]:
    base, tools = Variant(level), as_tools(tools)
    return [base, *(each for each in variants if any(tool.schema(each) != tool.schema(base) for tool in tools))]


def leave_one_out(tools: Any, *, level: str = "comprehensive") -> list[Variant]:
    """The level, then the level without each section that the tools have. It finds what is necessary."""
    return _that_matter(tools, level, [Variant(level, drop=section) for section in SECTIONS])


def add_one(tools: Any, *, level: str = "brief") -> list[Variant]:
    """The level, then the level with each further section that the tools have. It finds what is enough."""
    return _that_matter(tools, level, [Variant(level, add=section) for section in SECTIONS])


def one_tool_at_a_time(tools: Any, *, level: str = "minimal", to: str = "comprehensive") -> list[Variant]:
    """The level, then for each tool a variant in which that tool alone has the sections of `to`."""
    have, want = (set(SECTIONS) & Variant(each).shown for each in (level, to))
    add, drop = ([section for section in SECTIONS if section in group] for group in (want - have, have - want))
    variants = [
        Variant(level, add=add, drop=drop, only=tool.name, name=f"{tool.name} at {Variant(to).name}")
        for tool in as_tools(tools)
    ]
    return _that_matter(tools, level, variants)


def filler_control(*, level: str = "minimal", to: str = "comprehensive") -> list[Variant]:
    """The longer level, the shorter, and the shorter padded to the longer's length. It tells content from length."""
    return [Variant(to), Variant(level), Variant(level, pad_to=to)]
