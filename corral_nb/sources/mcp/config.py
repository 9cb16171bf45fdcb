"""Read the `mcpServers` JSON that Claude, Cursor and VS Code keep, into one entry for each server."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from corral_nb.text_files import read_text

_COMMENT_OR_LAST_COMMA = re.compile(r'("(?:[^"\\]|\\.)*+")|//[^\n]*|/\*.*?\*/|,(?=\s*[}\]])', re.DOTALL)
_VARIABLE = re.compile(r"\$\{(?:env:)?(?P<name>[^}]+?)(?::-(?P<default>[^}]*))?\}")


def read_config(path: Path) -> dict[str, Any]:
    """Its errors quote no value, since any may be a secret."""
    text = read_text(path)
    for _ in range(2):  # Editors allow both, and a comment may stand between the comma and its bracket.
        text = _COMMENT_OR_LAST_COMMA.sub(lambda match: match[1] or "\n" * match[0].count("\n"), text)
    try:
        config = json.loads(text)
    except json.JSONDecodeError as error:
        raise ValueError(
            f"{path}, line {error.lineno}: this is no valid JSON ({error.msg}). Give a config file with mcpServers, "
            "or a command as a list."
        ) from None
    if not isinstance(config, dict):
        raise ValueError(f"{path} is no MCP config. For a saved list of tools, use cn.read_tools.")
    folder = path.resolve().parent
    workspace = folder.parent if folder.name in (".vscode", ".cursor") else folder
    return entries(config, {"workspaceFolder": str(workspace)})


def entries(config: Mapping[str, Any], variables: Mapping[str, str]) -> dict[str, Any]:
    """The servers that are not disabled, by name, with `${VARIABLES}` filled in. A lone entry has no name."""
    config = config.get("mcp", config)
    servers = {"": config} if config.keys() & {"command", "url"} else config.get("mcpServers", config.get("servers"))
    if not isinstance(servers, Mapping) or not all(isinstance(entry, Mapping) for entry in servers.values()):
        raise ValueError('An MCP config is {"mcpServers": {name: {"command": ..., "args": [...]}}}, or has a url.')
    known = {**os.environ, "userHome": str(Path.home()), **variables}
    enabled = {name: _filled(entry, known) for name, entry in servers.items() if not entry.get("disabled")}
    if not enabled:
        raise ValueError("The MCP config has no server that is enabled. Add one.")
    return enabled


def _filled(value: Any, known: Mapping[str, str]) -> Any:
    def fill(match: re.Match[str]) -> str:
        if (found := known.get(match["name"], match["default"])) is None:
            raise ValueError(f"The MCP config uses {match[0]}, which is not set. Set it, or write the value in.")
        return found

    if isinstance(value, Mapping):
        return {key: _filled(item, known) for key, item in value.items()}
    if isinstance(value, list):
        return [_filled(item, known) for item in value]
    return _VARIABLE.sub(fill, value) if isinstance(value, str) else value
