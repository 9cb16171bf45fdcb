"""An MCP server's tools, as tools that execute."""

from __future__ import annotations

import dataclasses
import importlib.util
import json
import os
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from corral_nb.background import wait_for
from corral_nb.credentials import Secrets, hiding, redact
from corral_nb.integrations.mcp.config import addresses, is_config
from corral_nb.integrations.mcp.connection import Connection
from corral_nb.integrations.mcp.server import ListedServer, ServerFunction, schemas_in, use_once
from corral_nb.integrations.mcp.trials import STATE_KEY, Servers
from corral_nb.tools.files.read import read_tools
from corral_nb.tools.prose import descriptions, with_texts
from corral_nb.tools.renaming import Renames
from corral_nb.tools.render import DOCSTRING
from corral_nb.tools.schemas import Schema
from corral_nb.tools.tool import Tool, require_unique


class ServerTool(Tool):
    function: ServerFunction
    resource = Servers

    def bind(self, arguments: Mapping[str, Any], state: Mapping[str, Any]) -> Callable[[], Any]:
        hidden = {name: state[name] for name in self.hidden_args if name in state}
        hidden = json.loads(json.dumps(hidden, default=str))  # Such as a Path.
        return partial(state[STATE_KEY].execute, self.function, {**arguments, **hidden})

    @property
    def required_hidden_args(self) -> list[str]:
        return [name for name in self.hidden_args if name in self.function.schema["required"]]


def mcp_tools(server: Any, *, allow: str | Iterable[str] = ()) -> list[Tool]:
    """The tools of an MCP server, which a study runs by starting or reaching the server itself.

    The server is started once to list them. It has 60 seconds to answer, and up to 1,000 pages are read. A tool with
    an invalid schema is skipped with a warning, and one that is only for an app is left out. Calling a tool by hand
    starts the server for that call.

    Args:
        server: A command as a list, a URL, a config file or its content, one entry of a config, the SDK's
            `StdioServerParameters`, or a server object. A command is looked for on PATH and then beside the running
            Python, and inherits only a few variables, such as HOME and PATH.
        allow: The tools that may run although the server does not mark them read-only.
    """
    if not importlib.util.find_spec("mcp"):
        raise ImportError('MCP servers need the official SDK. In the folder of corral_nb, run: pip install ".[mcp]"')
    if not isinstance(allow, Iterable):
        raise TypeError(
            f"allow names each tool that may write and still be run, as in allow=['git_add'], and is not {allow!r}. "
            "Leave it out, and a study says which tools need it."
        )
    allowed = {allow} if isinstance(allow, str) else set(allow)
    listings = [wait_for(use_once(address, _introduce)) for address in addresses(server)]
    servers_with = Counter(name for _, entries in listings for name in {str(entry.get("name")) for entry in entries})
    tools = []
    for listed, entries in listings:
        prefix, own = re.sub(r"[^A-Za-z0-9_-]", "_", listed.name), [str(entry.get("name")) for entry in entries]
        renames = Renames({name: f"{prefix}__{name}" for name in own if servers_with[name] > 1}, own)
        listed = dataclasses.replace(listed, instructions=renames.in_prose(listed.instructions))
        for name, entry in zip(map(renames.tool, own), entries, strict=True):
            try:
                tools.append(_with_names_as_offered(_as_tool(entry, name, listed, allowed), renames))
            except ValueError as error:
                warnings.warn(f"{name} was skipped. {error}", stacklevel=2)
    names = [tool.name for tool in tools]
    if not names:
        raise ValueError("The MCP server offers no tools. Check its command and its settings.")
    require_unique("tool name", names)
    if unknown := sorted(map(str, allowed - set(names))):
        raise ValueError(f"allow names no tool {unknown[0]!r}. Choose from: {', '.join(names)}.")
    return tools


async def _introduce(connection: Connection) -> tuple[ListedServer, list[Schema]]:
    address, about = connection.address, connection.session.server_info
    name = address.name or (about.name if about else repr(address))
    with hiding(address.learn_secrets()):
        instructions = redact(connection.session.instructions or "").strip()
    entries = await connection.list_tools()
    return ListedServer(address, name, instructions, schemas_in(entries)), entries


def _as_tool(entry: Schema, name: str, server: ListedServer, allowed: set[str]) -> Tool:
    tool = ServerTool.from_schema(entry)
    tool = dataclasses.replace(tool, secrets=Secrets(tool.secrets | server.address.learn_secrets()))
    is_read_only = _field(entry, "annotations", "readOnlyHint") is True
    function = ServerFunction(
        server,
        name,
        name_on_server=tool.name,
        schema=tool.parameters,
        is_read_only=is_read_only,
        is_allowed=is_read_only or name in allowed,
        needs_a_task=_field(entry, "execution", "taskSupport") == "required",
    )
    return dataclasses.replace(tool, name=name, function=function)


def _field(entry: Schema, part: str, name: str) -> Any:
    return entry[part].get(name) if isinstance(entry.get(part), dict) else None


def _with_names_as_offered(tool: Tool, renames: Renames) -> Tool:
    """A server's prose names its own tools, which may have been given a prefix."""
    if not renames.tools:
        return tool
    written = {DOCSTRING: tool.docstring, **descriptions(tool.parameters)}
    return with_texts(tool, {place: renames.in_prose(text) for place, text in written.items()})


def tools_of(path: str | os.PathLike[str]) -> list[Tool]:
    """The tools in a file, or if it is an MCP config, those of its servers, which are started to list them."""
    path = Path(path).expanduser()
    return mcp_tools(path) if path.suffix.lower() != ".py" and is_config(path) else read_tools(path)
