"""Give each trial its MCP sessions: a shared one while it can only read, and else one of its own."""

from __future__ import annotations

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from typing import Any

from corral_nb.background import wait_for
from corral_nb.integrations.mcp.address import Address
from corral_nb.integrations.mcp.config import addresses
from corral_nb.integrations.mcp.connection import Connection
from corral_nb.integrations.mcp.server import ListedServer, ServerFunction, require_runnable, schemas_in
from corral_nb.results.formatting import listed
from corral_nb.study.trial import Spoiled
from corral_nb.tools.outage import Outage
from corral_nb.tools.resource import Resource
from corral_nb.tools.tool import Tool

STATE_KEY = "mcp"  # Of a trial's servers, in its state.


def functions_of(tools: Iterable[Tool]) -> list[ServerFunction]:
    return [tool.function for tool in tools if isinstance(tool.function, ServerFunction)]


class _Pool:
    """What the trials on one server have in common, for as long as any of them or their run lasts."""

    def __init__(self, server: ListedServer) -> None:
        self.server, self.holders = server, 0
        self.turn = asyncio.Lock()
        self.starts = asyncio.Semaphore(os.cpu_count() or 1)  # More at once would only run each out of time.
        self.shared: list[Connection] = []
        self.calls_under_way: set[asyncio.Event] = set()  # On the shared session. Each is set when its call ends.
        self.call_turn: asyncio.Lock | None = None  # Once a call has timed out behind others, calls take turns.

    async def shared_connection(self) -> Connection:
        """It has no state to lose, so one that is lost is replaced."""
        if self.shared:
            await self.shared[-1].wait_for_check()
        if not self.shared or self.shared[-1].is_lost:
            self.shared.append(Connection(self.server.address))
        connection = self.shared[-1]
        await connection.wait_until_ready()
        return connection


_pools: dict[tuple[asyncio.AbstractEventLoop, str], _Pool] = {}


@contextlib.asynccontextmanager
async def _holding(server: ListedServer) -> AsyncIterator[_Pool]:
    key = (asyncio.get_running_loop(), server.id)
    pool = _pools.setdefault(key, _Pool(server))
    pool.holders += 1
    try:
        yield pool
    finally:
        pool.holders -= 1
        if not pool.holders:
            del _pools[key]
            await asyncio.gather(*(connection.close() for connection in pool.shared))


def _servers(functions: Iterable[ServerFunction]) -> list[ListedServer]:
    """In one order for every trial, so that two cannot each wait for the other's turn."""
    by_id = {function.server.id: function.server for function in functions}
    return [by_id[key] for key in sorted(by_id)]


async def _require_same_tools(connection: Connection, server: ListedServer) -> None:
    """The model is shown the tools as they were listed, so a right call of a later one would count as its failure."""
    if not connection.has_announced_a_change or connection.is_lost:
        return
    connection.has_announced_a_change = False  # Many servers announce their tools as they start.
    try:
        now = schemas_in(await connection.list_tools())
    except Outage:  # The trial is over, and the next one finds out.
        return
    if changed := [name for name in {**server.schemas, **now} if now.get(name) != server.schemas.get(name)]:
        raise Spoiled(
            f"The MCP server {server.name} changed its tools during the run ({listed(changed, most=5)}), and a study "
            "offers only those that it listed at first. Start the server with all of its tools on, and leave out any "
            'tool that changes them. Or use mode="first_reply", which runs nothing but the lookups.'
        )


class Servers(Resource):
    """The servers behind some tools. A scorer finds those of its trial in the state."""

    def __init__(self, tools: Sequence[Tool]) -> None:
        super().__init__(tools)
        self._functions = {tool.name: function for tool in tools for function in functions_of([tool])}
        self._writers = {function.server.id for function in functions_of(tools) if not function.is_read_only}
        self._pools: dict[str, _Pool] = {}
        self._own: dict[str, Connection] = {}
        self._turns: set[str] = set()
        self._call_turn: asyncio.Lock | None = None
        self._was_behind_others = False  # The latest call.
        self._loop: asyncio.AbstractEventLoop | None = None

    @property
    def instructions(self) -> list[str]:
        return list(
            dict.fromkeys(filter(None, (function.server.instructions for function in functions_of(self.tools))))
        )

    @property
    def keeps_state(self) -> bool:
        return bool(self._writers)

    def check(self, *, has_setup: bool) -> None:
        functions = functions_of(self.tools)
        require_runnable(functions)
        if self._writers and not has_setup:
            writers = dict.fromkeys(function.name for function in functions if not function.is_read_only)
            raise ValueError(
                f"These MCP tools may write, and the suite has no setup: {', '.join(writers)}. What one trial leaves "
                "in files or on the server would change the scores of the next. Give a setup that returns an "
                "mcp_server or mcp_folder for each trial, or that resets the server. If the tools leave nothing "
                "behind, say so with setup=lambda task: {}."
            )

    @contextlib.asynccontextmanager
    async def for_run(self) -> AsyncIterator[None]:
        """Shared sessions stay open between trials until this ends."""
        async with contextlib.AsyncExitStack() as stack:
            for server in _servers(functions_of(self.tools)):
                self._pools[server.id] = await stack.enter_async_context(_holding(server))
            yield

    @contextlib.asynccontextmanager
    async def for_trial(self, *, has_setup: bool) -> AsyncIterator[None]:
        """A setup may reset a server that all trials write to, so they take turns until it gives them their own."""
        require_runnable(self._functions.values())
        self._loop = asyncio.get_running_loop()
        async with self.for_run():
            try:
                for key, pool in self._pools.items():
                    if has_setup and key in self._writers:
                        await pool.turn.acquire()
                        self._turns.add(key)
                yield
            finally:
                self._end_call_turn()
                self._end_turns(self._pools)

    @contextlib.asynccontextmanager
    async def for_calls(self, state: Mapping[str, Any]) -> AsyncIterator[Mapping[str, Any]]:
        """Its own sessions end before a teardown removes a server's folder."""
        if STATE_KEY in state:
            raise Outage(f"The setup gave {STATE_KEY!r}, which is kept for the trial's servers. Use another name.")
        try:
            await self._connect(state)
            yield {STATE_KEY: self}
            for key, pool in self._pools.items():
                await _require_same_tools(self._own.get(key) or pool.shared[-1], pool.server)
        finally:
            await asyncio.shield(asyncio.gather(*(connection.close() for connection in self._own.values())))

    async def _connect(self, state: Mapping[str, Any]) -> None:
        address_of = {key: self._address(pool.server, state) for key, pool in self._pools.items()}
        changed = {key for key, pool in self._pools.items() if address_of[key] is not pool.server.address}
        self._end_turns(changed)
        for key, pool in self._pools.items():
            if key in self._writers or key in changed:
                async with pool.starts:
                    self._own[key] = Connection(address_of[key])
                    await self._own[key].wait_until_ready()
            else:
                await pool.shared_connection()

    def _address(self, server: ListedServer, state: Mapping[str, Any]) -> Address:
        names = {pool.server.name for pool in self._pools.values()}
        own = state.get("mcp_server")
        if isinstance(own, Mapping) and own.keys() <= names:
            own = own.get(server.name)
        elif own is not None and len(self._pools) > 1:
            raise Outage(f"With several servers, mcp_server must be a dict by name: {', '.join(sorted(names))}.")
        try:
            given = [None] if own is None else addresses(own)
            if len(given) > 1:
                raise ValueError("mcp_server must be one server.")
            return server.address.for_trial(given[0], state.get("mcp_folder"))
        except (OSError, TypeError, ValueError) as error:
            raise Outage(f"The setup's mcp_server or mcp_folder cannot be used: {error}") from None

    def _end_turns(self, keys: Iterable[str]) -> None:
        for key in self._turns & set(keys):
            self._turns.remove(key)
            self._pools[key].turn.release()

    async def before_call(self, name: str) -> None:
        """Have a tool's server ready, so that a new start or a wait for the turn is not timed as part of the call."""
        self._end_call_turn()
        self._was_behind_others = False
        if name not in self._functions or (key := self._functions[name].server.id) in self._own:
            return
        pool = self._pools[key]
        if pool.call_turn:
            await pool.call_turn.acquire()
            self._call_turn = pool.call_turn
            for ended in list(pool.calls_under_way):
                await ended.wait()
        await pool.shared_connection()

    def may_retry(self, name: str) -> bool:
        """After a timeout: whether the call may only have been queued behind other trials' calls.

        That is not the agent's failure, and the call only reads. From now on the server's calls take turns.
        """
        if not self._was_behind_others:
            return False
        pool = self._pools[self._functions[name].server.id]
        pool.call_turn = pool.call_turn or asyncio.Lock()
        return True

    async def execute(self, function: ServerFunction, arguments: Mapping[str, Any]) -> str:
        if own := self._own.get(function.server.id):
            return await own.call(function.name_on_server, arguments)
        pool, ended = self._pools[function.server.id], asyncio.Event()
        self._was_behind_others = bool(pool.calls_under_way) and not self._call_turn
        pool.calls_under_way.add(ended)
        try:
            shared = await pool.shared_connection()
            try:
                return await shared.call(function.name_on_server, arguments)
            except asyncio.CancelledError:  # It timed out. If it has wedged the server, other trials must not pay.
                shared.check()
                raise
        finally:
            pool.calls_under_way.remove(ended)
            ended.set()
            self._end_call_turn()

    def _end_call_turn(self) -> None:
        if self._call_turn:
            self._call_turn.release()
            self._call_turn = None

    def call(self, name: str, /, **arguments: Any) -> str:
        """For a scorer: call one of the trial's tools, in the session that the agent used."""
        if name not in self._functions:
            raise ValueError(f"The trial has no MCP tool {name!r}. Choose from: {', '.join(self._functions)}.")
        return wait_for(self.execute(self._functions[name], arguments), loop=self._loop)
