"""Documentation as lines to show: the section that each came from, and what a level or variant changes."""

from __future__ import annotations

import itertools
import json
import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from corral_nb.reporting import diffs
from corral_nb.tools.spans import LAYOUT, NAME, Span, Text

# Each gives a line's text and its end. JSON holds a description on one line, so it is broken after each \n too.
_LINE = re.compile(r"(.*)(\n?)")
_JSON_LINE = re.compile(r"((?:[^\\\n]|\\(?!n).?)*+)(\\n|\n|$)")
_WORD = re.compile(r"\w+")


@dataclass(frozen=True)
class Line:
    """Joined, the texts of the lines that are not `removed` are exactly the documentation."""

    text: str
    tool: str = ""
    prose: str = ""  # Without tags, layout or escapes, so that a sentence is known again at another level.
    layout: tuple[str, ...] = ()  # The words that the format writes, such as an argument's type and examples.
    section: str = ""
    change: str = ""  # `new` at this level; `added` or `removed` by a variant.
    is_heading: bool = False
    cut: int | None = None  # Where in `text` a client would cut the tool's description.

    @property
    def is_blank(self) -> bool:
        return self.text.isspace() or self.text == "\\n"  # The second is how JSON writes it.


def split(text: Text, *, is_json: bool) -> Iterator[Line]:
    line: list[Span] = []
    for span in text.spans:
        for part, line_end in (_JSON_LINE if is_json else _LINE).findall(span.text):
            if part:
                line.append(Span(part, span.tool, span.section))
            if line_end:
                yield _line(line or [span._replace(text="")], line_end, is_json)
                line = []
    if line:
        yield _line(line, "", is_json)


def _line(spans: list[Span], line_end: str, is_json: bool) -> Line:
    prose_spans = [span for span in spans if span.is_prose and span.text.strip()]
    prose = " ".join(span.text.strip() for span in prose_spans)
    return Line(
        text="".join(span.text for span in spans) + line_end,
        tool=spans[0].tool,
        prose=json.loads(f'"{prose}"') if is_json and "\\" in prose else prose,
        layout=tuple(word for span in spans if span.section in (LAYOUT, NAME) for word in _WORD.findall(span.text)),
        section=prose_spans[0].section.removeprefix("args_") if prose_spans else "",
        is_heading=any(span.section == NAME for span in spans),
    )


def mark_cuts(lines: Iterable[Line], kept: Mapping[str, str], *, is_json: bool) -> list[Line]:
    """`kept` has, by tool, its description as far as the cut."""
    marked = []
    for tool, group in itertools.groupby(lines, lambda line: line.tool):
        own = list(group)
        if tool in kept:
            written = json.dumps(kept[tool], ensure_ascii=False)[1:-1] if is_json else kept[tool]
            before, found, _ = "".join(line.text for line in own).partition(written)
            left = len(before) + len(found)
            for index, line in enumerate(own if found else ()):
                if left < len(line.text):
                    own[index] = replace(line, cut=left)
                    break
                left -= len(line.text)
        marked += own
    return marked


def mark_new(lines: Iterable[Line], before: Sequence[Line]) -> list[Line]:
    """Mark what the level before did not say. Two tools may share a sentence, so each is counted apart."""
    said, layouts = Counter((line.tool, line.prose) for line in before), _layouts(before)
    marked = []
    for line in lines:
        said[line.tool, line.prose] -= 1
        is_new = (line.prose and said[line.tool, line.prose] < 0) or _has_other_layout(line, layouts)
        marked.append(replace(line, change="new") if is_new else line)
    return marked


def compare(before: Sequence[Line], after: Sequence[Line]) -> list[Line]:
    """`after`, with what it adds marked, and what it lacks put back as `removed`."""
    old_layouts, new_layouts = _layouts(before), _layouts(after)
    old_by_tool = {tool: list(lines) for tool, lines in itertools.groupby(before, lambda line: line.tool) if tool}
    offered = {line.tool for line in after}
    merged = [
        Line(f"{tool}\n", tool, section="hidden", change="removed") for tool in old_by_tool if tool not in offered
    ]
    for tool, lines in itertools.groupby(after, lambda line: line.tool):
        old, new = old_by_tool.get(tool, []), list(lines)
        if [line.text for line in old] == [line.text for line in new]:
            merged += new
            continue
        for kind, line in diffs.changes(old, new, key=_meaning):
            if kind != "removed":
                is_added = (kind == "added" and line.prose) or _has_other_layout(line, old_layouts)
                merged.append(replace(line, change="added") if is_added else line)
            elif _has_other_layout(line, new_layouts):
                merged.append(replace(line, change="removed", cut=None))
            elif line.prose:  # Its argument's name, or its key in JSON, is still there.
                merged.append(replace(line, text=f"{line.prose}\n", change="removed", cut=None))
    return merged


def _meaning(line: Line) -> Hashable:
    """A line of space or punctuation matches no other, or it would pull the diff out of step."""
    return line.prose or line.layout or id(line)


def _layouts(lines: Iterable[Line]) -> set[tuple[str, tuple[str, ...]]]:
    return {(line.tool, line.layout) for line in lines}


def _has_other_layout(line: Line, layouts: set[tuple[str, tuple[str, ...]]]) -> bool:
    return line.layout not in ((), ("description",)) and (line.tool, line.layout) not in layouts
