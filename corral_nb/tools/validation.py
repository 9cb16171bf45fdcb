"""Check a call's arguments against a tool's schema."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any

import regex

from corral_nb.tools.schemas import IN_PLACE, Schema, children, map_children, takes_null

PATTERN_SECONDS = 1.0


class BadArguments(ValueError):
    """The model's arguments do not fit the tool. The message quotes no documentation."""


def compile_pattern(pattern: str) -> regex.Pattern[str]:
    """Schemas hold JavaScript's patterns. `regex` reads their Unicode classes, but not these two spellings."""

    def respell(match: re.Match[str]) -> str:
        if match[1]:
            return rf"\U{match[1]:0>8}"
        return r"[\s\S]" if match[0] == "[^]" else match[0]

    return regex.compile(re.sub(r"\\u\{([0-9a-fA-F]{1,6})\}|\[\^\](?![^[]*\])|\\.", respell, pattern))


def _matches(pattern: str, text: str) -> bool:
    try:
        return bool(compile_pattern(pattern).search(text, timeout=PATTERN_SECONDS))
    except TimeoutError:  # The pattern's fault, so the tool decides.
        return True


@cache
def _validator_class() -> Any:
    import jsonschema

    base = jsonschema.Draft202012Validator

    def pattern(validator: Any, pattern: str, value: Any, node: Schema) -> Iterator[Exception]:
        if isinstance(value, str) and not _matches(pattern, value):
            yield jsonschema.ValidationError(f"{value!r} does not match {pattern!r}")

    def with_matched_keys(keyword: str) -> Callable[..., Any]:
        """jsonschema matches keys with `re`, so it is handed the very keys that match."""

        def check(validator: Any, rule: Any, value: Any, node: Schema) -> Any:
            if "patternProperties" in node and isinstance(value, dict):
                matched: dict[str, Schema] = {}
                for key in value:
                    if rules := [inner for form, inner in node["patternProperties"].items() if _matches(form, key)]:
                        matched[rf"\A{re.escape(key)}\Z"] = {"allOf": rules}
                node = {**node, "patternProperties": matched}
            return base.VALIDATORS[keyword](validator, node[keyword], value, node)

        return check

    keyed = {keyword: with_matched_keys(keyword) for keyword in ("patternProperties", "additionalProperties")}
    return jsonschema.validators.extend(base, {"pattern": pattern, **keyed})


def _names_in(node: Schema) -> list[str]:
    inner = [name for place, child in children(node) if place[0] in IN_PLACE for name in _names_in(child)]
    return [*node.get("properties", ()), *inner]


def _strict(node: Schema, *, is_whole: bool = True) -> Schema:
    """Refuse names that no part of an object lists: a misspelt one must not fall back to its default in silence."""
    is_union = is_whole and not node.get("properties")

    def inner(place: tuple[Any, ...], child: Schema) -> Schema:
        return _strict(child, is_whole=place[0] not in IN_PLACE or (is_union and place[0] in ("anyOf", "oneOf")))

    strict = map_children(node, inner)
    if is_whole and node.get("properties") and not node.keys() & {"additionalProperties", "unevaluatedProperties"}:
        properties = {**dict.fromkeys(_names_in(node), True), **strict["properties"]}
        strict = {"additionalProperties": False, **strict, "properties": properties}
    return {"if": {"type": "null"}, "else": strict} if "type" in node and takes_null(node) else strict


def checker(parameters: Schema) -> Callable[[Mapping[str, Any]], None]:
    """A function that raises BadArguments unless the arguments fit. `parameters` must hold no prose."""
    import referencing

    schema = {"additionalProperties": False, **_strict({**parameters, "default": {}, "nullable": False})}
    validator = _validator_class()(schema, registry=referencing.Registry())  # An empty one fetches nothing.

    def check(arguments: Mapping[str, Any]) -> None:
        faults = [
            f"{'.'.join(map(str, error.absolute_path))}: {error.message[:200]}".removeprefix(": ")
            for error in validator.iter_errors(arguments)
        ]
        if faults:
            raise BadArguments("; ".join(faults[:5]))

    return check
