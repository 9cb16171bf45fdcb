"""Text that knows where each part of it came from."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable
from typing import NamedTuple

from corral_nb.tools.docstring import Piece
from corral_nb.tools.schemas import Place

# A span's section is one of a docstring's, or one of these.
SUMMARY = "summary"  # What every level shows.
FILLER = "filler"
NAME = "name"  # The tool's, where its documentation starts.
MARKUP = "markup"  # The tags and the arguments' names that `full` shows.
LAYOUT = ""  # What a format writes around the prose.


class Span(NamedTuple):
    """A run of rendered text. It was written as `pieces` of the text at `place` in the tool's schema."""

    text: str
    tool: str = ""
    section: str = LAYOUT
    argument: str = ""
    place: Place = ()
    pieces: tuple[Piece, ...] = ()

    @property
    def is_prose(self) -> bool:
        return self.section not in (NAME, MARKUP, LAYOUT)


class Text(str):
    """A string with its spans. Python's own operations on it give plain strings; the functions here keep the spans."""

    spans: tuple[Span, ...]


def concat(parts: Iterable[str | Span]) -> Text:
    """A plain string is layout."""
    strings: list[str] = []
    spans: list[Span] = []
    for part in parts:
        if isinstance(part, Text):
            strings.append(part)
            spans += part.spans
        else:
            span = part if isinstance(part, Span) else Span(part)
            strings.append(span.text)
            spans.append(span)
    text = Text("".join(strings))
    text.spans = tuple(spans)
    return text


def join(separator: str, parts: Iterable[str]) -> Text:
    between = Span(separator)
    separated: list[str | Span] = []
    for part in parts:
        separated += [between, part]
    return concat(separated[1:])


def cut(text: Text, start: int, end: int) -> Text:
    """The text less `start:end`. A span that loses all its text stays, so that its source is still known."""
    if start == end:
        return text
    spans, offset = [], 0
    for span in text.spans:
        kept = span.text[: max(start - offset, 0)] + span.text[max(end - offset, 0) :]
        spans.append(span._replace(text=kept))
        offset += len(span.text)
    return concat(spans)


def remove(pattern: re.Pattern[str], text: Text) -> Text:
    for match in reversed(list(pattern.finditer(text))):
        text = cut(text, match.start(), match.end())
    return text


def strip(text: Text) -> Text:
    text = cut(text, len(text.rstrip()), len(text))
    return cut(text, 0, len(text) - len(text.lstrip()))


def split_lines(text: Text) -> list[Text]:
    """As `splitlines(keepends=True)`."""
    lines: list[list[Span]] = [[]]
    for span in text.spans:
        for part in span.text.splitlines(keepends=True):
            lines[-1].append(span._replace(text=part))
            if part.splitlines() != [part]:  # It ends with one of Unicode's line breaks.
                lines.append([])
    return [concat(line) for line in lines if line]


def indent_after_first_line(text: Text) -> Text:
    if len(text.splitlines()) == 1:
        return text
    first, *later = split_lines(text)
    return concat([first, *(concat(["  ", line]) if line.strip() else line for line in later)])


def of_tool(name: str, text: Text) -> Text:
    """The text with each span labelled as this tool's, and neighbouring layout as one span."""
    spans = []
    for is_layout, run in itertools.groupby(text.spans, lambda span: span.section == LAYOUT):
        if is_layout:
            spans.append(Span("".join(span.text for span in run), name))
        else:
            spans += [span._replace(tool=name) for span in run]
    return concat(spans)
