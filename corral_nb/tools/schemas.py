"""Small operations on JSON schemas."""

from __future__ import annotations

import ast
import json
from collections.abc import Callable
from typing import Any

Schema = dict[str, Any]

_MAPS = ("properties", "$defs", "definitions", "patternProperties")
_LISTS = ("anyOf", "oneOf", "allOf", "prefixItems")
_SINGLES = ("items", "additionalProperties", "not", "contains", "propertyNames")


def transform(schema: Schema, change: Callable[[Schema], Schema]) -> Schema:
    """Copy a schema with `change` applied to it and to each schema inside it, but never to names or values."""

    def inner(value: Any) -> Any:
        return transform(value, change) if isinstance(value, dict) else value

    copy = dict(change(dict(schema)))
    for key, value in copy.items():
        if key in _MAPS and isinstance(value, dict):
            copy[key] = {name: inner(item) for name, item in value.items()}
        elif key in _LISTS and isinstance(value, list):
            copy[key] = [inner(item) for item in value]
        elif key in _SINGLES:
            copy[key] = inner(value)
    return copy


def without(schema: Schema, *keys: str) -> Schema:
    return transform(schema, lambda node: {key: value for key, value in node.items() if key not in keys})


def resolve(node: Any, root: Schema) -> Schema:
    """Follow a node's local `$ref`, if it has one."""
    if not isinstance(node, dict):
        return {}
    if not isinstance(reference := node.get("$ref"), str):
        return node
    target: Any = root
    for step in reference.split("/")[1:]:
        target = target.get(step) if isinstance(target, dict) else None
    if not reference.startswith("#") or not isinstance(target, dict):
        raise ValueError(f"The schema refers to {reference!r}, which it does not define. Define it under $defs.")
    return {**target, **{key: value for key, value in node.items() if key != "$ref"}}


def inline_references(root: Schema) -> Schema:
    """Write out each `$ref`, as some providers need. A recursive type cannot be, and keeps its `$defs`."""

    def references(node: Schema) -> set[str]:
        found: set[str] = set()

        def note(inner: Schema) -> Schema:
            found.update([inner["$ref"]] if "$ref" in inner else [])
            return inner

        transform(node, note)
        return found

    def is_recursive(node: Schema, path: frozenset[str]) -> bool:
        return any(ref in path or is_recursive(resolve({"$ref": ref}, root), path | {ref}) for ref in references(node))

    body = {key: value for key, value in root.items() if key not in ("$defs", "definitions")}
    return root if is_recursive(body, frozenset()) else transform(body, lambda node: resolve(node, root))


def alternatives(node: Any, root: Schema) -> list[Schema]:
    """The members of a union, each with at most one `type`."""
    node = resolve(node, root)
    if members := node.get("anyOf") or node.get("oneOf"):
        return [option for member in members for option in alternatives(member, root)]
    if isinstance(node.get("type"), list):
        return [{**node, "type": kind} for kind in node["type"]]
    if "type" not in node and (values := node.get("enum") or ([node["const"]] if "const" in node else [])):
        return [{"type": type_of(value), "enum": [value]} for value in values]
    if "type" in node and node.get("default", ...) is None:  # Many schemas say "optional" this way.
        return [node, {"type": "null"}]
    return [node]


def type_of(value: Any) -> str:
    names = {bool: "boolean", int: "integer", float: "number", str: "string", list: "array", dict: "object"}
    return names.get(type(value), "null")


def member_schema(container: Schema, key: str | int) -> Any:
    """The schema of one item of an array or one value of an object; {} where anything goes."""
    if isinstance(key, int):
        prefix = container.get("prefixItems", [])
        return prefix[key] if key < len(prefix) else container.get("items", {})
    return container.get("properties", {}).get(key, container.get("additionalProperties", {}))


def json_literal(literal: str | ast.expr) -> Any:
    """A Python literal as the JSON value that it stands for. Nothing is executed."""
    return json.loads(json.dumps(ast.literal_eval(literal)))
