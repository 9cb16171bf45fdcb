"""An MCP server whose tools have been listed, and the body of one such tool."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterable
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
        return wait_for(
            use_once(self.server.address, lambda connection: connection.call(self.name_on_server, arguments))
        )


def require_allowed(functions: Iterable[ServerFunction]) -> None:
    if names := list(dict.fromkeys(function.name for function in functions if not function.is_allowed)):
        raise ValueError(
            f"A study would call these tools many times, and they are not marked read-only: {', '.join(names)}. "
            "Name those that may run in cn.mcp_tools(server, allow=[...]) and leave out the others, or use "
            'mode="first_reply", which runs nothing but the lookups.'
        )


async def use_once(address: Address, use: Callable[[Connection], Any], *, is_for_listing: bool = False) -> Any:
    connection = Connection(address, is_for_listing=is_for_listing)
    try:
        await connection.wait_until_ready()
        return await use(connection)
    finally:
        await connection.close()
