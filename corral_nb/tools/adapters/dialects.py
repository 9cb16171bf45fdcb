"""Bring one JSON schema of any draft, or of OpenAPI, to draft 2020-12, and refuse one that is invalid."""

from __future__ import annotations

import json
from functools import lru_cache
from typing import Any

import regex

from corral_nb.tools.schemas import LISTS, MAPS, SINGLES, Schema
from corral_nb.tools.validation import compile_pattern

JSON_TYPES = ("string", "integer", "number", "boolean", "array", "object", "null")
PYTHON_TYPES = {
    "str": "string", "int": "integer", "float": "number", "bool": "boolean", "list": "array", "tuple": "array",
    "dict": "object",
}  # fmt: skip
_UNSHOWN = ("title", "$schema", "$id", "id", "$anchor")
_STAY_BOOLEAN = ("items", "additionalProperties", "unevaluatedItems", "unevaluatedProperties")
# Prose and extensions may hold anything.
_CHECKED = {
    *MAPS, *LISTS, *SINGLES, "$ref", "type", "enum", "format", "pattern", "required", "dependentRequired", "multipleOf",
    "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "minLength", "maxLength", "minItems", "maxItems",
    "minProperties", "maxProperties", "minContains", "maxContains",
}  # fmt: skip


def modernise(given: Schema, place: str) -> Schema:
    """One schema, but not those inside it. `place` names it in errors."""
    # Some SDKs write every keyword that is not set as null.
    node = {key: value for key, value in given.items() if value is not None or key in ("default", "const")}
    node = {key: value for key, value in node.items() if key not in _UNSHOWN}
    _rewrite_older_drafts(node)
    if isinstance(node.get("type"), str):
        kind = node["type"].lower()
        node["type"] = PYTHON_TYPES.get(kind, kind)
        if kind == "any":
            del node["type"]
    for key, value in node.items():
        if fault := _fault(key, value):
            raise ValueError(f"At {place}, {key} is {json.dumps(value)[:80]}, but {fault}.")
    return {key: _without_booleans(key, value) for key, value in node.items()}


def _fault(key: str, value: Any) -> str | None:
    if key in ("$dynamicRef", "$recursiveRef"):
        return "must be written as a $ref"
    if key not in _CHECKED:
        return None
    if fault := _metaschema_fault(key, json.dumps(_outline(key, value))):
        return fault
    for pattern in {"pattern": [value], "patternProperties": value}.get(key, ()):
        try:
            compile_pattern(pattern)
        except regex.error:
            return f"{pattern!r} is no regular expression"
    return None


def _outline(key: str, value: Any) -> Any:
    """The value less what cannot make it invalid, such as the schemas inside it, which are checked in their turn."""
    if isinstance(value, dict) and key in SINGLES:
        return {}
    if isinstance(value, dict) and key in MAPS:
        return {name: inner for name, inner in value.items() if not isinstance(inner, dict)}
    if isinstance(value, list) and key in LISTS:
        return [{} if isinstance(inner, dict) else inner for inner in value]
    if isinstance(value, list) and key in ("enum", "required"):  # A name that is required twice does no harm.
        return [item for item in value if not isinstance(item, str)]
    return value


@lru_cache(maxsize=4096)
def _metaschema_fault(key: str, outline: str) -> str | None:
    """By keyword, since those repeat: checking each whole schema would take seconds for a benchmark's tools."""
    import jsonschema

    try:  # Its format checker would read patterns with `re`, which lacks much of JavaScript's syntax.
        jsonschema.Draft202012Validator.check_schema({key: json.loads(outline)}, format_checker=None)
    except jsonschema.SchemaError as error:
        return (error.context[0] if error.context else error).message[:200]
    return None


def _rewrite_older_drafts(node: Schema) -> None:
    if isinstance(node.get("items"), list):
        if items := node.pop("items"):
            node["prefixItems"] = items
        if "additionalItems" in node:
            node["items"] = node["additionalItems"]
    node.pop("additionalItems", None)
    if isinstance(node.get("dependencies"), dict):
        for name, needs in node.pop("dependencies").items():
            key = "dependentRequired" if isinstance(needs, list) else "dependentSchemas"
            node[key] = {**node.get(key, {}), name: needs}
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(node.get(exclusive), bool) and node.pop(exclusive) and bound in node:
            node[exclusive] = node.pop(bound)
    if isinstance(node.get("required"), bool):  # Draft 3 says it of a property. Its parent has taken note.
        del node["required"]
    if isinstance(properties := node.get("properties"), dict) and isinstance(node.get("required", []), list):
        marked = [name for name, own in properties.items() if isinstance(own, dict) and own.get("required") is True]
        if marked := [name for name in marked if name not in node.get("required", [])]:
            node["required"] = [*node.get("required", []), *marked]


def as_object(schema: Schema | bool) -> Schema:
    if isinstance(schema, dict):
        return schema
    return {} if schema else {"not": {}}


def _without_booleans(key: str, value: Any) -> Any:
    if key in MAPS:  # An argument that may not be given is not offered.
        return {name: as_object(item) for name, item in value.items() if item is not False or key != "properties"}
    if key in LISTS:
        return [as_object(item) for item in value]
    return as_object(value) if key in SINGLES and key not in _STAY_BOOLEAN else value
