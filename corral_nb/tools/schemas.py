"""Small operations on JSON schemas."""

from __future__ import annotations

import ast
import json
from collections.abc import Callable, Iterator
from typing import Any

Schema = dict[str, Any]
Place = tuple[str | int, ...]  # The keys that lead from a schema to one inside it.

MOST_PARTS = 10_000  # With every $ref written out. No model reads that many, and a few $refs can make billions.

# Keywords by what they hold: a map of schemas, a list of them, or one.
MAPS = ("properties", "$defs", "definitions", "patternProperties", "dependentSchemas")
LISTS = ("anyOf", "oneOf", "allOf", "prefixItems")
SINGLES = (
    "items", "additionalProperties", "not", "contains", "propertyNames", "if", "then", "else", "unevaluatedItems",
    "unevaluatedProperties", "contentSchema",
)  # fmt: skip
# Those whose schemas speak of the value itself, and not of a member.
IN_PLACE = ("anyOf", "oneOf", "allOf", "not", "if", "then", "else", "dependentSchemas")
_STRUCTURE = {
    *MAPS, *LISTS, *SINGLES, "$ref", "type", "enum", "const", "default", "required", "dependentRequired", "pattern",
    "format", "contentEncoding", "contentMediaType", "discriminator", "propertyOrdering",
}  # fmt: skip


def children(schema: Schema) -> Iterator[tuple[Place, Schema]]:
    """The schemas directly inside this one."""
    for key, value in schema.items():
        found: list[tuple[Place, Any]] = []
        if key in MAPS and isinstance(value, dict):
            found = [((key, name), item) for name, item in value.items()]
        elif key in LISTS and isinstance(value, list):
            found = [((key, index), item) for index, item in enumerate(value)]
        elif key in SINGLES:
            found = [((key,), value)]
        yield from ((place, item) for place, item in found if isinstance(item, dict))


def walk(schema: Schema, place: Place = ()) -> Iterator[tuple[Place, Schema]]:
    """The schema and every one inside it. They are not copies."""
    yield place, schema
    for step, child in children(schema):
        yield from walk(child, place + step)


def map_children(schema: Schema, change: Callable[[Place, Schema], Schema]) -> Schema:
    """Copy a schema with `change` applied to each schema directly inside it."""
    copy = dict(schema)
    for key in schema.keys() & {*MAPS, *LISTS}:
        if isinstance(schema[key], dict | list):
            copy[key] = schema[key].copy()
    for place, child in children(schema):
        holder: Any = copy[str(place[0])] if len(place) > 1 else copy
        holder[place[-1]] = change(place, child)
    return copy


def transform(schema: Schema, change: Callable[[Schema], Schema]) -> Schema:
    """Copy a schema with `change` applied to it and to each schema inside it, but never to names or values."""
    return map_children(change(dict(schema)), lambda _, child: transform(child, change))


def without(schema: Schema, *keys: str) -> Schema:
    return transform(schema, lambda node: {key: value for key, value in node.items() if key not in keys})


def prose_section(key: str, value: Any) -> str | None:
    """The section that a keyword's value belongs to, or None for structure. Text under an unknown one is prose."""
    if key in _STRUCTURE:
        return None
    if "example" in key.lower():
        return "args_examples"
    return None if isinstance(value, int | float) else "args_brief"


def structure(node: Schema) -> Schema:
    """One schema, less its own prose and examples."""
    return {key: value for key, value in node.items() if not prose_section(key, value)}


def target_of(reference: str, root: Schema) -> Any:
    """What a `$ref` points at. Only the schema itself is searched: nothing is ever fetched."""
    from referencing import Registry, Resource
    from referencing.exceptions import Unresolvable

    try:
        target = Registry().with_resource("", Resource.opaque(root)).resolver().lookup(reference).contents
    except (Unresolvable, TypeError, ValueError):  # The last two are of a pointer that leads through a value.
        target = None
    if not isinstance(target, dict | bool):
        raise ValueError(f"The schema refers to {reference!r}, which it does not define. Define it under $defs.")
    return target


def resolve(node: Any, root: Schema) -> Schema:
    """Follow a node's `$ref`s, if it has any."""
    if not isinstance(node, dict):
        return {}
    if not isinstance(reference := node.get("$ref"), str):
        return node
    return {**resolve(target_of(reference, root), root), **{key: value for key, value in node.items() if key != "$ref"}}


def written_size(start: Schema, root: Schema, *, in_place: bool = False) -> float:
    """How many schemas there would be with each `$ref` written out: infinitely many for a recursive type."""
    sizes: dict[str, float] = {}

    def size(node: Schema) -> float:
        inner = [child for place, child in children(node) if not in_place or place[0] in IN_PLACE]
        if (reference := node.get("$ref")) and reference not in sizes:
            sizes[reference] = float("inf")
            sizes[reference] = size(target_of(reference, root))
        return sizes.get(node.get("$ref", ""), 1) + sum(map(size, inner))

    return size(start)


def inline_references(root: Schema) -> Schema:
    """Write out each `$ref`, as some providers need. A recursive type cannot be, and keeps its `$defs`."""
    body = {key: value for key, value in root.items() if key not in ("$defs", "definitions")}
    size = written_size(body, root)
    if size == float("inf"):
        return root
    if size > MOST_PARTS:
        raise ValueError(f"With its $refs written out, the schema has over {MOST_PARTS:,} parts. Make it smaller.")
    return transform(body, lambda node: resolve(node, root))


def alternatives(node: Any, root: Schema) -> list[Schema]:
    """The members of a union, each with at most one `type`."""
    node = resolve(node, root)
    if "properties" not in node and (members := node.get("anyOf") or node.get("oneOf")):
        shared = {key: node[key] for key in ("type", "items") if key in node}
        return [option for member in members for option in alternatives({**shared, **resolve(member, root)}, root)]
    if isinstance(node.get("type"), list):
        return [{**node, "type": kind} for kind in node["type"]]
    if "type" not in node and (values := node.get("enum") or ([node["const"]] if "const" in node else [])):
        return [{"type": type_of(value), "enum": [value]} for value in values]
    if "type" in node and takes_null(node):
        return [node, {"type": "null"}]
    return [node]


def takes_null(node: Schema) -> bool:
    """Many schemas say "optional" by a null default, or by OpenAPI's `nullable`, whatever their type says."""
    return node.get("default", ...) is None or node.get("nullable") is True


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
