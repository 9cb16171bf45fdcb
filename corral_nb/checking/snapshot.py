"""A snapshot: all that a model reads of some tools, as MCP's tools/list JSON with their servers' instructions."""

from __future__ import annotations

import json
from collections.abc import Iterable
from pathlib import Path

from corral_nb.files import read_text
from corral_nb.tools.schemas import Schema
from corral_nb.tools.tool import Tool, resources_of


def instructions_of(tools: Iterable[Tool]) -> list[str]:
    return [text for resource in resources_of(tools) for text in resource.instructions]


def snapshot_entry(schema: Schema) -> Schema:
    return {"name": schema["name"], "description": schema["description"], "inputSchema": schema["parameters"]}


def snapshot_text(schemas: Iterable[Schema], instructions: list[str]) -> str:
    listed = [snapshot_entry(schema) for schema in schemas]
    return json.dumps({"tools": listed, "instructions": instructions}, indent=2)


def instructions_in(path: Path) -> list[str] | None:
    """None if the file does not say, as a plain list of tools does not."""
    try:
        content = json.loads(read_text(path))
    except json.JSONDecodeError:  # JSON Lines.
        return None
    if not isinstance(content, dict) or not {"tools", "instructions"} <= content.keys() or "model" in content:
        return None  # With a model it is a logged request, whose instructions are an agent's.
    given = content["instructions"] or []
    texts = [given] if isinstance(given, str) else given
    if not isinstance(texts, list) or not all(isinstance(text, str) for text in texts):
        raise ValueError(f'In {path}, "instructions" must be a text, or a list with one text for each server.')
    return [text.strip() for text in texts if text.strip()]
