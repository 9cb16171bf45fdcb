"""Tools from a path that may hold either the tools themselves or an MCP config, as the command's paths may."""

from __future__ import annotations

import os
from pathlib import Path

from corral_nb.integrations.mcp.config import is_config
from corral_nb.integrations.mcp.tools import mcp_tools
from corral_nb.tools.files.read import read_tools
from corral_nb.tools.tool import Tool


def tools_of(path: str | os.PathLike[str]) -> list[Tool]:
    """The tools in a file, or if it is an MCP config, those of its servers, which are started to list them."""
    path = Path(path).expanduser()
    return mcp_tools(path) if path.suffix.lower() != ".py" and is_config(path) else read_tools(path)
