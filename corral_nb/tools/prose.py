"""A tool's documentation as texts and sentences, and the same tool with other prose."""

from __future__ import annotations

import dataclasses
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from corral_nb.tools.docstring import Docstring, Piece, parse_description
from corral_nb.tools.levels import Level, Variant, as_variant
from corral_nb.tools.render import DOCSTRING, argument_at, render_schema, replaced_prose
from corral_nb.tools.schemas import Place, Schema, transform, walk
from corral_nb.tools.splitter import LIST_MARKER, split_sentences
from corral_nb.tools.tool import Tool

SYSTEM: Place = ("system",)  # The place of the system message's sentences. Their tool is "".
_READ_ALIKE_AT = ("brief", "comprehensive")  # An empty pair of tags is removed only if these levels stay the same.
_ITEM_BEFORE_TAG = re.compile(rf"[ ]*({LIST_MARKER}[ ]*)")  # As in "1. [PREREQUISITE] ...".
_EMPTIED_ELEMENT = re.compile(r"<([\w-]+)[^<>\n]*>\s*\0[\0\s]*</\1>")  # Such as <examples>.


@dataclass(frozen=True)
class Sentence:
    """A sentence, list item or example, at `start:end` of `texts(tool)[place]`, or of the system message."""

    tool: str
    place: Place
    start: int
    end: int
    text: str  # On one line.
    section: str  # `prose` if it is the tool's and has no tag.
    arguments: tuple[str, ...]  # Those that it describes; none for the tool itself.


def descriptions(parameters: Schema) -> dict[Place, Any]:
    """Each description inside a tool's parameters, as it stands there."""
    nodes = walk(parameters, ("parameters",))
    return {(*place, "description"): text for place, node in nodes if isinstance(text := node.get("description"), str)}


def documents(tool: Tool) -> dict[Place, Docstring]:
    """The parsed docstring, and each description inside the parameters."""
    inner = {place: parse_description(text) for place, text in descriptions(tool.parameters).items()}
    return {DOCSTRING: tool.doc, **inner}


def texts(tool: Tool) -> dict[Place, str]:
    """All of a tool's prose, dedented, with its tags."""
    return {place: doc.text for place, doc in documents(tool).items()}


def with_texts(tool: Tool, changes: Mapping[Place, str]) -> Tool:
    """The tool, with its body, but with other prose at these places. `Variant(replace=[...])` takes it."""
    parameters = transform(tool.parameters, dict)
    nodes = {(*place, "description"): node for place, node in walk(parameters, ("parameters",))}
    for place, text in changes.items():
        if place != DOCSTRING:
            nodes[place]["description"] = text
    return dataclasses.replace(tool, docstring=changes.get(DOCSTRING, tool.docstring), parameters=parameters)


def as_shown(tool: Tool, level: Level) -> Tool:
    """The tool with the prose that a variant puts in place of its own."""
    replacement = as_variant(level).for_tool(tool.name).replacement
    if replacement is None:
        return tool
    docstring = replacement if isinstance(replacement, str) else replacement["description"]
    return dataclasses.replace(tool, docstring=docstring, parameters=replaced_prose(tool, replacement)[1])


def check_replacement(tool: Tool, variant: Variant) -> None:
    """Raise if what replaces the tool's prose has other arguments, which the model would never see."""
    replacement = variant.for_tool(tool.name).replacement
    if replacement is None:
        return
    if isinstance(replacement, str):  # A docstring need not list every argument.
        theirs, missing = as_shown(tool, variant).doc.entries.keys() - {*tool.doc.entries, "args", "kwargs"}, set[str]()
    else:
        theirs = set(replacement["parameters"]["properties"])
        missing = tool.parameters["properties"].keys() - theirs if theirs else set()
    faults = [f"has the argument {name}, which the tool lacks" for name in sorted(theirs - set(tool.parameter_names))]
    faults += [f"lacks the argument {name}" for name in sorted(missing)]
    if faults:
        raise ValueError(
            f"In the variant {variant.name!r}, the version of {tool.name} {faults[0]}. replace changes only prose, so "
            f"give it the tool's own arguments: {', '.join(tool.parameters['properties']) or 'none'}. "
            f'To test another name for one, use rename={{"{tool.name}.old": "new"}}.'
        )


def sentences(tool: Tool, level: Level = "full") -> list[Sentence]:
    """The sentences that a level shows, in the order they are written. Tags, headings and names are in none.

    Where a variant replaces the tool's prose, their offsets are in `as_shown(tool, level)`.
    """
    shown: dict[Place, set[Piece]] = {}
    tool = as_shown(tool, level)
    schema = render_schema(tool, as_variant(level).for_tool(tool.name)._replace(replacement=None, pad_to=None))
    for description in (schema["description"], *descriptions(schema["parameters"]).values()):
        for span in description.spans:
            shown.setdefault(span.place, set()).update(span.pieces)
    found = []
    for place, doc in documents(tool).items():
        for run in _runs_of_text(doc, shown.get(place, set())):
            offset, section, arguments = run[0].start, str(run[0].section), run[0].arguments
            if place != DOCSTRING:
                arguments = (argument_at(place),) if argument_at(place) else ()
            text = doc.text[offset : run[-1].end]
            for start, end in split_sentences(text):
                one_line = " ".join(text[start:end].split())
                found.append(Sentence(tool.name, place, offset + start, offset + end, one_line, section, arguments))
    return found


def system_sentences(system: str | None, level: Level = "full") -> list[Sentence]:
    """Those of the level's own system message, or else of `system`, the suite's. It is plain text, with no tags."""
    text = as_variant(level).system_message(system)
    return [
        Sentence("", SYSTEM, start, end, " ".join(text[start:end].split()), "system", ())
        for start, end in split_sentences(text)
    ]


def system_without(system: str, gone: Iterable[Sentence]) -> str:
    """A system message less some of its sentences."""
    ranges = [(sentence.start, sentence.end) for sentence in gone]
    return re.sub(r"\n{3,}", "\n\n", _cut(Docstring(system), ranges, keep_tags=True)).strip() if ranges else system


def _runs_of_text(doc: Docstring, shown: set[Piece]) -> Iterator[list[Piece]]:
    """Neighbouring pieces that are shown, and are of one section and argument."""

    def subject(piece: Piece) -> tuple[str, tuple[str, ...]] | None:
        is_text = piece in shown and not piece.is_tag and not piece.is_heading
        return (piece.section, piece.arguments) if is_text and piece.section else None

    return (list(run) for key, run in itertools.groupby(doc.pieces, subject) if key)


def leave_out(
    tools: Iterable[Tool], level: Level, gone: Iterable[Sentence], *, name: str, system: str | None = None
) -> Variant:
    """The level less some of the sentences that it shows. For those of the system message, give the suite's."""
    base = as_variant(level).by_tool()
    gone_by_tool: dict[str, list[Sentence]] = {}
    for sentence in gone:
        gone_by_tool.setdefault(sentence.tool, []).append(sentence)
    own_system = base.system
    if of_system := gone_by_tool.pop("", None):
        if not base.system_message(system):
            raise ValueError("To leave out a sentence of the system message, pass system=suite.system.")
        own_system = system_without(base.system_message(system), of_system)
    if base.only is not None and not gone_by_tool.keys() <= set(base.only):
        raise ValueError(
            f"The variant {base.name!r} pads only some tools, so no sentence of another can be left out of it. "
            "Leave out pad_to or only."
        )
    keep_tags = base.level in _READ_ALIKE_AT  # There it makes no difference, and it is nine times as quick.
    shorter: dict[str, Tool] = {}
    for tool in tools:
        if tool.name in gone_by_tool:
            # Text that the level hides goes too, or it would take the place of a summary that is left out.
            cut = [*_hidden_sentences(tool, base), *gone_by_tool[tool.name]]
            shorter[tool.name] = without_sentences(as_shown(tool, base), cut, keep_tags=keep_tags)
    return base.changed(replace={**base.replace, **shorter}, system=own_system, name=name)


# An ablation asks for the same ones in each of its draws.
_hidden: WeakKeyDictionary[Tool, dict[Variant, set[Sentence]]] = WeakKeyDictionary()


def _hidden_sentences(tool: Tool, level: Variant) -> set[Sentence]:
    by_level = _hidden.setdefault(tool, {})
    if level not in by_level:
        by_level[level] = set(sentences(as_shown(tool, level))) - set(sentences(tool, level))
    return by_level[level]


def without_sentences(tool: Tool, gone: Iterable[Sentence], *, keep_tags: bool = False) -> Tool:
    """The tool less some of its sentences, and less any heading or pair of tags that is left empty."""
    ranges: dict[Place, list[tuple[int, int]]] = {}
    for sentence in gone:
        ranges.setdefault(sentence.place, []).append((sentence.start, sentence.end))
    docs = documents(tool)
    tagged = with_texts(tool, {place: _cut(docs[place], ranges[place], keep_tags=True) for place in ranges})
    if keep_tags:
        return tagged
    tidy = with_texts(tool, {place: _cut(docs[place], ranges[place], keep_tags=False) for place in ranges})
    is_untagged = (tidy.docstring, tidy.parameters) == (tagged.docstring, tagged.parameters)
    # Where indentation is lost, a tag may be all that marks an entry or the end of a block.
    reads_alike = is_untagged or all(tidy.schema(level) == tagged.schema(level) for level in _READ_ALIKE_AT)
    return tidy if reads_alike else tagged


def _cut(doc: Docstring, ranges: list[tuple[int, int]], *, keep_tags: bool) -> str:
    """Each character to go is first marked with a NUL, so that offsets hold until all are known."""
    marked = list(doc.text)

    def mark(start: int, end: int) -> None:
        marked[start:end] = ["\0"] * (end - start)

    for start, end in ranges:
        mark(start, end)
    for index, heading in enumerate(doc.pieces):
        if heading.is_heading and heading.section:
            body = itertools.takewhile(partial(_is_under, heading), doc.pieces[index + 1 :])
            if _is_emptied(mark for piece in body for mark in marked[piece.start : piece.end]):
                mark(heading.start, heading.end)
    openers: list[Piece] = []
    for tag in (piece for piece in doc.pieces if piece.is_tag):
        if "/" not in doc.text[tag.start : tag.end]:
            openers.append(tag)
        elif openers and _is_emptied(marked[(opener := openers.pop()).end : tag.start]):
            line_start = doc.text.rfind("\n", 0, opener.start) + 1
            if number := _ITEM_BEFORE_TAG.fullmatch(doc.text, line_start, opener.start):
                mark(*number.span(1))
            if not keep_tags:
                mark(opener.start, tag.end)
    text, emptied = "".join(marked), 1
    while emptied:
        text, emptied = _EMPTIED_ELEMENT.subn("\0", text)
    # A line that is left blank would start a new paragraph. The colon is that of a field such as `:raises:`.
    text = re.sub(r"(?m)^[ \t]*:?\0[\0 \r]*(?:\n|\Z)", "", text)
    text = re.sub(r"(?m)(?<! )[ ]*+\0[\0 ]*+$|\0[\0 ]*+", "", text)
    return text if re.search(r"\w", text) else ""


def _is_emptied(marks: Iterable[str]) -> bool:
    return set(marks) - set(" \n") == {"\0"}


def _is_under(heading: Piece, piece: Piece) -> bool:
    return piece.section == heading.section and not piece.is_heading
