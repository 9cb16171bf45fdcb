"""One-line designs. Each returns a list for a study's `levels`, with the baseline first."""

from __future__ import annotations

import textwrap
from typing import Any

from corral_nb.tools.levels import SECTIONS, ToolVerbosity, Variant, tool_level
from corral_nb.tools.prose import Sentence, leave_out, sentences
from corral_nb.tools.tool import as_tools

__all__ = ["add_one", "by_sentence", "filler_control", "leave_one_out", "one_tool_at_a_time"]


def _with_baseline(tools: Any, level: str, variants: list[Variant]) -> list[Variant]:
    """The level, and those of the variants that read otherwise."""
    base = Variant(level)
    at_base = {tool: tool.schema(base) for tool in as_tools(tools)}
    return [base, *(variant for variant in variants if any(tool.schema(variant) != at_base[tool] for tool in at_base))]


def leave_one_out(tools: Any, *, level: str = "comprehensive") -> list[Variant]:
    """The level, then the level without each section that the tools have. It finds what is necessary."""
    return _with_baseline(tools, level, [Variant(level, drop=section) for section in SECTIONS])


def add_one(tools: Any, *, level: str = "brief") -> list[Variant]:
    """The level, then the level with each further section that the tools have. It finds what is enough."""
    return _with_baseline(tools, level, [Variant(level, add=section) for section in SECTIONS])


def one_tool_at_a_time(tools: Any, *, level: str = "minimal", to: str = "comprehensive") -> list[Variant]:
    """The level, then for each tool a variant in which that tool alone has the sections of `to`."""
    tools = as_tools(tools)
    have, want = tool_level(ToolVerbosity(level)).shown, tool_level(ToolVerbosity(to)).shown
    add = [section for section in SECTIONS if section in want - have]
    drop = [section for section in SECTIONS if section in have - want]
    variants = [
        Variant(level, add=add, drop=drop, only=tool.name, name=f"{tool.name} at {Variant(to).name}") for tool in tools
    ]
    return _with_baseline(tools, level, variants)


def filler_control(*, level: str = "minimal", to: str = "comprehensive") -> list[Variant]:
    """The longer level, the shorter, and the shorter padded to the longer's length. It tells content from length."""
    return [Variant(to), Variant(level), Variant(level, pad_to=to)]


def by_sentence(tools: Any, *, level: str = "comprehensive") -> list[Variant]:
    """The level, then the level without each sentence that it shows. It needs no tags.

    A sentence that a tool says twice of the same thing is left out in both places.
    """
    base, tools = Variant(level), as_tools(tools)
    variants = [base]
    if len({tool.name for tool in tools}) < len(tools):
        raise ValueError("These tasks have different tools of one name. Give by_sentence one set of tools.")
    for tool in tools:
        whole = tool.render(base)
        groups: dict[tuple[str, tuple[str, ...]], list[Sentence]] = {}
        for sentence in sentences(tool, base):
            groups.setdefault((sentence.text, sentence.arguments), []).append(sentence)
        for number, ((text, arguments), group) in enumerate(groups.items(), 1):
            about = ".".join([tool.name, *arguments[:1]])
            excerpt = text if len(text) <= 40 else textwrap.shorten(text, 40, placeholder="...")
            variant = leave_out([tool], base, group, name=f'-{about} {number}: "{excerpt}"')
            if tool.render(variant) != whole:
                variants.append(variant)
    return variants
