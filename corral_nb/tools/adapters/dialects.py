"""Bring one JSON schema of any draft, or of OpenAPI, to draft 2020-12, and refuse one that is invalid.

The keywords are checked from a table: the metaschema takes milliseconds for each of a benchmark's thousands of tools.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

import regex

from corral_nb.tools.schemas import LISTS, MAPS, SINGLES, Schema, type_of
from corral_nb.tools.validation import compile_pattern

JSON_TYPES = ("string", "integer", "number", "boolean", "array", "object", "null")
PYTHON_TYPES = {
    "str": "string", "int": "integer", "float": "number", "bool": "boolean", "list": "array", "tuple": "array",
    "dict": "object",
}  # fmt: skip
_UNSHOWN = ("title", "$schema", "$id", "id", "$anchor")
_STAY_BOOLEAN = ("items", "additionalProperties", "unevaluatedItems", "unevaluatedProperties")


def _is_schema(value: Any) -> bool:
    return isinstance(value, dict | bool)


def _is_number(value: Any) -> bool:
    return type_of(value) in ("integer", "number")


def _is_pattern(value: Any) -> bool:
    try:
        return isinstance(value, str) and bool(compile_pattern(value))
    except regex.error:
        return False


def _list_of(fits: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, list) and all(map(fits, value))


def _map_of(fits: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, dict) and all(map(fits, value.values()))


_is_names = _list_of(lambda name: isinstance(name, str))
_COUNTS = [f"{end}{what}" for end in ("min", "max") for what in ("Length", "Items", "Properties", "Contains")]
_RULES: dict[str, tuple[str, Callable[[Any], bool]]] = {
    **dict.fromkeys(MAPS, ("an object with a schema for each name", _map_of(_is_schema))),
    **dict.fromkeys(LISTS, ("a list of schemas", lambda value: bool(value) and _list_of(_is_schema)(value))),
    **dict.fromkeys(SINGLES, ("a schema", _is_schema)),
    **dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", *_COUNTS), ("a number", _is_number)),
    **dict.fromkeys(("$ref", "format"), ("text", lambda value: isinstance(value, str))),
    **dict.fromkeys(("$dynamicRef", "$recursiveRef"), ("written as a $ref", lambda value: False)),
    "type": (
        f"one of {', '.join(JSON_TYPES)}",
        lambda value: value in JSON_TYPES or _list_of(JSON_TYPES.__contains__)(value),
    ),
    "multipleOf": ("a number above 0", lambda value: _is_number(value) and value > 0),
    "enum": ("a list", lambda value: isinstance(value, list)),
    "required": ("a list of names", _is_names),
    "dependentRequired": ("an object with lists of names", _map_of(_is_names)),
    "pattern": ("a regular expression", _is_pattern),
    "patternProperties": (
        "an object with a schema for each regular expression",
        lambda value: _map_of(_is_schema)(value) and all(map(_is_pattern, value)),
    ),
}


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
        if key in _RULES and not _RULES[key][1](value):
            raise ValueError(f"At {place}, {key} is {json.dumps(value)[:80]}, but must be {_RULES[key][0]}.")
    return {key: _without_booleans(key, value) for key, value in node.items()}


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
        marked = [name for name, each in properties.items() if isinstance(each, dict) and each.get("required") is True]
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
