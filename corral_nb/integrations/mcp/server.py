"""An MCP server whose tools have been listed, and the body of one such tool."""

from __future__ import annotations

import hashlib
import json
import uuid
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from corral_nb.background import wait_for
from corral_nb.integrations.mcp.address import Address
from corral_nb.integrations.mcp.connection import Connection
from corral_nb.tools.schemas import Schema


@dataclass(frozen=True, eq=False)
class ListedServer:
    """An MCP server whose tools have been listed."""

    address: Address
    name: str  # As a config calls it, or else as it calls itself.
    instructions: str
    schemas: Mapping[str, str]  # As `schemas_in` gives them.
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
    needs_a_task: bool

    def __call__(self, /, **arguments: Any) -> str:
        require_runnable([self])
        return wait_for(
            use_once(self.server.address, lambda connection: connection.call(self.name_on_server, arguments))
        )


def schemas_in(entries: Iterable[Schema]) -> dict[str, str]:
    """A digest of each tool's arguments, by its name on the server."""
    written = {str(entry.get("name")): json.dumps(entry.get("inputSchema"), sort_keys=True) for entry in entries}
    return {name: hashlib.sha256(schema.encode()).hexdigest() for name, schema in written.items()}


def require_runnable(functions: Collection[ServerFunction]) -> None:
    if names := list(dict.fromkeys(function.name for function in functions if function.needs_a_task)):
        raise ValueError(
            f"These tools run only as MCP tasks, which a study cannot start: {', '.join(names)}. Leave them out of "
            'the suite, or use mode="first_reply", which runs nothing but the lookups.'
        )
    if names := list(dict.fromkeys(function.name for function in functions if not function.is_allowed)):
        raise ValueError(
            f"A study would call these tools many times, and they are not marked read-only: {', '.join(names)}. "
            "Name those that may run in cn.mcp_tools(server, allow=[...]) and leave out the others, or use "
            'mode="first_reply", which runs nothing but the lookups.'
        )


async def use_once(address: Address, use: Callable[[Connection], Any]) -> Any:
    connection = Connection(address)
    try:
        await connection.wait_until_ready()
        return await use(connection)
    finally:
        await connection.close()
