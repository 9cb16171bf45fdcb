"""The one renderer: a tool at a level, as a schema whose descriptions have labelled spans.

The request, the preview, the server and the list of sentences all come from here, so they cannot disagree.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Sequence
from typing import Any

from corral_nb.tools import spans
from corral_nb.tools.adapters.dialects import PYTHON_TYPES
from corral_nb.tools.declaration import Declaration
from corral_nb.tools.docstring import Docstring, Piece, parse_description, parse_docstring
from corral_nb.tools.levels import ARG_SECTIONS, SECTIONS, ToolLevel, ToolVerbosity
from corral_nb.tools.render_text import render_text
from corral_nb.tools.schemas import Place, Schema, json_literal, map_children, prose_section, structure, transform, walk
from corral_nb.tools.spans import FILLER, MARKUP, SUMMARY, Span, Text

DOCSTRING: Place = ("description",)  # A place is the path to a text in the tool's schema.

# Says nothing of any tool, in short words so that it has about as many tokens a character as documentation.
_FILLER_TEXT = (
    "A path ran by the hill, past a gate, an old oak and a low wall. The sky was grey; then, at dusk, it grew pale. "
    "Rooks (a few, not many) flew over, and the wind fell. Far off, a lane led on to a farm, a pond and a barn. "
)
_CHOICES = re.compile(r"\s*\(choices: *(\[.*?\])\)", re.DOTALL)


def render_schema(tool: Declaration, level: ToolLevel) -> Schema:
    """Name, description and parameters. Each description is a `Text`."""
    own_doc = parse_docstring(tool.docstring, tool.parameter_names)
    doc, parameters = replaced_prose(tool, level.replacement)
    parameters = _with_schema_prose(parameters, ("parameters",), level)
    for name, node in parameters["properties"].items():
        # Types and allowed values are structure, so they come from the tool's own docstring at every level.
        if not tool.has_final_schema:
            node.update(_stated_type(own_doc.types.get(name, ""), node))
        node.update(_choices(own_doc, name, node))
        if level.verbosity != ToolVerbosity.FULL:
            pieces = [piece for piece in doc.pieces if name in piece.arguments]
            in_docstring = _argument_prose(doc, pieces, DOCSTRING, name, level)
            if prose := _join_distinct("\n", [node.pop("description", spans.concat([])), in_docstring]):
                node["description"] = spans.remove(_CHOICES, prose) if "enum" in node else prose
    is_full = level.verbosity == ToolVerbosity.FULL
    description = _full_description(doc, tool, level) if is_full else _description(doc, level)
    schema: Schema = {"name": tool.name, "description": description, "parameters": parameters}
    if level.pad_to:
        missing = len(render_text(render_schema(tool, level.pad_to))) - len(render_text(schema))
        schema["description"] = _padded(description, missing)
    return schema


def replaced_prose(tool: Declaration, replacement: str | Schema | None) -> tuple[Docstring, Schema]:
    """The docstring and parameters with another's prose. The structure stays, since it is this tool that runs."""
    own_doc = parse_docstring(tool.docstring, tool.parameter_names)
    if replacement is None:
        return own_doc, tool.parameters
    parameters = transform(tool.parameters, dict)
    if isinstance(replacement, str):
        doc = parse_docstring(replacement, tool.parameter_names)
        for name in (doc.entries.keys() - own_doc.entries.keys()) & parameters["properties"].keys():
            parameters["properties"][name].pop("description", None)
        return doc, parameters
    their_nodes = dict(walk(replacement["parameters"]))
    for place, node in list(walk(parameters)):
        if place in their_nodes:
            prose = {key: value for key, value in their_nodes[place].items() if prose_section(key, value)}
            for key in node.keys() - structure(node).keys() - prose.keys():
                del node[key]
            node.update(prose)
    names = (*tool.parameter_names, *replacement["parameters"]["properties"])
    return parse_docstring(replacement["description"], names), parameters


def argument_at(place: Place) -> str:
    """The argument whose description this is, with dots for a nested one; or nothing."""
    return ".".join(str(name) for key, name in itertools.pairwise(place[:-1]) if key == "properties")


def _labelled(text: str, section: str, pieces: Iterable[Piece], place: Place = DOCSTRING, argument: str = "") -> Text:
    return spans.concat([Span(text, "", section, argument, place, tuple(pieces))])


def _join_distinct(separator: str, texts: Iterable[Text]) -> Text:
    """A text that is said twice is shown once. The second stays as empty spans, since it is a source of the first."""
    distinct: dict[str, Text] = {}
    for text in filter(None, texts):
        if text in distinct:
            distinct[text] = spans.concat([distinct[text], spans.cut(text, 0, len(text))])
        else:
            distinct[text] = text
    return spans.join(separator, distinct.values())


def _summary(doc: Docstring, level: ToolLevel) -> list[Piece]:
    """What every level shows: the first untagged paragraph, else [BRIEF]. A later remark is no summary."""
    prose = [piece for piece in doc.pieces if piece.section == "prose"]
    brief = [piece for piece in doc.pieces if piece.section == "brief"]
    summary: list[Piece] = []
    for piece in prose:
        text = doc.text[piece.start : piece.end]
        starts_line = doc.text[piece.start - 1 : piece.start] in ("", "\n")
        between = doc.text[summary[-1].end - 1 : piece.start] if summary else ""
        is_blank_line = starts_line and text.isspace() and text.endswith("\n")
        if summary and (is_blank_line or (len(between) > 1 and "\n" in between)):
            break
        if summary or (text.strip() and not piece.is_tag):
            summary.append(piece)
    if summary and not (brief and brief[0].start < summary[0].start):
        return summary
    return [] if "brief" in level.dropped else brief


def _description(doc: Docstring, level: ToolLevel) -> Text:
    summary = _summary(doc, level)
    parts = [_labelled(doc.join(summary), SUMMARY, summary)]
    for section in SECTIONS:
        if pieces := [piece for piece in doc.pieces if piece.section == section and _is_shown(piece, level)]:
            parts.append(_labelled(doc.join(pieces), section, pieces))
        if section == "detailed" and section in level.shown:
            parts.append(_prose_after(summary, doc))
    return _join_distinct("\n\n", parts)


def _is_shown(piece: Piece, level: ToolLevel) -> bool:
    return (piece.subsection or piece.section) in level.shown and piece.subsection not in level.dropped


def _prose_after(summary: Sequence[Piece], doc: Docstring) -> Text:
    """The untagged prose that is not the summary. It is tidied along with the summary, which sets its indentation."""
    pieces = [piece for piece in doc.pieces if piece.section == "prose"]
    text = doc.join(pieces)
    if summary and summary[0].section == "prose":
        summary_lines = doc.join(summary).count("\n") + 1
        text = "\n".join(text.split("\n")[summary_lines:]).lstrip("\n")
    return _labelled(text, "detailed", pieces)


def _full_description(doc: Docstring, tool: Declaration, level: ToolLevel) -> Text:
    """The docstring as it was written, less hidden arguments and what is dropped."""
    summary, with_brief = set(_summary(doc, level)), _arguments_with_tagged_brief(doc.pieces)
    kept = []
    for piece in doc.pieces:
        is_hidden = bool(piece.arguments) and set(piece.arguments) <= set(tool.hidden_args)
        if is_hidden or {piece.section, piece.subsection} & level.dropped:
            continue
        section = _section_of(piece, with_brief)
        if piece.is_tag or section is None:
            section = MARKUP
        elif piece in summary:
            section = SUMMARY
        text = doc.text[piece.start : piece.end]
        kept.append(_labelled(text, section, [piece], argument=", ".join(piece.arguments)))
    return spans.strip(spans.concat(kept))


def _arguments_with_tagged_brief(pieces: Iterable[Piece]) -> set[str]:
    return {name for piece in pieces if piece.tagged and piece.section == "args_brief" for name in piece.arguments}


def _section_of(piece: Piece, arguments_with_brief: set[str]) -> str | None:
    """Untagged text is detailed. An argument's is brief, unless a tag says which text is."""
    if piece.section == "args_brief" and not piece.tagged and arguments_with_brief.intersection(piece.arguments):
        return "args_detailed"
    return "detailed" if piece.section == "prose" else piece.section


def _argument_prose(doc: Docstring, pieces: Sequence[Piece], place: Place, argument: str, level: ToolLevel) -> Text:
    with_brief, parts = _arguments_with_tagged_brief(pieces), []
    for section in ARG_SECTIONS:
        in_section = [piece for piece in pieces if _section_of(piece, with_brief) == section]
        if section in level.shown and (text := doc.join(in_section)):
            parts.append(_labelled(text, section, in_section, place, argument))
    return spans.join("\n", parts)


def _with_schema_prose(node: Schema, place: Place, level: ToolLevel) -> Schema:
    """Level the prose that a schema holds itself, from `Field(description=...)` or a nested model's docstring."""
    shown = {
        key: value
        for key, value in node.items()
        if key != "description" and ((section := prose_section(key, value)) is None or section in level.shown)
    }
    written = node.get("description")
    if isinstance(written, str) and (prose := _schema_description(written, (*place, "description"), level)):
        shown["description"] = prose
    return map_children(shown, lambda step, child: _with_schema_prose(child, place + step, level))


def _schema_description(written: str, place: Place, level: ToolLevel) -> Text:
    doc = parse_description(written)
    if level.verbosity == ToolVerbosity.FULL and not level.dropped.intersection(ARG_SECTIONS):
        # It is not in the docstring, and full must not show less than comprehensive.
        return _labelled(written, "args_brief", doc.pieces, place, argument_at(place))
    return _argument_prose(doc, [piece for piece in doc.pieces if piece.arguments], place, argument_at(place), level)


def _padded(description: Text, missing: int) -> Text:
    if missing <= 2:
        return description
    line_breaks = 2 if description else 1  # Without a description, the format leaves out its line.
    filler = (_FILLER_TEXT * (missing // len(_FILLER_TEXT) + 1))[: missing - line_breaks]
    return spans.concat([description, "\n\n" if description else "", Span(filler, section=FILLER)])


def _stated_type(stated: str, node: Schema) -> Schema:
    """For a parameter with no annotation, the one type or the set of values that a NumPy docstring gives it."""
    stated = re.sub(r", *(?:optional|default\b.*)$", "", stated)
    if not stated or structure(node).keys() - {"default"}:
        return {}
    if stated in ("int", "float", "str", "bool"):
        return {"type": PYTHON_TYPES[stated]}
    if not re.fullmatch(r"\{.*\}", stated) or not (values := _literal_list(f"[{stated[1:-1]}]")):
        return {}
    return {"enum": values} if node.get("default", values[0]) in values else {}


def _literal_list(text: str) -> list[Any] | None:
    try:
        return json_literal(text)
    except (ValueError, SyntaxError, TypeError):
        return None


def _choices(doc: Docstring, name: str, node: Schema) -> Schema:
    """Corral's `(choices: [...])` after an argument's prose, as an enum."""
    found = _CHOICES.search(doc.join(piece for piece in doc.pieces if name in piece.arguments))
    if not found or "enum" in node or node.get("type") not in ("string", "integer", "number", "boolean"):
        return {}
    return {} if (values := _literal_list(found[1])) is None else {"enum": values}
