"""One live session with an MCP server, on the official SDK."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import logging
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping
from typing import IO, Any

import pydantic

from corral_nb.background import describe_error
from corral_nb.credentials import redact
from corral_nb.integrations.mcp.address import Address
from corral_nb.integrations.mcp.results import result_text
from corral_nb.tools.content_blocks import ToolError
from corral_nb.tools.files.json_file import is_for_the_model
from corral_nb.tools.outage import Outage
from corral_nb.tools.schemas import Schema

START_SECONDS = 60.0
PROBE_SECONDS = 5.0
MOST_PAGES = 1000
_LOG_BYTES = 20_000
_LACKS_CAPABILITY = -32021  # The client does, such as that for tasks.
_HTTP_FAILURE = "Server returned an error response"  # The SDK's stand-in for a reply that is not the server's own.

# The SDK ends a child by closing its input, which a hung one ignores, and cannot once this process is killed.
# So a watcher in the child's own process group waits for our end of a pipe to close, and then ends that group.
_WATCHED = 'exec 3<"$0"; rm -r "${0%/*}"; ( (read _ <&3; kill -KILL 0) >/dev/null 2>&1 & ); exec "$@" 3<&-'

# Many servers log to their standard output. The SDK skips such lines, but prints a traceback for each.
_is_our_connection = contextvars.ContextVar("is_our_connection", default=False)
logging.getLogger("mcp.client.stdio").addFilter(
    lambda record: not (_is_our_connection.get() and str(record.msg).startswith("Failed to parse"))
)

# While a page of tools is asked for: where its entries go.
_page_entries = contextvars.ContextVar[list[Schema] | None]("page_entries", default=None)


class Connection:
    """The SDK's client must be entered and left in one task, so a task of its own holds it."""

    def __init__(self, address: Address) -> None:
        self.address = address
        self.has_announced_a_change = False  # Of its tools.
        address.learn_secrets()
        self._client: Any = None
        self._log: IO[bytes] | None = None
        self._last_words = ""
        self._ready, self._stop = asyncio.Event(), asyncio.Event()
        self._failure = "it was stopped"
        self._probe: asyncio.Task[bool] | None = None
        self._holder = asyncio.create_task(self._hold())

    @property
    def is_lost(self) -> bool:
        return self._stop.is_set()

    @property
    def session(self) -> Any:
        return self._client.session

    async def _hold(self) -> None:
        _is_our_connection.set(True)
        try:
            async with asyncio.timeout(START_SECONDS) as limit:
                # The newer handshake kills some older servers, for their other clients too. So it comes second.
                for mode in ("legacy", "auto"):
                    try:
                        return await self._stay_connected(mode, limit)
                    except Exception as error:
                        if mode == "auto" or self._ready.is_set() or not _is_refusal(_first_cause(error)):
                            raise
        except Exception as error:
            timed_out = f"no answer in {START_SECONDS:g} seconds"
            self._failure = timed_out if limit.expired() else describe_error(_first_cause(error))
        finally:
            self._stop.set()
            self._ready.set()

    async def _stay_connected(self, mode: str, limit: asyncio.Timeout) -> None:
        with contextlib.ExitStack() as files:
            async with contextlib.AsyncExitStack() as stack:
                self._client = await stack.enter_async_context(await self._make_client(mode, stack, files))
                limit.reschedule(None)
                self._ready.set()
                await self._stop.wait()

    async def _make_client(self, mode: str, stack: contextlib.AsyncExitStack, files: contextlib.ExitStack) -> Any:
        import mcp

        address, target = self.address, self.address.instance
        options: dict[str, Any] = {"message_handler": self._hear, "cache": None, "validate_tool_results": False}
        if any(base.__module__.startswith("fastmcp.") for base in type(target).__mro__):
            import fastmcp

            return fastmcp.Client(target, message_handler=self._hear)
        if address.command:
            self._log = files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            files.callback(self._read_log)
            program, *arguments = files.enter_context(_ending_with_us([_program(address), *address.command[1:]]))
            child = mcp.StdioServerParameters(command=program, args=arguments, env=address.env, cwd=address.folder)
            target = mcp.stdio_client(child, errlog=self._log)
        elif address.url:
            import httpx2
            from mcp.client.streamable_http import streamable_http_client

            # A call is timed by the study.
            http = httpx2.AsyncClient(headers=address.headers, timeout=httpx2.Timeout(START_SECONDS, read=None))
            target = streamable_http_client(address.url, http_client=await stack.enter_async_context(http))
        else:
            return mcp.Client(target, **options)
        return mcp.Client(target, mode=mode, middleware=[_take_tools_unchecked], **options)

    async def _hear(self, message: Any) -> None:
        if getattr(message, "method", None) == "notifications/tools/list_changed":
            self.has_announced_a_change = True

    async def wait_until_ready(self) -> None:
        await self._ready.wait()
        if self.is_lost:
            raise self._outage("could not be reached", self._failure)

    async def wait_for_check(self) -> None:
        if self._probe:
            await asyncio.shield(self._probe)

    async def close(self) -> None:
        if not self._ready.is_set():
            self._holder.cancel()
        self._stop.set()
        await asyncio.wait([self._holder])

    def _read_log(self) -> None:
        if self._log and not self._log.closed:
            start = self._log.seek(max(0, os.fstat(self._log.fileno()).st_size - _LOG_BYTES))
            text = self._log.read().decode(errors="replace")
            self._last_words = text.partition("\n")[2] if start else text  # The first line may begin inside a secret.

    def _outage(self, what: str, cause: str) -> Outage:
        self._read_log()
        cause, said = (self.address.without_values(text).strip() for text in (cause, self._last_words))
        ending = f" It last wrote: {said[-600:]}" if said else ""
        return Outage(f"The MCP server {self.address} {what} ({cause}).{ending}")

    async def _page(self, cursor: str | None) -> Any:
        return await getattr(self._client, "list_tools_mcp", self._client.list_tools)(cursor=cursor)

    async def _entries(self, cursor: str | None) -> tuple[list[Schema], str | None]:
        """One page's tools, and the cursor of the next."""
        entries: list[Schema] = []
        token = _page_entries.set(entries)
        try:
            page = await asyncio.wait_for(self._page(cursor), START_SECONDS)
        finally:
            _page_entries.reset(token)
        return entries + [tool.model_dump(by_alias=True) for tool in page.tools], page.next_cursor

    async def list_tools(self) -> list[Schema]:
        """The tools that a model is offered, as the server sent them.

        Only a missing cursor ends the list. Before the protocol of 2026-07-28 said so, some servers ended it with an
        empty one. Asked for that page, they refuse or start again.
        """
        pages: dict[str | None, list[Schema]] = {}
        cursor: str | None = None
        while cursor not in pages and len(pages) < MOST_PAGES:
            try:
                entries, following = await self._entries(cursor)
            except Exception as error:
                has_no_tools = self.session.server_capabilities.tools is None
                if not (_is_refusal(error) and (has_no_tools or cursor == "")):
                    raise self._outage("did not list its tools", describe_error(error)) from None
                entries, following = [], None
            if cursor == "" and entries == pages[None]:
                entries, following = [], None
            pages[cursor], cursor = entries, following
            if cursor is None:
                listed = [entry for page in pages.values() for entry in page if is_for_the_model(entry)]
                return [entry for entry in listed if self.address.offers(str(entry.get("name")))]
        raise self._outage("did not list its tools", f"its pages repeat, or there are over {MOST_PAGES:,}")

    async def call(self, name: str, arguments: Mapping[str, Any]) -> str:
        """The tool's text. A failure that the server reports is a ToolError, and one of the server is an Outage."""
        try:
            result = await getattr(self._client, "call_tool_mcp", self._client.call_tool)(name, arguments)
        except Exception as error:
            if _is_refusal(error) and getattr(error, "code", None) == _LACKS_CAPABILITY:
                raise self._outage(f"needs more of its client than a study offers, to run {name}", str(error)) from None
            if self.is_lost or str(error) == _HTTP_FAILURE or not await asyncio.shield(self.check()):
                raise self._outage("failed", describe_error(error)) from None
            raise ToolError(redact(str(error))) from None
        try:
            return redact(result_text(result))
        except ToolError as error:
            raise ToolError(redact(str(error))) from None

    def check(self) -> asyncio.Task[bool]:
        """Whether the server still answers. If not, the connection ends."""

        async def probe() -> bool:
            try:
                await asyncio.wait_for(self._page(None), PROBE_SECONDS)
            except pydantic.ValidationError:  # It answered, with a bad schema among its tools.
                pass
            except Exception:
                self._stop.set()
            return not self.is_lost

        if self._probe is None or self._probe.done():
            self._probe = asyncio.create_task(probe())
        return self._probe


async def _take_tools_unchecked(message: Any, send: Any) -> Any:
    """The SDK would refuse a whole page for one bad schema."""
    result, entries = await send(message), _page_entries.get()
    if entries is None or message.method != "tools/list" or not isinstance(result.get("tools"), list):
        return result
    entries += [entry for entry in result["tools"] if isinstance(entry, dict)]
    return {**result, "tools": []}


def _first_cause(error: Exception) -> Exception:
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    return error


def _is_refusal(error: Exception) -> bool:
    """Whether the server itself answered with an error."""
    from mcp.shared.exceptions import ConnectionClosedError, MCPError

    return isinstance(error, MCPError) and not isinstance(error, ConnectionClosedError) and str(error) != _HTTP_FAILURE


def _program(address: Address) -> str:
    """A kernel's own environment is often not on its PATH, so that is searched too."""
    program = address.command[0]
    if address.folder and not os.path.isdir(address.folder):
        raise FileNotFoundError("its folder does not exist")
    path = os.pathsep.join([address.env.get("PATH") or os.environ.get("PATH", ""), os.path.dirname(sys.executable)])
    if not (found := shutil.which(address.scripts.get(program, program), path=path)):
        raise FileNotFoundError("no such program; install it, or give its whole path")
    return os.fspath(found)


@contextlib.contextmanager
def _ending_with_us(command: list[str]) -> Iterator[list[str]]:
    """The command, such that it and its children end with this block, or with this process."""
    if sys.platform == "win32":  # The SDK's job object sees to it.
        yield command
        return
    with tempfile.TemporaryDirectory(prefix="corral-nb-") as folder:
        os.mkfifo(pipe := os.path.join(folder, "pipe"))
        with open(pipe, "r+b", buffering=0):
            yield ["/bin/sh", "-c", _WATCHED, pipe, *command]
