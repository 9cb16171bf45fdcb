"""The one renderer: a tool at a level, as a schema.

The preview, the request, the server and the trial key all come from here, so they cannot disagree.
"""

from __future__ import annotations

import re
from typing import Any

from corral_nb.tools.adapters.dialects import PYTHON_TYPES
from corral_nb.tools.declaration import Declaration
from corral_nb.tools.docstring import THE_ARGUMENT, Docstring, Piece, parse_description, parse_docstring
from corral_nb.tools.levels import ARG_SECTIONS, SECTIONS, ToolVerbosity, Variant
from corral_nb.tools.schemas import Schema, json_literal, prose_section, structure, transform, walk
from corral_nb.tools.text import render_text

# Says nothing of any tool, in short words so that it has about as many tokens a character as documentation.
_FILLER = (
    "A path ran by the hill, past a gate, an old oak and a low wall. The sky was grey; then, at dusk, it grew pale. "
    "Rooks (a few, not many) flew over, and the wind fell. Far off, a lane led on to a farm, a pond and a barn. "
)
CHOICES = re.compile(r"\s*\(choices: *(\[.*?\])\)", re.DOTALL)


def render_schema(tool: Declaration, variant: Variant) -> Schema:
    if variant.only is not None and tool.name not in variant.only:
        variant = Variant(variant.level)
    own_doc = parse_docstring(tool.docstring, tool.parameter_names)
    doc, parameters = own_doc, tool.parameters
    if tool.name in variant.replace:
        doc, parameters = _replaced(tool, own_doc, variant.replace[tool.name])
    parameters = transform(parameters, lambda node: _with_own_prose(node, variant))
    for name, node in parameters["properties"].items():
        # Types and allowed values are structure, so they come from the tool's own docstring at every level.
        node.update(_stated_type(own_doc.types.get(name, ""), node))
        node.update(_choices(own_doc, name, node))
        if variant.level != ToolVerbosity.FULL:
            documented = _argument_prose(doc, [piece for piece in doc.pieces if name in piece.arguments], variant)
            own = node.pop("description", "")
            if prose := "\n".join(dict.fromkeys(filter(None, [own, documented]))):
                node["description"] = CHOICES.sub("", prose) if "enum" in node else prose
    description = _full(doc, tool, variant) if variant.level == ToolVerbosity.FULL else _description(doc, variant)
    schema = {"name": tool.name, "description": description, "parameters": parameters}
    if variant.pad_to:
        missing = len(render_text(render_schema(tool, variant.pad_to))) - len(render_text(schema))
        if missing > 2:
            filler = (_FILLER * (missing // len(_FILLER) + 1))[: missing - (2 if description else 1)]
            schema["description"] = f"{description}\n\n{filler}".lstrip()
    return schema


def _replaced(tool: Declaration, own_doc: Docstring, other: str | Schema) -> tuple[Docstring, Schema]:
    """The docstring and parameters with another's prose. The structure stays, since it is this tool that runs."""
    parameters = transform(tool.parameters, dict)
    if isinstance(other, str):
        doc = parse_docstring(other, tool.parameter_names)
        for name in (doc.entries.keys() - own_doc.entries.keys()) & parameters["properties"].keys():
            parameters["properties"][name].pop("description", None)
        return doc, parameters
    theirs = dict(walk(other["parameters"]))
    for place, node in list(walk(parameters)):
        if place in theirs:
            prose = {key: value for key, value in theirs[place].items() if prose_section(key, value)}
            for key in node.keys() - structure(node).keys() - prose.keys():
                del node[key]
            node.update(prose)
    return parse_docstring(
        other["description"], (*tool.parameter_names, *other["parameters"]["properties"])
    ), parameters


def shown_pieces(doc: Docstring, tool: Declaration, variant: Variant) -> set[Piece]:
    """The pieces of a tool's docstring, or of a description in its schema, that a level shows."""
    if variant.level == ToolVerbosity.FULL:
        return {piece for piece in doc.pieces if not _is_gone_at_full(piece, tool, variant)}
    summary = _summary(doc, variant)
    shown = {*summary, *(piece for piece in doc.pieces if not piece.arguments and _is_shown(piece, variant))}
    if "detailed" in variant.shown:
        shown.update(piece for piece in doc.pieces if piece.section == "prose")
    for name in (*tool.parameters["properties"], THE_ARGUMENT):
        parts = _argument_sections([piece for piece in doc.pieces if name in piece.arguments], variant)
        shown.update(piece for part in parts for piece in part)
    return shown


def _is_shown(piece: Piece, variant: Variant) -> bool:
    return (piece.subsection or piece.section) in variant.shown and piece.subsection not in variant.dropped


def _summary(doc: Docstring, variant: Variant) -> list[Piece]:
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
    return [] if "brief" in variant.dropped else brief


def _description(doc: Docstring, variant: Variant) -> str:
    summary = _summary(doc, variant)
    parts = [doc.join(summary)]
    other_prose = doc.join(piece for piece in doc.pieces if piece.section == "prose")
    if summary and summary[0].section == "prose":
        other_prose = "\n".join(other_prose.split("\n")[parts[0].count("\n") + 1 :]).lstrip("\n")
    for name in SECTIONS:
        parts.append(doc.join(piece for piece in doc.pieces if piece.section == name and _is_shown(piece, variant)))
        if name == "detailed" and name in variant.shown:
            parts.append(other_prose)
    return "\n\n".join(dict.fromkeys(filter(None, parts)))


def _argument_sections(pieces: list[Piece], variant: Variant) -> list[list[Piece]]:
    """One argument's pieces, for each section that is shown."""
    has_brief = any(piece.tagged and piece.section == "args_brief" for piece in pieces)

    def section_of(piece: Piece) -> str | None:
        return "args_detailed" if has_brief and piece.section == "args_brief" and not piece.tagged else piece.section

    return [[piece for piece in pieces if section_of(piece) == name] for name in ARG_SECTIONS if name in variant.shown]


def _argument_prose(doc: Docstring, pieces: list[Piece], variant: Variant) -> str:
    return "\n".join(filter(None, map(doc.join, _argument_sections(pieces, variant))))


def _with_own_prose(node: Schema, variant: Variant) -> Schema:
    """Level the prose that a schema holds itself, from `Field(description=...)` or a nested model's docstring."""
    raw = node.pop("description", None)
    node = {key: value for key, value in node.items() if prose_section(key, value) in (None, *variant.shown)}
    if not isinstance(raw, str):
        return node
    if variant.level == ToolVerbosity.FULL and not variant.dropped & set(ARG_SECTIONS):
        prose = raw  # It is not in the docstring, and full must not show less than comprehensive.
    else:
        doc = parse_description(raw)
        prose = _argument_prose(doc, [piece for piece in doc.pieces if piece.arguments], variant)
    return {**node, "description": prose} if prose else node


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
    found = CHOICES.search(doc.join(piece for piece in doc.pieces if name in piece.arguments))
    if not found or "enum" in node or node.get("type") not in ("string", "integer", "number", "boolean"):
        return {}
    return {} if (values := _literal_list(found[1])) is None else {"enum": values}


def _is_gone_at_full(piece: Piece, tool: Declaration, variant: Variant) -> bool:
    is_hidden = bool(piece.arguments) and set(piece.arguments) <= set(tool.hidden_args)
    return is_hidden or bool({piece.section, piece.subsection} & variant.dropped)


def _full(doc: Docstring, tool: Declaration, variant: Variant) -> str:
    return doc.without(piece for piece in doc.pieces if _is_gone_at_full(piece, tool, variant))
