"""Read tools from a file, without running it."""

from __future__ import annotations

import ast
import json
import os
from pathlib import Path
from typing import Any

from corral_nb.text_files import read_text
from corral_nb.tools.sources.python_file import read_python
from corral_nb.tools.tool import Tool, require_unique


def read_tools(path: str | os.PathLike[str]) -> list[Tool]:
    """The tools in a .py file, an OpenAI tools JSON file or an MCP `tools/list` reply. They have no bodies."""
    path = Path(path).expanduser()
    text = read_text(path).replace("\r\n", "\n").replace("\r", "\n")
    if path.suffix.lower() == ".py":
        try:
            tools = read_python(ast.parse(text, str(path)), text)
        except SyntaxError as error:
            raise ValueError(f"{path}, line {error.lineno}: this is no valid Python ({error.msg}). Mend it.") from None
    else:
        tools = [_from_schema(schema, path, number) for number, schema in enumerate(_schemas(text, path), 1)]
    if not tools:
        raise ValueError(
            f"{path} holds no tool. Write functions with @tool or with docstrings, or a JSON list of tools."
        )
    require_unique("tool name", [tool.name for tool in tools])
    return tools


def _schemas(text: str, path: Path) -> list[Any]:
    try:
        data = json.loads(text)
    except json.JSONDecodeError as error:
        try:
            data = [json.loads(line) for line in text.split("\n") if line.strip()]
        except json.JSONDecodeError:
            raise ValueError(
                f"{path}, line {error.lineno}: this is no valid JSON ({error.msg}). Give a .py file or a JSON file."
            ) from None
    for wrapper in ("result", "tools", "functions"):
        data = data.get(wrapper, data) if isinstance(data, dict) else data
    return data if isinstance(data, list) else [data]


def _from_schema(schema: Any, path: Path, number: int) -> Tool:
    try:
        return Tool.from_schema(schema)
    except ValueError as error:
        raise ValueError(f"{path}, tool {number}: {error}") from None
