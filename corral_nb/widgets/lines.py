"""Documentation as lines to show: the section that each came from, and what a level or variant changes."""

from __future__ import annotations

import difflib
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from corral_nb.tools.levels import SECTIONS, Variant
from corral_nb.tools.tool import Tool

# JSON holds a description on one line, so it is broken after each \n too.
_JSON_LINE = re.compile(r"(?:[^\\\n]|\\(?!n).?)*+(?:\\n|\n|$)")
_TOOL = re.compile(r'## (.+?)\(| *"name": "(.+)",')
_JSON_KEY = re.compile(r'^ *"description": "|(?:\\n|",?)$')
_ARGUMENT = re.compile(r"- .*?\): ")
_TAG = re.compile(r"\[/?[A-Z_]{5,}\]")


@dataclass(frozen=True)
class Line:
    """Joined, the texts of the lines that are not `removed` are exactly the documentation."""

    text: str
    tool: str
    prose: str  # Without the layout of a format or a level, so that a sentence is known again in another.
    section: str = ""
    change: str = ""  # `new` at this level; `added` or `removed` by a variant.

    @property
    def is_blank(self) -> bool:
        return self.text.isspace()

    @property
    def is_heading(self) -> bool:
        return bool(self.tool and _TOOL.match(self.text))


def split(text: str, tools: Collection[str] | None, *, is_json: bool = False) -> Iterator[Line]:
    """`tools` are the names that a heading can have, if they are known."""
    tool = ""
    for line in filter(None, _JSON_LINE.findall(text) if is_json else re.findall(r".*\n?", text)):
        if heading := _TOOL.match(line):
            name = heading[1] or heading[2]
            tool = name if tools is None or name in tools else tool
        yield Line(line, tool, _prose(line.rstrip(), is_json))


def _prose(line: str, is_json: bool) -> str:
    if is_json:
        line = _JSON_KEY.sub("", line).removesuffix(",").replace('\\"', '"').replace("\\\\", "\\")
    line = line.strip()
    if argument := _ARGUMENT.match(line):
        line = line[argument.end() :]
    return _TAG.sub("", line).strip()


def sections_by_prose(tool: Tool, minimal: Variant) -> dict[str, str]:
    """Ask the renderer what each section adds to `minimal`, so that the margin cannot disagree with it."""

    def prose(sections: Sequence[str]) -> list[str]:
        return [
            line.prose for line in split(tool.render(Variant("minimal", add=sections, replace=minimal.replace)), ())
        ]

    summary = tool.schema(minimal)["description"]
    found = dict.fromkeys(prose([]), "") | {line.prose: "summary" for line in split(summary, ()) if line.prose}
    for section in SECTIONS:
        found = dict.fromkeys(prose([section]), section) | found
    return {**found, "": ""}


def with_sections(lines: Iterable[Line], sections: Mapping[str, Mapping[str, str]]) -> list[Line]:
    def known(line: Line) -> Line:
        of_tool = sections.get(line.tool, {})
        after_name = line.prose.partition(": ")[2].strip()  # At `full`, an argument's entry stands as it was written.
        prose = after_name if line.prose not in of_tool and of_tool.get(after_name) else line.prose
        return Line(line.text, line.tool, prose, of_tool.get(prose, ""))

    return [known(line) for line in lines]


def mark_new(lines: Iterable[Line], before: Iterable[Line]) -> list[Line]:
    """Mark what the level before did not say. Two tools may share a sentence, so each is counted apart."""
    earlier = Counter((line.tool, line.prose) for line in before)
    marked = []
    for line in lines:
        earlier[line.tool, line.prose] -= 1
        is_new = line.prose and earlier[line.tool, line.prose] < 0
        marked.append(replace(line, change="new") if is_new else line)
    return marked


def compare(before: Sequence[Line], after: Sequence[Line]) -> list[Line]:
    """`after`, with what it adds marked, and what it lacks put back as `removed`."""
    old_keys, new_keys = ([(line.tool, line.prose) for line in lines] for lines in (before, after))
    merged: list[Line] = []
    matcher = difflib.SequenceMatcher(lambda key: not key[1], old_keys, new_keys)  # A blank line is no anchor.
    for kind, start, end, first, last in matcher.get_opcodes():
        if kind == "equal":
            merged += [
                replace(new, change=old.change) for old, new in zip(before[start:end], after[first:last], strict=True)
            ]
        else:
            merged += [replace(line, change="removed") for line in before[start:end] if line.prose]
            merged += [replace(line, change="added") if line.prose else line for line in after[first:last]]
    return merged
