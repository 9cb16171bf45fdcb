"""Read a tool from a JSON schema that someone else wrote.

The rest of the library then sees one shape: an object that lists every argument in `properties`, with no `$ref`
but to a recursive type in `$defs`.
"""

from __future__ import annotations

import dataclasses
import inspect
import json
import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from corral_nb.tools.adapters.dialects import as_object, modernise
from corral_nb.tools.adapters.listed_arguments import listed_parameters
from corral_nb.tools.declaration import Declaration
from corral_nb.tools.schemas import (
    LISTS,
    MOST_PARTS,
    Schema,
    inline_references,
    map_children,
    prose_section,
    resolve,
    structure,
    target_of,
    transform,
    walk,
    written_size,
)
from corral_nb.tools.signature import visible_parameters

MOST_DEPTH = 40
_TOO_DEEP = f"It is nested over {MOST_DEPTH} deep. Make it flatter."
_PARAMETER_KEYS = (
    "parameters", "inputSchema", "input_schema", "parametersJsonSchema", "parameters_json_schema", "arguments", "args",
    "params", "inputs",
)  # fmt: skip
_FLAT_KEYS = ("properties", "required", "$defs", "definitions", *LISTS)


def declare_schema(schema: Any, function: Callable[..., Any] | None = None) -> Declaration:
    """A tool from an OpenAI, Anthropic, Gemini, MCP or Promptulate tool schema."""
    if isinstance(schema, Mapping):
        schema = schema.get("function", schema)
    if not isinstance(schema, Mapping) or not isinstance(schema.get("name"), str):
        raise ValueError(f"A tool schema is an object with a name, but this is {str(schema)[:100]}.")
    name, flat = schema["name"], {key: schema[key] for key in _FLAT_KEYS if key in schema}
    given = next((schema[key] for key in _PARAMETER_KEYS if schema.get(key)), flat)
    try:
        parameters = _read_parameters(given)
    except (ValueError, TypeError, RecursionError) as error:
        reason = _TOO_DEEP if isinstance(error, RecursionError) else error
        raise ValueError(f"The parameters of {name} are no usable JSON schema. {reason}") from None
    hidden = () if function is None else _hidden_arguments(function, name, parameters)
    tool = Declaration(name, str(schema.get("description") or ""), parameters, function, hidden)
    secret_defaults = {
        argument: node["default"]
        for argument, node in parameters["properties"].items()
        if "default" in node and "default" not in tool.parameters["properties"][argument]
    }
    if function and secret_defaults:  # The schema no longer has them to give.
        return dataclasses.replace(tool, function=partial(function, **secret_defaults))
    return tool


def _hidden_arguments(function: Callable[..., Any], name: str, parameters: Schema) -> tuple[str, ...]:
    """The function's parameters that the schema does not name."""
    if not callable(function):
        raise TypeError(f"The function of {name} is {function!r:.100}. Give one that takes the arguments by name.")
    try:
        inspect.signature(function).bind_partial(**parameters["properties"])
    except TypeError as error:
        raise TypeError(f"The function of {name} must take each of the schema's arguments by name: {error}.") from None
    return tuple(parameter.name for parameter in visible_parameters(function, parameters["properties"]))


def _read_parameters(given: Any) -> Schema:
    if isinstance(given, list):
        given = listed_parameters(given)
    if not isinstance(given, Mapping):
        raise ValueError(f"They are {str(given)[:80]}, and must be an object with a schema for each property.")
    strays = [name for name, value in given.items() if isinstance(value, Mapping) and "type" in value]
    if strays and not structure(dict(given)):
        raise ValueError(f'Put {strays[0]!r} and the other arguments under "properties".')
    root = _Reader(json.loads(json.dumps(given, default=dict))).read()
    for _, node in walk(root):
        if "$ref" in node and written_size(node, root, in_place=True) > MOST_PARTS:
            raise ValueError(f"{node['$ref']} is defined by itself, or has over {MOST_PARTS:,} parts. Simplify it.")
    root = inline_references(root)
    if any(len(place) > 2 * MOST_DEPTH for place, _ in walk(root)):
        raise ValueError(_TOO_DEEP)
    body = transform(resolve(root, root), lambda node: _merge_all_of(node, root))
    body = _list_arguments(body, root)
    if "object" not in body.get("type", "object"):
        raise ValueError(f"Their type is {body['type']}, but a tool takes an object. Put the value under properties.")
    required = body.get("required", [])
    properties = body.get("properties", {})
    properties = {**properties, **{name: {} for name in required if name not in properties}}
    return {**body, "type": "object", "properties": properties, "required": required}


class _Reader:
    """Modernises each schema that is in use, and gathers what `$ref`s point at under the root's definitions."""

    def __init__(self, root: Schema) -> None:
        self.root, self.parts = root, 0
        self.home = "definitions" if "definitions" in root and "$defs" not in root else "$defs"
        self.names: dict[str, str] = {}  # By reference.
        self.definitions: Schema = {}

    def read(self) -> Schema:
        body = self.node(self.root, "#")
        # Those that were defined by name keep their order.
        order = [name for name in self.root.get(self.home) or () if name in self.definitions]
        definitions = {**dict.fromkeys(order), **self.definitions}
        return {**body, self.home: definitions} if definitions else body

    def node(self, given: Schema, place: str) -> Schema:
        self.parts += 1
        if self.parts > MOST_PARTS:
            raise ValueError(f"It has over {MOST_PARTS:,} parts. Make it smaller.")
        node = modernise(given, place)
        node = {key: value for key, value in node.items() if key not in ("$defs", "definitions")}
        if "$ref" in node:
            node["$ref"] = f"#/{self.home}/{self.define(node['$ref'])}"
        return map_children(node, lambda step, child: self.node(child, "/".join(map(str, (place, *step)))))

    def define(self, reference: str) -> str:
        if reference not in self.names:
            target = as_object(target_of(reference, self.root))
            name = re.sub(r"[^\w.-]", "_", reference.rpartition("/")[2].lstrip("#")) or "Arguments"
            while name in self.definitions:
                name += "_"
            self.names[reference], self.definitions[name] = name, {}
            self.definitions[name] = self.node(target, reference)
        return self.names[reference]


def _merge_all_of(node: Schema, root: Schema) -> Schema:
    """Write an `allOf` as one schema. Members that cannot be merged stay in it."""
    if "allOf" not in node:
        return node
    merged, rest = {key: value for key, value in node.items() if key != "allOf"}, []
    for member in node["allOf"]:
        # Below the top, a reference that is left leads to a recursive type, which has no end.
        member = _merge_all_of(resolve(member, root) if node.keys() & {"$defs", "definitions"} else member, root)
        if (both := _merge(merged, member)) is None:
            rest.append(member)
        else:
            merged = both
    return {**merged, "allOf": rest} if rest else merged


def _merge(first: Schema, second: Schema) -> Schema | None:
    if any("$ref" in one and "properties" in other for one, other in ((first, second), (second, first))):
        return None
    merged = dict(first)
    for key, value in second.items():
        if key not in first or first[key] == value:
            merged[key] = value
        elif key == "required":
            merged[key] = list(dict.fromkeys([*first[key], *value]))
        elif key == "properties":
            shared = {name: {"allOf": [first[key][name], value[name]]} for name in value if name in first[key]}
            merged[key] = {**first[key], **value, **shared}
        elif key == "description":
            merged[key] = f"{first[key]}\n{value}"
        elif key != "default" and not prose_section(key, value):
            return None
    return merged


def _list_arguments(body: Schema, root: Schema) -> Schema:
    """List in `properties`, with their prose, the arguments that only a top-level union or condition names."""
    own = body.get("properties", {})
    found: dict[str, list[Schema]] = {}

    def lift(node: Schema) -> Schema:
        node = dict(resolve(node, root))
        for name, field in node.get("properties", {}).items():
            if name not in own:
                versions = found.setdefault(name, [])
                if field not in versions:
                    versions.append(field)
                node["properties"] = {**node["properties"], name: transform(field, structure)}
        for name in node.get("required", []):
            found.setdefault(name, [])
        return lift_members(node)

    def lift_members(node: Schema) -> Schema:
        keys = ("anyOf", "oneOf", "allOf", "then", "else", "dependentSchemas")
        return map_children(node, lambda place, child: lift(child) if place[0] in keys else child)

    body = lift_members(body)
    lifted = {name: _any_of(versions) for name, versions in found.items() if name not in own}
    if not lifted:
        return body
    members = body.get("anyOf") or body.get("oneOf") or [{}]
    always = [name for name in lifted if all(name in member.get("required", ()) for member in members)]
    return {**body, "properties": {**own, **lifted}, "required": list(dict.fromkeys(body.get("required", []) + always))}


def _any_of(versions: list[Schema]) -> Schema:
    return {"anyOf": versions} if len(versions) > 1 else next(iter(versions), {})
