"""Read the tools in a JSON or JSON Lines file, each with the lines on which it stands."""

from __future__ import annotations

import bisect
import dataclasses
import json
import json.decoder
import json.scanner
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from corral_nb.tools.tool import Tool

_WRAPPERS = ("result", "tools", "functions", "functionDeclarations", "function_declarations", "request", "body")
_SPACE = re.compile(r"\s*")


class _Object(dict[str, Any]):
    line: int


class _Text(str):
    line: int


def read_json(text: str, path: Path) -> list[Tool]:
    try:
        distinct: dict[str, Any] = {}  # A log of requests repeats its tools.
        for value in _values(text):
            for entry in _entries(value):
                distinct.setdefault(json.dumps(entry, sort_keys=True), entry)
    except json.JSONDecodeError as error:
        raise ValueError(
            f"{path}, line {error.lineno}: this is no valid JSON ({error.msg}). Give a .py file or a JSON file."
        ) from None
    except RecursionError:
        raise ValueError(f"{path} is nested too deeply to be a list of tools. Make it flatter.") from None
    tools = []
    for number, entry in enumerate(distinct.values(), 1):
        place = f"{path}, line {entry.line}, tool {number}" if hasattr(entry, "line") else f"{path}, tool {number}"
        if isinstance(entry, dict) and entry.keys() & {"mcpServers", "servers"}:
            raise ValueError(f"{path} lists MCP servers, not tools. Start them with cn.mcp_tools({str(path)!r}).")
        if isinstance(entry, dict) and entry.get("type", "function") != "function" and "name" not in entry:
            warnings.warn(f"{place} was skipped: it is a provider's own {entry['type']}.", stacklevel=3)
            continue
        if isinstance(entry, dict) and not is_for_the_model(entry):
            warnings.warn(f"{place} was skipped: it is only for an app, and no model is offered it.", stacklevel=3)
            continue
        try:
            tools.append(_located(Tool.from_schema(entry), entry.get("function", entry)))
        except ValueError as error:
            raise ValueError(f"{place}: {error}") from None
    return tools


def is_for_the_model(entry: dict[str, Any]) -> bool:
    """MCP Apps lets a server keep a tool for its app, and a host must then not offer it to the model."""
    match entry:
        case {"_meta": {"ui": {"visibility": list(audiences)}}}:
            return "model" in audiences
    return True


def _values(text: str) -> Iterator[Any]:
    """Each JSON value in turn. Objects and texts know their line."""
    ends = [match.start() for match in re.finditer("\n", text)]

    def placed(value: Any, offset: int) -> Any:
        value.line = bisect.bisect_left(ends, offset) + 1
        return value

    def parse_object(state: tuple[str, int], *others: Any) -> tuple[Any, int]:
        value, end = json.decoder.JSONObject(state, *others)  # type: ignore[attr-defined]
        return placed(_Object(value), state[1] - 1), end

    def parse_string(source: str, start: int, strict: bool) -> tuple[Any, int]:
        value, end = json.decoder.scanstring(source, start, strict)  # type: ignore[attr-defined]
        return placed(_Text(value), start), end

    decoder: Any = json.JSONDecoder()
    decoder.parse_object, decoder.parse_string = parse_object, parse_string
    decoder.scan_once = json.scanner.py_make_scanner(decoder)  # type: ignore[attr-defined]  # The C one ignores them.
    position = 0
    while (position := _SPACE.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        value, position = decoder.raw_decode(text, position)
        yield value


def _entries(value: Any) -> list[Any]:
    if isinstance(value, list):
        return [entry for item in value for entry in _entries(item)]
    wrapper = next((key for key in _WRAPPERS if isinstance(value, dict) and key in value), None)
    if wrapper and (wrapper not in ("request", "body") or "name" not in value):
        return _entries(value[wrapper] or [])
    return [] if isinstance(value, dict) and "messages" in value else [value]  # A request that offers no tools.


def _located(tool: Tool, entry: _Object) -> Tool:
    lines: dict[str, int] = {}
    objects = [entry]
    for node in objects:  # It grows, so the outermost of two with one name comes first.
        if isinstance(node.get("description"), _Text) and node is not entry:
            lines.setdefault(str(node["description"]), node["description"].line)
        for name, field in node["properties"].items() if isinstance(node.get("properties"), dict) else ():
            lines.setdefault(name, getattr(field, "line", node["properties"].line))
        members = [member for value in node.values() for member in (value if isinstance(value, list) else [value])]
        objects += [member for member in members if isinstance(member, _Object)]
    line = getattr(entry.get("description"), "line", entry["name"].line)
    return dataclasses.replace(tool, name=str(tool.name), source_lines=(line,), text_lines=lines)
