"""Write a rendered schema as text: for the formats that show tools in the prompt, and as JSON for the preview."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from corral_nb.tools import spans
from corral_nb.tools.schemas import IN_PLACE, Schema, alternatives
from corral_nb.tools.spans import NAME, Span, Text


def render_text(schema: Schema) -> Text:
    """A rendered schema as the prompt formats show it. Nothing that the schema says is left out."""
    parameters = schema["parameters"]
    heading = spans.concat(["## ", Span(schema["name"], section=NAME), f"({', '.join(parameters['properties'])})"])
    lines: list[str] = [heading, schema["description"]] if schema["description"] else [heading]
    arguments = _fields(parameters)
    lines += ["Arguments:", *arguments] if arguments else ["Arguments: none"]
    if members := parameters.get("anyOf") or parameters.get("oneOf"):
        lines.append(f"Give {'one' if 'anyOf' in parameters else 'exactly one'} of these sets of arguments:")
        for number, member in enumerate(members, 1):
            lines += _argument_set(number, member)
    lines += _conditions({key: value for key, value in parameters.items() if key not in ("anyOf", "oneOf")})
    for name, node in {**parameters.get("definitions", {}), **parameters.get("$defs", {})}.items():
        lines += [f"Type {name}:", *_fields(node)] if "properties" in node else [f"Type {name}: {_type(node)}"]
    return spans.of_tool(schema["name"], spans.join("\n", lines))


def render_json(value: Any, indent: str = "") -> Text:
    """What `json.dumps(value, indent=2)` writes, with the spans of each `Text` in it."""
    return spans.concat(_json_parts(value, indent))


def _json_parts(value: Any, indent: str) -> Iterator[str | Span]:
    if isinstance(value, Text):
        yield '"'
        yield from (span._replace(text=_json(span.text)[1:-1]) for span in value.spans)
        yield '"'
    elif isinstance(value, dict | list) and value:
        before, closer = ("{", "}") if isinstance(value, dict) else ("[", "]")
        keys = [f"{_json(str(key))}: " for key in value] if isinstance(value, dict) else [""] * len(value)
        for key, item in zip(keys, value.values() if isinstance(value, dict) else value, strict=True):
            yield f"{before}\n{indent}  {key}"
            yield from _json_parts(item, f"{indent}  ")
            before = ","
        yield f"\n{indent}{closer}"
    else:
        yield _json(value)


def _argument_set(number: int, member: Schema) -> list[str]:
    properties = dict(member.get("properties", {}))
    for name in member.get("required", []):
        properties.setdefault(name, {})
    heading = spans.strip(spans.concat([f"Set {number}: ", member.get("description", "")]))
    return [heading, *(_fields({**member, "properties": properties}) or ["- none"]), *_conditions(member)]


def _conditions(node: Schema) -> list[str]:
    found = {key: value for key, value in node.items() if key in (*IN_PLACE, "dependentRequired")}
    return [f"They must also fit: {_json(found)}"] if found else []


_json = json.JSONEncoder(ensure_ascii=False).encode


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
        text = " or ".join(f"({name})" if "," in name else name for name in types)
    elif isinstance(node.get("type"), list):
        bare = [{key: option[key] for key in ("type", "items") if key in option} for option in alternatives(node, {})]
        text = " or ".join(map(_type, bare))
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
    lines: list[str] = []
    for name, field in node.get("properties", {}).items():
        need = "required" if name in node.get("required", []) else "optional"
        default = f", default {_json(field['default'])}" if "default" in field else ""
        entry = f"- {name} ({_type(field)}, {need}{default})"
        if field.get("description"):
            entry = spans.concat([entry, ": ", field["description"]])
        lines.append(spans.indent_after_first_line(spans.join("\n", [entry, *_nested(field)])))
    return lines


def _nested(node: Schema) -> list[str]:
    lines = _fields(node)
    unions = [*node.get("anyOf", []), *node.get("oneOf", [])]
    for inner in [*unions, *node.get("prefixItems", []), node.get("items"), node.get("additionalProperties")]:
        if isinstance(inner, dict) and (more := [*filter(None, [inner.get("description")]), *_nested(inner)]):
            lines += ["or:", *more] if lines and inner in unions else more
    return lines
