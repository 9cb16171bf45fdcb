"""Read arguments that are given as a list, as Docker's MCP registry and older Corral servers give them."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from typing import Any

from corral_nb.tools.adapters.dialects import JSON_TYPES, PYTHON_TYPES
from corral_nb.tools.schemas import Schema

_TYPES = {**PYTHON_TYPES, "set": "array", "none": "null", "nonetype": "null"}


def listed_parameters(arguments: list[Any]) -> Schema:
    properties, required = {}, []
    for argument in arguments:
        if not isinstance(argument, Mapping) or not isinstance(name := argument.get("name"), str):
            raise ValueError(f"In a list of arguments each is an object with a name, but one is {str(argument)[:80]}.")
        node = properties[name] = type_schema(str(argument.get("type")) if argument.get("type") else "any")
        stated = {
            "items": argument.get("items"),
            "description": argument.get("description") or argument.get("desc"),
            "enum": argument.get("choices") or argument.get("enum"),
        }
        node.update({key: value for key, value in stated.items() if value})
        if argument.get("default") is not None:
            node["default"] = argument["default"]
        if argument.get("required", not argument.get("optional")):
            required.append(name)
    return {"properties": properties, "required": required}


def type_schema(text: str) -> Schema:
    """A schema for a type as Python writes it, such as `list[str]` or `int | None`. An unknown type takes anything."""
    if len(members := _split(text, "|")) > 1:
        return {"anyOf": [type_schema(member) for member in members]}
    outer, _, inner = text.strip().removesuffix("]").partition("[")
    outer = outer.lower().removeprefix("typing.")
    if outer == "optional":
        return {"anyOf": [type_schema(inner), {"type": "null"}]}
    if outer == "union" and inner:
        return {"anyOf": [type_schema(member) for member in _split(inner, ",")]}
    if outer == "literal" and inner:
        return {"enum": [_literal_value(member) for member in _split(inner, ",")]}
    kind = _TYPES.get(outer, outer)
    if kind == "array":
        return {"type": kind, "items": {} if outer == "tuple" else type_schema(inner)}
    return {"type": kind} if kind in JSON_TYPES else {}


def _split(text: str, separator: str) -> list[str]:
    """At each separator that is outside brackets."""
    parts, depth = [""], 0
    for character in text:
        depth += (character in "[(") - (character in "])")
        if character == separator and depth == 0:
            parts.append("")
        else:
            parts[-1] += character
    return [part.strip() for part in parts]


def _literal_value(text: str) -> Any:
    """Corral writes a literal's texts without quotes, as in Literal[fast, exact]."""
    try:
        value = ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError):
        return text
    is_as_written = isinstance(value, str) or (isinstance(value, int | None) and str(value) == text)
    return value if is_as_written else text
