"""A tool's documentation as texts and sentences, and the same tool with other prose."""

from __future__ import annotations

import copy
import dataclasses
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

from corral_nb.tools.docstring import FENCE, Docstring, Piece, parse_description
from corral_nb.tools.levels import Level, as_variant
from corral_nb.tools.render import shown_pieces
from corral_nb.tools.schemas import Place, walk
from corral_nb.tools.tool import Tool

DOCSTRING: Place = ("description",)  # A place is the path to a text in the tool's schema.

_MARKER = r"(?:[-*+•]|\d{1,2}[.)]|>>>)[ ]"
_ABBREVIATION = r"(?i:\b(?:e\.g|i\.e|vs|cf|approx|incl|fig|eq|et al|dr|mr|mrs)\.)(?= )"
_UNBROKEN = "|".join(
    [
        f"(?s:{FENCE.pattern})",
        r"`[^`\n]+`",
        r""""[^"\n]*(?:[^"\n.!?]"|"(?=[,}\])]))""",  # A quotation may end the sentence, but a JSON string does not.
        r"\((?:[^()\n]|\n(?!\n)){0,400}[^().!?]\)",
    ]
)
_END = r"""[.!?]["')\]*]*(?=\s+[^\sa-z]|[ ]*\n|[ ]+[a-z]+_)|\}(?=\n[A-Z{])|[\u3002\uff01\uff1f]"""
_BREAK = rf"\n(?=[ ]*(?:\n|{_MARKER}|#+[ ]|[A-Z]\w*:[ ]|[\w.]+\(.*\)[ ]*$))"
# What is skipped cannot end a sentence. A line's own end counts only before a blank line, an item or a call.
_BOUNDARY = re.compile(
    rf"(?P<skipped>{_UNBROKEN}|{_ABBREVIATION}|\b(?:[A-Z]\.){{2,}}|^[ ]*{_MARKER})|{_END}|{_BREAK}", re.MULTILINE
)


@dataclass(frozen=True)
class Sentence:
    """A sentence, list item or example, at `start:end` of `texts(tool)[place]`."""

    place: Place
    start: int
    end: int
    text: str  # On one line.
    section: str
    arguments: tuple[str, ...]  # Those that it describes; none for the tool itself.


def documents(tool: Tool) -> dict[Place, Docstring]:
    """The parsed docstring, and each description inside the parameters."""
    described = {place: node.get("description") for place, node in walk(tool.parameters, ("parameters",))}
    inner = {(*place, "description"): text for place, text in described.items() if isinstance(text, str)}
    return {DOCSTRING: tool.doc, **{place: parse_description(text) for place, text in inner.items()}}


def texts(tool: Tool) -> dict[Place, str]:
    """All of a tool's prose, dedented, with its tags."""
    return {place: doc.text for place, doc in documents(tool).items()}


def with_texts(tool: Tool, changes: Mapping[Place, str]) -> Tool:
    """The tool, with its body, but with other prose at these places. `Variant(replace=[...])` takes it."""
    parameters = copy.deepcopy(tool.parameters)
    nodes = {(*place, "description"): node for place, node in walk(parameters, ("parameters",))}
    for place, text in changes.items():
        if place != DOCSTRING:
            nodes[place]["description"] = text
    return dataclasses.replace(tool, docstring=changes.get(DOCSTRING, tool.docstring), parameters=parameters)


def split_sentences(text: str) -> Iterator[tuple[int, int]]:
    """The start and end of each sentence, with no white space around it."""
    ends = [match.end() for match in _BOUNDARY.finditer(text) if not match["skipped"]]
    for start, end in itertools.pairwise([0, *ends, len(text)]):
        if re.search(r"\w", part := text[start:end]):
            yield end - len(part.lstrip()), start + len(part.rstrip())


def sentences(tool: Tool, level: Level = "full") -> list[Sentence]:
    """The sentences that a level shows, in the order they are written. Tags, headings and names are in none."""
    found = []
    for place, doc in documents(tool).items():
        shown = shown_pieces(doc, tool, as_variant(level))

        def kind(piece: Piece, shown: set[Piece] = shown) -> tuple[str, tuple[str, ...]] | None:
            is_text = piece in shown and not piece.is_tag and not piece.is_heading
            return (piece.section, piece.arguments) if is_text and piece.section else None

        for key, group in itertools.groupby(doc.pieces, kind):
            if key:
                run = list(group)
                section, arguments = key if place == DOCSTRING else (key[0], argument_at(place))
                offset, text = run[0].start, doc.text[run[0].start : run[-1].end]
                found += [
                    Sentence(place, offset + start, offset + end, " ".join(text[start:end].split()), section, arguments)
                    for start, end in split_sentences(text)
                ]
    return found


def argument_at(place: Place) -> tuple[str, ...]:
    """The argument whose description this is, with dots for a nested one; or none."""
    names = [str(name) for key, name in itertools.pairwise(place[:-1]) if key == "properties"]
    return (".".join(names),) if names else ()


def without_sentences(tool: Tool, gone: Iterable[Sentence]) -> Tool:
    """The tool less some of its sentences, and less any heading or pair of tags that is left empty."""
    spans: dict[Place, list[tuple[int, int]]] = {}
    for sentence in gone:
        spans.setdefault(sentence.place, []).append((sentence.start, sentence.end))
    docs = documents(tool)
    tidy, plain = (
        with_texts(tool, {place: _cut(docs[place], spans[place], keep_tags=keep_tags) for place in spans})
        for keep_tags in (False, True)
    )
    # Where indentation is lost, a tag may be all that marks an entry or the end of a block.
    return tidy if all(tidy.schema(level) == plain.schema(level) for level in ("brief", "comprehensive")) else plain


def _cut(doc: Docstring, spans: list[tuple[int, int]], *, keep_tags: bool) -> str:
    marked = list(doc.text)
    for start, end in spans:
        marked[start:end] = ["\0"] * (end - start)
    for index, label in enumerate(doc.pieces):
        if label.is_heading and label.section:
            body = itertools.takewhile(partial(_is_under, label), doc.pieces[index + 1 :])
            if _is_emptied(mark for piece in body for mark in marked[piece.start : piece.end]):
                marked[label.start : label.end] = ["\0"] * (label.end - label.start)
    openers: list[Piece] = []
    for tag in (piece for piece in doc.pieces if piece.is_tag and not keep_tags):
        if "/" not in doc.text[tag.start : tag.end]:
            openers.append(tag)
        elif openers and _is_emptied(marked[(opener := openers.pop()).end : tag.start]):
            marked[opener.start : tag.end] = ["\0"] * (tag.end - opener.start)
    # A line that is left blank would start a new paragraph. The colon is that of a field such as `:raises:`.
    text = re.sub(r"(?m)^[ ]*:?\0[\0 ]*(?:\n|\Z)", "", "".join(marked))
    return re.sub(r"(?m)(?<! )[ ]*+\0[\0 ]*+$|\0[\0 ]*+", "", text)


def _is_emptied(marks: Iterable[str]) -> bool:
    return set(marks) - set(" \n") == {"\0"}


def _is_under(heading: Piece, piece: Piece) -> bool:
    return piece.section == heading.section and not piece.is_heading
