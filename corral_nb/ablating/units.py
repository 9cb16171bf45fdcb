"""The parts of the documentation that an ablation shows or leaves out."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from corral_nb.results.tool_records import ALL_TOOLS
from corral_nb.tools.kept_sentences import removable
from corral_nb.tools.levels import Variant
from corral_nb.tools.prose import Sentence, as_shown, system_sentences, texts
from corral_nb.tools.schemas import Place
from corral_nb.tools.splitter import LIST_MARKER
from corral_nb.tools.tool import Tool

UNITS = ("sentence", "section", "tool")
SYSTEM = ALL_TOOLS  # In a tool's place, for the units of the system message.
_LIST_MARKER = re.compile(LIST_MARKER)


@dataclass(frozen=True)
class Unit:
    """Sentences of one tool that come and go together. `argument` and `section` are empty where they differ."""

    tool: str
    sentences: tuple[Sentence, ...]

    @property
    def text(self) -> str:
        return " ".join(sentence.text for sentence in self.sentences)

    @property
    def argument(self) -> str:
        return _common(", ".join(sentence.arguments) for sentence in self.sentences)

    @property
    def section(self) -> str:
        return _common(sentence.section for sentence in self.sentences)


def _common(values: Iterable[str]) -> str:
    distinct = set(values)
    return distinct.pop() if len(distinct) == 1 else ""


def noun_for(unit: str) -> str:
    return "tool description" if unit == "tool" else unit


def units_of(tool: Tool, level: Variant, unit: str) -> list[Unit]:
    return _units(tool.name, texts(as_shown(tool, level)), removable(tool, level), unit)


def system_units(system: str | None, level: Variant, unit: str) -> list[Unit]:
    """`system` is the suite's message. It has one section."""
    shown = system_sentences(system, level)
    return _units(SYSTEM, {sentence.place: level.system_message(system) for sentence in shown}, shown, unit)


def _units(tool: str, prose: Mapping[Place, str], shown: list[Sentence], unit: str) -> list[Unit]:
    if unit == "sentence":
        groups = _with_whole_items(prose, shown)
    elif unit == "section":
        by_section: dict[tuple[str, tuple[str, ...]], list[Sentence]] = {}
        for sentence in shown:
            by_section.setdefault((sentence.section, sentence.arguments), []).append(sentence)
        groups = list(by_section.values())
    else:
        groups = [shown] if shown else []
    return [Unit(tool, tuple(group)) for group in groups]


def _with_whole_items(prose: Mapping[Place, str], shown: Sequence[Sentence]) -> list[list[Sentence]]:
    """Each sentence alone, but a list's item whole: its second sentence would read as part of the item before."""
    groups: list[list[Sentence]] = []
    for sentence in shown:
        if groups and _continues_item(prose[sentence.place], groups[-1], sentence):
            groups[-1].append(sentence)
        else:
            groups.append([sentence])
    return groups


def _continues_item(text: str, item: Sequence[Sentence], sentence: Sentence) -> bool:
    if item[0].place != sentence.place or not _LIST_MARKER.match(item[0].text) or _LIST_MARKER.match(sentence.text):
        return False
    gap = text[item[-1].end : sentence.start]
    marker_column = item[0].start - (text.rfind("\n", 0, item[0].start) + 1)
    is_indented_under_it = gap.count("\n") == 1 and len(gap.partition("\n")[2]) > marker_column
    return not gap.strip() and ("\n" not in gap or is_indented_under_it)
