"""Read tools from a file, without running it."""

from __future__ import annotations

import ast
import dataclasses
import os
from pathlib import Path

from corral_nb.sources.json_file import read_json
from corral_nb.sources.python_file import read_python
from corral_nb.text_files import read_text
from corral_nb.tools.tool import Tool, require_unique


def read_tools(path: str | os.PathLike[str], *, encoding: str | None = None) -> list[Tool]:
    """The tools in a .py file, a provider's tools JSON file or an MCP `tools/list` reply. They have no bodies.

    Whatever is skipped, or cannot be worked out without running the file, is named in a warning.
    """
    path = Path(path).expanduser()
    text = read_text(path, encoding=encoding).replace("\r\n", "\n").replace("\r", "\n")
    if path.suffix.lower() == ".py":
        try:
            tools = read_python(ast.parse(text, str(path)), text)
        except SyntaxError as error:
            raise ValueError(f"{path}, line {error.lineno}: this is no valid Python ({error.msg}). Mend it.") from None
    else:
        tools = read_json(text, path)
    if not tools:
        raise ValueError(
            f"{path} holds no tool. Write functions with @tool or with docstrings, or a JSON list of tools."
        )
    require_unique("tool name", [tool.name for tool in tools])
    return [dataclasses.replace(tool, source_path=path.resolve()) for tool in tools]
