"""Give arguments their schema's types, where there is one way to. The same rules serve every format."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from corral_nb.agent.formats.lenient_json import BadJSON, read_whole_json
from corral_nb.agent.formats.reply import Unreadable, check_depth
from corral_nb.suites.task import Call
from corral_nb.tools.schemas import Schema, alternatives, member_schema, type_of
from corral_nb.tools.tool import Tool

NO_READING = object()


def make_call(name: Any, arguments: Any, tools: Mapping[str, Tool], repairs: list[str]) -> Call:
    if not isinstance(name, str) or not name.strip():
        raise Unreadable("The call names no tool.")
    if isinstance(arguments, str) and arguments.strip():
        arguments = read_whole_json(arguments, repairs)
        repairs.append("double_encoded")
    if arguments is None or (isinstance(arguments, str) and not arguments.strip()):
        arguments = {}
        repairs.append("empty_arguments")
    if not isinstance(arguments, dict):
        raise Unreadable("The arguments must be a JSON object.")
    schema = tools[name.strip()].parameters if name.strip() in tools else {}
    return Call(name.strip(), coerce(arguments, schema, schema, repairs))


def admits(option: Schema, value: Any) -> bool:
    kind, given = option.get("type"), type_of(value)
    return kind in (None, given) or (kind, given) == ("number", "integer")


def from_text(text: str, options: list[Schema], repairs: list[str]) -> Any:
    """The value other than a string that the text spells and an option admits, or NO_READING."""
    made: list[str] = []
    word = text.strip()
    try:
        value = read_whole_json(word.lower() if word.lower() in ("true", "false") else word, made)
    except BadJSON:
        return NO_READING
    if isinstance(value, float) and value.is_integer() and not any(admits(option, value) for option in options):
        value = int(value)
    if isinstance(value, str) or not any(admits(option, value) for option in options):
        return NO_READING
    repairs += made
    return value


def coerce(value: Any, node: Any, root: Schema, repairs: list[str], depth: int = 0) -> Any:
    """What cannot be given its type is left as it is, for the tool's check to refuse."""
    check_depth(depth)
    options = alternatives(node, root)
    kinds = {option.get("type") for option in options}
    if not any(admits(option, value) for option in options):
        if isinstance(value, str) and (read := from_text(value, options, repairs)) is not NO_READING:
            value = read
            repairs.append("stringified_value")
        elif isinstance(value, float) and value.is_integer() and "integer" in kinds:
            value = int(value)  # JSON Schema counts 5.0 as an integer, so this is no repair.
        elif type(value) is int and "string" in kinds:
            value = str(value)
            repairs.append("unquoted_string")
    fitting = [option for option in options if admits(option, value)]
    if not isinstance(value, list | dict) or not fitting:
        return value

    def member(key: Any, item: Any) -> Any:
        return coerce(item, {"anyOf": [member_schema(option, key) for option in fitting]}, root, repairs, depth + 1)

    if isinstance(value, list):
        return [member(index, item) for index, item in enumerate(value)]
    return {key: member(key, item) for key, item in value.items()}
