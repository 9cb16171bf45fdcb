"""Read tools from a file, without running it."""

from __future__ import annotations

import ast
import dataclasses
import os
import tokenize
from pathlib import Path

from corral_nb.files import read_text
from corral_nb.tools.files.json_file import read_json
from corral_nb.tools.files.python_file import read_python
from corral_nb.tools.tool import Tool, require_unique


def read_tools(path: str | os.PathLike[str], *, encoding: str | None = None) -> list[Tool]:
    """The tools in a .py file, a provider's tools JSON file or an MCP `tools/list` reply. They have no bodies.

    Whatever is skipped, or cannot be worked out without running the file, is named in a warning.
    """
    path = Path(path).expanduser()
    if path.suffix.lower() == ".py":
        tools = _read_python_file(path, encoding)
    else:
        tools = read_json(read_text(path, encoding=encoding).replace("\r\n", "\n").replace("\r", "\n"), path)
    if not tools:
        raise ValueError(
            f"{path} holds no tool. Write functions with @tool or with docstrings, or a JSON list of tools."
        )
    require_unique("tool name", [tool.name for tool in tools])
    return [dataclasses.replace(tool, source_path=path.resolve()) for tool in tools]


def _read_python_file(path: Path, encoding: str | None) -> list[Tool]:
    if not path.is_file():
        raise FileNotFoundError(f"No file {path}. Check the path.")
    try:
        with open(path, encoding=encoding) if encoding else tokenize.open(path) as file:
            text = file.read().removeprefix("\ufeff")
    except (SyntaxError, UnicodeError, LookupError) as error:
        raise ValueError(
            f"{path} cannot be decoded ({error}). Save it as UTF-8, give it a first line such as "
            '"# coding: cp1252", or name its encoding with encoding=.'
        ) from None
    try:
        return read_python(ast.parse(text, str(path)), text)
    except SyntaxError as error:
        raise ValueError(f"{path}, line {error.lineno}: this is no valid Python ({error.msg}). Mend it.") from None
