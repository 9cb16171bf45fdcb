"""Tell what a tool's schema loses on its way to a model. Lost documentation would flatten the curve."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any

_HOLD_NAMES = ("properties", "patternProperties", "$defs", "definitions")
_HOLD_VALUES = ("enum", "examples", "default", "const", "required")
# Adapters respell these without loss: a union as nullable, a reference as its target, a constant as an enum.
_RESPELLED = ("type", "anyOf", "oneOf", "$ref", "const", "title", "required", "$schema")
_KEPT_BY_OLLAMA = ("type", "description", "enum", "required")  # The fields of ToolProperty in its api/types.go.


def lost_keywords(shown: dict[str, Any], sent: Any) -> set[str]:
    """The keywords that `sent`, a tool in any provider's wrapping, has less often than the schema `shown`."""
    return set(Counter(_keywords(shown)) - Counter(_keywords(sent))) - set(_RESPELLED)


def lost_in_ollama(schema: dict[str, Any]) -> set[str]:
    """Ollama's server decodes each argument into a fixed structure, and drops what has no field there."""
    lost: set[str] = set()
    for argument in schema.get("properties", {}).values():
        for option in [argument, *argument.get("anyOf", [])]:
            lost |= {keyword for keyword, value in option.items() if _says_something(keyword, value)}
            lost |= lost_in_ollama(option)
    return lost - {*_KEPT_BY_OLLAMA, "anyOf", "items", "properties", "title"}


def _keywords(node: Any) -> Iterator[str]:
    if isinstance(node, list):
        for item in node:
            yield from _keywords(item)
    elif isinstance(node, dict):
        for keyword, value in node.items():
            if keyword in _HOLD_NAMES and isinstance(value, dict):
                yield from _keywords(list(value.values()))
            elif _says_something(keyword, value):
                yield keyword
                if keyword not in _HOLD_VALUES:
                    yield from _keywords(value)


def _says_something(keyword: str, value: Any) -> bool:
    return value is not None and not (keyword == "additionalProperties" and isinstance(value, bool))
