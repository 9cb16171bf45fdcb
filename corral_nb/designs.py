"""One-line designs. Each returns a list for a study's `levels`, with the baseline first."""

from __future__ import annotations

import textwrap
from typing import Any

from corral_nb.tools.levels import SECTIONS, Variant
from corral_nb.tools.prose import Sentence, sentences, without_sentences
from corral_nb.tools.tool import as_tools

__all__ = ["add_one", "by_sentence", "filler_control", "leave_one_out", "one_tool_at_a_time"]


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


def by_sentence(tools: Any, *, level: str = "comprehensive") -> list[Variant]:
    """The level, then the level without each sentence that it shows. It needs no tags.

    A sentence that a tool says twice of the same thing is left out in both places.
    """
    base, tools = Variant(level), as_tools(tools)
    variants = [base]
    if len({tool.name for tool in tools}) < len(tools):
        raise ValueError("These tasks have different tools of one name. Give by_sentence one set of tools.")
    for tool in tools:
        shown, whole = sentences(tool, base), tool.render(base)
        # Text that the level hides goes too, or it would take the place of a summary that is left out.
        hidden = set(sentences(tool)) - set(shown)
        groups: dict[tuple[str, tuple[str, ...]], list[Sentence]] = {}
        for sentence in shown:
            groups.setdefault((sentence.text, sentence.arguments), []).append(sentence)
        for number, ((text, arguments), group) in enumerate(groups.items(), 1):
            about = ".".join([tool.name, *arguments[:1]])
            excerpt = text if len(text) <= 40 else textwrap.shorten(text, 40, placeholder="...")
            shorter = without_sentences(tool, [*hidden, *group])
            variant = Variant(level, replace=shorter, name=f'-{about} {number}: "{excerpt}"')
            if tool.render(variant) != whole:
                variants.append(variant)
    return variants
