"""An MCP server's tools, as tools that execute."""

from __future__ import annotations

import dataclasses
import importlib.util
import json
import re
import uuid
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from corral_nb.background import wait_for
from corral_nb.credentials import redact
from corral_nb.integrations.mcp.address import Address
from corral_nb.integrations.mcp.config import addresses
from corral_nb.integrations.mcp.connection import Connection
from corral_nb.tools.schemas import Schema
from corral_nb.tools.tool import Tool, require_unique

STATE_KEY = "mcp"  # Of a trial's servers, in its state.


@dataclass(frozen=True, eq=False)
class ListedServer:
    """An MCP server whose tools have been listed."""

    address: Address
    name: str  # As a config calls it, or else as it calls itself.
    instructions: str
    id: str = field(default_factory=lambda: uuid.uuid4().hex)  # It stays the same on a Dask worker.


@dataclass(frozen=True, eq=False)
class ServerFunction:
    """A tool's body. Called outside a study, it starts the server for that one call."""

    server: ListedServer
    name: str
    name_on_server: str
    schema: Schema
    is_read_only: bool
    is_allowed: bool

    def __call__(self, /, **arguments: Any) -> str:
        require_allowed([self])
        return wait_for(_once(self.server.address, lambda connection: connection.call(self.name_on_server, arguments)))


class ServerTool(Tool):
    function: ServerFunction

    def bind(self, arguments: Mapping[str, Any], state: Mapping[str, Any]) -> Callable[[], Any]:
        hidden = {name: state[name] for name in self.hidden_args if name in state}
        hidden = json.loads(json.dumps(hidden, default=str))  # Such as a Path.
        return partial(state[STATE_KEY].execute, self.function, {**arguments, **hidden})

    @property
    def required_hidden_args(self) -> list[str]:
        return [name for name in self.hidden_args if name in self.function.schema["required"]]


def mcp_tools(server: Any, *, allow: str | Iterable[str] = ()) -> list[Tool]:
    """The tools of an MCP server, which a study runs by starting or reaching the server itself.

    Args:
        server: A command as a list, a URL, a config file or its content, or a server object.
        allow: The tools that may run although the server does not mark them read-only.
    """
    if not importlib.util.find_spec("mcp"):
        raise ImportError('MCP servers need the official SDK. In the folder of corral_nb, run: pip install ".[mcp]"')
    allowed = {allow} if isinstance(allow, str) else set(allow)
    listings = [wait_for(_once(address, _introduce, is_for_listing=True)) for address in addresses(server)]
    servers_with = Counter(name for _, entries in listings for name in {str(entry.get("name")) for entry in entries})
    tools = []
    for listed, entries in listings:
        for entry in entries:
            name = str(entry.get("name"))
            if servers_with[name] > 1:
                name = re.sub(r"[^A-Za-z0-9_-]", "_", listed.name) + f"__{name}"
            try:
                tools.append(_as_tool(entry, name, listed, allowed))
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
    instructions = redact(connection.session.instructions or "").strip()
    entries = [entry for entry in await connection.list_tools() if address.offers(str(entry.get("name")))]
    return ListedServer(address, name, instructions), entries


def _as_tool(entry: Schema, name: str, server: ListedServer, allowed: set[str]) -> Tool:
    tool = ServerTool.from_schema(entry)
    annotations = entry.get("annotations")
    is_read_only = isinstance(annotations, dict) and annotations.get("readOnlyHint") is True
    function = ServerFunction(server, name, tool.name, tool.parameters, is_read_only, is_read_only or name in allowed)
    return dataclasses.replace(tool, name=name, function=function)


def require_allowed(functions: Iterable[ServerFunction]) -> None:
    if names := list(dict.fromkeys(function.name for function in functions if not function.is_allowed)):
        raise ValueError(
            f"A study would call these tools many times, and they are not marked read-only: {', '.join(names)}. "
            "Name those that may run in cn.mcp_tools(server, allow=[...]) and leave out the others, or use "
            'mode="first_reply", which runs nothing.'
        )


async def _once(address: Address, use: Callable[[Connection], Any], *, is_for_listing: bool = False) -> Any:
    connection = Connection(address, is_for_listing=is_for_listing)
    try:
        await connection.wait_until_ready()
        return await use(connection)
    finally:
        await connection.close()
