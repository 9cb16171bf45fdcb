"""The one renderer: a tool at a level as a schema, and that schema as text.

The preview, the request, the server and the trial key all come from here, so they cannot disagree.
"""

from __future__ import annotations

import json
import re
import textwrap
from typing import Any

from corral_nb.tools.declaration import Declaration
from corral_nb.tools.docstring import Docstring, Piece, parse_docstring
from corral_nb.tools.levels import ARG_SECTIONS, SECTIONS, ToolVerbosity, Variant
from corral_nb.tools.schemas import Schema, alternatives, json_literal, transform

# Says nothing of any tool, in short words so that it has about as many tokens a character as documentation.
_FILLER = (
    "A path ran by the hill, past a gate, an old oak and a low wall. The sky was grey; then, at dusk, it grew pale. "
    "Rooks (a few, not many) flew over, and the wind fell. Far off, a lane led on to a farm, a pond and a barn. "
)
CHOICES = re.compile(r"\s*\(choices: *(\[.*?\])\)", re.DOTALL)


def render_schema(tool: Declaration, variant: Variant) -> Schema:
    if variant.only is not None and tool.name not in variant.only:
        variant = Variant(variant.level)
    doc = parse_docstring(variant.replace.get(tool.name, tool.docstring), tool.parameter_names)
    parameters = transform(tool.parameters, lambda node: _with_own_prose(node, variant))
    for name, node in parameters["properties"].items():
        # Allowed values are structure, so they come from the tool's own docstring at every level.
        node.update(_choices(parse_docstring(tool.docstring, tool.parameter_names), name, node))
        if variant.level != ToolVerbosity.FULL:
            documented = _argument_prose(doc, [piece for piece in doc.pieces if name in piece.arguments], variant)
            own = node.pop("description", "")
            if prose := "\n".join(dict.fromkeys(filter(None, [own, documented]))):
                node["description"] = CHOICES.sub("", prose) if "enum" in node else prose
    description = _full(doc, tool, variant) if variant.level == ToolVerbosity.FULL else _description(doc, variant)
    schema = {"name": tool.name, "description": description, "parameters": parameters}
    if (
        variant.pad_to
        and (missing := len(render_text(render_schema(tool, variant.pad_to))) - len(render_text(schema))) > 2
    ):
        filler = (_FILLER * (missing // len(_FILLER) + 1))[: missing - 1 - bool(description)]
        schema["description"] = f"{description}\n\n{filler}".lstrip()
    return schema


def _is_shown(piece: Piece, variant: Variant) -> bool:
    return (piece.subsection or piece.section) in variant.shown and piece.subsection not in variant.dropped


def _description(doc: Docstring, variant: Variant) -> str:
    def section(name: str) -> str:
        return doc.join(piece for piece in doc.pieces if piece.section == name and _is_shown(piece, variant))

    summary, _, other_prose = doc.join(piece for piece in doc.pieces if piece.section == "prose").partition("\n\n")
    if not summary and "brief" not in variant.dropped:
        summary = doc.join(piece for piece in doc.pieces if piece.section == "brief")
    parts = [summary]
    for name in SECTIONS:
        parts += [section(name), other_prose if name == "detailed" and name in variant.shown else ""]
    return "\n\n".join(dict.fromkeys(filter(None, parts)))


def _argument_prose(doc: Docstring, pieces: list[Piece], variant: Variant) -> str:
    has_brief = any(piece.tagged and piece.section == "args_brief" for piece in pieces)

    def section_of(piece: Piece) -> str | None:
        return "args_detailed" if has_brief and piece.section == "args_brief" and not piece.tagged else piece.section

    parts = [doc.join(piece for piece in pieces if section_of(piece) == name) for name in ARG_SECTIONS]
    return "\n".join(part for name, part in zip(ARG_SECTIONS, parts, strict=True) if part and name in variant.shown)


def _with_own_prose(node: Schema, variant: Variant) -> Schema:
    """Level the prose that a schema holds itself, from `Field(description=...)` or a nested model's docstring."""
    if "args_examples" not in variant.shown:
        node.pop("examples", None)
    if not isinstance(raw := node.pop("description", None), str):
        return node
    if variant.level == ToolVerbosity.FULL and not variant.dropped & set(ARG_SECTIONS):
        prose = raw  # It is not in the docstring, and full must not show less than comprehensive.
    else:
        doc = parse_docstring("Args:\n    value: " + textwrap.indent(raw, " " * 8).lstrip(), ("value",))
        prose = _argument_prose(doc, [piece for piece in doc.pieces if piece.arguments], variant)
    return {**node, "description": prose} if prose else node


def _choices(doc: Docstring, name: str, node: Schema) -> Schema:
    """Corral's `(choices: [...])` after an argument's prose, as an enum."""
    found = CHOICES.search(doc.join(piece for piece in doc.pieces if name in piece.arguments))
    if not found or "enum" in node or node.get("type") not in ("string", "integer", "number", "boolean"):
        return {}
    try:
        return {"enum": json_literal(found[1])}
    except (ValueError, SyntaxError, TypeError):
        return {}


def _full(doc: Docstring, tool: Declaration, variant: Variant) -> str:
    def is_gone(piece: Piece) -> bool:
        is_hidden = bool(piece.arguments) and set(piece.arguments) <= set(tool.hidden_args)
        return is_hidden or bool({piece.section, piece.subsection} & variant.dropped)

    return doc.without(filter(is_gone, doc.pieces))


def render_text(schema: Schema) -> str:
    """A rendered schema as the prompt formats show it. Nothing that the schema says is left out."""
    parameters = schema["parameters"]
    lines = [f"## {schema['name']}({', '.join(parameters['properties'])})", *filter(None, [schema["description"]])]
    arguments = _fields(parameters)
    lines += ["Arguments:", *arguments] if arguments else ["Arguments: none"]
    for name, node in {**parameters.get("definitions", {}), **parameters.get("$defs", {})}.items():
        lines += [f"Type {name}:", *_fields(node)] if "properties" in node else [f"Type {name}: {_type(node)}"]
    return "\n".join(lines)


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


_SHOWN_ELSEWHERE = {"description", "default", "type", "enum", "const", "anyOf", "oneOf", "$ref", "items", "prefixItems"}
_SHOWN_ELSEWHERE |= {"properties", "required", "additionalProperties"}


def _type(node: Any) -> str:
    if not isinstance(node, dict):
        return "any"
    if "$ref" in node:
        text = node["$ref"].rpartition("/")[2]
    elif members := node.get("anyOf") or node.get("oneOf"):
        text = " or ".join(f"({each})" if "," in each else each for each in map(_type, members))
    elif isinstance(node.get("type"), list):
        text = " or ".join(_type({key: option[key] for key in ("type", "items") if key in option})
                           for option in alternatives(node, {}))  # fmt: skip
    elif "prefixItems" in node:
        text = f"list [{', '.join(map(_member, node['prefixItems']))}]"
    elif node.get("type") == "array":
        text = f"list of {_member(node.get('items'))}"
    elif isinstance(node.get("additionalProperties"), dict):
        text = f"object with values {_member(node['additionalProperties'])}"
    else:
        text = node.get("type", "any")
    if "enum" in node or "const" in node:
        text += f", one of {_json(node['enum'] if 'enum' in node else [node['const']])}"
    return "".join([text, *(f", {key} {_json(value)}" for key, value in node.items() if key not in _SHOWN_ELSEWHERE)])


def _member(node: Any) -> str:
    text = _type(node)
    return f"({text})" if " or " in text or "," in text else text


def _fields(node: Schema) -> list[str]:
    lines = []
    for name, field in node.get("properties", {}).items():
        need = "required" if name in node.get("required", []) else "optional"
        default = f", default {_json(field['default'])}" if "default" in field else ""
        prose = f": {field['description']}" if field.get("description") else ""
        entry = "\n".join([f"- {name} ({_type(field)}, {need}{default}){prose}", *_nested(field)])
        lines.append(textwrap.indent(entry, "  ").lstrip())
    return lines


def _nested(node: Schema) -> list[str]:
    lines = _fields(node)
    unions = [*node.get("anyOf", []), *node.get("oneOf", [])]
    for inner in [*unions, *node.get("prefixItems", []), node.get("items"), node.get("additionalProperties")]:
        if isinstance(inner, dict) and (more := [*filter(None, [inner.get("description")]), *_nested(inner)]):
            lines += ["or:", *more] if lines and inner in unions else more
    return lines
