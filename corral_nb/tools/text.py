"""Write a rendered schema as text, for the formats that show tools in the prompt."""

from __future__ import annotations

import json
import textwrap
from typing import Any

from corral_nb.tools.schemas import IN_PLACE, Schema, alternatives


def render_text(schema: Schema) -> str:
    """A rendered schema as the prompt formats show it. Nothing that the schema says is left out."""
    parameters = schema["parameters"]
    lines = [f"## {schema['name']}({', '.join(parameters['properties'])})", *filter(None, [schema["description"]])]
    arguments = _fields(parameters)
    lines += ["Arguments:", *arguments] if arguments else ["Arguments: none"]
    if members := parameters.get("anyOf") or parameters.get("oneOf"):
        lines.append(f"Give {'one' if 'anyOf' in parameters else 'exactly one'} of these sets of arguments:")
        for number, member in enumerate(members, 1):
            needed: Schema = {
                name: {} for name in member.get("required", []) if name not in member.get("properties", {})
            }
            fields = _fields({**member, "properties": {**member.get("properties", {}), **needed}}) or ["- none"]
            lines += [f"Set {number}: {member.get('description', '')}".rstrip(), *fields, *_conditions(member)]
    lines += _conditions({key: value for key, value in parameters.items() if key not in ("anyOf", "oneOf")})
    for name, node in {**parameters.get("definitions", {}), **parameters.get("$defs", {})}.items():
        lines += [f"Type {name}:", *_fields(node)] if "properties" in node else [f"Type {name}: {_type(node)}"]
    return "\n".join(lines)


def _conditions(node: Schema) -> list[str]:
    found = {key: value for key, value in node.items() if key in (*IN_PLACE, "dependentRequired")}
    return [f"They must also fit: {_json(found)}"] if found else []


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
        shared = {"type": node["type"]} if "type" in node else {}
        types = [_type({**shared, **member}) + _needs(member) for member in members]
        text = " or ".join(f"({each})" if "," in each else each for each in types)
    elif isinstance(node.get("type"), list):
        text = " or ".join(_type({key: option[key] for key in ("type", "items") if key in option})
                           for option in alternatives(node, {}))  # fmt: skip
    elif "prefixItems" in node:
        text = f"list [{', '.join(map(_member, node['prefixItems']))}]"
        if isinstance(node.get("items"), dict):
            text += f" and then any number of {_member(node['items'])}"
    elif node.get("type") == "array":
        text = f"list of {_member(node.get('items'))}"
    elif isinstance(node.get("additionalProperties"), dict):
        text = f"object with values {_member(node['additionalProperties'])}"
    else:
        text = node.get("type", "any")
    if "enum" in node or "const" in node:
        text += f", one of {_json(node['enum'] if 'enum' in node else [node['const']])}"
    return "".join([text, *(f", {key} {_json(value)}" for key, value in node.items() if key not in _SHOWN_ELSEWHERE)])


def _needs(member: Schema) -> str:
    """What a member of a union requires, where it has no fields of its own to say so."""
    return f", with {' and '.join(member['required'])}" if member.get("required") and "properties" not in member else ""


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
